"""The state that a running watch keeps from one check to the next: its tested units, and how far it has read.

Time is divided into periods, each as long as the plan's window (`--window`). A period's tasks are read one window after
the period ends, so that slow tasks, late spans and late scores have arrived. A unit is tested once, and nothing that
arrives or is pruned later changes its result.
"""

import math
import sqlite3
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ...core.jsontext import from_json, to_json
from ...tracing.queries import ReleaseCount, ReleaseQuery, ReleaseTask
from ...versions.arms import unit_of
from ..canary import MAX_UNITS
from ..canary.guards import CALIBRATION_TASKS, LOST, BaselineProfile, build_guards, has_failed
from ..canary.ledger import count_error, load_units, save_units
from ..canary.units import AssignedTask, ClosedUnit, Unit
from ..display import describe_errors
from ..records import RolloutStatus
from .blocks import draw, split_into_blocks

MAX_OTHER_RELEASES = 20  # releases that are counted by name, besides the two that are compared


class ReleaseSource(Protocol):
    """The part of `Store` that a watch reads."""

    def release_counts(self, query: ReleaseQuery) -> list[ReleaseCount]: ...
    def release_tasks(self, query: ReleaseQuery, period_ns: int, limit: int) -> list[ReleaseTask]: ...


@dataclass
class TaskCounts:
    """The numbers of the agent's tasks, by release."""

    baseline: int = 0
    candidate: int = 0
    others: dict[str, int] = field(default_factory=dict)  # tasks with no release are under ""

    def plus(self, counts: Sequence[ReleaseCount]) -> "TaskCounts":
        sides, others = Counter({"baseline": self.baseline, "candidate": self.candidate}), Counter(self.others)
        for count in counts:
            (sides if count.side else others)[count.side or count.release or ""] += count.tasks
        return TaskCounts(sides["baseline"], sides["candidate"], dict(others.most_common(MAX_OTHER_RELEASES)))


@dataclass
class _WatchTotals:
    """What a watch keeps besides its units. It is stored as JSON in the `tally` column of the `rollouts` table."""

    read_ns: int = 0  # the end of the last period that was read
    open_ns: int = 0  # the start of the period in which the unfinished block begins
    joined_ns: int = 0  # the start of the candidate's first task, if it came in time; no earlier task is tested
    counts: TaskCounts = field(default_factory=TaskCounts)  # of the periods that were read
    seconds: list[float] = field(default_factory=list)  # durations of the baseline's first completed tasks
    costs: list[float] = field(default_factory=list)  # costs of the same tasks
    errors: dict[str, int] = field(default_factory=dict)  # the number of the candidate's failed units, by error type
    failed_trace: str | None = None  # the id of one such task


class WatchLedger:
    """A watch's tested units and totals, held in memory during one check.

    Use `load` to read the saved state. `WatchLedger(status)` is the empty state of a watch that has just begun.
    """

    def __init__(self, status: RolloutStatus, units: Sequence[Unit] = (), tally: str = "{}") -> None:
        self._status, self._rollout, self._plan = status, status.rollout, status.plan
        self._window_ns = math.ceil(self._plan.window_seconds * 1e9)
        self.units, self._saved_units = list(units), len(units)
        self._totals = from_json(_WatchTotals, tally)
        self._totals.read_ns = self._totals.read_ns or self._rollout.started_ns
        self._totals.open_ns = self._totals.open_ns or self._rollout.started_ns
        self.counts = self._totals.counts  # after `advance`, this includes the tasks that are too recent to test
        self.late_tasks = (
            0  # tasks that arrived after their period was read, counted only while a release has no others
        )
        self._make_guards()

    @classmethod
    def load(cls, db: sqlite3.Connection, status: RolloutStatus) -> "WatchLedger":
        (tally,) = db.execute("SELECT tally FROM rollouts WHERE id = ?", (status.rollout.id,)).fetchone()
        return cls(status, load_units(db, status.rollout.id), tally)

    def save(self, db: sqlite3.Connection) -> None:
        save_units(db, self._rollout.id, self.units[self._saved_units :])
        db.execute("UPDATE rollouts SET tally = ? WHERE id = ?", (to_json(self._totals), self._rollout.id))

    @property
    def settled_counts(self) -> TaskCounts:
        """The numbers of tasks by release, without the tasks that are still too recent to test."""
        return self._totals.counts

    @property
    def errors(self) -> str:
        """A sentence that names the candidate's most common errors, or an empty string."""
        return describe_errors(self._totals.errors, self._totals.failed_trace)

    def advance(self, source: ReleaseSource, now_ns: int) -> None:
        """Count the tasks that are new since the last check, and add the units of each complete block to `self.units`.

        Once the watch has reached its time limit, the unfinished period and block are included too.
        """
        totals, is_last = self._totals, now_ns >= self._status.deadline_ns
        settled_ns = min(now_ns, self._status.deadline_ns) - self._window_ns
        until_ns = max(settled_ns if is_last else self._period_start(settled_ns), totals.read_ns)
        counts = source.release_counts(self._query(totals.read_ns, until_ns))
        self.counts = totals.counts.plus(counts)
        self._note_join(counts)
        if until_ns > totals.read_ns or is_last:
            totals.counts = totals.counts.plus([count for count in counts if not count.is_recent])
            self._read_periods(source, until_ns, is_last)
        if silent := [side for side in ("baseline", "candidate") if not getattr(totals.counts, side)]:
            counts = source.release_counts(self._query(self._rollout.started_ns, until_ns))
            self.late_tasks = sum(count.tasks for count in counts if count.side in silent and not count.is_recent)

    def _note_join(self, counts: Sequence[ReleaseCount]) -> None:
        """Record when the candidate's first task began, so that the tasks before it can be left out of the tests.

        If the watch was given a share of traffic, the time is recorded only if the task began before the end of the
        watch's first window. A longer wait counts as missing traffic.
        """
        totals, limit_ns = self._totals, self._status.decisions[0].time_ns + self._window_ns
        first_ns = min((count.first_ns for count in counts if count.side == "candidate"), default=0)
        if not (totals.joined_ns or totals.counts.candidate) and (first_ns < limit_ns or not self._rollout.share):
            totals.joined_ns = first_ns

    def _read_periods(self, source: ReleaseSource, until_ns: int, is_last: bool) -> None:
        """Read the untested tasks that began before `until_ns`, and test each complete block of them.

        The tasks of an incomplete last block are read again at the next check. Tasks that began before the candidate's
        first task are left out. Each user is tested only once, so testing those tasks would use up the regular users
        before there was a candidate to compare with.
        """
        totals, seen = self._totals, {unit.name for unit in self.units}
        is_awaited = not (self.counts.candidate or self._rollout.share)  # with a share, its absence is evidence
        since_ns = until_ns if is_awaited else min(max(totals.open_ns, totals.joined_ns), until_ns)
        tasks = []
        for task in source.release_tasks(self._query(since_ns, until_ns), self._window_ns, 2 * MAX_UNITS):
            if (name := _name(task)) not in seen:
                seen.add(name)
                tasks.append(task)
        tested = 0
        for block in split_into_blocks(tasks[:MAX_UNITS], self._window_ns, until_ns, is_last):
            self._test_block(block)
            tested += len(block)
        totals.read_ns = until_ns
        totals.open_ns = self._period_start(tasks[tested].start_ns if tested < len(tasks) else until_ns)

    def _test_block(self, block: Sequence[ReleaseTask]) -> None:
        """Measure each task of `block` with the guards, and append it to `self.units`.

        The guards' thresholds are updated only after a whole block, so that both releases are measured alike.
        """
        totals, needs_profile = self._totals, len(self._totals.seconds) < CALIBRATION_TASKS
        for task, chance in draw(block, self._rollout.id):
            trace_id, share = task.outcome.trace_id, self._share_at(task.start_ns)
            assigned = AssignedTask(trace_id, _name(task), task.is_candidate, share, task.start_ns, None)
            outcome = assigned.final_outcome(task.outcome, self._plan, task.start_ns + self._window_ns)
            assert outcome  # every outcome is final once its window has passed
            closed = ClosedUnit([assigned], [outcome], chance)
            self.units.append(unit := closed.to_unit(self.guards))
            unit.stands_for = task.stands_for
            if task.is_candidate and has_failed(outcome):
                count_error(totals.errors, outcome)
                totals.failed_trace = totals.failed_trace if outcome.status == LOST else trace_id
            if needs_profile:
                totals.seconds += [each.seconds for each in closed.baseline_outcomes]
                totals.costs += [each.cost_usd or 0 for each in closed.baseline_outcomes]
        if needs_profile:
            self._make_guards()

    def _share_at(self, time_ns: int) -> float:
        """Return the share of traffic that the candidate should have had at `time_ns`, or 0 if that is not known.

        A deployment takes a while, so the share counts as unknown for one window after it changes. If the candidate's
        first task came within one window of the watch being started, the share also counts as unknown before that task.
        """
        share = self._status.decisions[0].share if time_ns > self._totals.joined_ns else 0
        for decision in self._status.decisions:
            if decision.action == "ramped" and decision.time_ns <= time_ns:
                share = decision.share if time_ns >= decision.time_ns + self._window_ns else 0
        return share

    def _make_guards(self) -> None:
        totals = self._totals
        profile = BaselineProfile.of(totals.seconds, totals.costs) if len(totals.seconds) >= CALIBRATION_TASKS else None
        self.guards = build_guards(self._plan, profile)

    def _period_start(self, time_ns: int) -> int:
        return time_ns - (time_ns - self._rollout.started_ns) % self._window_ns

    def _query(self, since_ns: int, until_ns: int) -> ReleaseQuery:
        rollout = self._rollout
        return ReleaseQuery(rollout.name, rollout.baseline, rollout.candidate, rollout.env, since_ns, until_ns)


def _name(task: ReleaseTask) -> str:
    return unit_of(task.outcome.trace_id, task.user, task.conversation)
