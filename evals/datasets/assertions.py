"""Reading and validating assertions, the checks that belong to one case, such as `contains: Paris`.

The kinds of assertion have the same names and meanings as in promptfoo, another evaluation tool.

An assertion is kept as a plain dict, so that a trial can store it. `evals.scorers.assertions` applies it. A kind or a
key that is not known here is rejected, because ignoring it would let a wrong answer pass.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...core.display import shorten
from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep, to_text
from ..tables import Table, fold, listed
from ..tables.documents import parse_yaml_value
from .javascript import compile_pattern, js_text

Assertion = dict[str, Any]
SET, RUBRIC = "assert-set", "llm-rubric"
_COLUMNS = ("assert", "asserts", "assertions")
_KEYS = ("type", "value", "threshold", "weight", "metric")
# promptfoo's other kinds. Without this list, a cell such as "similar: Paris" would be taken for the expected answer.
_OTHER_KINDS = re.compile(
    r"javascript|python|ruby|webhook|similar(:(cosine|dot|euclidean))?|bleu|gleu|meteor|rouge-n|perplexity(-score)?|pi"
    r"|classifier|moderation|guardrails|factuality|g-eval|finish-reason|is-refusal|skill-used|tool-call-f1"
    r"|(agent|search)-rubric|(answer|conversation)-relevance|context-(faithfulness|recall|relevance)"
    r"|(is|contains)-(html|sql|xml)|(is-valid|model-graded|trace)-[a-z-]+|trajectory:[a-z-]+"
)
_SHORT_FORM = re.compile(
    r"(?P<type>(?:not-)?(?:trajectory:[a-z-]+|similar:(?:cosine|dot|euclidean)|[a-z0-9-]+))"
    r"(?:\((?P<threshold>\d+(?:\.\d+)?)\))?(?::(?P<value>.*))?",
    re.DOTALL,
)
_ALIASES = {"fn": "javascript", "eval": "javascript", "grade": RUBRIC}
_SHORT_FORM_THRESHOLD = 0.75  # promptfoo's default in a CSV cell, whatever the kind


def assertion_column(table: Table) -> str | None:
    """Return the name of the column that holds assertions, or None if no row has any."""
    names = (name for name in table.columns if fold(name) in _COLUMNS)
    return next((name for name in names if any(row.cells.get(name) for row in table.rows)), None)


def read_assertions(table: Table, column: str) -> list[list[Assertion]]:
    """Read and validate the assertions in the table's `column`, and return a list of them for each row.

    If some assertions are of kinds that checkrein does not run, raise a single `CheckreinError` that names all those
    kinds.
    """
    rows, unknown = [], dict[str, str]()
    for row in table.rows:
        try:
            given = _as_list(row.cells.get(column))
            kinds = [each["type"] for each in flattened(given) if not is_known(each["type"])]
            unknown |= {kind: row.place for kind in kinds if kind not in unknown}
            rows.append([] if kinds else [_validated(each) for each in given])
        except ValueError as error:
            raise table.error(row, str(error)) from error
    if unknown:
        found = ", ".join(f"{shorten(kind, 40)} ({place})" for kind, place in unknown.items())
        raise CheckreinError(
            f"{table.source} has kinds of assertion that checkrein does not run: {found}. Remove them, or check the "
            f"same with a --scorer of your own. The known kinds, each also with `not-`, are: {', '.join(_VALUES)}."
        )
    return rows


def flattened(assertions: list[Assertion]) -> Iterator[Assertion]:
    """Yield the assertions, with each `assert-set` replaced by the assertions in it."""
    for each in assertions:
        yield from flattened(each["assert"]) if each["type"] == SET else [each]


def is_known(kind: str) -> bool:
    return kind.removeprefix("not-") in _VALUES


def from_short_form(text: str) -> Assertion | None:
    """Parse an assertion that is written as text, such as `not-contains: sorry` or `latency(500)`.

    Return None if the text does not start with one of promptfoo's assertion types.
    """
    if not (found := _SHORT_FORM.fullmatch(text.strip())):
        return None
    name, value = found["type"], found["value"] and found["value"].strip()
    name = name if value is None else _ALIASES.get(name, name)
    kind = name.removeprefix("not-")
    if kind not in _VALUES and not _OTHER_KINDS.fullmatch(kind):
        return None
    assertion = {"type": name} | ({} if value is None else {"value": value})
    if kind in _THRESHOLDS:
        assertion["threshold"] = float(found["threshold"] or _SHORT_FORM_THRESHOLD)
    if value and _VALUES.get(kind) is _texts:
        assertion["value"] = _texts(value)  # before a template can add commas
    return assertion


def _as_list(cell: Any) -> list[Assertion]:
    """Return the assertions in a table's cell, as dicts that have a `type`.

    The cell may hold one assertion or a list of them, and may be JSON text.
    """
    given = parse_or_keep(cell)
    assertions = []
    for each in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        found = from_short_form(each) if isinstance(each, str) else each
        if not isinstance(found, Mapping) or not isinstance(found.get("type"), str):
            raise ValueError(
                f"{shorten(to_text(each), 60)!r} is not an assertion. "
                'Write it as "contains: Paris", or as {"type": "contains", "value": "Paris"}.'
            )
        named = {key: value for key, value in found.items() if value is not None}  # Parquet adds other rows' keys
        assertions.append(named | {"assert": _as_list(named.get("assert"))} if named["type"] == SET else named)
    return assertions


def _validated(given: Assertion) -> Assertion:
    """Check an assertion, and return it in the form that the scorer reads. Raise `ValueError` if it is invalid.

    Keys that have no effect, such as `metric`, are dropped.
    """
    name, kind = given["type"], given["type"].removeprefix("not-")
    keys = {SET: (*_KEYS, "assert"), RUBRIC: ("type", "value", "weight", "metric", "provider")}.get(kind, _KEYS)
    if other := [str(key) for key in given if key not in keys]:
        raise ValueError(f"the assertion {name} has {listed(other)}, which checkrein does not apply. Remove that.")
    try:
        checked = {"type": name}
        if kind == SET:
            checked["assert"] = [_validated(each) for each in given["assert"]]
            if not checked["assert"]:
                raise ValueError("needs a list `assert`")
        elif (value := _VALUES[kind](given.get("value"))) is not None:
            checked["value"] = value
        if kind in _THRESHOLDS or (kind == SET and "threshold" in given):
            checked["threshold"] = _number(given.get("threshold", _THRESHOLDS.get(kind)), "threshold")
        if "weight" in given:
            checked["weight"] = _number(given["weight"], "weight")
        if "provider" in given:
            checked["provider"] = _model(given["provider"])
    except ValueError as error:
        if str(error).startswith("the assertion"):  # from a member of this set
            raise
        raise ValueError(f"the assertion {name} {error}.") from error
    return checked


def _number(given: Any, name: str) -> float:
    try:
        number = float(to_text(given))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"needs a number of 0 or more as its `{name}`")
    return number


def _model(provider: Any) -> str:
    """Return checkrein's name for the model that promptfoo names as, for example, `openai:chat:gpt-4o`."""
    name = provider["id"] if isinstance(provider, Mapping) and set(provider) == {"id"} else provider
    if not isinstance(name, str) or "://" in name:
        raise ValueError("needs a model's name as its `provider`. Put the parameters under [judge] in checkrein.toml")
    return re.sub(r"^(\w+):(?:chat|messages|responses):", r"\1:", name)


def _anything(value: Any) -> Any:
    if value is None:
        raise ValueError("needs a `value`")
    return value if isinstance(value, Mapping | list) else js_text(value)


def _text(value: Any) -> str:
    if value in (None, "") or isinstance(value, Mapping | list):
        raise ValueError("needs one text, which is not empty, as its `value`")
    return js_text(value)


def _texts(value: Any) -> list[str]:
    if isinstance(value, str):
        value = [part for part in _comma_separated(value) if part]
    if not isinstance(value, list | tuple) or not value or any(part in (None, "") for part in value):
        raise ValueError("needs a list of texts, none of them empty, as its `value`")
    return [js_text(part) for part in value]


def _comma_separated(text: str) -> Iterator[str]:
    """Split text at its commas. A part in double quotes keeps its commas and spaces, and may escape a quote."""
    for quoted, plain in re.findall(r'\s*(?:("(?:[^"\\]|\\.|"")*")\s*(?:,|\Z)|([^,]*),?)', text, re.DOTALL):
        if plain.startswith('"'):
            raise ValueError(f"has a badly quoted text in its list: {shorten(plain, 40)}")
        yield re.sub(r'\\(["\\])|"(")', r"\1\2", quoted[1:-1]) or plain.strip()


def _pattern(value: Any) -> str:
    try:
        compile_pattern(pattern := _text(value))
    except (re.error, OverflowError) as error:
        raise ValueError(f"has {shorten(pattern, 60)!r}, which is not a regular expression: {error}") from error
    return pattern


def _schema(value: Any) -> Any:
    schema = parse_yaml_value(value) if isinstance(value, str) else value
    if schema is not None and not isinstance(schema, Mapping):
        raise ValueError("needs a JSON schema as its `value`, or no value")
    return schema


def _word_range(value: Any) -> dict[str, float]:
    limits = value if isinstance(value, Mapping) else {"min": value, "max": value}
    numbers = {key: _number(limit, "value") for key, limit in limits.items()}
    if not numbers or set(numbers) - {"min", "max"} or numbers.get("min", 0) > numbers.get("max", math.inf):
        raise ValueError("needs a number as its `value`, or a range such as {min: 1, max: 50}")
    return numbers


# The known kinds, each with the function that validates its `value`.
_VALUES: dict[str, Callable[[Any], Any]] = {
    "equals": _anything,
    "contains": _text,
    "icontains": _text,
    "contains-all": _texts,
    "icontains-all": _texts,
    "contains-any": _texts,
    "icontains-any": _texts,
    "starts-with": _text,
    "regex": _pattern,
    "is-json": _schema,
    "contains-json": _schema,
    "levenshtein": _text,
    "word-count": _word_range,
    "latency": lambda value: None,
    "cost": lambda value: None,
    RUBRIC: _text,
}
_THRESHOLDS = {"levenshtein": 5, "latency": None, "cost": None}  # default thresholds; None means it is required
