"""Runs that are not production: what answers in place of the world, and which tools may still change it."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..core.errors import CheckreinError
from ..tracing import names
from ..tracing.sdk.observation import LOADING
from ..tracing.sdk.task_context import active_task
from .budget import Budget
from .requests import Answer, Halt, StepPath
from .step import Middleware, Proceed, Step
from .tools.base import Tool


class Replayed(Protocol):
    """What a replay or a fork knows of its source, by each step's path."""

    def plays(self, path: StepPath) -> bool:
        """Whether it plays a step at this place, or within it."""

    def played_at(self, path: StepPath) -> str | None:
        """The name of the chore that it plays there. It is empty for another step, and None for none."""

    def stop_around(self, path: StepPath) -> str | None:
        """Why the sub-agent with this step stopped, if it did and might not by itself."""

    def budget_of(self, agent: StepPath) -> Budget | None:
        """The limits that an agent had, where the replay is held to them."""

    def went_past(self, path: StepPath, limit: str) -> Halt:
        """Note that the code goes on to this step, where a limit stopped the source."""


@dataclass(frozen=True, eq=False)
class Interception:
    stand_ins: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    allowed: frozenset[str] = frozenset()  # the write tools that may run
    recording: Middleware | None = None
    replayed: Replayed | None = None
    refusals: list[CheckreinError] = field(default_factory=list)  # kept, because a framework may catch them


_current: ContextVar[Interception | None] = ContextVar("interception", default=None)
_whole_process: list[Interception] = []


def current_interception() -> Interception | None:
    return _current.get() or (_whole_process[-1] if _whole_process else None)


def current_replay() -> Replayed | None:
    interception = current_interception()
    return interception.replayed if interception else None


def is_production() -> bool:
    """An evaluation, a shadow and a fork measure the real thing, and leave nothing behind for production."""
    task = active_task()
    return task is not None and task.purpose == names.PRODUCTION and current_interception() is None


@contextmanager
def intercept(whole_process: bool = False, **changes: Any) -> Iterator[Interception]:
    """`whole_process` also reaches threads that were started without the caller's context."""
    made = dataclasses.replace(_current.get() or Interception(), refusals=[], **changes)
    token = _current.set(made)
    if whole_process:
        _whole_process.append(made)
    try:
        yield made
    finally:
        _current.reset(token)
        if whole_process:
            _whole_process.remove(made)


# JOINED: The layers that keep an evaluation, a replay or a shadow from touching the world.


async def stand_in(step: Step, proceed: Proceed) -> Answer:
    interception, tool = current_interception(), step.tool
    if interception and tool and tool.name in interception.stand_ins:
        step = step.changed(tool=tool.replaced_by(interception.stand_ins[tool.name]))
    return await proceed(step)


async def play_recording(step: Step, proceed: Proceed) -> Answer:
    interception = current_interception()
    return await (interception.recording(step, proceed) if interception and interception.recording else proceed(step))


async def block_writes(step: Step, proceed: Proceed) -> Answer:
    if step.tool:
        refuse_write(step.tool)
    return await proceed(step)


def refuse_write(tool: Tool) -> None:
    """An evaluation may repeat an idempotent call. A fork or a shadow may only read."""
    interception, task = current_interception(), active_task()
    if task and task.purpose == LOADING and tool.options.effect == "write":
        raise CheckreinError(
            f"A task that runs on import called the tool {tool.name}, which writes, and did not run. "
            'Move that call under `if __name__ == "__main__":`.'
        )
    harmless = ("read",) if interception and interception.recording else ("read", "idempotent")
    if interception and tool.options.effect not in harmless and tool.name not in interception.allowed:
        refusal = CheckreinError(
            f"The tool {tool.name} writes, and did not run. If it may, list it with --allow {tool.name}; "
            'if it changes nothing, declare it with @tool(effect="read").'
        )
        interception.refusals.append(refusal)
        raise refusal
