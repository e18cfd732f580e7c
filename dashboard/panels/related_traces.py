"""The links from a trace to related traces.

These are the previous and next turns of its conversation, the traces that were made from it (such as its forks), and
the trace that it was itself made from.
"""

from ...core.backend import use
from ...tracing import names
from ...tracing.queries.related_records import RelatedTraces, TraceCopy, turns_around
from ...tracing.store import Store
from ...tracing.traces.trace import Trace
from .. import view
from ..elements import link, status
from ..markup import Content, Html, tag

COPIES_SHOWN = 4  # links to any further forks and other copies are collapsed


def related_links(trace: Trace) -> Html | None:
    """Return a row of links to the traces that are related to `trace`, or None if there are none."""
    related = use(Store).related(trace.trace_id, turns_around(trace.top.facts))
    copies = [_copy(trace, copy) for copy in related.copies]
    if not (links := [each for each in (_turns(related), _source(trace), *copies[:COPIES_SHOWN]) if each]):
        return None
    earlier = copies[COPIES_SHOWN:]
    folded = tag("details", tag("summary.muted", f"{len(earlier)} earlier"), tag("div.chips", earlier))
    return tag("div.chips.spaced", links, folded if earlier else None)


def _turns(related: RelatedTraces) -> Content:
    if related.turn is None or related.turns < 2:
        return None
    previous, following = related.previous_turn, related.next_turn
    return [
        link("← Previous turn", view.to("trace", id=previous), "chip") if previous else None,
        tag("span.muted", f"Turn {related.turn:,} of {related.turns:,}"),
        link("Next turn →", view.to("trace", id=following), "chip") if following else None,
    ]


def _source(trace: Trace) -> Html | None:
    """Return a link to the Diff page, which compares `trace` with the trace that it was made from.

    For example, a fork is made from the trace that it replays. Return None unless `trace` was made from exactly one
    other trace.
    """
    if not (source := trace.top.span.attributes.get(names.SOURCE)) or " " in str(source):  # it may list several
        return None
    text = [tag("span.muted", "follows "), str(source)[:12]]
    return link(text, view.to("diff", id=str(source), other=trace.trace_id), "chip")


def _copy(trace: Trace, copy: TraceCopy) -> Html:
    kind = f"fork at step {copy.fork_step}" if copy.fork_step else copy.purpose
    text = [tag("span.muted", f"{kind} "), copy.trace_id[:12], status(copy.status)]
    return link(text, view.to("diff", id=trace.trace_id, other=copy.trace_id), "chip")
