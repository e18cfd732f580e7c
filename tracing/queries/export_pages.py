"""The queries behind `checkrein export`.

An export is read in pages, which are batches of whole traces that fit in memory. `plan_pages` splits the matching
traces into pages, and the other functions read one page.
"""

from dataclasses import replace

import pyarrow as pa

from ..rows import to_span
from ..storage.columns import score_arrow
from ..storage.snapshot import Snapshot
from .filters import top_span_conditions
from .records import ExportContent, ExportPage, ExportView, Filter
from .sql import create_views

PLANNED_TRACES = 100_000  # the most traces that one call of `plan_pages` returns
PAGE_BYTES = 24 << 20
_ROW_BYTES = 1_500  # the size of a span without its text
_TEXT_BYTES = " + ".join(f"coalesce(strlen({c}), 0)" for c in ("input", "output", "content", "attributes", "events"))


def plan_pages(snapshot: Snapshot, wanted: Filter, after: tuple[int, str]) -> list[ExportPage]:
    """Split the traces that match `wanted` into pages of bounded size for an export, oldest first.

    Only traces after the cursor `after`, a `(start time, trace id)` pair, are included. A trace is never split across
    pages. A conversation's scores go in the page of its first trace.
    """
    picked = top_span_conditions(snapshot, replace(wanted, all_traces=True))
    traces = snapshot.db.execute(
        f"""
        WITH tops AS MATERIALIZED (
            FROM (
                SELECT trace_start_ns, trace_id, if(row_number() OVER in_conversation = 1, conversation, NULL) AS opens
                FROM facts WHERE {picked.sql}
                WINDOW in_conversation AS (PARTITION BY conversation ORDER BY trace_start_ns, trace_id)
            ) WHERE (trace_start_ns, trace_id) > (?, ?) ORDER BY trace_start_ns, trace_id LIMIT {PLANNED_TRACES}
        )
        SELECT tops.trace_start_ns, trace_id, opens, sum({_ROW_BYTES} + {_TEXT_BYTES})
        FROM tops JOIN stored USING (trace_id) GROUP BY ALL ORDER BY 1, 2
        """,
        [*picked.parameters, *after],
    ).fetchall()
    pages: list[ExportPage] = []
    free_bytes = 0
    for start_ns, trace_id, conversation, size in traces:
        if size > free_bytes:
            pages.append(ExportPage([], [], start_ns))
            free_bytes = PAGE_BYTES
        free_bytes -= size
        pages[-1].trace_ids.append(trace_id)
        pages[-1].conversations.extend(filter(None, [conversation]))
        pages[-1].last_start_ns = start_ns
    return pages


def page_content(snapshot: Snapshot, page: ExportPage) -> ExportContent:
    snapshot.narrow(page.trace_ids)
    rows = snapshot.db.sql("SELECT DISTINCT ON (trace_id, span_id) * FROM stored").to_arrow_table().to_pylist()
    place = {trace_id: index for index, trace_id in enumerate(page.trace_ids)}
    rows.sort(key=lambda row: (place[row["trace_id"]], row["start_ns"], row["span_id"]))
    return ExportContent([to_span(row) for row in rows], snapshot.scores.of(page.trace_ids, page.conversations))


def page_table(snapshot: Snapshot, page: ExportPage, view: ExportView) -> pa.Table:
    snapshot.narrow(page.trace_ids)
    create_views(snapshot, with_scores=False)
    if view == "scores":
        scores = snapshot.scores.of(page.trace_ids, page.conversations)
        snapshot.db.register("score_rows", score_arrow([tuple(vars(score).values()) for score in scores]))
    query = {
        "spans": "FROM spans WHERE trace_id IN (FROM page) ORDER BY min(start_ns) OVER (PARTITION BY trace_id), "
        "trace_id, start_ns, span_id",
        "traces": "FROM traces WHERE trace_id IN (FROM page) ORDER BY start_time, trace_id",
        "scores": "FROM scores",
    }[view]
    return snapshot.db.sql(query).to_arrow_table()
