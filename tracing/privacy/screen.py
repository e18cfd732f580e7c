"""Finds the spans of a batch that certainly hold no API key, with one search for the whole batch.

Most spans hold none. Searching each value separately would cost more in calls than in searching, because RE2 releases
the GIL at each call. The screen never changes a span: any span that it cannot clear is redacted in the usual way.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..span import Span
from .redactor import LONG_TEXT, Redactor, added_messages, is_history

MAX_CACHED_NAMES = 64  # a longer list of attribute names seldom recurs, so it is not worth caching
_NEVER_KEYS = frozenset((int, float, bool, type(None)))


class ScreenedFields(NamedTuple):
    """The names of the attributes whose values must be searched."""

    inputs: tuple[str, ...]  # these may hold a model call's input messages
    others: tuple[str, ...]


def screen(
    spans: list[Span], redactor: Redactor, fields_of: Callable[[tuple[str, ...]], ScreenedFields | None]
) -> Iterator[bool]:
    """Yield for each span whether redaction would leave it unchanged, apart from its resource and scope.

    Redact a span that is not cleared before taking the next result. Otherwise its trace's next call is not cleared.

    Args:
        spans: The batch.
        redactor: A redactor for which `only_finds_keys` is true.
        fields_of: Returns the attributes to search, given the names of a span's attributes. It returns None if the
            names alone call for redaction.
    """
    latest: dict[str, str] = {}
    found = [
        _span_text(span, fields_of(tuple(span.attributes)), redactor, latest)
        if len(span.attributes) <= MAX_CACHED_NAMES
        else None
        for span in spans
    ]
    hinted = redactor.with_key_hints([each[0] if each else "" for each in found])
    for place, each in enumerate(found):
        if each is None or place in hinted:
            yield False
        else:
            _, earlier, history = each
            yield not history or redactor.extend_clean_history(spans[place].trace_id, earlier, history)


def _span_text(
    span: Span, fields: ScreenedFields | None, redactor: Redactor, latest: dict[str, str]
) -> tuple[str, str, str] | None:
    """Return `(text, earlier, history)`, or None if one search cannot clear the span.

    `text` is what remains to be searched. If the span has a list of input messages, `history` is that list, and `text`
    has only the messages that it adds to `earlier`. `latest` has the last such list of each trace, and is updated.
    """
    if fields is None:
        return None
    attributes, texts, earlier, history = span.attributes, [span.name], "", ""
    inputs, others = fields
    for key in inputs:
        if type(value := attributes[key]) is not str or not is_history(value):
            others += (key,)
            continue
        earlier = latest.get(span.trace_id) or redactor.last_history(span.trace_id)
        latest[span.trace_id] = value
        if history or (added := added_messages(earlier, value)) is None:
            return None
        history = value
        texts.append(added)
    for key in others:
        value = attributes[key]
        if type(value) is str:
            if len(value) <= LONG_TEXT:
                texts.append(value)
            elif redactor.text(value) != value:  # a long text, such as a system prompt, is often in the cache
                return None
        elif type(value) is list and all(type(item) is str for item in value):
            texts += value
        elif type(value) not in _NEVER_KEYS:
            return None
    if span.events or span.links or span.status_message or "trace_state" in span.extras or "attributes" in span.extras:
        return None
    return "\n".join(texts), earlier, history
