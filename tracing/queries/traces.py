"""Lists of traces, random samples of tasks, and the outcomes of given tasks."""

from collections import defaultdict

import orjson
import pyarrow as pa

from ..span import STATUS_ERROR
from ..storage.pricing import MAY_COST, SUMMED_SPEND
from ..storage.snapshot import Snapshot
from .filters import top_span_conditions
from .previews import TOP_TEXTS, shorten_texts
from .records import Filter, TaskOutcome, TracePage, TraceQuery, TraceSummary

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
            {TOP_TEXTS}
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
