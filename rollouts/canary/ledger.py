"""The state that a running canary keeps from one periodic check to the next.

That is the tasks that have not been evaluated yet, the units that are already in the statistical tests, and running
totals such as cost.
"""

import contextlib
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field

import orjson

from ...core.errors import NotFoundError
from ...core.jsontext import from_json, to_json
from ...tracing.queries.records import TaskOutcome
from ...tracing.store import Store
from ...tracing.traces.trace import Trace
from ...versions import Prompt
from ...versions.settings_used import UNKNOWN, UsedSettings, changed_settings, ignored_setting, settings_used
from ..display import describe_errors
from ..plan import TASKS_TO_INSPECT, RolloutPlan
from .earlier_results import EarlierResults
from .guards import CALIBRATION_TASKS, LOST, BaselineProfile, CanaryGuard, build_guards, has_failed
from .units import AssignedTask, Unit, close_units

MAX_ERROR_TYPES = 100  # distinct error types counted for one rollout


@dataclass(frozen=True)
class SettingsFinding:
    """The result of checking that the candidate's model calls really used its new model and parameters."""

    is_pending: bool = False  # no task of the candidate has been inspected yet
    is_final: bool = False  # no further task will be inspected
    ignored: str | None = None  # a message, if no model call used one of the changed settings
    caveat: str | None = None  # a message, if the traces do not record one of them


@dataclass
class _ArmSettings:
    tasks: int = 0
    used: UsedSettings = field(default_factory=dict)


@dataclass
class SettingsCheck:
    """Checks that a canary's model calls really use the model and parameters that the candidate changes.

    It records the settings seen in the first completed tasks of each arm, and is stored between checks.
    """

    canary: _ArmSettings = field(default_factory=_ArmSettings)
    control: _ArmSettings = field(default_factory=_ArmSettings)

    def inspect(
        self, completed: Iterable[AssignedTask], store: Store, candidate: Prompt, baseline: Prompt
    ) -> SettingsFinding:
        """Record the models and parameters that the `completed` tasks used, and return a `SettingsFinding`.

        The finding says whether the model calls really used the settings in which `candidate` differs from `baseline`.
        It covers all tasks inspected so far. Traces are read for at most `TASKS_TO_INSPECT` tasks per arm over the
        whole rollout.
        """
        if not (changed := changed_settings(candidate, baseline)):
            return SettingsFinding()
        for task in completed:
            if (arm := self.canary if task.canary else self.control).tasks < TASKS_TO_INSPECT:
                with contextlib.suppress(NotFoundError):  # the trace was pruned
                    stored = store.trace(task.trace_id)
                    arm.used = settings_used(candidate, [Trace(stored.spans, stored.prices)], arm.used)
                    arm.tasks += 1
        unseen = [name for name in changed if not set(self.canary.used.get(name, ())) - {UNKNOWN}]
        caveat = f"The candidate's traces do not record which {' and '.join(unseen)} the calls had."
        return SettingsFinding(
            is_pending=not self.canary.tasks,
            is_final=self.canary.tasks >= TASKS_TO_INSPECT and self.control.tasks > 0,
            ignored=ignored_setting(candidate, self.canary.used, baseline, self.control.used),
            caveat=caveat if unseen else None,
        )


@dataclass
class _ClosedTotals:
    """Running totals over the canary's tasks that have been fully processed, and whose own rows have been deleted.

    They are stored as JSON in the `tally` column of the `rollouts` table.
    """

    tasks: int = 0
    candidate_tasks: int = 0
    spent_usd: float | None = None
    seconds: list[float] = field(default_factory=list)  # durations of the control's first completed tasks
    costs: list[float] = field(default_factory=list)  # costs of the same tasks
    errors: dict[str, int] = field(default_factory=dict)  # the number of the candidate's failed tasks, by error type
    failed_trace: str | None = None  # the id of one such task
    settings: SettingsCheck = field(default_factory=SettingsCheck)


class CanaryLedger:
    """A canary's unprocessed tasks, its tested units and its running totals, held in memory during one periodic check.

    The constructor loads them in one transaction, `advance` updates them in memory, and `save` writes them in another
    transaction.
    """

    def __init__(self, db: sqlite3.Connection, rollout_id: str, plan: RolloutPlan) -> None:
        self._id, self._plan = rollout_id, plan
        self._open = _load_assigned(db, rollout_id)
        self.units = load_units(db, rollout_id)
        self._earlier = EarlierResults(db, rollout_id)
        (tally,) = db.execute("SELECT tally FROM rollouts WHERE id = ?", (rollout_id,)).fetchone()
        self._totals = from_json(_ClosedTotals, tally)
        self.guards = self._make_guards()
        self._saved_units = len(self.units)
        self._outcomes: dict[str, TaskOutcome] = {}
        self._finalized: set[str] = set()
        self._closed: list[AssignedTask] = []

    @property
    def awaited(self) -> list[str]:
        """The trace ids of the tasks that have no final outcome yet."""
        return [task.trace_id for task in self._open if task.outcome is None]

    @property
    def tasks(self) -> int:
        return self._totals.tasks + len(self._open)

    @property
    def closed_tasks(self) -> int:
        return self._totals.tasks

    @property
    def candidate_tasks(self) -> int:
        return self._totals.candidate_tasks + sum(task.canary for task in self._open)

    @property
    def spent_usd(self) -> float | None:
        """The cost of the candidate's tasks, including those that are still running."""
        return self._spent_with(self._open)

    @property
    def errors(self) -> str:
        """A sentence that names the candidate's most common errors, or an empty string."""
        return describe_errors(self._totals.errors, self._totals.failed_trace)

    @property
    def settings(self) -> SettingsCheck:
        return self._totals.settings

    @property
    def just_completed(self) -> list[AssignedTask]:
        """The tasks that `advance` found to have completed successfully."""
        ended = (task for task in (*self._closed, *self._open) if task.trace_id in self._finalized)
        return [task for task in ended if task.outcome and task.outcome.status == "completed"]

    def advance(self, outcomes: Iterable[TaskOutcome], now_ns: int) -> None:
        """Update the ledger with `outcomes`, the latest state of the tasks listed in `awaited`.

        Each unit (a user, conversation or task) whose results are now final is appended to `units`, and its tasks are
        moved into the running totals.
        """
        self._outcomes = {outcome.trace_id: outcome for outcome in outcomes}
        for task in self._open:
            if task.outcome is None and (
                final := task.final_outcome(self._outcomes.get(task.trace_id), self._plan, now_ns)
            ):
                task.outcome = final
                self._finalized.add(task.trace_id)
                if task.canary and has_failed(final):
                    self._count_error(final)
                if not task.canary and task.share < self._plan.shares[-1]:  # a ramp may assign its unit again
                    self._earlier.add(task.unit, final, now_ns)
        for closed in close_units(self._open, self.units, self._plan, now_ns):
            self._closed += [task for task in closed.tasks if task.outcome]
            if closed.tested:
                self.units.append(closed.to_unit(self.guards, self._earlier.before(closed.tasks[0])))
                self._calibrate(closed.baseline_outcomes)
        closed_ids = {task.trace_id for task in self._closed}
        self._open = [task for task in self._open if task.trace_id not in closed_ids]
        self._totals.tasks += len(self._closed)
        self._totals.candidate_tasks += sum(task.canary for task in self._closed)
        self._totals.spent_usd = self._spent_with(self._closed)

    def save(self, db: sqlite3.Connection) -> None:
        waiting = (task for task in self._open if task.trace_id in self._finalized)
        change = "UPDATE assignments SET outcome = ? WHERE trace_id = ? AND rollout = ?"
        db.executemany(change, ((to_json(task.outcome), task.trace_id, self._id) for task in waiting))
        delete = "DELETE FROM assignments WHERE trace_id = ? AND rollout = ?"
        db.executemany(delete, ((task.trace_id, self._id) for task in self._closed))
        save_units(db, self._id, self.units[self._saved_units :])
        self._earlier.save(db)
        db.execute("UPDATE rollouts SET tally = ? WHERE id = ?", (to_json(self._totals), self._id))

    def _spent_with(self, tasks: list[AssignedTask]) -> float | None:
        outcomes = (task.outcome or self._outcomes.get(task.trace_id) for task in tasks if task.canary)
        amounts = [self._totals.spent_usd, *(outcome.cost_usd for outcome in outcomes if outcome)]
        known = [amount for amount in amounts if amount is not None]
        return sum(known) if known else None

    def _count_error(self, outcome: TaskOutcome) -> None:
        count_error(self._totals.errors, outcome)
        if outcome.status != LOST:
            self._totals.failed_trace = outcome.trace_id

    def _calibrate(self, outcomes: list[TaskOutcome]) -> None:
        """Record the durations and costs of `outcomes`, which are baseline tasks, for use in a `BaselineProfile`.

        The guards are then rebuilt. Do nothing if `CALIBRATION_TASKS` tasks have already been recorded.
        """
        if len(self._totals.seconds) < CALIBRATION_TASKS:
            self._totals.seconds += [outcome.seconds for outcome in outcomes]
            self._totals.costs += [outcome.cost_usd or 0 for outcome in outcomes]
            self.guards = self._make_guards()

    def _make_guards(self) -> list[CanaryGuard]:
        is_known = len(self._totals.seconds) >= CALIBRATION_TASKS
        return build_guards(
            self._plan, BaselineProfile.of(self._totals.seconds, self._totals.costs) if is_known else None
        )


def count_error(errors: dict[str, int], outcome: TaskOutcome) -> None:
    """Add a failed task to `errors`, which counts tasks by error type."""
    kind = "no end within the window" if outcome.status == LOST else outcome.error_type or outcome.status
    if kind in errors or len(errors) < MAX_ERROR_TYPES:
        errors[kind] = errors.get(kind, 0) + 1


def load_units(db: sqlite3.Connection, rollout_id: str) -> list[Unit]:
    """Return a running rollout's units, in the order in which they were tested."""
    query = "SELECT unit, canary, share, chance, losses FROM rollout_units WHERE rollout = ? ORDER BY number"
    return [
        Unit(name, bool(canary), share, chance, *orjson.loads(losses))
        for name, canary, share, chance, losses in db.execute(query, (rollout_id,))
    ]


def save_units(db: sqlite3.Connection, rollout_id: str, units: Iterable[Unit]) -> None:
    """Append `units` to a rollout's stored units."""
    rows = []
    for unit in units:
        measured = to_json([unit.losses, unit.unknown_guards, unit.earlier, unit.stands_for])
        rows.append((rollout_id, unit.name, unit.canary, unit.share, unit.chance, measured))
    db.executemany("INSERT INTO rollout_units VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)


def _load_assigned(db: sqlite3.Connection, rollout_id: str) -> list[AssignedTask]:
    query = """
        SELECT trace_id, unit, canary, share, arrived_ns, outcome, time_ns
        FROM assignments WHERE rollout = ? ORDER BY time_ns
    """
    return [
        AssignedTask(trace_id, unit, bool(canary), share, arrived_ns, _outcome(text) if text else None, assigned_ns)
        for trace_id, unit, canary, share, arrived_ns, text, assigned_ns in db.execute(query, (rollout_id,))
    ]


def _outcome(text: str) -> TaskOutcome:
    return TaskOutcome(**orjson.loads(text))
