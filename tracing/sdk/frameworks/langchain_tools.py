"""The hook on LangChain's tools, which LangGraph uses too.

Two methods are hooked. `BaseTool.run` is hooked to note the arguments that the model gave. It calls the subclass's
`_run`, which is hooked to record or replay the call. Intercepting at the inner method lets LangChain's validation,
callbacks and error handling work in a replay as they did in the recorded task.
"""

import dataclasses
import functools
import inspect
import json
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ....core.jsontext import to_json
from .calls import FrameworkCall
from .dispatch import note_offered, run_async_tool, run_tool
from .registry import note_hooked, note_tool_class
from .signatures import require_parameters
from .tool_spans import logging_faults
from .values import as_data, dump_typed, is_plain, load_typed

_TYPE = "__langchain__"  # the key that says which object a recorded dict stands for
_HOOKED = "_checkrein_hooked"
_GRAPH_TYPES = {"Command": ("graph", "update", "resume", "goto"), "Send": ("node", "arg"), "Interrupt": ("value", "id")}


@dataclass(frozen=True)
class _Invocation:
    """The arguments of one call of LangChain's `BaseTool.run`."""

    tool: Any
    input: Any
    call_id: str | None
    has_started: bool = False  # `_arun` may call `_run`, and either may call its base class's


_invocation: ContextVar[_Invocation | None] = ContextVar("langchain_invocation", default=None)
_lock = threading.Lock()


def hook_langchain(module: Any) -> None:
    """Hook `langchain_core.tools.base`."""
    base = module.BaseTool
    run, arun = base.run, base.arun
    for method in (run, arun):
        require_parameters(method, "tool_input", "tool_call_id")
    require_parameters(base._filter_injected_args, "tool_input")

    def invoking(tool: Any, tool_input: Any, options: dict[str, Any]) -> Any:
        with logging_faults("a tool call"):
            if _hook_class(base, tool):
                note_hooked([tool.name])
        return _set_invocation(_Invocation(tool, tool_input, options.get("tool_call_id")))

    @functools.wraps(run)
    def hooked_run(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        with invoking(self, tool_input, kwargs):
            return run(self, tool_input, *args, **kwargs)

    @functools.wraps(arun)
    async def hooked_arun(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        with invoking(self, tool_input, kwargs):
            return await arun(self, tool_input, *args, **kwargs)

    base.run, base.arun = hooked_run, hooked_arun
    note_tool_class(base, functools.partial(_hook_class, base))


def hook_langgraph(module: Any) -> None:
    """Hook `langgraph.pregel`, to learn which tools the `ToolNode`s of a running graph have."""

    def noting_tools(stream: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(stream)
        def hooked_stream(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            with logging_faults("a graph's tools"):
                note_offered(_tool_names(self))
            return stream(self, *args, **kwargs)

        return hooked_stream

    graph = module.Pregel
    graph.stream, graph.astream = noting_tools(graph.stream), noting_tools(graph.astream)


def _tool_names(graph: Any) -> Iterator[str]:
    for node in graph.nodes.values():
        yield from getattr(getattr(node, "bound", None), "tools_by_name", ())


@contextmanager
def _set_invocation(invocation: _Invocation) -> Iterator[None]:
    token = _invocation.set(invocation)
    try:
        yield
    finally:
        _invocation.reset(token)


def _hook_class(base: Any, tool: Any) -> bool:
    """Hook the methods `_run` and `_arun` of the class of `tool`.

    Return whether every call of the tool is sure to pass through those hooks. It is not if, for example, the class
    overrides `invoke`.
    """
    kind, is_covered = type(tool), True
    with _lock:
        for name, wrap in (("_run", _wrap_run), ("_arun", _wrap_arun)):
            owner = next(each for each in kind.__mro__ if name in vars(each))
            method = vars(owner)[name]
            if name in vars(tool) or not inspect.isfunction(method):
                is_covered = False
            elif owner is not base and not hasattr(method, _HOOKED):
                wrapper = functools.wraps(method)(wrap(method))
                setattr(wrapper, _HOOKED, True)
                setattr(owner, name, wrapper)
    entries = (getattr(kind, name) for name in ("invoke", "ainvoke", "run", "arun"))
    return is_covered and all(each.__module__.startswith("langchain_core.") for each in entries)


def _wrap_run(method: Callable[..., Any]) -> Callable[..., Any]:
    def _run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        invocation = _invocation_of(self, args, kwargs)

        def run() -> Any:
            with _set_invocation(dataclasses.replace(invocation, has_started=True)):
                return method(self, *args, **kwargs)

        if invocation.has_started:
            return method(self, *args, **kwargs)
        return run_tool(lambda: _describe(invocation, getattr(self, "func", None) or method, run), run)

    return _run


def _wrap_arun(method: Callable[..., Any]) -> Callable[..., Any]:
    async def _arun(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        invocation = _invocation_of(self, args, kwargs)

        async def run() -> Any:
            with _set_invocation(dataclasses.replace(invocation, has_started=True)):
                return await method(self, *args, **kwargs)

        if invocation.has_started:
            return await method(self, *args, **kwargs)
        function = getattr(self, "coroutine", None) or getattr(self, "func", None) or method
        return await run_async_tool(lambda: _describe(invocation, function, run), run)

    return _arun


def _invocation_of(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Invocation:
    """Return the arguments of the `BaseTool.run` call that is now running `tool`.

    If the tool's `_run` or `_arun` was called directly, build the result from `args` and `kwargs` instead.
    """
    if (current := _invocation.get()) and current.tool is tool:
        return current
    return _Invocation(tool, {str(index): each for index, each in enumerate(args)} | kwargs, None)


def _describe(invocation: _Invocation, function: Callable[..., Any], run: Callable[[], Any]) -> FrameworkCall:
    tool, given = invocation.tool, invocation.input
    arguments = tool._filter_injected_args(given) if isinstance(given, dict) else {"input": given}
    injected = [each for name, each in given.items() if name not in arguments] if isinstance(given, dict) else []
    arguments = {name: each for name, each in arguments.items() if not _is_config(each)}
    return _LangChainCall(
        name=tool.name,
        arguments=to_json(arguments),
        id=invocation.call_id,
        run=run,
        function=function,
        has_artifact=tool.response_format == "content_and_artifact",
        history=next(filter(None, map(_messages_in, injected)), []),
    )


def _is_config(value: Any) -> bool:
    return isinstance(value, dict) and "configurable" in value


def _messages_in(injected: Any) -> list[Any]:
    """Return the LangGraph messages in `injected`, an argument that the framework passes to a tool.

    The argument may be the graph's state, an object with a `state` attribute, or the list of messages. Anything else
    gives an empty list.
    """
    state = getattr(injected, "state", injected)
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return found if isinstance(found, list) and _is_a(next(iter(found), None), "messages.base", "BaseMessage") else []


def _is_a(value: Any, module: str, name: str, package: str = "langchain_core") -> bool:
    return isinstance(value, getattr(sys.modules.get(f"{package}.{module}"), name, ()))


@dataclass(kw_only=True)
class _LangChainCall(FrameworkCall):
    """A call of a LangChain tool.

    Attributes:
        has_artifact: Whether the tool returns a pair of content and artifact.
        history: The graph's messages, if the tool is given them. A handoff returns these messages. A replay must return
            the current ones instead of the recorded ones, since their ids change on every execution.
    """

    framework = "langchain"

    has_artifact: bool
    history: list[Any]

    def is_signal(self, error: BaseException) -> bool:
        return any(_is_a(error, "errors", name, "langgraph") for name in ("GraphInterrupt", "ParentCommand"))

    def dump(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            kind = "ParentCommand" if _is_a(value, "errors", "ParentCommand", "langgraph") else "GraphInterrupt"
            return {_TYPE: kind, "value": self._encode(value.args[0])}
        if self.has_artifact and isinstance(value, tuple) and len(value) == 2:
            content = value[0] if is_plain(value[0]) else _as_text(value[0])
            return {"content": content, "artifact": self._encode(value[1])}
        items = value if isinstance(value, list) else [value]
        if any(self._encode_object(each) for each in items):
            return self._encode(value)
        return dump_typed(value, self.function, _as_text)

    def load(self, data: Any) -> Any:
        value = self._decode(data)
        if self.has_artifact:
            is_pair = isinstance(value, dict) and value.keys() == {"content", "artifact"}
            return (value["content"], value["artifact"]) if is_pair else (value, None)
        return load_typed(value, self.function) if is_plain(value) else value

    def _encode(self, value: Any) -> Any:
        if encoded := self._encode_object(value):
            return encoded
        if isinstance(value, dict):
            return self._rename({key: self._encode(each) for key, each in value.items()}, self.id, None)
        if not isinstance(value, list | tuple):
            return as_data(value)
        count = len(self.history)
        if count and len(value) >= count and all(one is other for one, other in zip(value, self.history, strict=False)):
            return {_TYPE: "history", "then": self._encode(list(value[count:]))}
        items = [self._encode(each) for each in value]
        return {_TYPE: "tuple", "items": items} if isinstance(value, tuple) else items

    def _encode_object(self, value: Any) -> dict[str, Any] | None:
        """Encode one of the framework's own objects. Return None for any other value."""
        if _is_a(value, "messages.base", "BaseMessage"):
            if self.history and value is self.history[-1]:
                return {_TYPE: "last message"}
            return {_TYPE: "message", "type": value.type, "data": self._rename(as_data(value), self.id, None)}
        if _is_a(value, "documents.base", "Document"):
            return {_TYPE: "Document", "fields": as_data(value)}
        for name, fields in _GRAPH_TYPES.items():
            if _is_a(value, "types", name, "langgraph"):
                given = {field: each for field in fields if (each := getattr(value, field)) or name != "Command"}
                return {_TYPE: name, "fields": self._encode(given)}
        return None

    def _decode(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self._decode(each) for each in data]
        if not isinstance(data, dict):
            return data
        from langchain_core.documents import Document
        from langchain_core.messages import messages_from_dict

        kind, data = data.get(_TYPE), {key: self._decode(each) for key, each in data.items() if key != _TYPE}
        if kind in ("GraphInterrupt", "ParentCommand"):
            raise getattr(sys.modules["langgraph.errors"], kind)(data["value"])
        if kind in _GRAPH_TYPES:
            return getattr(sys.modules["langgraph.types"], kind)(**data["fields"])
        if kind == "message":
            return messages_from_dict([data | {"data": self._rename(data["data"], None, self.id)}])[0]
        if kind == "Document":
            return Document(**data["fields"])
        if kind == "history":
            return [*self.history, *data["then"]]
        if kind == "last message":
            return self.history[-1]
        return tuple(data["items"]) if kind == "tuple" else self._rename(data, None, self.id)

    def _rename(self, message: dict[str, Any], old: str | None, new: str | None) -> dict[str, Any]:
        """Return `message` with its `tool_call_id` set to `new` if it was `old`. Otherwise, return it unchanged.

        The current call's id is recorded as None and filled in on replay, because the same call has another id in a
        shadow.
        """
        is_own = self.id is not None and message.get("tool_call_id", "") == old
        return message | {"tool_call_id": new} if is_own else message


def _as_text(value: Any) -> str:
    """Return a value as LangChain shows it to a model."""
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(value)
