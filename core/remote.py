"""The backend's HTTP form: operations run on a `checkrein serve`, and this process touches no workspace."""

import functools
import json
import os
from types import SimpleNamespace
from typing import Any, cast
from urllib.parse import quote

import urllib3

from .access import AGENT_SCOPES, login
from .errors import CheckreinError, TooLargeError, UnavailableError
from .forks import delay_forks
from .http_client import PreconnectedClient
from .service import S
from .wire import ARROW, ERROR_HEADER, JSON, LOGIN_HEADER, Operation, operations, rebuild_error, write_json
from .workspace import KEY_VARIABLE, URL_VARIABLE

CONNECT_SECONDS = 3
AGENT_SECONDS = 10  # for an answer to what agents ask, who must not hang on a server that does
AGENT_SECONDS_PER_MEGABYTE = 2
REPORT_SECONDS = 900
PART_BYTES = 16 << 20
_TRY_AGAIN = (408, 429, 502, 503, 504)


class RemoteBackend:
    def __init__(self, url: str, key: str) -> None:
        self._address = _parse(url)
        self.url = self._address._replace(auth=None).url.rstrip("/")
        if not (key.isascii() and key.isprintable()):
            raise CheckreinError(f"{KEY_VARIABLE} holds characters that no key has. Copy the key again.")
        caller = {"Authorization": f"Bearer {key}"} if key else {LOGIN_HEADER: quote(login(), errors="replace")}
        self._headers = {"Content-Type": JSON} | caller
        self._pools: dict[int, urllib3.HTTPConnectionPool] = {}
        self._proxies: dict[type, SimpleNamespace] = {}
        self.courier = PreconnectedClient(self._address, self._headers)
        self.changes = 0  # counts this process's calls that only an admin may make, after which caches are old

    def open(self, service: type[S]) -> S:
        if service not in self._proxies:
            calls = {name: functools.partial(self._call, each) for name, each in operations(service).items()}
            self._proxies[service] = SimpleNamespace(**calls)
        return cast(S, self._proxies[service])

    def _call(self, operation: Operation, /, *args: Any, **kwargs: Any) -> Any:
        arguments = operation.by_name(*args, **kwargs)
        body, name = write_json(arguments), operation.split_argument
        if not name or len(items := arguments[name]) < 2:
            return self._result(operation, self._post(operation, body))
        if len(body) <= PART_BYTES and (reply := self._post(operation, body)).status != 413:
            return self._result(operation, reply)
        size = len(items) // min(len(body) // PART_BYTES + 2, len(items))
        parts = (arguments | {name: items[start : start + size]} for start in range(0, len(items), size))
        results = [self._call(operation, **part) for part in parts]
        return None if results[0] is None else sum(results[1:], results[0])

    def _post(self, operation: Operation, body: bytes) -> urllib3.BaseHTTPResponse:
        for_agents = AGENT_SCOPES & operation.scopes
        seconds = AGENT_SECONDS + AGENT_SECONDS_PER_MEGABYTE * (len(body) >> 20) if for_agents else REPORT_SECONDS
        try:
            with delay_forks(False):
                return self._pool().urlopen(
                    "POST",
                    (self._address.path or "").rstrip("/") + operation.path,
                    body,
                    self._headers,
                    retries=False,
                    timeout=urllib3.Timeout(connect=CONNECT_SECONDS if len(body) < 1 << 16 else seconds, read=seconds),
                )
        except urllib3.exceptions.HTTPError as error:
            raise UnavailableError(
                f"The server at {self.url} cannot be reached: {error.__cause__ or error}. "
                f"Check that `checkrein serve` runs there, or unset {URL_VARIABLE} to use a local workspace."
            ) from error
        finally:
            self.changes += operation.scopes == {"admin"}

    def _result(self, operation: Operation, reply: urllib3.BaseHTTPResponse) -> Any:
        if reply.status == 200 and reply.headers.get("Content-Type") in (JSON, ARROW):
            return operation.read_result(reply.data)
        if names := reply.headers.get(ERROR_HEADER):
            raise rebuild_error(names, json.loads(reply.data)["message"])
        if reply.status == 413:
            raise TooLargeError(f"A proxy in front of {self.url} refused a request as too large. Raise its limit.")
        raise (UnavailableError if reply.status in _TRY_AGAIN else CheckreinError)(
            f"{self.url} answered {reply.status} {reply.reason}, and not as checkrein does. "
            f"Set {URL_VARIABLE} to the HTTP address of a running `checkrein serve`, such as http://localhost:4318."
        )

    def _pool(self) -> urllib3.HTTPConnectionPool:
        """A forked child must not share its parent's connections."""
        if os.getpid() not in self._pools:
            self._pools = {os.getpid(): urllib3.connection_from_url(self.url, maxsize=32)}
        return self._pools[os.getpid()]


def _parse(url: str) -> urllib3.util.Url:
    try:
        address = urllib3.util.parse_url(url)
    except ValueError:
        address = urllib3.util.Url()
    if address.scheme not in ("http", "https") or not address.host:
        raise CheckreinError(f"{URL_VARIABLE} is {url!r}, which is not an address. Write it as http://HOST:4318.")
    return address
