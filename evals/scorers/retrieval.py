"""Scorers of retrieval: whether a task's searches found the case's expected documents, and at which ranks."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...core.display import shorten
from ...core.errors import CheckreinError
from ...core.jsontext import parse_lenient_json, to_text
from ...tracing.dialects.documents import RetrievedDocument
from ...tracing.traces.trace import Trace
from ..datasets.dataset import EXPECTED_DOCUMENTS, Case, normalize_name
from .base import Scorer

_MAX_LISTED = 5  # documents in a reason


def recall(top: str | None = None) -> Scorer:
    """Return a scorer whose score is the share of the case's expected documents that the task retrieved.

    With `top`, only the first `top` results of each search count.
    """
    return _scorer("recall", top, lambda ranks, wanted, _: len(ranks) / wanted)


def mrr(top: str | None = None) -> Scorer:
    """Return a scorer whose score is 1 / rank of the highest-ranked expected document, or 0 if none was retrieved.

    The mean of this score over the cases is the mean reciprocal rank (MRR). With `top`, only the first `top` results of
    each search count.
    """
    return _scorer("mrr", top, lambda ranks, *_: 1 / ranks[0] if ranks else 0.0)


def ndcg(top: str | None = None) -> Scorer:
    """Return a scorer whose score is the normalized discounted cumulative gain (NDCG) of the retrieved documents.

    The score is 1 if the expected documents are ranked above all others, and falls as they are ranked lower. With
    `top`, only the first `top` results of each search count.
    """
    return _scorer("ndcg", top, _normalized_gain)


def _normalized_gain(ranks: list[int], wanted: int, top: float) -> float:
    places: list[int] = []
    for rank in ranks:  # two searches can give two documents one rank, but a place counts once
        places.append(max(rank, places[-1] + 1 if places else 1))
    ideal = sum(1 / math.log2(place + 1) for place in range(1, int(min(wanted, top)) + 1))
    return sum(1 / math.log2(place + 1) for place in places if place <= top) / ideal


def _scorer(name: str, setting: str | None, measure: Callable[[list[int], int, float], float]) -> Scorer:
    """Build a retrieval scorer whose score is `measure(ranks, expected, top)`.

    `ranks` holds the sorted ranks at which expected documents were found, and `expected` is the number of expected
    documents. `top` is the last rank that counts: `setting` as a number, or infinity if `setting` is None.
    """
    if setting is not None and not (setting.isdecimal() and len(setting) < 10 and int(setting)):
        raise CheckreinError(f"The scorer {name} takes a number of documents, and has {setting!r}. Write {name}=5.")
    top = int(setting) if setting else math.inf

    def score(case: Case, trace: Trace | None) -> tuple[float | None, str | None]:
        if not (wanted := _expected_documents(case)):
            return None, f"The case has no `{EXPECTED_DOCUMENTS}`."
        if trace is None or trace.documents is None:
            return None, why_no_documents(trace)
        ranked = [pair for span in trace.retrievals for pair in enumerate(span.documents or (), 1) if pair[0] <= top]
        ranks, missed = [], []
        for expected in wanted:
            answers = [(rank, expected.matches(document)) for rank, document in ranked]
            best = min((rank for rank, matches in answers if matches), default=math.inf)
            if any(matches is None and rank < best for rank, matches in answers):
                return None, f"A retrieved document has no {expected.needs}, so it cannot be compared with {expected}."
            if best == math.inf:
                missed.append(str(expected))
            else:
                ranks.append(int(best))
        found = [document.name or repr(shorten(document.text or "", 30)) for _, document in ranked]
        reason = f"missed {_listed(missed)}; retrieved {_listed(found) or 'nothing'}" if missed else None
        ranks.sort()
        return measure(ranks, len(wanted), top), reason or f"found at rank {_listed(list(map(str, ranks)))}"

    return Scorer(name, score, (0.0, 1.0), needs_column=EXPECTED_DOCUMENTS)


def why_no_documents(trace: Trace | None) -> str:
    """Say why a trace's documents are unknown."""
    if trace and trace.retrievals:
        return "The trace has a retrieval, but its documents were not recorded or not kept."
    return "The trace has no retrieval. Instrument the retriever, or wrap it in `tracing.retrieval`."


@dataclass(frozen=True)
class ExpectedDocument:
    """A document that should be retrieved: a name, or fields such as `{"text": "five days"}` that must all match."""

    given: str | dict[str, Any]

    def __str__(self) -> str:
        return shorten(to_text(self.given), 60)

    @property
    def needs(self) -> str:
        """The fields that `matches` reads from a retrieved document, as text for a message, such as "id or source"."""
        return "id or source" if isinstance(self.given, str) else " or ".join(self.given)

    def matches(self, document: RetrievedDocument) -> bool | None:
        """Return whether `document` is this one, or None if too little of it was recorded to tell."""
        if isinstance(name := self.given, str):
            paths = (source.replace("\\", "/") for source in document.sources)
            is_named = name in (document.id, *document.sources) or any(path.endswith(f"/{name}") for path in paths)
            return is_named if document.name else None
        answers = [_has_field(document, key, to_text(value)) for key, value in name.items()]
        return False if False in answers else None if None in answers else True


def _has_field(document: RetrievedDocument, key: str, value: str) -> bool | None:
    if key == "text":
        return None if document.text is None else _normalized(value) in _normalized(document.text)
    if key == "id" and document.id is not None:
        return document.id == value
    if not document.metadata or (key == "id" and key not in document.metadata):
        return None
    return key in document.metadata and to_text(document.metadata[key]) == value


def _expected_documents(case: Case) -> list[ExpectedDocument]:
    cell = next((value for name, value in case.metadata.items() if normalize_name(name) == EXPECTED_DOCUMENTS), None)
    given = _parse_cell(cell) if isinstance(cell, str) else cell
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return list({to_text(each.given): each for each in map(_expected_document, listed)}.values())


def _parse_cell(text: str) -> Any:
    if not text.lstrip().startswith(("[", "{")):
        return [name for name in re.split("[,;\n]", text) if name.strip()]
    try:
        return parse_lenient_json(text)  # pandas writes a list as Python does
    except ValueError:
        raise ValueError(f'`{EXPECTED_DOCUMENTS}` is not valid JSON. Write it as ["a.md", "b.md"]') from None


def _expected_document(given: Any) -> ExpectedDocument:
    if isinstance(given, float) and given.is_integer():  # a spreadsheet's number
        given = int(given)
    if type(given) in (str, int) and (name := str(given).strip()):
        return ExpectedDocument(name)
    if isinstance(given, dict) and given and all(value is not None and str(value).strip() for value in given.values()):
        return ExpectedDocument(given)
    raise ValueError(f'{to_text(given)!r} is neither a document\'s name nor fields such as {{"text": "five days"}}')


def _normalized(text: str) -> str:
    return " ".join(text.casefold().split())


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(shorten(name, 60) for name in names[:_MAX_LISTED]) + more
