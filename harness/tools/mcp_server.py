"""`MCPServer`: use the tools of an MCP server in an agent."""

from __future__ import annotations

import asyncio
import atexit
import os
import shlex
import shutil
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from ...core.concurrency import call_nonblocking, run_sync
from ...core.errors import CheckreinError, missing_extra
from ...tracing.sdk.provider import suppress_spans
from ..models.base import ToolSpec
from ..models.network import network_loop
from .base import Effect, SchemaTool, Tool, ToolOptions, as_name_list, as_tool_name, matches_any

if TYPE_CHECKING:
    from .mcp_connection import MCPConnection

T = TypeVar("T")
Listing = list[dict[str, Any]]


class MCPServer:
    """The tools of an MCP server. Pass it in `Agent(tools=[...])`. It needs the `mcp` extra.

    The connection opens on first use, and all tasks share it.

    Args:
        address: A URL for streamable HTTP, or a command (a string or a list of arguments) for stdio.
        only: The tools to offer, by the server's names for them. `*` is a wildcard.
        prefix: Text to put before each tool's name.
        trusted: Whether to believe the server's hints that a tool is read-only or idempotent. If False, every tool
            counts as a write.
        approval: True if every call waits for a person's approval, or the names of the tools that do, as in `only`.
        headers: HTTP headers, for a URL.
        env: Environment variables, for a command.
        cwd: The working directory, for a command.
        seconds: The timeout for one tool call.
        start_seconds: The timeout for connecting, and for listing the tools.

    Raises:
        CheckreinError: If `address` is empty, `headers` is given with a command, or `env` or `cwd` with a URL.
    """

    def __init__(
        self,
        address: str | Sequence[str | os.PathLike[str]],
        *,
        only: Iterable[str] = ("*",),
        prefix: str = "",
        trusted: bool = False,
        approval: bool | Iterable[str] = False,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        seconds: float = 60,
        start_seconds: float = 60,
    ) -> None:
        self._url = address if isinstance(address, str) and address.startswith(("http://", "https://")) else None
        self._command = shlex.split(address) if isinstance(address, str) else [str(part) for part in address]
        if not self._command or (headers and not self._url) or ((env or cwd) and self._url):
            raise CheckreinError("An MCPServer takes a URL with `headers`, or a command with `env` and `cwd`.")
        # A URL's password and query, and a command's arguments, may be secrets.
        self.name = urlsplit(self._url).netloc.rpartition("@")[2] if self._url else self._command[0]
        self._only, self._prefix, self._trusted = as_name_list(only), prefix, trusted
        self._approval = ["*"] * approval if isinstance(approval, bool) else as_name_list(approval)
        self._headers, self._env, self._cwd = dict(headers or {}), dict(env or {}), str(cwd) if cwd else None
        self._seconds = seconds, start_seconds
        self._connections: dict[int, MCPConnection] = {}  # by process id, since a forked child needs its own
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"MCPServer({self.name!r})"

    def close(self) -> None:
        """Close the connection, and end the server's process if there is one.

        This happens automatically at exit. Using the server again reopens the connection.
        """
        if connection := self._connections.get(os.getpid()):
            asyncio.run_coroutine_threadsafe(connection.close(), network_loop()).result()

    # The methods below are for the harness, and are not public.

    async def listing(self) -> Listing:
        """Ask the server for its tools, and return the descriptions of those that match the constructor's `only`."""
        listed = await self._on_connection(lambda connection: connection.list_tools())
        names = [each["name"] for each in listed]
        if unknown := [name for name in (*self._only, *self._approval) if "*" not in name and name not in names]:
            raise CheckreinError(
                f"The MCP server {self.name} has no tool {', '.join(unknown)}. It has: {', '.join(names) or 'none'}."
            )
        return [each for each in listed if matches_any(each["name"], self._only)]

    def tools_now(self) -> list[Tool]:
        """Fetch and return the tools synchronously, for checks made outside a task."""
        try:
            with suppress_spans():
                return self.tools(run_sync(self.listing()))
        except CheckreinError:
            raise
        except Exception as error:
            raise CheckreinError(str(error)) from error

    def tools(self, listing: Listing) -> list[Tool]:
        """Return a `Tool` for each tool description in `listing`, which is a result of `self.listing()`."""
        return [self._tool(**each) for each in listing]

    def _tool(self, name: str, description: str, parameters: dict[str, Any], hint: Effect) -> Tool:
        async def run(**arguments: Any) -> str:
            return await self._on_connection(lambda connection: connection.call(name, arguments))

        offered = as_tool_name(self._prefix + name)
        effect: Effect = hint if self._trusted else "write"
        options = ToolOptions(effect, name=offered, approval=matches_any(name, self._approval), untrusted=True)
        return SchemaTool(run, options, ToolSpec(offered, description, {"properties": {}} | parameters))

    async def _on_connection(self, request: Callable[[MCPConnection], Coroutine[Any, Any, T]]) -> T:
        connection = self._connections.get(os.getpid()) or await call_nonblocking(
            self._connection
        )  # the SDK is slow to import
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(request(connection), network_loop()))

    def _connection(self) -> MCPConnection:
        try:
            from .mcp_connection import MCPConnection, over_http, over_stdio
        except ModuleNotFoundError as error:
            raise CheckreinError(missing_extra("An MCPServer", "mcp")) from error
        if not (self._url or self._cwd or shutil.which(self.name, path=self._env.get("PATH"))):
            raise CheckreinError(
                f"The MCP server {self.name} is neither a program on PATH nor an http:// or https:// URL."
            )
        opener = over_http(self._url, self._headers) if self._url else over_stdio(self._command, self._env, self._cwd)
        with self._lock:
            if os.getpid() not in self._connections:
                self._connections[os.getpid()] = MCPConnection(opener, self.name, *self._seconds)
                atexit.register(self.close)
        return self._connections[os.getpid()]
