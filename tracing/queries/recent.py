"""The latest tasks that match a filter, with their outcomes."""

from ..storage.snapshot import Snapshot
from .filters import top_span_conditions
from .recent_records import RecentTask, RecentTasks
from .records import Filter
from .traces import outcomes


def recent_tasks(snapshot: Snapshot, wanted: Filter, limit: int) -> RecentTasks:
    """Return the latest `limit` matching tasks."""
    picked = top_span_conditions(snapshot, wanted)
    query = f"""
        SELECT trace_id, trace_start_ns, "user", conversation,
            count(*) OVER () AS total, min(trace_start_ns) OVER () AS first_ns
        FROM facts WHERE {picked.sql} ORDER BY trace_start_ns DESC, trace_id LIMIT {limit:d}
    """
    if not (rows := snapshot.rows(query, picked.parameters)[::-1]):
        return RecentTasks()
    ids = [row["trace_id"] for row in rows]
    snapshot.narrow(ids, rows[0]["trace_start_ns"])
    ended = {outcome.trace_id: outcome for outcome in outcomes(snapshot, ids)}
    tasks = [RecentTask(r["trace_start_ns"], r["user"], r["conversation"], ended[r["trace_id"]]) for r in rows]
    return RecentTasks(tasks, rows[0]["total"], rows[0]["first_ns"])
