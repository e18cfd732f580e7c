"""A page of traces. The page is picked first, and only its traces are summed up."""

from collections import defaultdict

import orjson

from ..queries import Filter, TracePage, TraceQuery, TraceSummary
from ..span import STATUS_ERROR
from .filters import top_span_conditions
from .previews import previews
from .pricing import MAY_COST, SUMMED_SPEND
from .snapshot import Snapshot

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


def trace_page(snapshot: Snapshot, query: TraceQuery) -> TracePage:
    picked = top_span_conditions(snapshot, query.filter)
    if query.order == "dearest":
        snapshot.sum_up()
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
    snapshot.sum_up()
    tops = snapshot.rows("""
        SELECT trace_id, span_id, name, trace_start_ns AS start_ns, trace_end_ns, status, sender,
            status_code, error_type, agent, version, "user", conversation, env, purpose, run, "case", metadata
        FROM facts WHERE is_top AND trace_id IN (FROM page)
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
    text_of = previews(snapshot, tops)
    scores = snapshot.scores.of((top["trace_id"] for top in tops), (top["conversation"] for top in tops))
    scores_of = defaultdict(list)
    for score in scores:
        scores_of[score.trace_id, None if score.trace_id else score.conversation].append(score)

    summaries = []
    for top in tops:
        trace_id, text = top["trace_id"], text_of[top["trace_id"]]
        own = sorted(scores_of[trace_id, None] + scores_of[None, top["conversation"]], key=lambda s: s.time_ns)
        summaries.append(
            TraceSummary(
                **{column: top[column] for column in _COPIED},
                **spend_of[trace_id, top["purpose"]],
                traces=1,
                spans=span_counts[trace_id],
                duration_ms=max(top["trace_end_ns"] - top["start_ns"], 0) / 1e6,
                metadata=orjson.loads(top["metadata"] or "{}"),
                input=text["input"],
                output=text["output"],
                error=(text["error"] or top["error_type"] or "error") if top["status_code"] == STATUS_ERROR else None,
                scores={score.name: score.value for score in own},
            )
        )
    return TracePage(summaries, **counted)


def sampled_ids(snapshot: Snapshot, wanted: Filter, share: float) -> list[str]:
    picked = top_span_conditions(snapshot, wanted).and_also("status IN ('completed', 'failed', 'stopped')")
    query = f"""
        SELECT trace_id FROM facts WHERE {picked.sql} AND md5_number_lower(trace_id) / 2 ** 64 < ?
        ORDER BY md5_number_upper(trace_id) LIMIT {MAX_SAMPLE}
    """
    return [row["trace_id"] for row in snapshot.rows(query, [*picked.parameters, share])]


_COPIED = (
    *("trace_id", "name", "start_ns", "status", "agent", "version"),
    *("user", "conversation", "env", "purpose", "run", "case"),
)
