"""The remote backend, which runs operations on a `checkrein serve`. This process then opens no workspace."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar, cast
from urllib.parse import quote

import urllib3

from .access import AGENT_SCOPES, key_override, login
from .concurrency import call_nonblocking
from .errors import CheckreinError, TooLargeError, UnavailableError
from .forks import delay_forks
from .http_client import HttpClient
from .jsontext import to_exact_json
from .service import S, Service
from .tls import CA_VARIABLE
from .wire import ARROW, ERROR_HEADER, JSON, LOGIN_HEADER, PROJECT_HEADER, Operation, operations, rebuild_error
from .workspace import KEY_VARIABLE, URL_VARIABLE, Workspace, current_workspace

P = ParamSpec("P")
T = TypeVar("T")

CONNECT_SECONDS = 3
AGENT_SECONDS = 10  # the timeout of operations that agents call, so that an agent does not hang when the server does
AGENT_SECONDS_PER_MEGABYTE = 2
REPORT_SECONDS = 900  # the timeout of all other operations
PART_BYTES = 16 << 20  # a larger request is split, if its operation allows that
_RETRYABLE_STATUSES = (408, 429, 502, 503, 504)


class RemoteBackend:
    """The backend that sends each operation to a server over HTTP. `backend.Backend` documents its members."""

    enforces_scopes = True
    trusts_stored_code = False

    def __init__(self, url: str, key: str, project: str = "") -> None:
        address = _parse_url(url)
        if not (key.isascii() and key.isprintable()):
            raise CheckreinError(f"{KEY_VARIABLE} contains characters that cannot be part of a key. Copy it again.")
        caller = {"Authorization": f"Bearer {key}"} if key else {LOGIN_HEADER: quote(login(), errors="replace")}
        caller |= {PROJECT_HEADER: quote(project, errors="replace")} if project else {}
        self._client = HttpClient(address, {"Content-Type": JSON} | caller)
        self._proxies: dict[type, SimpleNamespace] = {}
        self.urls: Sequence[str] = (self._client.url,)
        self.admin_calls = 0

    @property
    def settings_workspace(self) -> Workspace:
        return current_workspace()

    def open(self, service: type[S]) -> S:
        if service not in self._proxies:
            calls = {name: functools.partial(self._request, each) for name, each in operations(service).items()}
            self._proxies[service] = SimpleNamespace(**calls)
        return cast(S, self._proxies[service])

    async def call(self, operation: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return cast(T, await call_nonblocking(operation, *args, **kwargs))

    def read(self, direct: Callable[[], T], cached: Callable[[], T]) -> T:
        return cached()

    def before_sending(self, value: T, prepare: Callable[[T], T]) -> T:
        return prepare(value)

    def send(self, service: type[Service], name: str, arguments: dict[str, Any], fallback: Callable[[], None]) -> None:
        self._client.post_without_waiting(operations(service)[name].path, to_exact_json(arguments).encode(), fallback)

    def prepare_to_send(self) -> None:
        self._client.open_standby_connections()

    def reset_connections(self) -> None:
        self._client.close_standby_connections()

    def maintain(self, work: Callable[[Workspace], T]) -> T | None:
        return None

    def require_workspace(self, command: str) -> Workspace:
        raise CheckreinError(
            f"`{command}` needs the workspace's files. Run it on the host that has the workspace, "
            f"without {URL_VARIABLE}."
        )

    @contextlib.contextmanager
    def using_key(self, secret: str) -> Iterator[None]:
        token = key_override.set(secret)
        try:
            yield
        finally:
            key_override.reset(token)

    def _request(self, operation: Operation, /, *args: Any, **kwargs: Any) -> Any:
        """Call an operation, in several requests if its list argument is too large for one."""
        arguments = operation.bind(*args, **kwargs)
        body, name = to_exact_json(arguments).encode(), operation.split_argument
        if not name or len(items := arguments[name]) < 2:
            return self._decode(operation, self._post(operation, body))
        if len(body) <= PART_BYTES and (response := self._post(operation, body)).status != 413:
            return self._decode(operation, response)
        size = len(items) // min(len(body) // PART_BYTES + 2, len(items))
        parts = (arguments | {name: items[start : start + size]} for start in range(0, len(items), size))
        results = [self._request(operation, **part) for part in parts]
        return None if results[0] is None else sum(results[1:], results[0])

    def _post(self, operation: Operation, body: bytes) -> urllib3.BaseHTTPResponse:
        for_agents = AGENT_SCOPES & operation.scopes
        seconds = AGENT_SECONDS + AGENT_SECONDS_PER_MEGABYTE * (len(body) >> 20) if for_agents else REPORT_SECONDS
        connect_seconds = CONNECT_SECONDS if len(body) < 1 << 16 else seconds  # this timeout also covers the upload
        try:
            with delay_forks(False):
                return self._client.post(operation.path, body, connect_seconds=connect_seconds, read_seconds=seconds)
        except urllib3.exceptions.HTTPError as error:
            cause = f"{error.__cause__ or error}. {_advice(error, self._client.url)}"
            raise UnavailableError(f"The server at {self._client.url} cannot be reached: {cause}") from error
        finally:
            self.admin_calls += operation.scopes == {"admin"}

    def _decode(self, operation: Operation, response: urllib3.BaseHTTPResponse) -> Any:
        """Return the operation's result, or raise the error that the response describes."""
        url = self._client.url
        if response.status == 200 and response.headers.get("Content-Type") in (JSON, ARROW):
            return operation.decode_result(response.data)
        if names := response.headers.get(ERROR_HEADER):
            raise rebuild_error(names, json.loads(response.data)["message"])
        if response.status == 413:
            raise TooLargeError(f"A proxy in front of {url} refused a request as too large. Raise its limit.")
        raise (UnavailableError if response.status in _RETRYABLE_STATUSES else CheckreinError)(
            f"{url} answered {response.status} {response.reason}, and the response is not from checkrein. "
            f"Set {URL_VARIABLE} to the HTTP address of a running `checkrein serve`, such as http://localhost:4318."
        )


def _advice(error: urllib3.exceptions.HTTPError, url: str) -> str:
    """Return advice for the user on what to try, after a request to the server at `url` failed with `error`."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return f"Use a host name that its certificate lists. For a private authority, set {CA_VARIABLE}."
    if "WRONG_VERSION_NUMBER" in str(error):
        return f"If the server has no certificate, start {URL_VARIABLE} with http://."
    advice = f"Check that `checkrein serve` runs there, or unset {URL_VARIABLE} to use a local workspace."
    if isinstance(error, urllib3.exceptions.ProtocolError) and url.startswith("http:"):
        return f"{advice} If the server has a certificate, use https://."
    return advice


def _parse_url(url: str) -> urllib3.util.Url:
    try:
        address = urllib3.util.parse_url(url)
    except ValueError:
        address = urllib3.util.Url()
    if address.scheme not in ("http", "https") or not address.host:
        raise CheckreinError(f"{URL_VARIABLE} is {url!r}, which is not an address. Write it as http://HOST:4318.")
    return address
