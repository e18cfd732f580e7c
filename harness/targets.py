"""Running a target, which is an `Agent` or any function of the task's input."""

from typing import Any

from ..core.concurrency import call_nonblocking, consume_generator
from ..core.errors import AccessError, CheckreinError, UnavailableError, describe_exception
from ..tracing import flush
from ..tracing.sdk.provider import make_global
from ..tracing.sdk.tasks import Task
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


def _stored_cost(task: Task) -> float | None:
    from ..tracing.store import load_trace

    flush()
    try:
        return load_trace(task.trace_id).cost_usd
    except (UnavailableError, AccessError):
        return None
