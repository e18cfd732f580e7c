"""Spans without their content. Any unknown text may be content, so only what is known to be none stays."""

import dataclasses
from typing import Any

from .. import names
from ..dialects import tables
from ..dialects.facts import FACT_KEYS, keeping_usage
from ..dialects.usage_names import is_count
from ..rows import is_content
from ..span import Attributes, Span

_KEPT = FACT_KEYS | {
    *tables.KIND_BY_PRESENCE,
    *(names.FINISH_REASONS, names.TOOL_EFFECT, names.INTERNAL_STEP, names.SOURCE, "gen_ai.tool.type", "exception.type"),
    names.CONTEXT,
    *("http.method", "http.request.method", "http.route", "db.system", "db.system.name", "rpc.method"),
}


def without_content(span: Span) -> Span:
    """The tree, the times, the labels and all that the bill needs."""
    return dataclasses.replace(
        span,
        attributes=keeping_usage(span, _facts(span.attributes) | {names.CONTENT_REMOVED: True}),
        status_message=None,
        events=[event | {"attributes": _facts(event.get("attributes", {}))} for event in span.events],
        links=[link | {"attributes": _facts(link.get("attributes", {}))} for link in span.links],
    )


def _facts(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if _is_fact(key, value)}


def _is_fact(key: str, value: Any) -> bool:
    return not is_content(key) and (
        key in _KEPT or isinstance(value, int | float) or key.startswith(tables.METADATA_PREFIXES) or is_count(key)
    )
