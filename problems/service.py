"""`Problems`, the service that finds problems, and records when a person dismisses one or marks it as fixed.

The list of a problem's tasks is normally not stored. It is worked out again, by a new scan, whenever it is needed. The
exception is a problem that a model reported, whose tasks are stored.
"""

import re
import sqlite3
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from ..core.access import actor
from ..core.audit import AuditEvent, append_events
from ..core.backend import use
from ..core.errors import CheckreinError, NotFoundError
from ..core.jsontext import from_json, to_json
from ..core.service import Service, operation
from ..evals.runs.run_log import RunLog
from ..rollouts.alerts import resolve_alert
from ..tracing.queries.records import Filter, ScoreBound
from ..tracing.store import Store
from ..tracing.store.storages import storage_of
from .alert_state import alert_key, resolve_stale_alerts
from .features import FAULTS, ID_LENGTH
from .records import Problem, ProblemQuery, ProblemReport, ProblemState, SampledProblem

if TYPE_CHECKING:
    from .scan import Scan

MIN_BEST_SHARE = 0.1  # of a run's trials; if fewer have the best score, the median divides the bad tasks from the good


class Problems(Service):
    """The operations on problems."""

    @operation("read")
    def find(self, query: ProblemQuery) -> ProblemReport:
        """Return the problems among the matching tasks, largest first."""
        import numpy as np

        from .grouping import group_findings
        from .patterns import ScoreTests
        from .samples import choose_sample
        from .summary import summarize

        scan = self._scan(query.filter, query.bad or self._bad_in_run(query.filter))
        if query.bad and len(scan) and not scan.is_scored.any():
            raise CheckreinError(
                f"None of these {len(scan):,} tasks has a score named {query.bad.name!r}. To see the names, run: "
                'checkrein sql "SELECT DISTINCT name FROM scores"'
            )
        tests = ScoreTests(scan, scan.is_scored)
        discoveries = tests.discoveries()
        with self.catalog.read() as db:
            stored = {row["id"]: row for row in db.execute("SELECT * FROM problems")}
        groups, shown = group_findings(scan, discoveries), []
        is_unexplained = scan.is_bad.copy()
        for group in groups:
            is_unexplained[group.tasks] = False
            row = stored.get(group.lead.problem_id(scan.bad))
            state = _state(row, int(scan.starts[group.tasks[-1]]))
            if query.with_closed or state in ("open", "returned"):
                shown.append((group, state, row and row["decided_by"]))
        problems = [
            replace(summarize(scan, group, tests, discoveries), state=state, decided_by=by)
            for group, state, by in shown[: max(query.limit, 0)]
        ]
        self._remember([problem for problem in problems if problem.id not in stored], scan.bad)
        sample, sampled_from = choose_sample(scan, groups, query.sample) if query.sample > 0 else ([], 0)
        return ProblemReport(
            problems,
            total=len(shown),
            closed=len(groups) - len(shown),
            filter=scan.filter,
            tasks=len(scan),
            without_content=scan.without_content,
            bad=scan.bad,
            scored_tasks=int(scan.is_scored.sum()),
            bad_tasks=int(scan.is_bad.sum()),
            unexplained_tasks=int(is_unexplained.sum()),
            units=len(np.unique(scan.units[scan.is_scored])),
            sample=sample,
            sampled_from=sampled_from,
        )

    @operation("read")
    def trace_ids(self, problem_id: str, wanted: Filter) -> list[str]:
        """Return the trace ids of a problem's tasks among those that match `wanted`, oldest first."""
        row = self._row(problem_id)
        if row["by_model"]:
            with self.catalog.read() as db:
                stored = db.execute("SELECT trace_id FROM problem_tasks WHERE problem = ?", (row["id"],)).fetchall()
            return list(self._starts([trace_id for (trace_id,) in stored], wanted))
        scan = self._scan(wanted, row["bad"] and from_json(ScoreBound, row["bad"]))
        feature = next((each for each in scan.features() if each.problem_id(scan.bad) == row["id"]), None)
        return [scan.trace_ids[task] for task in scan.problem_tasks(feature)] if feature else []

    @operation("approve")
    def decide(self, problem_id: str, state: Literal["open", "dismissed", "fixed"], by: str | None = None) -> str:
        """Dismiss a problem, mark it as fixed, or open it again. Return its full id.

        `problem_id` may be a prefix of the id. `by` names the person on whose behalf the caller acts, for the audit
        log.
        """
        problem_id, who = str(self._row(problem_id)["id"]), actor(by)
        with self.catalog.write() as db:
            db.execute(
                "UPDATE problems SET state = ?, decided_ns = ?, decided_by = ? WHERE id = ?",
                (state, time.time_ns(), None if state == "open" else who, problem_id),
            )
            append_events(db, [AuditEvent(f"problem.{'reopened' if state == 'open' else state}", problem_id, who)])
            if state != "open":
                resolve_alert(db, alert_key(problem_id), time.time_ns(), self.workspace.settings.alerts)
        return problem_id

    @operation("ingest", also="read")
    def model_titles(self) -> list[str]:
        """Return the titles of the problems that models have reported. Dismissed and fixed ones come first."""
        query = "SELECT model_title FROM problems WHERE model_title IS NOT NULL ORDER BY state = 'open', found_ns DESC"
        with self.catalog.read() as db:
            return [title for (title,) in db.execute(query)]

    @operation("ingest", also="read")
    def add_sampled(self, found: dict[str, list[str]], read: list[str]) -> list[SampledProblem]:
        """Store the problems that a model reported, and return them with their ids and states, largest first.

        `found` has each problem's trace ids by its title, and `read` has the trace ids of the whole sample.
        """
        from .samples import store_sampled

        starts = self._starts(read, Filter())  # a task that was pruned while the model read is not among these
        kept = {title: ids for title, listed in found.items() if (ids := [each for each in listed if each in starts])}
        problems = []
        with self.catalog.write() as db:
            for problem_id, tasks in store_sampled(db, kept, list(starts)).items():
                row = db.execute("SELECT * FROM problems WHERE id = ?", (problem_id,)).fetchone()
                newest = [trace_id for trace_id in reversed(starts) if trace_id in tasks]
                problems.append(SampledProblem(problem_id, row["model_title"], newest, _state(row, starts[newest[0]])))
        return sorted(problems, key=lambda problem: (-len(problem.trace_ids), problem.id))

    @operation()
    def watch(self, began_ns: int | None = None) -> None:
        """Search recent production tasks, and open an alert for each problem that is new or has returned after a fix.

        Also resolve the alerts of problems that no longer occur. In a workspace's first search, problems that existed
        before `began_ns` raise no alert. `began_ns` defaults to now.
        """
        if self.workspace.settings.alerts.problems and storage_of(self.workspace).exists():
            from .alerting import raise_alerts

            raise_alerts(self.workspace, began_ns or time.time_ns())
        resolve_stale_alerts(self.workspace)

    def _starts(self, trace_ids: list[str], wanted: Filter) -> dict[str, int]:
        """Return the start time of each of these tasks that matches `wanted`, oldest first."""
        allowed = trace_ids if wanted.trace_ids is None else list(set(trace_ids) & set(wanted.trace_ids))
        listed = Store(self.workspace).ended_tasks(replace(wanted, trace_ids=allowed))
        return {trace_id: start_ns for start_ns, trace_id in listed}

    def _scan(self, wanted: Filter, bad: ScoreBound | None) -> "Scan":
        from .scan import Scan

        return Scan(Store(self.workspace), wanted, bad)

    def _bad_in_run(self, wanted: Filter) -> ScoreBound | None:
        """Return the default condition for a bad task in the evaluation run that `wanted` names.

        Normally a task is bad if its primary score is below the best possible value. But some scores, such as a
        similarity, seldom reach their best value, so nearly every task would be bad. In that case, a task is bad if its
        score is below the median.

        Return None if `wanted` names no run, or if the run has no scores.
        """
        if wanted.run is None:
            return None
        info, trials = RunLog(self.workspace).load(wanted.run)
        if not info.scores:
            return None
        name = info.scores[0]
        values = sorted(value for trial in trials if (value := trial.score(name)) is not None)
        best = info.ranges[name][1] if name in info.ranges else max([1, *values])
        if values.count(best) < MIN_BEST_SHARE * len(values) and (median := values[len(values) // 2]) > values[0]:
            return ScoreBound(name, "<", median)
        return ScoreBound(name, "<", best)

    def _remember(self, problems: list[Problem], bad: ScoreBound | None) -> None:
        """Store the ids of newly found problems, so that later commands can dismiss them or filter traces by them."""
        rows = [(each.id, None if each.kind in FAULTS else to_json(bad), time.time_ns()) for each in problems]
        if rows:
            with self.catalog.write() as db:
                db.executemany("INSERT OR IGNORE INTO problems (id, bad, found_ns) VALUES (?, ?, ?)", rows)

    def _row(self, prefix: str) -> sqlite3.Row:
        if not re.fullmatch(f"[0-9a-f]{{1,{ID_LENGTH}}}", prefix):
            raise CheckreinError(f"{prefix[:40]!r} is not a problem's id. `checkrein problems` lists the ids.")
        with self.catalog.read() as db:
            rows: list[sqlite3.Row] = db.execute("SELECT * FROM problems WHERE id GLOB ?", (prefix + "*",)).fetchall()
        if not rows:
            raise NotFoundError(f"No problem has the id {prefix}. `checkrein problems` lists the ids.")
        if len(rows) > 1:
            raise CheckreinError(f"The ids of {len(rows)} problems start with {prefix}. Give more characters.")
        return rows[0]


def with_problem(wanted: Filter, problem_id: str) -> Filter:
    """Narrow a filter to the tasks of a problem."""
    return replace(wanted, trace_ids=use(Problems).trace_ids(problem_id, wanted))


def _state(row: sqlite3.Row | None, last_ns: int) -> ProblemState:
    """Return a problem's state, given its stored row and the start of its latest task."""
    if row is None:
        return "open"
    state: ProblemState = row["state"]
    return "returned" if state == "fixed" and last_ns > row["decided_ns"] else state
