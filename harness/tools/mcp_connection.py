"""A connection to an MCP server.

The connection lives on the background event loop of `models.network`, so that all tasks can share it.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import httpx2
import mcp
import mcp_types
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError

from ...core.display import shorten
from ...core.errors import describe_exception
from ...core.jsontext import to_json
from .base import NoAnswerError

MAX_PAGES = 100
# The error codes that the SDK or a proxy reports when it has no readable answer from the tool.
_NO_ANSWER_CODES = (
    mcp_types.CONNECTION_CLOSED,
    mcp_types.REQUEST_TIMEOUT,
    mcp_types.PARSE_ERROR,
    mcp_types.INVALID_REQUEST,
)

Opener = Callable[[], AbstractAsyncContextManager[Client]]

# The HTTP responses of the current call, since the SDK's errors do not include the status.
_responses: ContextVar[list[httpx2.Response] | None] = ContextVar("mcp_responses", default=None)


class MCPError(Exception):
    """The server cannot be reached, or reports that a call failed."""


class _SessionExpiredError(MCPError):
    """The server rejected a call because it does not know the session."""


def over_stdio(command: list[str], env: dict[str, str] | None, cwd: str | None) -> Opener:
    return lambda: _client(StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=cwd))


def over_http(url: str, headers: dict[str, str] | None) -> Opener:
    async def record_response(response: httpx2.Response) -> None:
        if response.request.method == "POST" and (responses := _responses.get()) is not None:
            responses.append(response)

    @contextlib.asynccontextmanager
    async def opened() -> AsyncIterator[Client]:
        # No client timeout: each call applies its own.
        async with httpx2.AsyncClient(
            headers=headers, timeout=None, event_hooks={"response": [record_response]}
        ) as http:
            transport = streamable_http_client(
                url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            )
            async with _client(transport) as client:
                yield client

    return opened


def _client(transport: Any) -> Client:
    """Create an MCP SDK client that does not validate the results of tools.

    If it did, an invalid result would look like a failed call, although the tool had run.
    """
    return Client(transport, validate_tool_results=False)


@dataclass
class _MCPSession:
    client: Client
    users: int = 0
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class MCPConnection:
    """A connection that opens on first use, and reopens after it is lost or its session expires."""

    def __init__(self, opener: Opener, name: str, seconds: float, start_seconds: float) -> None:
        self._opener, self._name, self._seconds, self._start_seconds = opener, name, seconds, start_seconds
        self._lock = asyncio.Lock()
        self._session: _MCPSession | None = None
        self._keepers: set[asyncio.Task[None]] = set()

    async def list_tools(self) -> list[dict[str, Any]]:
        if self._session:
            with contextlib.suppress(MCPError):  # the server may have been restarted since the last task
                return await self._list_pages()
        return await self._list_pages()

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        """Call a tool and return its result as text.

        Raises `NoAnswerError` if the tool may have run, and `MCPError` if it failed or certainly did not run.
        """
        try:
            result = await self._call_once(name, arguments)
        except _SessionExpiredError:
            result = await self._call_once(name, arguments)
        text = "\n".join(map(_text_of, result.content))
        if result.is_error:
            raise MCPError(text)
        return text or ("" if result.structured_content is None else to_json(result.structured_content))

    async def close(self) -> None:
        if session := self._session:
            self._retire(session)
            session.ended.set()
        await asyncio.gather(*self._keepers, return_exceptions=True)

    async def _call_once(self, name: str, arguments: dict[str, Any]) -> mcp_types.CallToolResult:
        async with self._in_session() as session:
            responses: list[httpx2.Response] = []
            token = _responses.set(responses)
            try:
                async with asyncio.timeout(self._seconds):
                    return await session.client.call_tool(name, arguments)
            except Exception as error:
                failure = self._classify_failure(error, responses[-1] if responses else None)
                if isinstance(error, ConnectionClosedError) or isinstance(failure, _SessionExpiredError):
                    self._retire(session)
                raise failure from error
            finally:
                _responses.reset(token)

    def _classify_failure(self, error: Exception, response: httpx2.Response | None) -> Exception:
        """Return the exception to raise for a tool call that failed with `error`.

        It is an `MCPError` if the call was never sent, if it was rejected, or if the server reported that it failed. In
        every other case the tool may have run, so it is a `NoAnswerError`.
        """
        status = response.status_code if response else 200
        if isinstance(error, TimeoutError | RequestTimeoutError):
            return NoAnswerError(f"no answer within {self._seconds:g} s")
        if response is None and isinstance(error.__cause__, httpx2.ConnectError):
            return MCPError(f"The MCP server {self._name} cannot be reached: {describe_exception(error.__cause__)}")
        if isinstance(error, ConnectionClosedError):
            return NoAnswerError("no answer before the connection to its server was lost")
        if status >= 500 or status in (408, 499):
            return NoAnswerError(f"no answer but HTTP {status}")
        if response and status >= 300:
            # The protocol says 404 for an unknown session, and many servers say 400.
            is_expired = status in (400, 404) and MCP_SESSION_ID in response.request.headers
            return (_SessionExpiredError if is_expired else MCPError)(f"HTTP {status}: {error}")
        if isinstance(error, mcp.MCPError) and error.code not in _NO_ANSWER_CODES:
            return MCPError(str(error))
        return NoAnswerError(f"no answer that can be read ({shorten(describe_exception(error), 200)})")

    async def _list_pages(self) -> list[dict[str, Any]]:
        tools: list[dict[str, Any]] = []
        async with self._in_session() as session:
            try:
                async with asyncio.timeout(self._start_seconds):
                    cursor = None
                    for _ in range(MAX_PAGES):
                        page = await session.client.list_tools(cursor=cursor, cache_mode="refresh")
                        tools += map(_describe_tool, page.tools)
                        if not (cursor := page.next_cursor):
                            return tools
            except Exception as error:
                self._retire(session)
                raise MCPError(f"The MCP server {self._name} did not list its tools: {self._cause(error)}") from error
        raise MCPError(f"The MCP server {self._name} lists its tools on more than {MAX_PAGES} pages.")

    @contextlib.asynccontextmanager
    async def _in_session(self) -> AsyncIterator[_MCPSession]:
        """Yield the current MCP session, opening one if needed.

        A session that has been replaced by a newer one stays open until its last call ends.
        """
        async with self._lock:
            session = self._session = self._session or await self._open()
            session.users += 1
        try:
            yield session
        finally:
            session.users -= 1
            if session is not self._session and not session.users:
                session.ended.set()

    async def _open(self) -> _MCPSession:
        ready: asyncio.Future[_MCPSession] = asyncio.get_running_loop().create_future()
        self._keepers.add(keeper := asyncio.create_task(self._keep_open(ready)))
        keeper.add_done_callback(self._keepers.discard)
        try:
            return await asyncio.wait_for(ready, self._start_seconds)
        except Exception as error:
            raise MCPError(f"The MCP server {self._name} cannot be reached: {self._cause(error)}") from error
        finally:
            if ready.cancelled():
                keeper.cancel()

    async def _keep_open(self, ready: asyncio.Future[_MCPSession]) -> None:
        """Open a client, pass its session to the future `ready`, and keep the client open until the session ends.

        This runs as its own asyncio task, because the SDK requires a client to be closed by the asyncio task that
        opened it.
        """
        try:
            async with self._opener() as client:
                ready.set_result(session := _MCPSession(client))
                await session.ended.wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)

    def _retire(self, session: _MCPSession) -> None:
        if session is self._session:
            self._session = None

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return (
            f"no answer within {self._start_seconds:g} s"
            if isinstance(error, TimeoutError)
            else describe_exception(error)
        )


def _describe_tool(tool: mcp_types.Tool) -> dict[str, Any]:
    hints = tool.annotations or mcp_types.ToolAnnotations()
    hint = "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"
    return {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema, "hint": hint}


def _text_of(block: mcp_types.ContentBlock) -> str:
    """Return a content block's text, or a short description of other content, since tool results are always text."""
    inner = getattr(block, "resource", block)
    if isinstance(text := getattr(inner, "text", None), str):
        return text
    about = (getattr(inner, field, None) for field in ("mime_type", "uri"))
    return f"[{' '.join([block.type, *map(str, filter(None, about))])}]"
