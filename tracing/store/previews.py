"""The words that stand for a trace in a list. Other senders' top spans hold none, or a framework's whole state."""

import pyarrow as pa

from ...core.messages import Message, last_words
from .. import names
from ..dialects.content import Content
from ..rows import Row
from ..span import Span
from .snapshot import Snapshot

PREVIEW_LENGTH = 300
_MAX_READ = 200_000  # characters; of a longer value, only the start is shown


def previews(snapshot: Snapshot, tops: list[Row], on_page: str) -> dict[str, Row]:
    """Each trace's `input`, `output` and `error`. `on_page` is a condition that holds for the spans of these traces."""
    foreign = any(top["sender"] != names.SCOPE for top in tops)
    ends = snapshot.rows(f"""
        SELECT trace_id, arg_min(span_id, start_ns) AS first, arg_max(span_id, end_ns) AS last
        FROM facts WHERE {foreign} AND {on_page} AND kind = 'llm' GROUP BY trace_id
    """)
    calls = {row["trace_id"]: (row["first"], row["last"]) for row in ends}
    span_ids = [top["span_id"] for top in tops] + [span_id for pair in calls.values() for span_id in pair]
    snapshot.db.register("previewed", pa.table({"span_id": span_ids}))
    rows = snapshot.rows(f"""
        SELECT trace_id, span_id, input_key, left(input, {_MAX_READ}) AS input, output_key,
            left(output, {_MAX_READ}) AS output, left(status_message, {PREVIEW_LENGTH}) AS error
        FROM stored WHERE {on_page} AND span_id IN (FROM previewed)
    """)
    by_id = {(row["trace_id"], row["span_id"]): row for row in rows}
    found = {}
    for top in tops:
        trace_id = top["trace_id"]
        own = found[trace_id] = dict(by_id[trace_id, top["span_id"]])
        first, last = (by_id.get((trace_id, span_id)) for span_id in calls.get(trace_id, (None, None)))
        for side, role, call in (("input", "user", first), ("output", "assistant", last)):
            source = own if own[side] is not None else call
            if source and top["sender"] != names.SCOPE:
                own[side] = last_words(_messages(source, side), role) or own[side]
            own[side] = own[side] and own[side][:PREVIEW_LENGTH]
    return found


def _messages(row: Row, side: str) -> list[Message]:
    content = Content(Span("", "", None, "", 0, 0, {row[f"{side}_key"] or "": row[side]}), is_model=True)
    return content.input_messages() if side == "input" else content.output_messages()
