"""Paged lists of traces and scores.

Each page continues after the last item of the previous page, and not at an offset, so new data does not shift the
pages.
"""

import hashlib

from ..privacy.rules import pseudonym
from ..scores import Score
from ..storage.score_table import ScoreTable
from ..storage.snapshot import Snapshot
from .filters import Conditions, top_span_conditions
from .listing_records import ListedTraces, Place, ScoreFilter, TraceBookmark
from .records import Filter, TraceQuery
from .traces import trace_page

MAX_ROOTLESS = 200  # `TraceBookmark.rootless` keeps only its latest entries, because a bookmark must fit in a URL


def traces_after(snapshot: Snapshot, wanted: Filter, bookmark: TraceBookmark | None, limit: int) -> ListedTraces:
    """Return up to `limit` matching traces, newest first, that follow `bookmark`."""
    if wanted.trace_ids is not None:
        snapshot.narrow(wanted.trace_ids)
    picked, rootless = top_span_conditions(snapshot, wanted), bookmark.rootless if bookmark else []
    if bookmark:
        start_ns, trace_id = bookmark.last
        picked.add("trace_start_ns <= ?", start_ns)
        picked.add("trace_start_ns < ? OR trace_id > ?", start_ns, trace_id)
    found = snapshot.rows(
        f"""
        SELECT trace_id, trace_start_ns, parent_id FROM facts WHERE {picked.sql}
        ORDER BY trace_start_ns DESC, trace_id LIMIT {limit + len(rootless) + 1:d}
        """,
        picked.parameters,
    )
    unlisted = [top for top in found if _digest(top["trace_id"]) not in rootless]
    if not (tops := unlisted[:limit]):
        return ListedTraces([], None)
    ids, last = [top["trace_id"] for top in tops], tops[-1]
    snapshot.narrow(ids, last["trace_start_ns"])
    traces = trace_page(snapshot, TraceQuery(Filter(all_traces=True, trace_ids=ids), limit=limit)).traces
    if len(unlisted) <= limit:
        return ListedTraces(traces, None)
    rootless = [*rootless, *(_digest(top["trace_id"]) for top in tops if top["parent_id"])]
    return ListedTraces(traces, TraceBookmark((last["trace_start_ns"], last["trace_id"]), rootless[-MAX_ROOTLESS:]))


def scores_after(table: ScoreTable, wanted: ScoreFilter, last: Place | None, limit: int) -> list[Score]:
    """Return up to `limit` matching scores, oldest first.

    `last` is the time and the id of the last score on the previous page, or None for the first page.
    """
    picked = Conditions()
    for column, value in (("name", wanted.name), ("trace_id", wanted.trace_id), ("source", wanted.source)):
        if value is not None:
            picked.add(f"{column} = ?", value)
    if wanted.conversation is not None:
        picked.add("conversation IN (?, ?)", wanted.conversation, pseudonym(wanted.conversation))
    if wanted.since_ns is not None:
        picked.add("time_ns >= ?", wanted.since_ns)
    if wanted.until_ns is not None:
        picked.add("time_ns < ?", wanted.until_ns)
    if last:
        picked.add("(time_ns, id) > (?, ?)", *last)
    return table.first(limit, picked.sql, *picked.parameters)


def _digest(trace_id: str) -> str:
    """Return a short hash of a trace id.

    A prefix of the id would not tell traces apart, because some senders begin their ids with the time.
    """
    return hashlib.blake2b(trace_id.encode(), digest_size=5).hexdigest()
