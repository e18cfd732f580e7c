"""Running what a user names as a target: an Agent, or any function of the task's input."""

from pathlib import Path
from typing import Any

from ..core.backend import LocalBackend, current_backend, use
from ..core.errors import AccessError, CheckreinError, UnavailableError, describe
from ..core.targets import load_target
from ..core.threads import call as call_aside
from ..core.threads import read_to_the_end
from ..tracing import flush
from ..tracing.sdk import make_global
from ..tracing.tasks import Task
from .agent import Agent
from .call import TaskCall
from .durable.admin import TaskAdmin
from .durable.records import check_not_ended
from .result import Result
from .running import run_task
from .steps import Halt


async def run_target(target: Any, call: TaskCall, name: str | None = None) -> Result:
    """A function runs inside a task, so that the spans of any instrumentation make one trace."""
    if isinstance(target, Agent):
        return await run_task(target, call)
    if not callable(target):
        raise CheckreinError(f"The target is a {type(target).__name__}. Name an Agent or a function.")
    make_global()
    task, reason, error = call.task(name or getattr(target, "__name__", "agent")), None, None
    try:
        with task:
            returned = await read_to_the_end(await call_aside(target, call.input))
            task.output = returned.output if isinstance(returned, Result) else returned
    except CheckreinError:
        raise
    except Halt as halt:
        reason = halt.reason
    except Exception as failure:
        reason, error = describe(failure), failure
    return Result(task.status, task.output, [], task.trace_id, reason, error, lambda: _stored_cost(task))  # type: ignore[arg-type]


def agent_of_task(trace_id: str, target: str | None) -> Agent:
    """Load the agent that a task began on. A server's or a key's word is trusted only within the current folder."""
    record = use(TaskAdmin).task(trace_id)
    check_not_ended(record.trace_id, record.status)
    is_own_word = isinstance(current_backend(), LocalBackend) and not record.key_name
    is_trusted = record.target and (is_own_word or _is_here(record.target))
    if not target and not is_trusted:
        known = f"; it began on {record.target}" if record.target else ""
        raise CheckreinError(f"Say where the agent {record.agent} is, with --target module:attribute{known}.")
    agent = load_target(target or str(record.target))
    if not isinstance(agent, Agent) or agent.name != record.agent:
        raise CheckreinError(f"{target or record.target} is not the Agent {record.agent}. Name that with --target.")
    return agent


def _is_here(target: str) -> bool:
    place = target.rpartition(":")[0]
    file = Path(place if place.endswith(".py") else place.replace(".", "/") + ".py").resolve()
    return file.is_file() and file.is_relative_to(Path.cwd().resolve())


def _stored_cost(task: Task) -> float | None:
    from ..tracing.store import load_trace

    flush()
    try:
        return load_trace(task.trace_id).cost_usd
    except (UnavailableError, AccessError):
        return None
