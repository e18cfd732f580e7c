"""`ShadowPair`, the measurements of a production task and of its shadow, and `ShadowLog`, which stores the pairs.

Inputs and outputs are not stored here. They stay in the two traces.
"""

import dataclasses
import math
import sqlite3
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ...core.access import current_caller
from ...core.errors import CheckreinError
from ...core.jsontext import from_json, to_json
from ...core.service import Service, operation
from ...tracing.traces.trace import Trace, TraceSpan
from ..models.base import OUTAGES
from ..models.faults import recorded_fault

GRACE_SECONDS = 30  # how long after its time limit an unreported shadow counts as lost

# Reasons to leave a pair out of the comparison. None of them counts as the candidate's failure.
LeftOut = Literal[
    "unrecorded_write",  # the candidate called a write that production did not
    "needs_deps",  # a read may need the caller's `deps`, which a shadow does not get
    "needs_loop",  # a live step needs async clients that belong to production's event loop
    "outage",  # a provider or the server was down
    "no_input",  # the trace lacks the task's input
    "lost",  # the shadow never reported
    "not_asked",  # the task never asked for the candidate's prompt
    "shadow_fault",  # the failure came from running as a shadow
    "refused",  # a configuration error, such as a blocked connection
]


@dataclass(frozen=True)
class PairSide:
    """The status, latency, cost and tool calls of one task, which is either a production task or its shadow."""

    trace_id: str | None  # None if a shadow hung before it recorded a trace
    status: str
    latency_ms: float | None = None
    cost_usd: float | None = None  # None if a call has no price
    cost_notes: list[Literal["unpriced", "inexact", "estimated", "simulated"]] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)  # the tools called, in order
    error_type: str | None = None
    scores: dict[str, float | None] = field(default_factory=dict)
    settings: dict[str, list[str]] = field(default_factory=dict)  # the models and parameters that the calls used

    @classmethod
    def of(cls, trace: Trace, only_calls: bool, borrowed: Sequence[TraceSpan] = ()) -> "PairSide":
        """Summarize a trace's status, latency, cost and tool calls.

        `borrowed` holds the production tool calls whose results a shadow reused. Their time and cost are added, as if
        the shadow had made them.

        With `only_calls`, latency counts only the time in model and tool calls. This makes the comparison fair for an
        `Agent`, which spends time on its journal in production but not in a shadow.
        """
        roots = [span for span in trace.spans if span.span.parent_id is None] or [trace.top]  # each resume adds one
        cost, own_error = None if trace.unpriced_calls else trace.priced_usd, trace.top.facts.get("error_type")
        last_call = max(trace.model_calls, key=lambda span: span.span.start_ns, default=None)  # shows any outage
        if own_error and last_call and last_call.error:
            named = last_call.facts.get("error_type")
            own_error = recorded_fault(named, last_call.error, last_call.reply_body) or named or own_error
        applies: dict[Any, bool] = {
            "unpriced": trace.unpriced_calls > 0,
            "inexact": trace.inexact_calls > 0,
            "estimated": any(span.usage and span.usage.estimated for span in trace.model_calls),
            "simulated": any(span.cost_source == "simulated" for span in trace.model_calls),
        }
        return cls(
            trace.trace_id,
            trace.status,
            _busy_ms(trace.model_calls + trace.tool_calls if only_calls else roots) + _busy_ms(borrowed),
            None if cost is None else cost + sum(span.cost_usd or 0 for span in borrowed),
            [note for note in applies if applies[note]],
            [span.name for span in trace.tool_calls],
            own_error,
        )

    @property
    def had_outage(self) -> bool:
        return self.error_type in OUTAGES


@dataclass(frozen=True)
class ShadowPair:
    """A production task (`baseline`) and its shadow (`candidate`)."""

    trace_id: str  # of the production task
    baseline: PairSide | None = None
    candidate: PairSide | None = None
    left_out: LeftOut | None = None
    held_tools: list[str] = field(default_factory=list)  # the tools that the candidate called, and that did not run
    same_calls: bool | None = None  # whether both called the same tools with the same arguments
    spent_usd: float | None = None  # the real cost of the shadow, and of any judge of the pair
    graded_by: list[str] = field(default_factory=list)
    unit: str = ""  # a pseudonym of the user or conversation, else the trace id; `ShadowLog` sets it
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # each score's declared range
    refusal: str | None = None  # a configuration error, which makes the controller end the rollout

    @property
    def sides(self) -> tuple[PairSide, PairSide] | None:
        """The baseline and the candidate, or None if they cannot be compared."""
        return (self.baseline, self.candidate) if self.baseline and self.candidate and not self.left_out else None


def _busy_ms(spans: Iterable[TraceSpan]) -> float:
    """Return the time that the spans cover, counting overlaps once."""
    total = covered = 0
    for start, end in sorted((each.span.start_ns, each.span.end_ns) for each in spans):
        total += max(end - max(start, covered), 0)
        covered = max(covered, end)
    return total / 1e6


@dataclass(frozen=True)
class ShadowTotals:
    """How many tasks a rollout has shadowed, and at what cost."""

    taken: int
    running: int
    dropped: int  # sampled tasks that were dropped because the queue was full
    spent_usd: float | None


class ShadowLog(Service):
    """The tasks that each rollout has shadowed, and their pairs. Every `rollout` argument is a rollout's id."""

    @operation("ingest")
    def claim(self, rollout: str, trace_id: str, unit: str, dropped: int = 0) -> float | None:
        """Reserve the production task `trace_id`, so that only the caller shadows it.

        Return the shadow's time limit in seconds. Return None instead if the task is already reserved, if the rollout
        has ended, or if the rollout has reached its limit on the number of shadows or on dollars.
        """
        limits = """
            SELECT json_extract(plan, '$.window_seconds'), json_extract(plan, '$.pairs'),
                json_extract(plan, '$.max_usd')
            FROM rollouts WHERE id = ? AND state = 'running' AND mode = 'shadow'
        """
        with self.catalog.write() as db:
            if not (found := db.execute(limits, (rollout,)).fetchone()):
                return None
            (seconds, pairs, max_usd), totals = found, read_totals(db, rollout)
            if totals.taken >= pairs or (max_usd and (totals.spent_usd or 0) >= max_usd):
                return None
            row = (rollout, trace_id, unit, max(dropped, 0), time.time_ns() + int((seconds + GRACE_SECONDS) * 1e9))
            added = db.execute("INSERT OR IGNORE INTO shadow_pairs VALUES (NULL, ?, ?, ?, ?, ?, NULL, NULL)", row)
            return float(seconds) if added.rowcount else None

    @operation("ingest", also="read")
    def release(self, rollout: str, trace_id: str) -> None:
        """Undo `claim` for a production task whose shadow could not be set up."""
        with self.catalog.write() as db:
            change = "DELETE FROM shadow_pairs WHERE rollout = ? AND trace_id = ? AND content IS NULL"
            db.execute(change, (rollout, trace_id))

    @operation("ingest")
    def save_pair(self, rollout: str, pair: ShadowPair) -> None:
        """Store the pair for a task that was claimed with `claim`.

        Overwriting a stored pair, as is done to add its grades, needs an API key with the `read` scope.
        """
        if not 0 <= (pair.spent_usd or 0) < math.inf:
            raise CheckreinError(f"A shadow cannot have cost {pair.spent_usd} dollars. Give an amount of 0 or more.")
        with self.catalog.write() as db:
            change = "UPDATE shadow_pairs SET usd = ?, content = ? WHERE rollout = ? AND trace_id = ?"
            only_first = "" if current_caller().has("read") else " AND content IS NULL"
            db.execute(change + only_first, (pair.spent_usd, to_json(pair), rollout, pair.trace_id))

    @operation("read")
    def pairs(self, rollout: str) -> list[ShadowPair]:
        """Return a `ShadowPair` for each of the rollout's finished shadows, in the order in which they started."""
        with self.catalog.read() as db:
            return [pair for pair in read_pairs(db, rollout) if pair]

    @operation("read")
    def totals(self, rollout: str) -> ShadowTotals:
        with self.catalog.read() as db:
            return read_totals(db, rollout)


def read_totals(db: sqlite3.Connection, rollout: str) -> ShadowTotals:
    query = """
        SELECT count(*), count(*) FILTER (WHERE content IS NULL AND due_ns > ?), coalesce(sum(dropped), 0), sum(usd)
        FROM shadow_pairs WHERE rollout = ?
    """
    return ShadowTotals(*db.execute(query, (time.time_ns(), rollout)).fetchone())


def read_pairs(db: sqlite3.Connection, rollout: str) -> list[ShadowPair | None]:
    """Return a `ShadowPair` for each of a rollout's shadows, in order. A shadow that is still running gives None."""
    now, found = time.time_ns(), []
    for row in db.execute("SELECT * FROM shadow_pairs WHERE rollout = ? ORDER BY number", (rollout,)):
        lost = ShadowPair(row["trace_id"], left_out="lost") if row["due_ns"] <= now else None
        pair = from_json(ShadowPair, row["content"]) if row["content"] else lost
        found.append(pair and dataclasses.replace(pair, unit=row["unit"]))
    return found
