"""The `@tool` decorator. A call that another framework makes inside a task goes through the seam too."""

from __future__ import annotations

import builtins
import contextlib
import datetime
import decimal
import enum
import functools
import inspect
import typing
import uuid
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, overload

from ..core.concurrency import run_sync
from ..core.jsontext import parse_or_keep, to_json
from ..core.messages import ToolCall
from ..tracing.sdk.task_context import active_task
from .execute import tool_result
from .pipeline import EXTERNAL_TOOL_MIDDLEWARE, compose
from .requests import Answer, ToolRequest, ToolResult
from .run_mode import current_mode
from .step import Step, running_step
from .tools.base import OPTIONS, Effect, Tool, ToolOptions

F = TypeVar("F", bound=Callable[..., Any])

wrapped_names: set[str] = set()  # of every tool in this process that a replay can hold back

_DATA = (str, int, float, list, tuple, set, dict, enum.Enum, datetime.date, decimal.Decimal, uuid.UUID, type(None))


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
    """Make a function a tool. Its docstring describes it to the model, and its annotations check the arguments.

    `effect` is "read" if it changes nothing, "idempotent" if running it twice is harmless, and otherwise "write".
    `cost` is dollars a call. `approval` makes a call wait for a person: always, or when a rule that takes any of
    the arguments by name says so. With no answer after `approval_seconds`, the call is rejected.
    An Agent keeps a read's result for `cache_seconds`: for the same user, or with `cache_shared` for all.
    An `untrusted` tool gives text from outside, which the model is told not to obey.
    """
    chosen = ToolOptions(**options)
    return _wrap(function, chosen) if function else lambda function: _wrap(function, chosen)


def _wrap(function: Callable[..., Any], options: ToolOptions) -> Callable[..., Any]:
    made = Tool(function, options)
    wrapped_names.add(made.name)

    def call(*args: Any, **kwargs: Any) -> Any:
        _guard_within_a_read(made)
        if not _is_guest():
            return function(*args, **kwargs)
        return _without_a_loop(_perform(made, args, kwargs, is_async=False))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        _guard_within_a_read(made)
        return await (_perform(made, args, kwargs, is_async=True) if _is_guest() else function(*args, **kwargs))

    wrapper = functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
    setattr(wrapper, OPTIONS, options)
    return wrapper


def _guard_within_a_read(made: Tool) -> None:
    """A read runs freely in a fork or an evaluation, and a write that it calls must not run with it."""
    around = step.tool if (step := running_step.get()) else None
    if around and around.options.effect == "read" and around.name != made.name:
        current_mode().check_tool(made)


def _is_guest() -> bool:
    """Not so for a plain call outside any task, nor for one that is part of a running tool."""
    return running_step.get() is None and (active_task() is not None or not current_mode().is_production)


async def _perform(made: Tool, args: tuple[Any, ...], kwargs: dict[str, Any], is_async: bool) -> Any:
    values: list[Any] = []

    async def run(step: Step) -> Answer:
        token = running_step.set(step)
        try:
            value = (step.tool or made).function(*args, **kwargs)
            if inspect.iscoroutine(value):
                value = await value if is_async else run_sync(value)
        finally:
            running_step.reset(token)
        values.append(value)
        return tool_result(value)

    given = inspect.signature(made.function).bind(*args, **kwargs).arguments
    arguments = to_json({name: value for name, value in given.items() if _is_from_the_model(name, value)})
    result = await compose(EXTERNAL_TOOL_MIDDLEWARE, run)(Step(ToolRequest(ToolCall("", made.name, arguments), made)))
    return values[0] if values else _recorded_value(made, typing.cast(ToolResult, result))


def _is_from_the_model(name: str, value: Any) -> bool:
    """Frameworks pass their own context beside the model's arguments. It may hold secrets, and is never recorded."""
    is_data = isinstance(value, _DATA) or hasattr(value, "model_dump")
    return is_data and name not in ("self", "deps") and not (isinstance(value, dict) and "configurable" in value)


def _recorded_value(made: Tool, result: ToolResult) -> Any:
    """What the function returned or raised in the recording, as near as its text allows."""
    from pydantic import TypeAdapter

    if result.error_type and result.ran:
        message = result.content.removeprefix("Error: ").removeprefix(f"{result.error_type}: ")
        builtin = getattr(builtins, result.error_type, None)
        is_plain = isinstance(builtin, type) and issubclass(builtin, Exception) and builtin is not KeyError
        raise (builtin if is_plain else type(result.error_type, (Exception,), {}))(message)  # type: ignore[misc]
    with contextlib.suppress(Exception):  # there is no annotation, or the text does not fit it
        annotation = typing.get_type_hints(made.function)["return"]
        return result.content if annotation is str else TypeAdapter(annotation).validate_json(result.content)
    return parse_or_keep(result.content) if result.is_json else result.content


def _without_a_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """No guest layer waits for anything, so a sync tool runs in its caller's thread."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("a guest layer waited")
