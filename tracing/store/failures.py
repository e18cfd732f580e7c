"""Failures, grouped by their kind and by the step or tool where they began."""

from ..health import FailureGroup, FailurePage
from ..queries import TraceQuery
from .failure_origins import FAILURES
from .filters import top_span_conditions
from .previews import PREVIEW_LENGTH
from .snapshot import Snapshot


def failure_page(snapshot: Snapshot, query: TraceQuery) -> FailurePage:
    picked = top_span_conditions(snapshot, query.filter)
    latest = "(start_ns, trace_id, span_id)"
    snapshot.db.execute(
        f"""
        CREATE TEMP TABLE failure_groups AS
        SELECT failure, any_value(kind) AS kind, any_value(step) AS step, max(call) AS call, count(*) AS spans,
            count(DISTINCT trace_id) AS traces,
            count(DISTINCT trace_id) FILTER (status IN ('failed', 'stopped')) AS fatal_traces,
            max(start_ns) AS last_ns, left(arg_max_null(message, {latest}), {PREVIEW_LENGTH}) AS message,
            arg_max(trace_id, {latest}) AS latest_trace, arg_max(span_id, {latest}) AS span_id
        FROM ({FAILURES}) JOIN (SELECT trace_id, status FROM facts WHERE {picked.sql}) USING (trace_id)
        GROUP BY failure
        """,
        picked.parameters,
    )
    rows = snapshot.rows(
        "SELECT * RENAME (latest_trace AS trace_id) FROM failure_groups "
        "ORDER BY traces DESC, spans DESC, failure LIMIT ? OFFSET ?",
        [max(query.limit, 0), max(query.offset, 0)],
    )
    (counted,) = snapshot.rows("SELECT count(*) AS total FROM failure_groups")
    return FailurePage([FailureGroup(**row) for row in rows], counted["total"])
