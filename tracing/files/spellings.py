"""OTLP JSON under other names: protobuf's own snake_case, and those from before OTLP 1.0, which Tempo still writes."""

from typing import Any

from pydantic.alias_generators import to_camel

from ..otlp.from_json import Document

_STANDARD_TOPS = ("resourceSpans", "resourceLogs")
_OTHER_TOPS = ("resource_spans", "resource_logs", "batches")
_OLD_NAMES = {
    "batches": "resourceSpans",
    "instrumentationLibrarySpans": "scopeSpans",
    "instrumentationLibrary": "scope",
}


def is_otlp(value: Document) -> bool:
    if any(key in value for key in _STANDARD_TOPS):
        return True
    groups = next((value[key] for key in _OTHER_TOPS if isinstance(value.get(key), list)), ())
    keys = (key for group in groups if isinstance(group, dict) for key in group)
    return any(_standard_key(key) in ("scopeSpans", "scopeLogs") for key in keys)


def to_standard_otlp(document: Document) -> Document:
    """Users' own keys are values in OTLP JSON, so renaming every key touches none of them."""
    groups = document.get("resourceSpans", document.get("resourceLogs"))
    if isinstance(groups, list) and not any(isinstance(g, dict) and "instrumentationLibrarySpans" in g for g in groups):
        return document
    return dict(with_standard_keys(document))


def with_standard_keys(value: Any) -> Any:
    """A part of an OTLP document, with the standard name for every key."""
    if isinstance(value, dict):
        return {_standard_key(key): with_standard_keys(item) for key, item in value.items()}
    return [with_standard_keys(item) for item in value] if isinstance(value, list) else value


def _standard_key(key: str) -> str:
    camel = to_camel(key) if "_" in key else key
    return _OLD_NAMES.get(camel, camel)
