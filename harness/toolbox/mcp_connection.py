"""One connection to an MCP server. It lives on the network loop, so that all tasks share it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import httpx2
import mcp_types
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError

from ...core.errors import describe
from ...core.jsontext import to_json
from .tools import NoAnswerError

MAX_PAGES = 100

Opener = Callable[[], AbstractAsyncContextManager[Client]]


class MCPError(Exception):
    """The server cannot be reached, or says that a call failed."""


def over_stdio(command: list[str], env: dict[str, str] | None, cwd: str | None) -> Opener:
    return lambda: Client(StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=cwd))


def over_http(url: str, headers: dict[str, str] | None) -> Opener:
    @contextlib.asynccontextmanager
    async def opened() -> AsyncIterator[Client]:
        async with (
            httpx2.AsyncClient(headers=headers, timeout=None) as http,  # each request has our own limit
            Client(streamable_http_client(url, http_client=http, keep_open_on_network_error=True)) as client,
        ):
            yield client

    return opened


class Connection:
    """It opens on first use, and again after it was lost."""

    def __init__(self, opener: Opener, name: str, seconds: float, start_seconds: float) -> None:
        self._opener, self._name, self._seconds, self._start_seconds = opener, name, seconds, start_seconds
        self._lock = asyncio.Lock()
        self._client: Client | None = None
        self._holders: set[asyncio.Task[None]] = set()
        self._unwanted = asyncio.Event()

    async def list_tools(self) -> list[dict[str, Any]]:
        if self._client:
            with contextlib.suppress(MCPError):  # the server may have been restarted since the last task
                return await self._list_pages()
        return await self._list_pages()

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        client = await self._connected()
        try:
            async with asyncio.timeout(self._seconds):
                result = await client.call_tool(name, arguments)
        except (TimeoutError, RequestTimeoutError) as error:
            raise NoAnswerError(f"no answer within {self._seconds:g} s") from error
        except ConnectionClosedError as error:
            self._drop(client)
            raise NoAnswerError("no answer before the connection to its server was lost") from error
        text = "\n".join(map(_text_of, result.content))
        if result.is_error:
            raise MCPError(text)
        return text or ("" if result.structured_content is None else to_json(result.structured_content))

    async def close(self) -> None:
        self._drop(self._client)
        await asyncio.gather(*self._holders, return_exceptions=True)

    async def _list_pages(self) -> list[dict[str, Any]]:
        client, cursor = await self._connected(), None
        tools: list[dict[str, Any]] = []
        try:
            async with asyncio.timeout(self._start_seconds):
                for _ in range(MAX_PAGES):
                    page = await client.list_tools(cursor=cursor, cache_mode="refresh")
                    tools += map(_listed, page.tools)
                    if not (cursor := page.next_cursor):
                        return tools
        except Exception as error:
            self._drop(client)
            raise MCPError(f"The MCP server {self._name} did not list its tools: {self._cause(error)}") from error
        raise MCPError(f"The MCP server {self._name} lists its tools on more than {MAX_PAGES} pages.")

    async def _connected(self) -> Client:
        async with self._lock:
            if self._client is None:
                self._unwanted, ready = asyncio.Event(), asyncio.get_running_loop().create_future()
                self._holders.add(holder := asyncio.create_task(self._hold(ready, self._unwanted)))
                holder.add_done_callback(self._holders.discard)
                try:
                    self._client = await asyncio.wait_for(ready, self._start_seconds)
                except Exception as error:
                    raise MCPError(f"The MCP server {self._name} cannot be reached: {self._cause(error)}") from error
                finally:
                    if ready.cancelled():
                        holder.cancel()
            return self._client

    async def _hold(self, ready: asyncio.Future[Client], unwanted: asyncio.Event) -> None:
        """The SDK's client must be closed by the task that opened it."""
        try:
            async with self._opener() as client:
                ready.set_result(client)
                await unwanted.wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)

    def _drop(self, client: Client | None) -> None:
        if client is self._client:
            self._client = None
            self._unwanted.set()

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return f"no answer within {self._start_seconds:g} s" if isinstance(error, TimeoutError) else describe(error)


def _listed(tool: mcp_types.Tool) -> dict[str, Any]:
    hints = tool.annotations or mcp_types.ToolAnnotations()
    hint = "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "write"
    return {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema, "hint": hint}


def _text_of(block: mcp_types.ContentBlock) -> str:
    """What is not text is named, since a tool's result is text to every model."""
    inner = getattr(block, "resource", block)
    if isinstance(text := getattr(inner, "text", None), str):
        return text
    about = (getattr(inner, field, None) for field in ("mime_type", "uri"))
    return f"[{' '.join([block.type, *map(str, filter(None, about))])}]"
