"""`RunMode`: why a task runs, and so what may run and what answers each step.

| mode       | model calls            | tools                                                    |
| ---------- | ---------------------- | -------------------------------------------------------- |
| production | live                   | all run                                                  |
| eval       | live                   | stand-ins replace tools; a write runs only if allowed    |
| replay     | from the recording     | from the recording                                       |
| fork       | live from a given step | live from that step; all but read tools need `allowed`   |
| shadow     | live                   | reuse production's results; only read tools may run live |

Code that behaves differently outside production asks `current_mode()`. An evaluation, a replay or a shadow sets the
mode with `running_as`. The three middleware at the end of this module apply the mode to each step.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypedDict, Unpack

from ..core.errors import CheckreinError
from ..tracing import names
from ..tracing.sdk.observation import LOADING
from ..tracing.sdk.task_context import active_task
from .budget import Budget
from .requests import Answer, Halt, StepPath
from .scope import Scope
from .step import Middleware, Proceed, Step
from .tools.base import Tool

ModeKind = Literal["production", "eval", "replay", "fork", "shadow"]


class RecordedRun(Protocol):
    """A view of the recorded task, during a replay or a fork.

    The code that enforces limits reads this view, and so does the code that manages the context window.
    `replays.playback.Playback` implements it.
    """

    def plays(self, path: StepPath) -> bool:
        """Return whether the step at `path`, or any step nested in it, is answered from the recording."""

    def played_at(self, path: StepPath) -> str | None:
        """Describe the step that the recording will answer at `path`.

        Return its name if it is a `Scope.recorded` step, and "" if it is a model or tool call. Return None if the
        recording answers no step there.
        """

    def stop_reason(self, path: StepPath) -> str | None:
        """Return why the sub-agent that takes the step at `path` stopped in the recorded task.

        Return None if it did not stop. Also return None if the replay will reach the same limit by itself, or if a fork
        runs that sub-agent live.
        """

    def budget_of(self, agent: StepPath) -> Budget | None:
        """Return the limits that the agent at the step path `agent` had in the recorded task.

        Return None if the trace does not record its limits. Also return None in a fork, since the recorded limits do
        not apply to a fork.
        """

    def diverge_at_limit(self, path: StepPath, limit: str) -> Halt:
        """Record a divergence: the replay reached the step at `path`, but `limit` stopped the recorded task before it.

        Return the `Halt` for the caller to raise.
        """


@dataclass(frozen=True, eq=False)
class RunMode:
    """The rules under which the current task runs.

    Attributes:
        kind: Why the task runs.
        stand_ins: Functions that run in place of tools, by tool name.
        allowed: The names of the write tools that may run outside production.
        playback: The middleware that answers steps from a recording, in a replay, a fork or a shadow.
        recorded_run: The run being repeated, in a replay or a fork.
        source_start_ns: When the recorded task began. The agent's memory is read as it was at that time, so that a fork
            or a shadow cannot recall how the recorded task ended.
        is_production_thread: A function that returns whether the current thread is running a production task. If this
            mode was set for the whole process, it does not apply to those threads.
        refusals: The errors raised for blocked writes. They are kept because the agent's framework may catch them.
    """

    kind: ModeKind = "production"
    stand_ins: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    allowed: frozenset[str] = frozenset()
    playback: Middleware | None = None
    recorded_run: RecordedRun | None = None
    source_start_ns: int | None = None
    is_production_thread: Callable[[], bool] | None = None
    refusals: list[CheckreinError] = field(default_factory=list)

    @property
    def is_production(self) -> bool:
        """Whether the task serves a real user. Only then do approvals and daily budgets apply."""
        return self.kind == "production"

    @property
    def is_audited(self) -> bool:
        """Whether the task's tool calls go to the audit log, which is so only if the trace's purpose is `production`.

        Unlike `is_production`, this is false for a judge's tasks, and for tasks that run while a target is being
        imported.
        """
        task = active_task()
        return task is not None and task.purpose == names.PRODUCTION

    @property
    def keeps_journal(self) -> bool:
        """Whether the current task gets a journal, if its agent is durable. Only a traced production task does."""
        task = active_task()
        return task is not None and task.span.is_recording() and self.is_audited

    @property
    def uses_shared_state(self) -> bool:
        """Whether the task uses the cache and saves memories, which only a production task does.

        An evaluation or a replay must measure uncached calls, and must leave nothing behind that production would read.
        """
        return self.is_production and self.is_audited

    def replays_next(self, scope: Scope, name: str) -> bool | None:
        """Return whether the scope's next step in the recording is the `Scope.recorded` step called `name`.

        Return None if the next step will run live and not from a recording.

        Some code takes a `Scope.recorded` step only sometimes, as when it splits a long result into pages. That code
        calls this first, and takes the step only if the recording did. Otherwise a fork with another prompt could add
        or skip the step, and all later steps would be numbered differently.
        """
        played = self.recorded_run.played_at(scope.peek_path()) if self.recorded_run else None
        return None if played is None else played == name

    def check_tool(self, tool: Tool) -> None:
        """Raise `CheckreinError` if `tool` may not run in this mode.

        Outside production, only read tools and those named in `allowed` may run. An evaluation may also run idempotent
        tools. A task that starts while a target is being imported may not run write tools.
        """
        task = active_task()
        if task and task.purpose == LOADING and tool.options.effect == "write":
            raise CheckreinError(
                f"A task that runs on import called the write tool {tool.name}, so the call was blocked. "
                'Move that call under `if __name__ == "__main__":`.'
            )
        harmless = ("read",) if self.playback else ("read", "idempotent")
        if not self.is_production and tool.options.effect not in harmless and tool.name not in self.allowed:
            refusal = CheckreinError(
                f"The tool {tool.name} did not run, because it may write. To let it run, add --allow {tool.name}. "
                'If it changes nothing, declare it with @tool(effect="read").'
            )
            self.refusals.append(refusal)
            raise refusal


class _Overrides(TypedDict, total=False):
    stand_ins: Mapping[str, Callable[..., Any]]
    allowed: frozenset[str]
    playback: Middleware
    recorded_run: RecordedRun
    source_start_ns: int
    is_production_thread: Callable[[], bool]


_PRODUCTION = RunMode()
_context_mode: ContextVar[RunMode | None] = ContextVar("run_mode", default=None)
_process_modes: list[RunMode] = []


def current_mode() -> RunMode:
    """Return the `RunMode` that applies to the calling code.

    A mode set in the current context comes first. If there is none, a mode set for the whole process applies. The
    default is production.
    """
    if mode := _context_mode.get():
        return mode
    mode = next(reversed(_process_modes), _PRODUCTION)
    return _PRODUCTION if mode.is_production_thread and mode.is_production_thread() else mode


@contextmanager
def running_as(kind: ModeKind, *, whole_process: bool = False, **overrides: Unpack[_Overrides]) -> Iterator[RunMode]:
    """Set the run mode for the block.

    Args:
        kind: Why the tasks in the block run.
        whole_process: Also apply the mode to threads that were started without the caller's context.
        **overrides: Values for fields of `RunMode`. Fields that are not given are inherited from an enclosing
            `running_as` block.
    """
    mode = dataclasses.replace(_context_mode.get() or _PRODUCTION, kind=kind, refusals=[], **overrides)
    token = _context_mode.set(mode)
    if whole_process:
        _process_modes.append(mode)
    try:
        yield mode
    finally:
        _context_mode.reset(token)
        if whole_process:
            _process_modes.remove(mode)


async def stand_in(step: Step, proceed: Proceed) -> Answer:
    """Replace a tool's function with its stand-in, if the mode has one."""
    stand_ins, tool = current_mode().stand_ins, step.tool
    if tool and tool.name in stand_ins:
        step = step.changed(tool=tool.replaced_by(stand_ins[tool.name]))
    return await proceed(step)


async def play_recording(step: Step, proceed: Proceed) -> Answer:
    """Pass the step to the mode's playback, which answers it from a recording or lets it proceed."""
    playback = current_mode().playback
    return await (playback(step, proceed) if playback else proceed(step))


async def block_writes(step: Step, proceed: Proceed) -> Answer:
    """Refuse a tool call that the mode does not allow."""
    if step.tool:
        current_mode().check_tool(step.tool)
    return await proceed(step)
