"""Running a target, which is an `Agent` or any function that takes the task's input.

This module also converts a recorded input into a function's arguments.
"""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

from ..core.concurrency import call_nonblocking, consume_generator, with_shared_loop
from ..core.errors import AccessError, CheckreinError, UnavailableError, describe_exception
from ..tracing import flush
from ..tracing.sdk.provider import make_global
from ..tracing.sdk.tasks import TracedTask
from .fastapi_routes import RouteArguments, is_route, response_content
from .requests import Halt
from .scope import BaseAgent
from .task import Result, TaskCall


async def run_target(target: Any, call: TaskCall, name: str | None = None) -> Result:
    """Run one task of the target. A function runs inside a traced task, so that all its spans form one trace."""
    if isinstance(target, BaseAgent):
        return await target.run_call(call)
    if not callable(target):
        raise CheckreinError(f"The target is a {type(target).__name__}. Name an Agent or a function.")
    make_global()
    task, reason, error = call.task(name or getattr(target, "__name__", "agent")), None, None
    try:
        with task:
            returned = await consume_generator(await call_nonblocking(target, call.input))
            task.output = returned.output if isinstance(returned, Result) else returned
    except CheckreinError:
        raise
    except Halt as halt:
        reason = halt.reason
    except Exception as failure:
        reason, error = describe_exception(failure), failure
    return Result(task.status, task.output, [], task.trace_id, reason, error, lambda: _stored_cost(task))  # type: ignore[arg-type]


def _stored_cost(task: TracedTask) -> float | None:
    from ..tracing.store import load_trace

    flush()
    try:
        return load_trace(task.trace_id).cost_usd
    except (UnavailableError, AccessError):
        return None


async def call_with_input(function: Callable[..., Any], input: Any) -> Any:
    """Call a function or a FastAPI route with the input that its task recorded, and return its whole output."""
    async with contextlib.AsyncExitStack() as stack:
        bound: Callable[..., Any]
        if is_route(function):
            bound = functools.partial(function, **await RouteArguments(function, stack).build(input))
        else:
            bound = _with_input(function, input)
        return await consume_generator(response_content(await call_nonblocking(with_shared_loop(bound))))


def _with_input(function: Callable[..., Any], input: Any) -> Callable[..., Any]:
    """Return `function` with the recorded JSON `input` bound as its arguments.

    Each value is converted to the type of its parameter's annotation, where that is possible.
    """
    parameters = inspect.signature(function).parameters
    if not parameters:
        return function
    if named := named_arguments(function, input):
        return functools.partial(function, **named)
    first = next(iter(parameters.values()))
    value = _typed(function, first.name, input)
    if first.kind is first.KEYWORD_ONLY:
        return functools.partial(function, **{first.name: value})
    return functools.partial(function, value)


def named_arguments(function: Callable[..., Any], input: Any) -> dict[str, Any]:
    """Return `input` as keyword arguments for `function`, or an empty dict if it is a single argument.

    `input` counts as keyword arguments if it is a dict of two or more of the function's parameter names. That is how
    `tracing.task` records a call with several arguments.
    """
    if isinstance(input, dict) and len(input) > 1 and input.keys() <= inspect.signature(function).parameters.keys():
        return {name: _typed(function, name, value) for name, value in input.items()}
    return {}


def _typed(function: Callable[..., Any], name: str, value: Any) -> Any:
    from pydantic import TypeAdapter

    with contextlib.suppress(Exception):  # no annotation, or the value does not match it
        return TypeAdapter(typing.get_type_hints(function)[name]).validate_python(value)
    return value
