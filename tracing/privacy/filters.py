"""`PrivacyFilter`, which applies the privacy rules to spans, scores and other values."""

import base64
import dataclasses
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.errors import CheckreinError, UnavailableError
from ...core.forks import delay_forks
from ...core.jsontext import to_json
from ...core.targets import load_target
from ...core.workspace import Workspace
from .. import names
from ..dialects import tables, usage_tables
from ..dialects.facts import FACT_KEYS, keeping_usage
from ..dialects.tables import INPUTS
from ..dialects.usage_fields import is_count
from ..rows import is_content
from ..scores import Score
from ..span import Attributes, Span
from .rules import PrivacyRules, pseudonym

if TYPE_CHECKING:
    from .screen import ScreenedFields

_KEPT = FACT_KEYS | {
    *tables.KIND_BY_PRESENCE,
    *(names.FINISH_REASONS, names.TOOL_EFFECT, names.INTERNAL_STEP, names.SOURCE, "gen_ai.tool.type", "exception.type"),
    *(names.CONTEXT, names.PROTOCOL, names.DUPLICATE_OF),
    *("http.method", "http.request.method", "http.route", "db.system", "db.system.name", "rpc.method"),
}
_IDENTITIES = frozenset((*tables.TEXTS["user"], *tables.TEXTS["conversation"]))
_INPUTS = frozenset(INPUTS)
_FREE_TEXTS = ("user", "conversation", "agent", "server")
# Ids, kinds, counts and everything else that prices depend on.
_NEVER_REDACTED = frozenset(
    (
        *tables.KINDS,
        *tables.RELEASES,
        *usage_tables.ATTRIBUTES,
        *(omission.where[0] for omission in usage_tables.OMISSIONS if omission.where),
        *(key for key in tables.NESTED if key != "metadata"),
        *(key for table in (tables.COUNTS, tables.AMOUNTS, tables.FLAGS) for keys in table.values() for key in keys),
        *(key for column, keys in tables.TEXTS.items() if column not in _FREE_TEXTS for key in keys),
        *(names.INPUT_TYPE, names.OUTPUT_TYPE, names.SOURCE, names.FORK, names.REPLAYED, names.LOG_PLACE),
        *(names.PROTOCOL, names.DUPLICATE_OF),
        *(names.CACHED, names.EARLY, names.ROLLOUT, names.ARM, names.SHARE, names.INTERNAL_STEP_CHARGE),
    )
)


class PrivacyFilter:
    """Redacts text and removes content. With no rules and no function, it returns its input at no cost.

    Args:
        rules: What to redact, and whether to keep content.
        function: The user's own redaction function, which runs after the patterns.
    """

    def __init__(self, rules: PrivacyRules, function: Callable[[str], str] | None = None) -> None:
        self.rules = rules
        self._redacts = bool(rules.redact or rules.patterns or function)
        if self._redacts:
            from .redactor import Patterns, Redactor

            self._redactor = Redactor(Patterns(rules), function)
            self._cached_fields = functools.lru_cache(maxsize=1024)(self._fields)
            self._cached_screened_fields = functools.lru_cache(maxsize=1024)(self._screened_fields)

    def text(self, text: str) -> str:
        """Redact text."""
        return self._redactor.text(text) if self._redacts else text

    def value(self, value: Any) -> Any:
        """Redact any value. If redaction is on, the value is first converted to JSON's types."""
        return self._redactor.value(json.loads(to_json(value))) if self._redacts else value

    def content(self, value: Any) -> Any:
        """Redact an input, an output or similar content. Return None if the setting `capture_content` is off."""
        return self.value(value) if self.rules.capture_content else None

    def identity(self, value: Any) -> Any:
        """Return a user or conversation id in a form that is safe to store.

        An id that needs redacting, such as an email address, is replaced with a hash. Any other id is returned
        unchanged.
        """
        is_kept = not self._redacts or self._redactor.value(value) == value
        return value if is_kept else pseudonym(str(value).strip('"'))

    def score(self, score: Score) -> Score:
        """Redact a score's conversation id and comment."""
        conversation = self.identity(score.conversation)
        return dataclasses.replace(score, conversation=conversation, comment=self.content(score.comment))

    def spans(self, spans: list[Span]) -> list[Span]:
        """Apply the rules to spans. A span that needs no change is returned as the same object."""
        if not self.rules.capture_content:
            spans = [without_content(span) for span in spans]
        if not self._redacts:
            return spans
        origins = {id(origin): origin for span in spans for origin in (span.resource, span.scope)}  # often shared
        clean = {key: self._attributes(origin) for key, origin in origins.items()}
        for key, scope in {id(span.scope): span.scope for span in spans}.items():
            if clean[key] is not scope and "name" in scope:  # the library's name selects its dialect, so it stays
                clean[key] = clean[key] | {"name": scope["name"]}
        if not self._redactor.only_finds_keys or any(clean[key] is not origin for key, origin in origins.items()):
            return [self._span(span, clean[id(span.resource)], clean[id(span.scope)]) for span in spans]
        from .screen import screen

        cleared = zip(spans, screen(spans, self._redactor, self._cached_screened_fields), strict=True)
        return [span if is_clear else self._span(span, span.resource, span.scope) for span, is_clear in cleared]

    def _span(self, span: Span, resource: Attributes, scope: Attributes) -> Span:
        text = self._redactor.text
        name, attributes = text(span.name), self._attributes(span.attributes, span.trace_id)
        is_same = attributes is span.attributes and resource is span.resource and scope is span.scope
        if is_same and name == span.name and not (span.events or span.links or span.extras or span.status_message):
            return span
        redacted = Span(
            trace_id=span.trace_id,
            span_id=span.span_id,
            parent_id=span.parent_id,
            name=name,
            start_ns=span.start_ns,
            end_ns=span.end_ns,
            attributes=attributes,
            status_code=span.status_code,
            status_message=span.status_message and text(span.status_message),
            otel_kind=span.otel_kind,
            events=[self._detail(event) | {"name": text(event["name"])} for event in span.events],
            links=[self._detail(link) for link in span.links],
            resource=resource,
            scope=scope,
            extras=span.extras and self._detail(span.extras),
        )
        if is_same and redacted == span:
            return span
        redacted.attributes = keeping_usage(span, attributes) | {names.REDACTED: True}
        return redacted

    def _detail(self, fields: Attributes) -> Attributes:
        """Redact the dict of a span event, a span link or `Span.extras`.

        Only the keys "attributes" and "trace_state" are redacted, because no other key holds free text.
        """
        redacted = dict(fields)
        if "attributes" in fields:
            redacted["attributes"] = self._attributes(fields["attributes"])
        if "trace_state" in fields:
            redacted["trace_state"] = self._redactor.text(fields["trace_state"])
        return redacted

    def _attributes(self, attributes: Attributes, trace_id: str = "") -> Attributes:
        """Redact attributes, and return the same dict if nothing changes."""
        keys, redactor, changed = tuple(attributes), self._redactor, {}
        redacted: Any
        fields, are_names_kept = self._cached_fields(keys) if len(keys) <= 64 else self._fields(keys)
        for key, is_plain in fields:
            value = attributes[key]
            if is_plain and type(value) is str:
                redacted = redactor.history(value, trace_id) if key in _INPUTS else redactor.text(value)
            elif key in _IDENTITIES:
                redacted = self.identity(value)
            elif type(value) is dict and value.keys() == {"bytesValue"}:
                redacted = {"bytesValue": self._bytes(value["bytesValue"])}
            else:
                redacted = redactor.value(value, key)
            if redacted != value:
                changed[key] = redacted
        if are_names_kept:
            return attributes | changed if changed else attributes
        return {self._name(key): value for key, value in (attributes | changed).items()}

    def _fields(self, keys: tuple[str, ...]) -> tuple[list[tuple[str, bool]], bool]:
        """Decide how to redact a span's attributes from their names, and return `(fields, names_are_safe)`.

        `fields` has `(name, is_ordinary)` for each attribute whose value must be checked. `is_ordinary` is False for a
        user or conversation id, and for a secret such as `api_key`. `names_are_safe` is True if no name itself needs
        redacting.
        """
        free = [key for key in keys if key not in _NEVER_REDACTED and not is_count(key)]
        fields = [(key, key not in _IDENTITIES and not self._redactor.is_secret(key)) for key in free]
        return fields, all(self._name(key) == key for key in free)

    def _screened_fields(self, keys: tuple[str, ...]) -> "ScreenedFields | None":
        """Return which of the attribute names `keys` have values that `screen` must search for API keys.

        Return None if the span needs full redaction. That is so if a name itself needs redacting, or if a name marks
        its value as a secret.
        """
        from .screen import ScreenedFields

        fields, are_names_kept = self._fields(keys)
        if not are_names_kept or any(self._redactor.is_secret(key) for key, _ in fields):
            return None
        free = [key for key, _ in fields]
        return ScreenedFields(*(tuple(key for key in free if (key in _INPUTS) == side) for side in (True, False)))

    def _name(self, key: str) -> str:
        is_kept = key in _NEVER_REDACTED or key in _IDENTITIES or key in _INPUTS or is_count(key)
        return key if is_kept else self._redactor.name(key)

    def _bytes(self, encoded: Any) -> Any:
        try:
            text = base64.b64decode(encoded, validate=True).decode()
        except (ValueError, TypeError):  # not text
            return self._redactor.value(encoded)
        return base64.b64encode(self._redactor.text(text).encode()).decode()


def workspace_filter(workspace: Workspace) -> PrivacyFilter:
    """Return the filter for a workspace's current settings.

    Raises:
        UnavailableError: The settings are invalid. Nothing may be stored then, and this error makes senders retry.
    """
    try:
        privacy, path = workspace.settings.privacy, workspace.settings_file
        rules = PrivacyRules(privacy.capture_content, privacy.redact, tuple(privacy.patterns.items()))
        return filter_for_rules(rules, privacy.function, path.parent if path else Path.cwd())
    except CheckreinError as error:
        raise UnavailableError(str(error)) from error


@functools.lru_cache(maxsize=64)  # each project may have rules of its own
@delay_forks()
def filter_for_rules(rules: PrivacyRules, function: str | None = None, folder: Path = Path()) -> PrivacyFilter:
    """Return a cached `PrivacyFilter` for these rules.

    `function` names the user's redaction function, if there is one. Its module is also looked for in `folder`, the
    folder of checkrein.toml.
    """
    return PrivacyFilter(rules, _load_function(function, folder) if function else None)


def _load_function(spec: str, folder: Path) -> Callable[[str], str]:
    """Load the user's function. A file or module beside checkrein.toml is found from any working directory."""
    place, _, name = spec.rpartition(":")
    beside = folder / (place if place.endswith(".py") else f"{place.replace('.', '/')}.py")
    try:
        function: Callable[[str], str] = load_target(f"{beside}:{name}" if beside.is_file() else spec)
    except CheckreinError as error:
        raise CheckreinError(f"The function under [privacy] in checkrein.toml cannot be loaded. {error}") from error
    if beside.is_file() and beside.with_name("__init__.py").is_file() and not _is_imported(beside):
        raise CheckreinError(
            f"{beside}, under [privacy] in checkrein.toml, cannot be loaded, because this process has imported another "
            "package of the same name, such as another project's. Rename the package."
        )
    if not callable(function):
        raise CheckreinError(f"{spec}, under [privacy] in checkrein.toml, is not a function. Name one from str to str.")
    return function


def without_content(span: Span) -> Span:
    """Return a copy of `span` without its content, such as messages, tool arguments and error text.

    The copy keeps the span's ids, times, usage, metadata, model and user. An unrecognized text attribute could hold
    content, so it is removed too.
    """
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


def _is_imported(file: Path) -> bool:
    loaded = (str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values()))
    return any(path.endswith(file.name) and Path(path).resolve() == file.resolve() for path in loaded)
