"""Authentication of requests.

A server that requires no keys accepts requests only from programs on this machine, and never from a web page.
"""

import base64
import ipaddress
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from urllib.parse import unquote, urlsplit

from ..core.access import Caller
from ..core.errors import AccessError
from ..core.keys import project_in
from ..core.wire import LOGIN_HEADER, PROJECT_HEADER
from ..core.workspace import KEY_VARIABLE, project_workspace
from .errors import KeyNeededError

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")  # a proxy may also rewrite Host to loopback


@dataclass(frozen=True)
class Access:
    """Decides whether a request may reach the server, and identifies its caller."""

    needs_keys: bool
    find_key: Callable[[str], Caller | None]  # takes a secret, and returns the caller if that key is active

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """Raise AccessError if the request comes from a web page of another site.

        A server that requires no API keys also rejects a request that came through a proxy, or whose Host header is not
        localhost. Listening on loopback is not enough: a page in a browser can send requests there, and with DNS
        rebinding can also read the responses.
        """
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self.needs_keys and any(name in headers for name in _PROXY_HEADERS):
            raise AccessError("This server takes no keys, so it answers no proxy. Start it with --require-keys.")
        if not self.needs_keys and not _is_loopback(host):
            raise AccessError(
                f"This server takes no keys, so it answers only as localhost, and was called as {host!r}. "
                "Behind a proxy or another name, start it with --require-keys."
            )
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            raise AccessError(f"Pages of {origin!r} may not call this server. Send from your application's back end.")

    def caller(self, headers: Mapping[str, str]) -> Caller:
        """Identify the caller of a request, and the caller's project, by the API key in its `headers`.

        The header `PROJECT_HEADER` may ask for a project other than the key's own. That raises AccessError unless the
        key is server-wide.
        """
        caller = self._identify(headers)
        wanted = unquote(headers.get(PROJECT_HEADER.lower(), "")) or caller.project
        if wanted == caller.project:
            return caller
        if caller.server_wide:
            return replace(caller, project=wanted, project_id=project_workspace(wanted).project_id)
        held = f"this key belongs to the project {caller.project}" if caller.has_key else "this request has no key"
        raise AccessError(f"The project {wanted[:100]!r} needs a key of its own, and {held}.")

    def _identify(self, headers: Mapping[str, str]) -> Caller:
        """Return the `Caller` for the request's API key. If a valid key is needed but absent, raise KeyNeededError.

        A server that requires no keys gives every user of this machine every permission in the default project. But
        even that server checks a key that names another project. If such a key is unknown or revoked, the request is
        refused, so that the other project's data is never stored in the default project.
        """
        secret = _parse_secret(headers.get("authorization", ""))
        key = None if secret is None else self.find_key(secret)
        if not self.needs_keys and not project_in(secret or ""):
            return replace(key, scopes=["admin"]) if key else Caller(unquote(headers.get(LOGIN_HEADER, "localhost")))
        if secret is None:
            raise KeyNeededError(
                f"This server needs an API key. Set {KEY_VARIABLE}, or send the header 'Authorization: Bearer KEY'. "
                "`checkrein keys create` makes one, on the server."
            )
        if key:
            return key
        raise KeyNeededError("The API key is unknown or revoked. `checkrein keys create` makes one, on the server.")


def _parse_secret(authorization: str) -> str | None:
    """Return the API key's secret from an Authorization header, or None if it has none.

    The secret is either a bearer token or an HTTP Basic password. Langfuse's SDKs use the second form.
    """
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).decode().partition(":")[2]
        except ValueError:
            return None
    return credentials.strip() if scheme.lower() == "bearer" else None


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
