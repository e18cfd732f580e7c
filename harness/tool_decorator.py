"""The `@tool` decorator.

When another framework calls a decorated function inside a task, the call passes through `EXTERNAL_TOOL_MIDDLEWARE`. So
it is traced, and a replay can answer it from the recording.
"""

from __future__ import annotations

import contextlib
import datetime
import decimal
import enum
import functools
import inspect
import typing
import uuid
from collections.abc import Callable
from typing import Any, TypeVar, overload

from ..core.concurrency import run_sync, run_without_loop
from ..core.jsontext import parse_or_keep, to_json
from ..core.messages import ToolCall
from ..tracing.sdk.frameworks import rebuild_error, supersede_tool_span
from ..tracing.sdk.task_context import active_task
from .execute import tool_result
from .pipeline import EXTERNAL_TOOL_MIDDLEWARE, compose
from .requests import Answer, ToolRequest, ToolResult
from .run_mode import current_mode
from .step import Step, running_step
from .tools.base import OPTIONS, Effect, Tool, ToolOptions

F = TypeVar("F", bound=Callable[..., Any])

wrapped_names: set[str] = set()  # every decorated tool in this process; a replay can intercept only these

_PLAIN = (str, int, float, list, tuple, set, dict, enum.Enum, datetime.date, decimal.Decimal, uuid.UUID, type(None))


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    effect: Effect = "write",
    cost: float | None = None,
    name: str | None = None,
    approval: bool | Callable[..., bool] = False,
    approval_seconds: float | None = None,
    cache_seconds: float | None = None,
    cache_shared: bool = False,
    untrusted: bool = False,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a function a tool. Use it as `@tool` or `@tool(...)`.

    The function's docstring describes the tool to the model, and its annotations validate the arguments. The decorated
    function can also be given to another framework as a tool. checkrein can then trace and replay its calls.

    Args:
        function: The function, which may be async. A parameter of type `Context` is hidden from the model.
        **options: The keyword arguments below.
        effect: "read" if the tool changes nothing, "idempotent" if running it twice is harmless, and otherwise "write".
        cost: The price of one call, in dollars.
        name: The name that the model sees. The default is the function's name.
        approval: Whether a call must wait for a person's approval. To decide for each call, pass a function that
            returns a bool. That function may take any of the tool's arguments, by name.
        approval_seconds: How long to wait for approval before the call is rejected. The default is no limit.
        cache_seconds: How long an `Agent` caches a read tool's result for the same user.
        cache_shared: Share the cached results among all users.
        untrusted: Whether the result may hold text from outsiders, such as a web page. If so, the model is told not to
            follow instructions in it.

    Returns:
        A function with the same signature, or a decorator if only options were given.

    Raises:
        CheckreinError: If an option or the tool's name is invalid.
    """
    parsed = ToolOptions(**options)
    return _wrap(function, parsed) if function else lambda function: _wrap(function, parsed)


def _wrap(function: Callable[..., Any], options: ToolOptions) -> Callable[..., Any]:
    wrapped = Tool(function, options)
    wrapped_names.add(wrapped.name)

    def call(*args: Any, **kwargs: Any) -> Any:
        _check_nested_call(wrapped)
        if not _is_external_call():
            return function(*args, **kwargs)
        return run_without_loop(_perform(wrapped, args, kwargs, is_async=False))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        _check_nested_call(wrapped)
        if not _is_external_call():
            return await function(*args, **kwargs)
        return await _perform(wrapped, args, kwargs, is_async=True)

    wrapper = functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
    setattr(wrapper, OPTIONS, options)
    return wrapper


def _check_nested_call(wrapped: Tool) -> None:
    """If a read tool is calling the tool `wrapped`, raise unless the run mode allows `wrapped` to run.

    Outside production, read tools run freely. Without this check, a read tool could make a forbidden write by calling a
    write tool.
    """
    outer = step.tool if (step := running_step.get()) else None
    if outer and outer.options.effect == "read" and outer.name != wrapped.name:
        current_mode().check_tool(wrapped)


def _is_external_call() -> bool:
    """Return whether to treat this call of a tool as coming from another framework, and pass it through the middleware.

    Return False if the call comes from inside a tool that is already running. Also return False in production if no
    task is active, since that is an ordinary function call.
    """
    return running_step.get() is None and (active_task() is not None or not current_mode().is_production)


async def _perform(wrapped: Tool, args: tuple[Any, ...], kwargs: dict[str, Any], is_async: bool) -> Any:
    """Run a tool call that another framework made, passing it through the middleware so that it is traced.

    Return the function's value. If the function did not run, as in a replay, return the recorded value.
    """
    values: list[Any] = []
    supersede_tool_span(wrapped.name)

    async def run(step: Step) -> Answer:
        token = running_step.set(step)
        try:
            value = (step.tool or wrapped).function(*args, **kwargs)
            if inspect.iscoroutine(value):
                value = await value if is_async else run_sync(value)
        finally:
            running_step.reset(token)
        values.append(value)
        return tool_result(value)

    given = inspect.signature(wrapped.function).bind(*args, **kwargs).arguments
    arguments = to_json({name: value for name, value in given.items() if _is_model_argument(name, value)})
    request = ToolRequest(ToolCall("", wrapped.name, arguments), wrapped)
    result = await compose(EXTERNAL_TOOL_MIDDLEWARE, run)(Step(request))
    return values[0] if values else _recorded_value(wrapped, typing.cast(ToolResult, result))


def _is_model_argument(name: str, value: Any) -> bool:
    """Return whether a tool's argument looks like data that the model wrote, and so should be recorded.

    Frameworks also pass their own context objects to tools, and those may hold secrets.
    """
    is_data = isinstance(value, _PLAIN) or hasattr(value, "model_dump")
    return is_data and name not in ("self", "deps") and not (isinstance(value, dict) and "configurable" in value)


def _recorded_value(wrapped: Tool, result: ToolResult) -> Any:
    """Rebuild the recorded return value from its text, as closely as possible, or raise the recorded error."""
    from pydantic import TypeAdapter

    if result.error_type and result.ran:
        raise rebuild_error(result.error_type, result.content)
    with contextlib.suppress(Exception):  # no annotation, or the text does not match it
        annotation = typing.get_type_hints(wrapped.function)["return"]
        return result.content if annotation is str else TypeAdapter(annotation).validate_json(result.content)
    return parse_or_keep(result.content) if result.is_json else result.content
