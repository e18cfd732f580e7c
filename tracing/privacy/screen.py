"""Finds the spans of a batch that certainly hold no API key, so that they can skip redaction.

Most spans hold no key. The whole batch is searched at once, because RE2 releases the GIL on every call, and that
overhead would exceed the time spent searching short values. This module never changes a span. Any span that might hold
a key is redacted in the usual way.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..span import Span
from .redactor import LONG_TEXT, Redactor, added_messages, is_history

MAX_CACHED_NAMES = 64  # a longer list of attribute names seldom recurs, so it is not worth caching
_NEVER_KEYS = frozenset((int, float, bool, type(None)))


class ScreenedFields(NamedTuple):
    """The names of a span's attributes whose values must be searched for API keys."""

    inputs: tuple[str, ...]  # these may hold a model call's input messages
    others: tuple[str, ...]


def screen(
    spans: list[Span], redactor: Redactor, fields_of: Callable[[tuple[str, ...]], ScreenedFields | None]
) -> Iterator[bool]:
    """Yield for each span True if redaction can be skipped, or False if the span might hold an API key.

    A span's OpenTelemetry resource and scope are not checked.

    After a False, redact that span before taking the next result. Redaction remembers the span's input messages.
    Without those, the next model call of the same trace would get False too.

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
    """Collect the text of `span` that must be searched for API keys.

    `latest` maps each trace id to the input messages of the trace's last model call. This function updates it.

    Returns:
        `(text, earlier, history)`, or None if the span needs full redaction. `text` is the text to search. `history` is
        the span's input messages, and `earlier` is those of the trace's previous call. Both are "" if the span has no
        input messages. Of `history`, `text` includes only the messages that were added after `earlier`.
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
