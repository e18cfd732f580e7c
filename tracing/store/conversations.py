"""A page of conversations."""

from ..queries import ConversationPage, ConversationSummary, TraceQuery
from .filters import on_tops
from .pricing import SPEND
from .snapshot import Snapshot

_ORDERS = {
    "newest": "last_ns DESC",
    "oldest": "start_ns",
    "slowest": "duration_ms DESC",
    "dearest": "cost_usd DESC NULLS LAST",
}


def conversation_page(snapshot: Snapshot, query: TraceQuery) -> ConversationPage:
    picked = on_tops(snapshot, query.filter).and_also("conversation IS NOT NULL")
    snapshot.db.execute(
        f"""
        CREATE TEMP TABLE turns AS
        SELECT trace_id, purpose, conversation, "user", agent, status, trace_start_ns, trace_end_ns
        FROM facts WHERE {picked.sql}
        """,
        picked.parameters,
    )
    rows = snapshot.rows(
        f"""
        FROM (
            SELECT conversation, count(*) AS traces, count(*) FILTER (status = 'failed') AS failed_traces,
                min(trace_start_ns) AS start_ns, max(trace_start_ns) AS last_ns,
                sum(greatest(trace_end_ns - trace_start_ns, 0)) / 1e6 AS duration_ms,
                arg_max("user", trace_start_ns) AS "user", arg_max(agent, trace_start_ns) AS agent,
                arg_max(trace_id, trace_start_ns) AS last_trace_id
            FROM turns GROUP BY conversation
        ) JOIN (
            SELECT turns.conversation, {SPEND} FROM priced JOIN turns USING (trace_id, purpose)
            GROUP BY turns.conversation
        ) USING (conversation)
        ORDER BY {_ORDERS[query.order]}, conversation LIMIT ? OFFSET ?
        """,
        [max(query.limit, 0), max(query.offset, 0)],
    )
    (counted,) = snapshot.rows("SELECT count(DISTINCT conversation) AS total FROM turns")
    return ConversationPage([ConversationSummary(**row) for row in rows], counted["total"])
