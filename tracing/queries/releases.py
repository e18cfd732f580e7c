"""The queries behind a watch: count an agent's tasks by release, and pick one task for each user to compare."""

from dataclasses import replace

import orjson

from ..names import PRODUCTION
from ..storage.snapshot import Snapshot
from .filters import Conditions, top_span_conditions
from .records import Filter
from .release_records import ReleaseCount, ReleaseQuery, ReleaseTask
from .traces import outcomes

_ENTRY_KINDS = "2, 5"  # OpenTelemetry's server and consumer spans


def release_counts(snapshot: Snapshot, query: ReleaseQuery) -> list[ReleaseCount]:
    """Count the agent's production tasks for each release.

    Tasks that began at or after `query.until_ns` are counted separately, in results whose `is_recent` is true.
    """
    tasks, parameters = _tasks(snapshot, query, until_ns=None)
    counts = f"""
        SELECT release, side, trace_start_ns >= {query.until_ns:d} AS is_recent, count(*) AS tasks,
            min(trace_start_ns) AS first_ns
        FROM ({tasks}) GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1
    """
    rows = snapshot.rows(counts, parameters)
    return [ReleaseCount(r["release"], r["side"], bool(r["is_recent"]), r["tasks"], r["first_ns"]) for r in rows]


def release_tasks(snapshot: Snapshot, query: ReleaseQuery, period_ns: int, limit: int) -> list[ReleaseTask]:
    """Return one task for each user of the baseline or the candidate release, oldest first.

    Tasks with no user are grouped by conversation instead. A task with neither is always returned.

    Time is divided into periods of `period_ns`, from `query.since_ns`. A hash of the trace id picks one of the user's
    tasks in the first period in which the user has any. The choice therefore depends on neither the release nor the
    outcome.
    """
    tasks, parameters = _tasks(snapshot, query, query.until_ns)
    unit = """coalesce('u' || "user", 'c' || conversation, trace_id)"""
    period = f"(trace_start_ns - {query.since_ns:d}) // {period_ns:d}"
    chosen = f"""
        SELECT trace_id, "user", conversation, side, trace_start_ns, status, otel_kind IN ({_ENTRY_KINDS}) AS is_entry,
            stands_for
        FROM (
            SELECT *, row_number() OVER (PARTITION BY {unit} ORDER BY {period}, md5_number_upper(trace_id)) AS place,
                count(*) OVER (PARTITION BY {unit}, {period}) AS stands_for
            FROM ({tasks}) WHERE side IS NOT NULL
        ) WHERE place = 1 ORDER BY trace_start_ns, trace_id LIMIT {limit:d}
    """
    if not (rows := snapshot.rows(chosen, parameters)):
        return []
    ids = [row["trace_id"] for row in rows]
    snapshot.narrow(ids, query.since_ns)
    ended = {outcome.trace_id: outcome for outcome in outcomes(snapshot, ids)}
    found = []
    for row in rows:
        outcome = ended[row["trace_id"]]
        if row["is_entry"]:  # it stands for the whole task, even if its parent is in a gateway that sends no spans
            outcome = replace(outcome, status=row["status"])
        is_candidate, start_ns = row["side"] == "candidate", row["trace_start_ns"]
        found.append(ReleaseTask(is_candidate, start_ns, row["user"], row["conversation"], outcome, row["stands_for"]))
    return found


def _tasks(snapshot: Snapshot, query: ReleaseQuery, until_ns: int | None) -> tuple[str, list[object]]:
    """Return `(sql, parameters)` to select the agent's production tasks.

    The column `side` is 'baseline', 'candidate', or NULL for any other release.
    """
    where: dict[str, list[str | None]] = {"purpose": [PRODUCTION]}
    if query.env:
        where["env"] = [query.env]
    picked = top_span_conditions(snapshot, Filter(query.since_ns, until_ns, where))
    _add_agent(picked, query)
    candidate, baseline = (
        top_span_conditions(snapshot, Filter(query.since_ns, where={"release": [release]}, all_traces=True))
        for release in (query.candidate, query.baseline)
    )
    sql = f"""
        SELECT trace_id, "user", conversation, release, trace_start_ns, status, otel_kind,
            CASE WHEN {candidate.sql} THEN 'candidate' WHEN {baseline.sql} THEN 'baseline' END AS side
        FROM facts WHERE {picked.sql}
    """
    return sql, [*candidate.parameters, *baseline.parameters, *picked.parameters]


def _add_agent(conditions: Conditions, query: ReleaseQuery) -> None:
    """Add the condition that a task belongs to `query.agent`. If a task names no agent, its `service.name` is used."""
    is_new = f"start_ns >= {query.since_ns:d}"
    conditions.add(
        f"""
        trace_id IN (SELECT trace_id FROM facts WHERE {is_new} AND agent = ?)
        OR agent IS NULL AND trace_id IN (
            SELECT trace_id FROM stored WHERE {is_new} AND agent IS NULL AND contains(resource, ?)
        )
        """,
        query.agent,
        orjson.dumps({"service.name": query.agent}).decode()[1:-1],
    )
