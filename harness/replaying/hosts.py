"""The hosts that a replayed task may connect to."""

import contextlib
import os
from _socket import getaddrinfo
from collections.abc import Iterable
from urllib.parse import urlsplit

from ...core.backend import server_url
from ...core.errors import CheckreinError
from ...tracing.store.storage import STORE_VARIABLE

Address = tuple[str, int | None]  # a host and a port, where None is any port; or the path of a Unix socket and None

_DEFAULT_PORTS = {"http": 80, "https": 443, "clickhouse": 8123, "clickhouses": 8443}


class AllowedHosts:
    """A list of allowed hosts, which also knows them by the IP addresses that their names resolve to."""

    def __init__(self, allowed: Iterable[str]) -> None:
        own = [url for url in (server_url(), os.environ.get(STORE_VARIABLE, "").strip()) if url]
        self._named = {parse_host(text) for text in (*allowed, *own)}
        self._resolved: set[Address] = set()

    def allows(self, host: str, port: int | None) -> bool:
        wanted = {(_plain(host), port), (_plain(host), None)}
        if not (wanted & self._named or wanted & self._resolved) and (host[:1].isdigit() or ":" in host):
            for name, its_port in self._named:  # an open connection or a client's DNS cache gives only the address
                if its_port in (port, None):
                    with contextlib.suppress(OSError, UnicodeError):
                        self.learn(name, port, (each[4][0] for each in getaddrinfo(name, port)))
        return bool(wanted & self._named or wanted & self._resolved)

    def learn(self, host: str, port: int | None, addresses: Iterable[object]) -> None:
        """Note what a name resolved to, since the next look-up may give other addresses."""
        if {(_plain(host), port), (_plain(host), None)} & self._named:
            self._resolved |= {(str(address), port) for address in addresses}


def parse_host(text: str) -> Address:
    """Read `HOST`, `HOST:PORT`, a URL, or the absolute path of a Unix socket."""
    if text.startswith("/"):
        return text, None
    with contextlib.suppress(ValueError):
        url = urlsplit(text if "://" in text else f"//{text}")
        if url.hostname and not set(url.hostname) & set("*, "):
            return _plain(url.hostname), url.port or _DEFAULT_PORTS.get(url.scheme)
    raise CheckreinError(
        f"--allow-host {text!r} is not a host. Write HOST or HOST:PORT, such as db.example.com:5432, "
        "and repeat the option for each."
    )


def host_text(host: str, port: int | None) -> str:
    """An address as `--allow-host` takes it."""
    return host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _plain(host: str) -> str:
    return host if host.startswith("/") else host.lower().rstrip(".")
