"""Chooses the retrieval spans whose documents reached the agent, so that each search counts once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol, TypeVar

from ..dialects.documents import RetrievedDocument, is_reranking, read_candidates
from ..span import Span


class _RetrievalSpan(Protocol):
    """The part of `TraceSpan` that this module reads."""

    span: Span

    @property
    def documents(self) -> list[RetrievedDocument] | None: ...


S = TypeVar("S", bound=_RetrievalSpan)


def outermost(retrievals: Sequence[tuple[S, S | None]]) -> list[S]:
    """Return the retrievals that are not nested in another retrieval.

    For example, a hybrid search is returned, and the two searches inside it are not. But if a retrieval recorded no
    documents and has others nested in it, the nested ones are returned instead.

    `retrievals` holds pairs of `(retrieval, nearest enclosing retrieval or None)`, parents first.
    """
    inside = defaultdict(list)
    for span, around in retrievals:
        inside[id(around)].append(span)
    chosen, waiting = [], inside[id(None)]
    while waiting:
        span = waiting.pop()
        if span.documents is None and inside[id(span)]:
            waiting += inside[id(span)]
        else:
            chosen.append(span)
    return sorted(chosen, key=lambda each: (each.span.start_ns, each.span.span_id))


def after_reranking(retrievals: Sequence[S]) -> list[S]:
    """Drop each retrieval whose documents were passed to a later reranking, and return the remaining retrievals.

    If a reranking's input matches no earlier retrieval, or was not recorded, every search since the previous reranking
    is dropped.
    """
    kept: list[S] = []
    for span in retrievals:
        if is_reranking(span.span):
            given = _identities(read_candidates(span.span))
            others = [each for each in kept if given.isdisjoint(_identities(each.documents))]
            if len(others) == len(kept):
                while others and not is_reranking(others[-1].span):
                    others.pop()
            kept = others
        kept.append(span)
    return kept


def distinct(documents: Sequence[RetrievedDocument]) -> list[RetrievedDocument]:
    """Return the documents without repeats, keeping the first of each."""
    seen: dict[object, RetrievedDocument] = {}
    for document in documents:
        key = (document.id, document.name, document.text)
        seen.setdefault(key if any(key) else id(document), document)
    return list(seen.values())


def _identities(documents: list[RetrievedDocument] | None) -> set[str]:
    return {value for document in documents or () for value in (document.id, document.text) if value}
