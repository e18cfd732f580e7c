"""The service that stores a judge's verdicts on pairs of runs, and its grades of production traces with their cost."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic import TypeAdapter

from ...core.jsontext import to_json
from ...core.service import Service, operation
from ...tracing.privacy.filters import workspace_filter
from ..scorers.llm_judge import PairVerdict


@dataclass(frozen=True)
class JudgedPair:
    """A judge's verdict on which of two runs answered one case better, with the two trials that it compared."""

    case: str
    verdict: PairVerdict
    judge: str  # the judge's model and parameters
    trials: tuple[int, int]
    trace_ids: tuple[str | None, str | None]


@dataclass(frozen=True)
class LiveGrade:
    """The grade of one production trace by one rubric. `value` is None if it is pending or the judge gave none."""

    trace_id: str
    score: str
    value: float | None
    length: int | None = None  # of the answer; None if no judge was asked, as for a failed task


_PAIR = TypeAdapter(JudgedPair)


class JudgeLog(Service):
    """Stores a judge's verdicts on pairs of answers from two runs, and its grades of production traces."""

    @operation("ingest", also="read")
    def add_pair(self, baseline: str, candidate: str, rubric: str, pair: JudgedPair) -> None:
        """Store the judge's verdict on one case of the runs `baseline` and `candidate`.

        It replaces any earlier verdict on that case by the same rubric. If the judge failed to give a verdict, the
        earlier one is kept.
        """
        first, second = (workspace_filter(self.workspace).content(reason) or "" for reason in pair.verdict.reasons)
        kept = replace(pair, verdict=replace(pair.verdict, reasons=(first, second)))
        with self.catalog.write() as db:
            row = (baseline, candidate, rubric, pair.case, *pair.trace_ids, to_json(kept))
            on_conflict = "REPLACE" if pair.verdict.winner else "IGNORE"
            db.execute(f"INSERT OR {on_conflict} INTO judged_pairs VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    @operation("read")
    def pairs(self, baseline: str, candidate: str) -> dict[str, list[JudgedPair]]:
        """Return the stored verdicts on two runs, by rubric name."""
        found: dict[str, list[JudgedPair]] = {}
        with self.catalog.read() as db:
            query = "SELECT rubric, content FROM judged_pairs WHERE baseline = ? AND candidate = ? ORDER BY case_id"
            for rubric, content in db.execute(query, (baseline, candidate)):
                found.setdefault(rubric, []).append(_PAIR.validate_json(content))
        return found

    @operation("read")
    def unjudged(self, trace_ids: list[str], scores: list[str]) -> list[tuple[str, str]]:
        """Return the grading jobs that are still to do, as `(trace_id, score)` pairs in the order of the arguments.

        There is a job for each combination of `trace_ids` and `scores`. A job is left out if any process has already
        done it, or has reserved it with `claim`.
        """
        with self.catalog.read() as db:
            query = "SELECT trace_id, score FROM live_grades WHERE trace_id IN (SELECT value FROM json_each(?))"
            claimed = set(map(tuple, db.execute(query, (to_json(trace_ids),))))
        return [(trace_id, score) for trace_id in trace_ids for score in scores if (trace_id, score) not in claimed]

    @operation("ingest", also="read")
    def claim(self, trace_id: str, score: str, daily_usd: float) -> bool | None:
        """Reserve the job of grading one trace on `score`, so that no other process grades it too.

        Return True if this process got the job, and False if the job is already reserved or done. Return None if the
        job would take today's spending over `daily_usd`.

        The job's cost is reserved in today's budget. Until `record_grade` gives the real cost, the job is assumed to
        cost as much as today's most expensive grade.
        """
        with self.catalog.write() as db:
            query = "SELECT total(usd), coalesce(max(usd), 0) FROM live_grades WHERE time_ns >= ?"
            spent, highest = db.execute(query, (_midnight_ns(),)).fetchone()
            if spent >= daily_usd or spent + highest > daily_usd:
                return None
            row = (trace_id, score, time.time_ns(), highest)
            return bool(db.execute("INSERT OR IGNORE INTO live_grades VALUES (?, ?, ?, ?, NULL, NULL)", row).rowcount)

    @operation("ingest", also="read")
    def record_grade(self, grade: LiveGrade, usd: float | None) -> None:
        """Store a grade that was reserved with `claim`, and its cost `usd`.

        A grade that is already stored is not replaced. If `usd` is None, the cost that `claim` reserved stays in
        today's budget.
        """
        with self.catalog.write() as db:
            db.execute(
                "UPDATE live_grades SET usd = coalesce(max(?, 0), usd), value = ?, length = ? "
                "WHERE trace_id = ? AND score = ? AND value IS NULL",
                (usd, grade.value, grade.length, grade.trace_id, grade.score),
            )

    @operation("ingest", also="read")
    def release(self, trace_id: str, score: str) -> None:
        """Undo a reservation made with `claim`, so that the trace can be graded on `score` later."""
        with self.catalog.write() as db:
            db.execute("DELETE FROM live_grades WHERE trace_id = ? AND score = ? AND value IS NULL", (trace_id, score))

    @operation("read")
    def spent_today(self) -> float:
        """Return the dollars spent or reserved for live grades since midnight UTC."""
        with self.catalog.read() as db:
            query = "SELECT total(usd) FROM live_grades WHERE time_ns >= ?"
            return float(db.execute(query, (_midnight_ns(),)).fetchone()[0])

    @operation("read")
    def live_grades(self, score: str, since_ns: int, until_ns: int) -> list[LiveGrade]:
        with self.catalog.read() as db:
            query = (
                "SELECT trace_id, score, value, length FROM live_grades "
                "WHERE score = ? AND time_ns BETWEEN ? AND ? ORDER BY trace_id"
            )
            return [LiveGrade(*row) for row in db.execute(query, (score, since_ns, until_ns))]


def _midnight_ns() -> int:
    return int(datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0).timestamp()) * 10**9
