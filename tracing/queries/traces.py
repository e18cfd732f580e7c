"""Lists of traces and conversations, random samples of tasks, and the outcomes of given tasks."""

from collections import defaultdict

import orjson
import pyarrow as pa

from ...core.messages import Message, last_message_text
from .. import names
from ..dialects.content import SpanContent
from ..rows import Row
from ..span import STATUS_ERROR, Span
from ..storage.pricing import MAY_COST, SPEND, SUMMED_SPEND
from ..storage.snapshot import Snapshot
from .filters import top_span_conditions
from .records import ConversationPage, ConversationSummary, Filter, TaskOutcome, TracePage, TraceQuery, TraceSummary

PREVIEW_LENGTH = 300
_MAX_READ = 200_000  # characters; a longer value is truncated
TOP_TEXTS = f"input_key, left(input, {_MAX_READ}) AS input, output_key, left(output, {_MAX_READ}) AS output"

MAX_SAMPLE = 100_000
_ORDERS = {
    "newest": "-trace_start_ns",
    "oldest": "trace_start_ns",
    "slowest": "trace_start_ns - trace_end_ns",
    "dearest": "-spent",
}
_WITH_SPENT = f"""facts LEFT JOIN (
    SELECT trace_id, purpose, sum(cost_usd) AS spent FROM priced_sums WHERE {MAY_COST} GROUP BY ALL
) USING (trace_id, purpose)"""

_COPIED = (
    *("trace_id", "name", "start_ns", "status", "agent", "version"),
    *("user", "conversation", "env", "release", "purpose", "run", "case"),
)
_CONVERSATION_ORDERS = {
    "newest": "last_ns DESC",
    "oldest": "start_ns",
    "slowest": "duration_ms DESC",
    "dearest": "cost_usd DESC NULLS LAST",
}


def shorten_texts(snapshot: Snapshot, tops: list[Row]) -> None:
    """Replace the `input` and `output` in each row of `tops` with the short preview that a list of traces shows.

    `tops` has the rows of the traces' top spans, with the columns of `TOP_TEXTS`. Call `snapshot.narrow` with those
    traces first.

    Two cases need more than shortening, and arise only if another instrumentation recorded the top span. If the span
    holds a framework's whole state, the preview is the last message in that state. If the span has no text, the preview
    comes from the trace's model calls or agent spans.
    """
    lacks_text = any(top["sender"] != names.SCOPE and None in (top["input"], top["output"]) for top in tops)
    inner_texts = _inner_texts(snapshot) if lacks_text else {}
    for top in tops:
        inner = inner_texts.get(top["trace_id"], {})
        for side, role in (("input", "user"), ("output", "assistant")):
            text = top[side]
            if top["sender"] != names.SCOPE:
                source, fallback = (inner, inner.get(f"agent_{side}")) if text is None else (top, text)
                text = (source and last_message_text(_messages(source, side), role)) or fallback
            top[side] = text and text[:PREVIEW_LENGTH]


def _inner_texts(snapshot: Snapshot) -> dict[str, Row]:
    """Return texts that can stand in for a trace's input and output when its top span has none, by trace id.

    In each row, `input` is from the trace's first model call, and `output` is from its last. `agent_input` and
    `agent_output` are the first input and the first output among the trace's spans of the kinds "agent" and "chain".
    """
    content = f"if(length(content) <= {_MAX_READ}, content, NULL)"  # messages that are spread over many attributes
    calls, agents = "FILTER (kind = 'llm')", "FILTER (kind <> 'llm')"
    rows = snapshot.rows(f"""
        SELECT trace_id,
            arg_min(input_key, start_ns) {calls} AS input_key,
            arg_min(left(input, {_MAX_READ}), start_ns) {calls} AS input,
            arg_min({content}, start_ns) {calls} AS input_content,
            arg_min(left(input, {PREVIEW_LENGTH}), start_ns) {agents} AS agent_input,
            arg_max(output_key, end_ns) {calls} AS output_key,
            arg_max(left(output, {_MAX_READ}), end_ns) {calls} AS output,
            arg_max({content}, end_ns) {calls} AS output_content,
            arg_min(left(output, {PREVIEW_LENGTH}), start_ns) {agents} AS agent_output
        FROM stored
        WHERE kind IN ('llm', 'agent', 'chain') AND (input IS NOT NULL OR output IS NOT NULL OR content IS NOT NULL)
        GROUP BY trace_id
    """)
    return {row["trace_id"]: row for row in rows}


def _messages(row: Row, side: str) -> list[Message]:
    attributes = orjson.loads(row.get(f"{side}_content") or "{}") | {row.get(f"{side}_key") or "": row.get(side)}
    content = SpanContent(Span("", "", None, "", 0, 0, attributes), is_model=True)
    return content.input_messages() if side == "input" else content.output_messages()


def trace_page(snapshot: Snapshot, query: TraceQuery) -> TracePage:
    """Return one page of the list of matching traces.

    The page's traces are chosen first, so that tokens and costs are then summed only for them.
    """
    picked = top_span_conditions(snapshot, query.filter)
    if query.order == "dearest":
        snapshot.create_sum_views()
    snapshot.db.execute(
        f"""
        CREATE TEMP TABLE matching AS
        SELECT trace_id, trace_start_ns, status = 'failed' AS failed, {_ORDERS[query.order]} AS place
        FROM {_WITH_SPENT if query.order == "dearest" else "facts"} WHERE {picked.sql}
        """,
        picked.parameters,
    )
    (counted,) = snapshot.rows("SELECT count(*) AS total, count(*) FILTER (failed) AS failed FROM matching")
    chosen = snapshot.rows(
        "SELECT trace_id, trace_start_ns FROM matching ORDER BY place NULLS LAST, trace_id LIMIT ? OFFSET ?",
        [max(query.limit, 0), max(query.offset, 0)],
    )
    if not chosen:
        return TracePage([], **counted)

    ids = [top["trace_id"] for top in chosen]
    snapshot.narrow(ids, min(top["trace_start_ns"] for top in chosen))
    snapshot.create_sum_views()
    tops = snapshot.rows(f"""
        SELECT trace_id, name, trace_start_ns AS start_ns, trace_end_ns, status, sender,
            status_code, error_type, agent, version, "user", conversation, env, release, purpose, run, "case", metadata,
            {TOP_TEXTS}, left(status_message, {PREVIEW_LENGTH}) AS error
        FROM whole WHERE is_top AND trace_id IN (FROM page)
    """)
    tops.sort(key=lambda top: ids.index(top["trace_id"]))
    sums = snapshot.rows(f"""
        SELECT trace_id, purpose, sum(calls) AS spans, {SUMMED_SPEND}
        FROM priced_sums WHERE trace_id IN (FROM page) GROUP BY trace_id, purpose
    """)
    span_counts: dict[str, int] = defaultdict(int)
    for row in sums:
        span_counts[row["trace_id"]] += row.pop("spans")
    spend_of = {(row.pop("trace_id"), row.pop("purpose")): row for row in sums}
    shorten_texts(snapshot, tops)
    scores = snapshot.scores.of((top["trace_id"] for top in tops), (top["conversation"] for top in tops))
    scores_of = defaultdict(list)
    for score in scores:
        scores_of[score.trace_id, None if score.trace_id else score.conversation].append(score)

    summaries = []
    for top in tops:
        trace_id = top["trace_id"]
        own = sorted(scores_of[trace_id, None] + scores_of[None, top["conversation"]], key=lambda s: s.time_ns)
        summaries.append(
            TraceSummary(
                **{column: top[column] for column in _COPIED},
                **spend_of[trace_id, top["purpose"]],
                traces=1,
                spans=span_counts[trace_id],
                duration_ms=max(top["trace_end_ns"] - top["start_ns"], 0) / 1e6,
                metadata=orjson.loads(top["metadata"] or "{}"),
                input=top["input"],
                output=top["output"],
                error=(top["error"] or top["error_type"] or "error") if top["status_code"] == STATUS_ERROR else None,
                scores={score.name: score.value for score in own},
            )
        )
    return TracePage(summaries, **counted)


def sampled_ids(snapshot: Snapshot, wanted: Filter, share: float) -> list[str]:
    """Return the trace ids of a sample of the matching tasks that have ended. `share` is the fraction to sample.

    A hash of each id decides both whether it is chosen and its order, so the sample is repeatable.
    """
    picked = top_span_conditions(snapshot, wanted).and_also("status IN ('completed', 'failed', 'stopped')")
    query = f"""
        SELECT trace_id FROM facts WHERE {picked.sql} AND md5_number_lower(trace_id) / 2 ** 64 < ?
        ORDER BY md5_number_upper(trace_id) LIMIT {MAX_SAMPLE}
    """
    return [row["trace_id"] for row in snapshot.rows(query, [*picked.parameters, share])]


def conversation_page(snapshot: Snapshot, query: TraceQuery) -> ConversationPage:
    """Return one page of a list of conversations. Each has totals over its traces that match the query's filter."""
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


def outcomes(snapshot: Snapshot, trace_ids: list[str]) -> list[TaskOutcome]:
    """Return the status, duration, cost and scores of each trace in `trace_ids`.

    A trace that has no stored span is left out.
    """
    snapshot.db.register("wanted", pa.table({"trace_id": pa.array(trace_ids, pa.string())}))
    rows = snapshot.rows("""
        WITH spans AS MATERIALIZED (
            SELECT trace_id, parent_id, is_top, kind, status, purpose, conversation, start_ns, end_ns, cost_usd,
                cost_source, error_type
            FROM priced WHERE trace_id IN (FROM wanted)
        )
        SELECT top.trace_id, top.conversation, top.error_type,
            if(top.parent_id IS NULL OR top.kind = 'agent', top.status, 'incomplete') AS status,
            coalesce(sum(greatest(s.end_ns - s.start_ns, 0)) FILTER (s.parent_id IS NULL OR s.is_top), 0) / 1e9
                AS seconds,
            round(fsum(s.cost_usd), 12) AS cost_usd, count(*) FILTER (s.cost_source = 'unpriced') AS unpriced_calls,
            count(*) FILTER (s.cost_source = 'inexact') AS inexact_calls
        FROM spans top JOIN spans s USING (trace_id, purpose) WHERE top.is_top GROUP BY 1, 2, 3, 4
    """)
    scored = defaultdict(list)
    for place, score in enumerate(snapshot.scores.of(trace_ids, {row["conversation"] for row in rows})):
        scored[score.trace_id, None if score.trace_id else score.conversation].append((place, score.name, score.value))
    found = []
    for row in rows:
        own = sorted(scored[row["trace_id"], None] + scored[None, row.pop("conversation")])
        found.append(TaskOutcome(**row, scores={name: value for _, name, value in own}))
    return found
