"""The hook on the OpenAI Agents SDK's function tools, which include MCP tools, and on its handoffs."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ....core.errors import CheckreinError
from ....core.jsontext import to_json
from ..content_switches import agents_run_hides_content
from .calls import FrameworkCall
from .dispatch import note_offered, run_async_tool
from .registry import note_hooked, note_tool_class, note_unhooked
from .signatures import require_parameters
from .tool_spans import logging_faults
from .values import as_data, dump_typed, load_typed

_RUNNER = "agents.run_internal.tool_execution"

_handled_errors: ContextVar[list[BaseException] | None] = ContextVar("agents_handled_errors", default=None)


def hook_agents_sdk(package: Any) -> None:
    """Hook the OpenAI Agents SDK, whose package is named `agents`.

    Do nothing if `package` is some other package with that name, such as the application's own.
    """
    if getattr(getattr(package, "FunctionTool", None), "__module__", None) != "agents.tool":
        return
    _hook_content_switch()
    _hook_invocation(sys.modules["agents.tool"])
    _hook_listing(package)
    _hook_handoffs(sys.modules["agents.run_internal.turn_preparation"])


def _hook_content_switch() -> None:
    """Hook the Agents SDK, so that `agents_run_hides_content` is set just before each of its model calls.

    That context variable says whether the SDK's `RunConfig` keeps content out of traces. The config cannot be found on
    the call stack instead, because the model call may run in a separate asyncio task.
    """
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("agents.")]
    choose = next(filter(None, (getattr(each, "__dict__", {}).get("get_model_tracing_impl") for each in modules)))

    @functools.wraps(choose)
    def hooked_choice(tracing_disabled: bool, trace_include_sensitive_data: bool, *args: Any, **kwargs: Any) -> Any:
        agents_run_hides_content.set(not trace_include_sensitive_data)
        return choose(tracing_disabled, trace_include_sensitive_data, *args, **kwargs)

    require_parameters(choose, "tracing_disabled", "trace_include_sensitive_data")
    _replace_function(choose, hooked_choice)


def _hook_invocation(tools: Any) -> None:
    invoke, result_type = tools._invoke_function_tool_with_metadata, tools._FunctionToolInvocationResult
    on_failure = tools.maybe_invoke_function_tool_failure_error_function
    require_parameters(invoke, "function_tool", "context", "arguments")
    require_parameters(on_failure, "function_tool", "context", "error")
    require_parameters(result_type, "output", "is_sdk_generated_error")

    @functools.wraps(on_failure)
    async def hooked_failure(**given: Any) -> Any:
        if (errors := _handled_errors.get()) is not None:
            errors.append(given["error"])
        return await on_failure(**given)

    @functools.wraps(invoke)
    async def hooked_invoke(*, function_tool: Any, context: Any, arguments: str, **more: Any) -> Any:
        results: list[Any] = []
        calls: list[FrameworkCall] = []
        has_run = False

        async def run() -> Any:
            nonlocal has_run
            has_run, errors = True, list[BaseException]()
            token = _handled_errors.set(errors)
            try:
                results.append(await invoke(function_tool=function_tool, context=context, arguments=arguments, **more))
            finally:
                _handled_errors.reset(token)
            for call in calls:
                call.handled_error = next(iter(errors), None)
            return results[0].output

        def describe() -> FrameworkCall:
            calls.append(_describe(function_tool, context, arguments, run))
            return calls[0]

        try:
            output = await run_async_tool(describe, run)
        except Exception as error:
            if has_run or isinstance(error, CheckreinError):
                raise
            # A replayed error gets the same handling as the recorded one.
            if (output := await on_failure(function_tool=function_tool, context=context, error=error)) is None:
                raise
        return results[0] if results else result_type(output, is_sdk_generated_error=isinstance(output, str))

    _replace_function(on_failure, hooked_failure)
    if _RUNNER not in _replace_function(invoke, hooked_invoke):
        raise LookupError(f"{_RUNNER} does not use {invoke.__name__}")


def _hook_listing(package: Any) -> None:
    get_all_tools = package.AgentBase.get_all_tools

    @functools.wraps(get_all_tools)
    async def hooked_listing(*args: Any, **kwargs: Any) -> Any:
        tools = await get_all_tools(*args, **kwargs)
        with logging_faults("an agent's tools"):
            names = [each.name for each in tools if isinstance(each, package.FunctionTool)]
            note_hooked(names)
            note_offered(names)
        return tools

    package.AgentBase.get_all_tools = hooked_listing
    note_tool_class(package.FunctionTool)


def _hook_handoffs(preparation: Any) -> None:
    get_handoffs = preparation.get_handoffs

    @functools.wraps(get_handoffs)
    async def hooked_handoffs(*args: Any, **kwargs: Any) -> Any:
        handoffs = await get_handoffs(*args, **kwargs)
        with logging_faults("an agent's handoffs"):
            return [_hooked_handoff(each) for each in handoffs]
        return handoffs

    _replace_function(get_handoffs, hooked_handoffs)


def _hooked_handoff(handoff: Any) -> Any:
    """Return `handoff`, or a copy whose `on_handoff` callback is recorded and replayed like a tool call.

    Control always passes to the other agent, even if a replay does not run the callback.

    A handoff that was not created by `agents.handoff` could run any code. It is returned unchanged, and a replay
    refuses to run it.
    """
    invoke = handoff.on_invoke_handoff
    inner = invoke.args[0] if isinstance(invoke, functools.partial) and invoke.args else invoke
    is_standard = inspect.isfunction(inner) and inner.__module__ == "agents.handoffs"
    closure = inspect.getclosurevars(inner).nonlocals if is_standard else {}
    if not closure.keys() >= {"agent", "on_handoff"}:
        note_unhooked([handoff.tool_name])
        return handoff

    async def hooked_invoke(context: Any, arguments: str | None = None) -> Any:
        async def run() -> Any:
            return (await invoke(context, arguments)).name

        def describe() -> FrameworkCall:
            callback, hides = closure["on_handoff"], _run_hides_content()
            return _AgentsCall(
                name=handoff.tool_name,
                arguments=arguments or "{}",
                id="",
                run=run,
                function=callback,
                hides_content=hides,
            )

        await run_async_tool(describe, run)
        return closure["agent"]

    if closure["on_handoff"] is not None:
        handoff = copy.copy(handoff)
        handoff.on_invoke_handoff = hooked_invoke
    note_hooked([handoff.tool_name])
    note_offered([handoff.tool_name])
    return handoff


def _describe(tool: Any, context: Any, arguments: str, run: Callable[[], Any]) -> FrameworkCall:
    return _AgentsCall(
        name=tool.name,
        arguments=arguments or "{}",
        id=getattr(context, "tool_call_id", ""),
        run=run,
        function=getattr(tool, "__wrapped__", None),
        is_agent=getattr(tool, "_is_agent_tool", False),
        hides_content=_hides_content(getattr(context, "run_config", None)),
        has_schema=getattr(tool, "output_json_schema", None) is not None,
    )


def _hides_content(run_config: Any) -> bool:
    return getattr(run_config, "trace_include_sensitive_data", True) is False


def _run_hides_content() -> bool:
    """Return whether the Agents SDK's `RunConfig` keeps content out of traces.

    A handoff is not given the config, so this searches the call stack for it.
    """
    frame = inspect.currentframe()
    while frame and "run_config" not in frame.f_code.co_varnames:
        frame = frame.f_back
    return frame is not None and _hides_content(frame.f_locals.get("run_config"))


@dataclass(kw_only=True)
class _AgentsCall(FrameworkCall):
    """A call of a function tool in the OpenAI Agents SDK.

    The SDK normally shows the model `str(result)`. It does not if the result is one of the SDK's text, image or file
    outputs, or if the tool has an output schema (`has_schema`).
    """

    framework = "openai-agents"

    has_schema: bool = False

    def dump(self, value: Any) -> Any:
        items = value if isinstance(value, list | tuple) else [value]
        if any(type(each).__module__ == "agents.tool" for each in items):
            return as_data(value)  # The SDK takes its text, image and file outputs as dicts too.
        return dump_typed(value, self.function, to_json if self.has_schema else str)

    def load(self, data: Any) -> Any:
        return load_typed(data, self.function)


def _replace_function(original: Any, replacement: Any) -> list[str]:
    """Replace the function `original` in each loaded Agents SDK module that has it. Return those modules' names."""
    holders = [
        name
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == "agents" and getattr(module, "__dict__", {}).get(original.__name__) is original
    ]
    for name in holders:
        setattr(sys.modules[name], original.__name__, replacement)
    return holders
