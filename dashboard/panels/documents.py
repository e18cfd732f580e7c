"""The documents that a trace's searches returned."""

from ...core.display import plural, shorten
from ...tracing.dialects.documents import RetrievedDocument
from ...tracing.traces.trace import Trace, TraceSpan
from .. import view
from ..elements import heading, link, text_block
from ..markup import Content, Html, tag

MAX_SEARCHES, MAX_DOCUMENTS = 20, 100


def retrieved_documents(trace: Trace) -> Content:
    """Return the page section that lists the documents that the agent retrieved in `trace`, search by search.

    Return None if the trace has no search.
    """
    if not (searches := trace.retrievals):
        return None
    remark = f"From {plural(len(searches), 'search', 'searches')}, best first."
    if len(searches) > MAX_SEARCHES:
        remark += f" These are the first {MAX_SEARCHES}. Choose a step to see another."
    return [heading("Retrieved documents", remark), tag("div.pane.talk", map(_search, searches[:MAX_SEARCHES]))]


def document_list(span: TraceSpan) -> Html:
    """Return a retrieval span's documents, or a sentence that says why there are none."""
    if not (documents := span.documents):
        reason = "The documents were not recorded." if documents is None else "The search found nothing."
        return tag("div.text.error", span.error) if span.error else tag("div.muted", reason)
    rest = len(documents) - MAX_DOCUMENTS
    more = tag("div.muted", f"{plural(rest, 'more document')} did not fit.") if rest > 0 else None
    return tag("div", [_document(rank, each) for rank, each in enumerate(documents[:MAX_DOCUMENTS], 1)], more)


def _search(span: TraceSpan) -> Html:
    title = link(tag("b", shorten(span.name, 60)), view.here(span=span.span.span_id))
    query = tag("span.muted", f"“{shorten(span.query, 200)}”") if span.query else None
    return tag("div.turn.system", tag("div.byline", title, query), document_list(span))


def _document(rank: int, document: RetrievedDocument) -> Html:
    fields = {"score": None if document.score is None else f"{document.score:.3g}", "id": document.id}
    details = [f"{key} {value}" for key, value in (fields | document.metadata).items() if value not in (None, "")]
    details = [detail for detail in details if detail.partition(" ")[2] != document.name]
    return tag(
        "div.call",
        tag("b", f"{rank}. {shorten(document.name or '', 80)} "),
        tag("span.muted", shorten(" · ".join(details), 160)),
        text_block(document.text, folded=True) if document.text else None,
    )
