"""A page of conversations."""

from ..queries import ConversationPage, ConversationSummary, TraceQuery
from .filters import top_span_conditions
from .pricing import SPEND
from .snapshot import Snapshot

_CONVERSATION_ORDERS = {
    "newest": "last_ns DESC",
    "oldest": "start_ns",
    "slowest": "duration_ms DESC",
    "dearest": "cost_usd DESC NULLS LAST",
}


def conversation_page(snapshot: Snapshot, query: TraceQuery) -> ConversationPage:
    picked = top_span_conditions(snapshot, query.filter).and_also("conversation IS NOT NULL")
    snapshot.db.execute(
        f"""
        CREATE TEMP TABLE turns AS
        SELECT trace_id, purpose, conversation, "user", agent, status, trace_start_ns, trace_end_ns
        FROM facts WHERE {picked.sql}
        """,
        picked.parameters,
    )
    order, page = (
        f"ORDER BY {_CONVERSATION_ORDERS[query.order]}, conversation",
        f"LIMIT {max(query.limit, 0):d} OFFSET {max(query.offset, 0):d}",
    )
    early, late = ("", page) if query.order == "dearest" else (f"{order} {page}", "")  # price only the page, if we can
    rows = snapshot.rows(
        f"""
        WITH shown AS MATERIALIZED (
            SELECT conversation, count(*) AS traces, count(*) FILTER (status = 'failed') AS failed_traces,
                min(trace_start_ns) AS start_ns, max(trace_start_ns) AS last_ns,
                sum(greatest(trace_end_ns - trace_start_ns, 0)) / 1e6 AS duration_ms,
                arg_max("user", trace_start_ns) AS "user", arg_max(agent, trace_start_ns) AS agent,
                arg_max(trace_id, trace_start_ns) AS last_trace_id
            FROM turns GROUP BY conversation {early}
        )
        FROM shown JOIN (
            SELECT turns.conversation, {SPEND}
            FROM priced JOIN (FROM turns SEMI JOIN shown USING (conversation)) turns USING (trace_id, purpose)
            GROUP BY turns.conversation
        ) USING (conversation)
        {order} {late}
        """
    )
    (counted,) = snapshot.rows("SELECT count(DISTINCT conversation) AS total FROM turns")
    return ConversationPage([ConversationSummary(**row) for row in rows], counted["total"])
