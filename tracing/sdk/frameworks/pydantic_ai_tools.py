"""The hook on pydantic-ai's tools. An agent lists and calls all of them through a `CombinedToolset`."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from opentelemetry.trace import NoOpTracer

from ....core.jsontext import to_json
from .calls import FrameworkCall
from .dispatch import note_offered, run_async_tool
from .registry import note_hooked, note_tool_class, note_unhooked
from .signatures import require_parameters
from .tool_spans import logging_faults
from .values import as_data, holds_iterator

_SIGNAL = "__pydantic_ai__"  # the key that names a recorded signal
_SIGNALS = ("ApprovalRequired", "CallDeferred")

# Toolsets nest, and only the outermost has the names that the model sees.
_is_listing: ContextVar[bool] = ContextVar("pydantic_ai_listing", default=False)
_running: ContextVar[tuple[Any, Any] | None] = ContextVar("pydantic_ai_call", default=None)


def hook_pydantic_ai(module: Any) -> None:
    """Hook `pydantic_ai.toolsets.combined`."""
    from pydantic_ai.tools import Tool

    toolset = module.CombinedToolset
    call_tool, get_tools = toolset.call_tool, toolset.get_tools
    require_parameters(call_tool, "name", "tool_args", "ctx", "tool")

    @functools.wraps(call_tool)
    async def hooked_call(self: Any, name: str, tool_args: Any, ctx: Any, tool: Any, *args: Any, **kwargs: Any) -> Any:
        key = getattr(ctx, "run_id", None), getattr(ctx, "tool_call_id", None)
        is_nested = _running.get() == key

        async def run() -> Any:
            token = _running.set(key)
            try:
                return await call_tool(self, name, tool_args, ctx, tool, *args, **kwargs)
            finally:
                _running.reset(token)

        return await (run() if is_nested else run_async_tool(lambda: _describe(name, tool_args, ctx, tool, run), run))

    @functools.wraps(get_tools)
    async def hooked_listing(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_outermost, token = not _is_listing.get(), _is_listing.set(True)
        try:
            tools = await get_tools(self, *args, **kwargs)
        finally:
            _is_listing.reset(token)
        if is_outermost:
            with logging_faults("an agent's tools"):
                note_hooked(name for name, tool in tools.items() if tool.tool_def.kind != "output")
                note_offered(tools)
        return tools

    toolset.call_tool, toolset.get_tools = hooked_call, hooked_listing
    note_tool_class(Tool)


def hook_output_tools(module: Any) -> None:
    """Hook `pydantic_ai._output`, to learn which of an agent's output tools are safe in a replay.

    An output tool is a tool that the model calls to give its final answer. Such calls bypass the hooked toolset, so
    they cannot be intercepted. An output tool is therefore safe only if it runs no function of the application.
    """
    get_tools = module.OutputToolset.get_tools

    @functools.wraps(get_tools)
    async def hooked_listing(self: Any, *args: Any, **kwargs: Any) -> Any:
        with logging_faults("an agent's output tools"):
            for name, processor in self.processors.items():
                (note_hooked if processor._function_schema is None else note_unhooked)([name])
            note_offered(self.processors)
        return await get_tools(self, *args, **kwargs)

    module.OutputToolset.get_tools = hooked_listing


def _innermost(tool: Any) -> Any:
    while (source := getattr(tool, "source_tool", None)) is not None:
        tool = source
    return tool


def _describe(name: str, arguments: Any, ctx: Any, tool: Any, run: Callable[[], Any]) -> FrameworkCall:
    schema = getattr(getattr(_innermost(tool), "call_func", None), "__self__", None)
    return _PydanticAICall(
        name=name,
        arguments=to_json(arguments),
        id=ctx.tool_call_id or "",
        run=run,
        function=getattr(schema, "function", None),
        hides_content=not ctx.trace_include_content and not isinstance(ctx.tracer, NoOpTracer),
    )


@dataclass(kw_only=True)
class _PydanticAICall(FrameworkCall):
    """A call of a pydantic-ai tool. Its result is recorded as the JSON that the model sees."""

    framework = "pydantic-ai"

    def is_signal(self, error: BaseException) -> bool:
        from pydantic_ai import exceptions

        return any(type(error) is getattr(exceptions, name) for name in _SIGNALS)

    def dump(self, value: Any) -> Any:
        from pydantic_ai.messages import tool_return_ta

        if isinstance(value, BaseException):
            return {_SIGNAL: type(value).__name__, "fields": as_data(vars(value))}
        if holds_iterator(value):
            return str(value)
        return tool_return_ta.dump_python(value, mode="json", by_alias=True)

    def load(self, data: Any) -> Any:
        from pydantic_ai import exceptions, messages

        if isinstance(data, dict) and data.get(_SIGNAL) in _SIGNALS:
            raise getattr(exceptions, data[_SIGNAL])(**data["fields"])
        is_wrapped = isinstance(data, dict) and data.get("kind") == "tool-return" and "return_value" in data
        if not is_wrapped and '"media_type"' not in to_json(data):
            return data
        adapter = _adapter(messages.ToolReturn if is_wrapped else messages.ToolReturnContent)
        return adapter.validate_json(to_json([data]))[0]


@functools.cache
def _adapter(kind: Any) -> Any:
    """Return a pydantic `TypeAdapter` for `list[kind]`, which rebuilds the images and files in recorded results."""
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(list[kind], config=ConfigDict(val_json_bytes="base64"))
