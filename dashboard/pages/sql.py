"""The SQL page, on which a visitor writes and runs read-only queries.

The SQL in `EXAMPLES` is there only to give the visitor something to start from.
"""

import time
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import streamlit as st

from ...core.backend import use
from ...core.display import duration, plural, shorten
from ...core.errors import CheckreinError
from ...core.spreadsheet import to_csv
from ...tracing.export.tables import flat_cell, is_id_column, plain_rows
from ...tracing.store import Store
from .. import view
from ..downloads import download_button
from ..elements import error_box, link, page_header, pager, table
from ..markup import Content, show, tag

QUESTION = "What else do you want to know?"
MAX_ROWS, PAGE_SIZE, MAX_CELL = 10_000, 50, 200
EXAMPLES = {
    "Slowest tools": """\
SELECT tool, count(*) AS calls, count(error) AS errors, quantile_cont(duration_ms, 0.95) AS p95_ms
FROM spans WHERE call = 'tool'
GROUP BY tool ORDER BY p95_ms DESC""",
    "Largest contexts": """\
SELECT trace_id, span_id, model, input_tokens, cost_usd
FROM spans WHERE call = 'model'
ORDER BY input_tokens DESC NULLS LAST LIMIT 20""",
    "Repeated tool calls": """\
SELECT trace_id, tool, input AS arguments, count(*) AS times
FROM spans WHERE call = 'tool'
GROUP BY ALL HAVING times > 1 ORDER BY times DESC LIMIT 20""",
    "Scores by version": """\
SELECT version, scores.name, avg(value) AS mean, count(*) AS scored
FROM scores JOIN traces USING (trace_id)
GROUP BY ALL ORDER BY ALL""",
    **{f"Columns of {name}": f"DESCRIBE {name}" for name in ("spans", "traces", "scores")},
}


def draw() -> None:
    top = st.container()
    query = view.get("query").strip()
    examples = [
        link(name, view.here(query=text, offset=None), "chip.current" if text == query else "chip")
        for name, text in EXAMPLES.items()
    ]
    show(tag("div.chips", tag("span.muted", "Examples"), examples))
    st.session_state["query"] = query
    with st.form("sql", border=False):
        st.text_area(
            "Query (its times are in UTC; Ctrl+Enter runs it)",
            key="query",
            height=140,
            placeholder="SELECT * FROM traces LIMIT 10",
        )
        st.form_submit_button("Run", on_click=_run)
    sentence = "Query the views spans, traces and scores in DuckDB's SQL. Queries are read-only."
    try:
        sentence = _results(query) if query else sentence
    except CheckreinError as error:
        show(error_box(str(error)))
    with top:
        show(page_header(QUESTION, sentence))


def _run() -> None:
    view.go(view.here(query=st.session_state["query"], offset=None))


def _results(query: str) -> str:
    began, start = time.perf_counter(), view.offset()
    found = use(Store).sql(query, MAX_ROWS + 1)
    took, kept = duration((time.perf_counter() - began) * 1000), found.slice(0, MAX_ROWS)
    headers, rows = plain_rows(kept.slice(start, PAGE_SIZE))
    numbers = [h for n, h in enumerate(headers) if any(isinstance(row[n], int | float | Decimal) for row in rows)]
    cells = ([_cell(header, dict(zip(headers, row, strict=True))) for header in headers] for row in rows)
    show(tag("div.results", table(headers, cells, numbers), pager(kept.num_rows, PAGE_SIZE, start)))

    def as_csv() -> str:
        return to_csv(headers, ([*map(flat_cell, row)] for row in plain_rows(kept)[1]))

    name = f"query_{datetime.now(UTC):%Y-%m-%dT%H%M}_UTC.csv"
    download_button("Download CSV", as_csv, name, "text/csv", key="csv")
    if found.num_rows > MAX_ROWS:
        return f"These are the first {MAX_ROWS:,} rows. For all of them, run checkrein sql."
    return f"{plural(kept.num_rows, 'row')} in {took}."


def _cell(header: str, row: dict[str, Any]) -> Content:
    value = row[header]
    if value is None:
        return tag("span.muted", "NULL")
    if header == "trace_id" and isinstance(value, str):
        address = view.to("trace", id=value, span=str(row.get("span_id") or ""))
        return tag("a.data.nowrap", value, href=address, draggable="false")  # so that dragging selects the text
    text = f"{value:.10g}" if isinstance(value, float) else str(flat_cell(value))
    return tag(
        "div.cell", text if is_id_column(header) else shorten(text, MAX_CELL), title=shorten(text, MAX_CELL * 10)
    )
