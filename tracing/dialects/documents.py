"""Reads the query and the documents of a retrieval span.

They are read on demand, so a change to this module does not require stored spans to be parsed again.
"""

import re
import sys
from dataclasses import dataclass, field
from typing import Any

from ...core.jsontext import parse_or_keep, to_text
from .. import names
from ..span import Span
from .content import SpanContent, first, unflatten

# OpenInference flattens its lists into attributes such as `retrieval.documents.0.document.id`.
_FLATTENED_OUTPUTS = ("retrieval.documents.", "reranker.output_documents.")
_FLATTENED_INPUT = "reranker.input_documents."
_RERANKER_QUERY = "reranker.query"
_VERCEL_INPUT, _VERCEL_RANKING = "ai.documents", "ai.ranking"  # the ranking has indexes into the input
_KIND_KEYS = ("openinference.span.kind", "mlflow.spanType", "llm.request.type")
_LLAMA_INDEX_RETRIEVER = re.compile(r"\w*Retriever\.(task|workflow)")  # Traceloop marks it only by the span's name

# The fields of queries, results and documents: OpenTelemetry, LangChain, LlamaIndex, Haystack and vector databases.
_AROUND_QUERY = ("query", "query_str", "question", "str_or_query_bundle", "query_bundle", "input", "kwargs", "args")
_AROUND_DOCUMENTS = ("documents", "output", "outputs", "results", "nodes", "matches", "points")
_AROUND_DOCUMENT = ("document", "node", "kwargs")
_ID = ("id", "id_", "_id")
_TEXT = ("content", "page_content", "pageContent", "text", "document", "text_resource.text")
_SCORE = ("score", "relevance_score", "relevanceScore", "_score")
_METADATA = ("metadata", "meta", "payload", "_source")
_VECTORS = ("embedding", "vector", "values")
_SOURCES = (
    *("source", "doc_uri", "url", "file_name", "filename", "file_path", "path"),
    *("doc_id", "document_id", "id", "title"),
)
_HIDDEN = "__REDACTED__"  # what OpenInference writes in place of content
_PYTHON_OBJECT = re.compile(
    r"<\w+\(.*>|<\S+ object at 0x\w+>|page_content=.*", re.DOTALL
)  # a `repr`, which is not the document's text
_MAX_DEPTH = 4


@dataclass(frozen=True)
class RetrievedDocument:
    """One document or passage that a search returned. A field is None or empty if it was not recorded.

    Attributes:
        id: The document's id in its index.
        text: The document's text.
        score: The retriever's own score, on the retriever's own scale.
        metadata: The document's other fields, such as `source`.
    """

    id: str | None = None
    text: str | None = None
    score: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def sources(self) -> list[str]:
        """The metadata values that say where the document comes from, such as its file, URL or title."""
        return list(filter(None, (_name(self.metadata.get(key)) for key in _SOURCES)))

    @property
    def name(self) -> str | None:
        """The name to show for the document: its first source, or else its id."""
        return next(iter(self.sources), self.id)


def is_retrieval(span: Span, kind: str) -> bool:
    """Return whether a span is a search or a reranking. `kind` is the span's `kind` column, such as "chain"."""
    is_named_so = kind == "chain" and _LLAMA_INDEX_RETRIEVER.fullmatch(span.name) is not None
    return kind == "retrieval" or is_named_so or _VERCEL_RANKING in span.attributes


def is_reranking(span: Span) -> bool:
    """Return whether a retrieval span reorders documents that it was given."""
    kinds = (str(span.attributes.get(key)).lower() for key in _KIND_KEYS)
    return _VERCEL_RANKING in span.attributes or any("rerank" in kind for kind in kinds)


def read_query(span: Span) -> str | None:
    """Return what a retrieval span searched for, or None if that was not recorded."""
    given = span.attributes.get(_RERANKER_QUERY) or SpanContent(span, is_model=False).input()
    value = given if names.RETRIEVAL_QUERY in span.attributes else parse_or_keep(given)
    for _ in range(_MAX_DEPTH):
        if isinstance(value, dict):
            texts = [each for each in value.values() if isinstance(each, str)]  # an argument of any name
            value = next(filter(None, [*map(value.get, _AROUND_QUERY), *texts]), None)
        elif isinstance(value, list):
            value = next(iter(value), None)
    query = value if isinstance(value, str) else given
    return None if query in (None, _HIDDEN) else to_text(query)


def read_documents(span: Span) -> list[RetrievedDocument] | None:
    """Return the documents that a retrieval span returned, best first. Return None if they were not recorded."""
    attributes = span.attributes
    if _VERCEL_RANKING in attributes:
        return _ranked(read_candidates(span) or [], attributes[_VERCEL_RANKING])
    for prefix in _FLATTENED_OUTPUTS:
        if listed := unflatten(attributes, prefix):
            # A sender that exceeds its limit on attributes drops the first ones, which are the best documents.
            is_partial = span.extras.get("dropped_attributes_count")
            return None if is_partial else to_documents(listed)
    return to_documents(attributes.get(names.RETRIEVAL_DOCUMENTS, SpanContent(span, is_model=False).output()))


def read_candidates(span: Span) -> list[RetrievedDocument] | None:
    """Return the documents that a reranking span was given, or None if they were not recorded."""
    return to_documents(unflatten(span.attributes, _FLATTENED_INPUT) or span.attributes.get(_VERCEL_INPUT))


def to_documents(value: Any) -> list[RetrievedDocument] | None:
    """Convert a search's result, as JSON text or values, to documents. Return None if it is not a list of documents."""
    value = parse_or_keep(value)
    for _ in range(_MAX_DEPTH):
        if isinstance(value, dict):
            value = parse_or_keep(first(value, _AROUND_DOCUMENTS))
    if not isinstance(value, list):
        return None
    documents = [document for item in value if (document := _document(item))]
    return documents if len(documents) == len(value) else None


def _document(item: Any) -> RetrievedDocument | None:
    is_scored_pair = isinstance(item, list) and len(item) == 2 and _score(item[1]) is not None
    item, score = item if is_scored_pair else (item, None)
    parsed = parse_or_keep(item)
    if not isinstance(parsed, dict) or (isinstance(item, str) and not _has_fields(parsed)):
        is_text = isinstance(item, str) and not _PYTHON_OBJECT.fullmatch(item)
        return RetrievedDocument(text=item, score=_score(score)) if is_text else None
    inner = next((parsed[key] for key in _AROUND_DOCUMENT if isinstance(parsed.get(key), dict)), None)
    fields = inner or parsed
    metadata = parse_or_keep(first(fields, _METADATA))
    if not isinstance(metadata, dict):
        metadata = {key: value for key, value in fields.items() if key not in (*_ID, *_TEXT, *_SCORE, *_VECTORS)}
    text = first(fields, _TEXT)
    if text is None:  # a vector database keeps the text among the metadata
        text, metadata = first(metadata, _TEXT), {key: value for key, value in metadata.items() if key not in _TEXT}
    scores = (_score(each) for each in (score, first(parsed, _SCORE), first(fields, _SCORE)))
    return RetrievedDocument(
        _name(first(fields, _ID)),
        None if text in (None, _HIDDEN) else to_text(text),
        next((each for each in scores if each is not None), None),
        metadata,
    )


def _has_fields(parsed: dict[str, Any]) -> bool:
    """Return whether a JSON object has a document's keys, such as `id` or `text`.

    Without any such key, the caller takes the whole JSON to be the document's text.
    """
    return not parsed.keys().isdisjoint((*_AROUND_DOCUMENT, *_ID, *_TEXT))


def _ranked(candidates: list[RetrievedDocument], ranking: Any) -> list[RetrievedDocument] | None:
    """Return `candidates` in the order of `ranking`, which is the Vercel AI SDK's list of indexes and scores.

    Return None if the ranking is unreadable, or refers to a candidate that was not recorded.
    """
    ranked = []
    for place in ranking if isinstance(ranking, list) else [None]:
        fields = parse_or_keep(place)
        index = fields.get("index") if isinstance(fields, dict) else None
        if not isinstance(index, int) or not 0 <= index < len(candidates):
            return None
        chosen = candidates[index]
        text = chosen.text if chosen.text is None else to_text(parse_or_keep(chosen.text))  # Vercel quotes plain text
        ranked.append(RetrievedDocument(chosen.id, text, _score(first(fields, _SCORE)), chosen.metadata))
    return ranked


def _name(value: Any) -> str | None:
    return str(value) if type(value) in (str, int) and value not in ("", _HIDDEN) else None


def _score(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) <= sys.float_info.max else None
