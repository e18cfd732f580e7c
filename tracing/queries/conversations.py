"""The queries that list conversations, and that find the traces related to one trace.

A trace's related traces are its replays, forks and shadows, and the neighbouring turns of its conversation.
"""

from dataclasses import replace

from .. import names
from ..storage.pricing import SPEND
from ..storage.snapshot import Snapshot
from .filters import top_span_conditions
from .records import ConversationPage, ConversationSummary, Filter, TraceQuery
from .related_records import RelatedTraces, TraceCopy, whole_conversations

MAX_COPIES = 200
_ORDERS = {
    "newest": "last_ns DESC",
    "oldest": "start_ns",
    "slowest": "duration_ms DESC",
    "dearest": "cost_usd DESC NULLS LAST",
}


def conversation_page(snapshot: Snapshot, query: TraceQuery) -> ConversationPage:
    """Return one page of the conversations that have at least one turn which matches the query's filter.

    Each conversation's totals cover all of its turns, including those that do not match.
    """
    turns = whole_conversations(query.filter)
    picked = top_span_conditions(snapshot, turns).and_also("conversation IS NOT NULL")
    wanted = replace(query.filter, where=query.filter.where | turns.where)
    if wanted != turns:
        found = top_span_conditions(snapshot, wanted)
        picked.add(f"conversation IN (SELECT conversation FROM facts WHERE {found.sql})", *found.parameters)
    snapshot.db.execute(
        f"""
        CREATE TEMP TABLE turns AS
        SELECT trace_id, purpose, conversation, "user", agent, status, trace_start_ns, trace_end_ns
        FROM facts WHERE {picked.sql}
        """,
        picked.parameters,
    )
    order, page = (
        f"ORDER BY {_ORDERS[query.order]}, conversation",
        f"LIMIT {max(query.limit, 0):d} OFFSET {max(query.offset, 0):d}",
    )
    early, late = ("", page) if query.order == "dearest" else (f"{order} {page}", "")  # if possible, price one page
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


def related_traces(snapshot: Snapshot, trace_id: str, turns: Filter | None) -> RelatedTraces:
    """Return the replays, forks and shadows of the trace `trace_id`, and the trace's position in its conversation.

    `turns` is a filter that selects that conversation's turns. If it is None, no position is returned.
    """
    copies = snapshot.rows(
        f"""
        SELECT trace_id, purpose, status, trace_start_ns AS start_ns,
            regexp_extract(attributes, '"{names.FORK}":(\\d+)', 1) AS fork_step
        FROM whole WHERE is_top AND purpose IN {names.COPY_PURPOSES} AND contains(attributes, ?)
        ORDER BY trace_start_ns DESC, trace_id LIMIT {MAX_COPIES}
        """,
        [f'"{names.SOURCE}":"{trace_id}"'],
    )
    for row in copies:
        row["fork_step"] = int(row["fork_step"]) if row["fork_step"] else None
    related = RelatedTraces([TraceCopy(**row) for row in copies])
    if turns is None:
        return related
    picked = top_span_conditions(snapshot, turns)
    query = f"SELECT trace_id FROM facts WHERE {picked.sql} ORDER BY trace_start_ns, trace_id"
    ids = [row["trace_id"] for row in snapshot.rows(query, picked.parameters)]
    if trace_id not in ids:
        return related
    place = ids.index(trace_id)
    previous, following = ids[place - 1] if place else None, next(iter(ids[place + 1 :]), None)
    return replace(related, turn=place + 1, turns=len(ids), previous_turn=previous, next_turn=following)
