"""The scorer `assertions`, which passes a trial if all the assertions of its case hold.

Each kind of assertion has the same meaning as in promptfoo. It may therefore differ in details from a similar built-in
scorer. For example, the assertion `contains` is case-sensitive, and `equals` does not strip whitespace.
`evals.datasets.assertions` validates the assertions.
"""

import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from ...core.display import dollars, duration, plural, shorten
from ...core.errors import CheckreinError
from ...core.jsontext import to_json, to_text
from ...tracing.traces.trace import Trace
from ...versions import Prompt
from ..datasets.assertions import RUBRIC, SET, Assertion, flattened
from ..datasets.dataset import Case
from ..datasets.javascript import compile_pattern
from ..runs.trial import Trial
from ..tables.documents import parse_yaml_value
from .base import PASS_FAIL, Scorer
from .json_checks import json_difference, schema_validator
from .scoring import has_expected

NAME = "assertions"
VERSION = "assertions 1"  # change it when the scorer's results change
_NOT_JSON = object()
_CRITERIA = "Does the answer meet this requirement?\n\n{{ %s }}\n\n1: It meets the requirement.\n0: It does not."
_FORMATS: dict[str, Callable[[str], Any]] = {  # jsonschema checks these loosely, or only with more packages
    "email": re.compile(
        r"[\w!#$%&'*+/=?^`{|}~-]+(\.[\w!#$%&'*+/=?^`{|}~-]+)*@([a-zA-Z0-9-]+\.)+[a-zA-Z0-9-]+"
    ).fullmatch,
    "uri": re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:[\w~:/?#\[\]@!$&'()*+,;=%.-]+", re.ASCII).fullmatch,
    "date-time": lambda text: (
        re.match(r"\d{4}-\d\d-\d\d.\d\d:\d\d:\d\d", text) and datetime.fromisoformat(text.upper()).tzinfo is not None
    ),
}
_PLAIN_FORMATS = ("date", "uuid", "ipv4", "ipv6")


@dataclass(frozen=True)
class _AssertionResult:
    """The result of one assertion, or of an `assert-set`.

    `holds` is None if the result is unknown. `low` and `high` are the lowest and highest possible score. They differ
    only if some assertion's result is unknown.
    """

    holds: bool | None
    low: float
    high: float
    reasons: list[str]


def assertions() -> Scorer:
    """Return a scorer that passes a trial if its case's assertions hold."""
    judge_for = functools.cache(_judge)

    async def hold(case: Case, trial: Trial, trace: Trace | None = None) -> tuple[bool | None, str | None]:
        if not case.assertions and (has_expected(case) or case.goal or trial.input is None):
            return None, "The case has no assertions."  # another scorer decides it, or its text was pruned
        found = await _Checker(case, trial, trace, judge_for).check({"type": SET, "assert": case.assertions})
        return found.holds, None if found.holds else "; ".join(found.reasons)

    return Scorer(NAME, hold, PASS_FAIL, version=VERSION)


def is_assertions(scorer: Scorer) -> bool:
    return scorer.version == VERSION


def checked_against(scorers: Sequence[Scorer], cases: Sequence[Case]) -> list[Scorer]:
    """Check that the assertions of `cases` can be applied, and return `scorers` ready for those cases.

    An unusable schema or judge raises `CheckreinError` here, before any trial is paid for.

    Only the scorer named `assertions` is changed in the result. Its `setting` is set to the judge models that the
    assertions use, so that runs with different judges are not compared.
    """
    if not any(map(is_assertions, scorers)):
        return list(scorers)
    if not any(case.assertions for case in cases):
        raise CheckreinError("The scorer assertions reads each case's `assert`, and no case has one.")
    judges: dict[str | None, str] = {}
    for case in cases:
        for each in flattened(case.assertions):
            kind, model = each["type"].removeprefix("not-"), each.get("provider")
            try:
                if kind == RUBRIC and model not in judges:
                    judges[model] = _judge(each["value"], model).setting
                elif kind in ("is-json", "contains-json") and "value" in each:
                    _validator(to_json(each["value"]))
            except (ValueError, CheckreinError) as error:
                raise CheckreinError(f"Case {case.id}, assertion {each['type']}: {error}") from error
    setting, source = ", ".join(sorted(set(judges.values()))), "judge" if judges else "scorer"
    return [replace(each, setting=setting, source=source) if is_assertions(each) else each for each in scorers]


@dataclass(frozen=True)
class _Checker:
    """Applies assertions to one trial."""

    case: Case
    trial: Trial
    trace: Trace | None
    judge_for: Callable[[str, str | None], Scorer]

    async def check(self, assertion: Assertion) -> _AssertionResult:
        name = assertion["type"]
        if name == SET:
            return _combined(assertion, [await self.check(each) for each in assertion["assert"]])
        holds, detail = await self._holds(name.removeprefix("not-"), assertion)
        holds = holds if holds is None else holds != name.startswith("not-")
        wanted = assertion.get("value", assertion.get("threshold"))
        shown = f'"{shorten(wanted, 60)}"' if isinstance(wanted, str) else shorten(to_json(wanted), 60)
        about = "" if wanted is None or name.endswith("json") else f" {shown}"
        reason = f"{name}{about} {'is unknown' if holds is None else 'failed'}" + (f" ({detail})" if detail else "")
        verdict = True if assertion.get("weight") == 0 else holds
        return _AssertionResult(verdict, float(bool(holds)), float(holds is not False), [] if verdict else [reason])

    async def _holds(self, kind: str, assertion: Assertion) -> tuple[bool | None, str | None]:
        """Apply an assertion, ignoring any `not-` prefix, and return `(holds, detail)`.

        `holds` is None if the result is unknown. `detail` is what was measured, such as "12 words", or None.
        """
        value, limit = assertion.get("value"), assertion.get("threshold", 0)
        text = "" if self.trial.output is None else to_text(self.trial.output)
        match kind:
            case "equals":
                if isinstance(value, str):
                    return text == value, None
                return not json_difference(_parsed(text), value, more_keys=False), None
            case "starts-with":
                return text.startswith(str(value)), None
            case "regex":
                return compile_pattern(str(value)).search(text) is not None, None
            case "is-json":
                return _any_valid([each for each in [_parsed(text)] if each is not _NOT_JSON], value)
            case "contains-json":
                return _any_valid(list(_objects_in(text)), value)
            case "levenshtein":
                return _is_within(text, str(value), limit), None
            case "word-count":
                words, limits = len(text.split()), assertion["value"]
                return limits.get("min", 0) <= words <= limits.get("max", words), plural(words, "word")
            case "latency":
                taken_ms = self.trial.latency_ms
                return None if taken_ms is None else taken_ms <= limit, duration(taken_ms)
            case "cost":
                cost = self.trace.cost_usd if self.trace else self.trial.cost_usd
                return (None, "the cost is not known exactly") if cost is None else (cost <= limit, dollars(cost))
            case "llm-rubric":
                grade = self.judge_for(str(value), assertion.get("provider")).function
                passed, reason = await grade(self.trial.output, self.case, self.trial, self.trace)
                return None if passed is None else bool(passed), reason
        fold: Callable[[str], str] = str.lower if kind.startswith("icontains") else str
        parts = value if isinstance(value, list) else [value]
        return (any if kind.endswith("-any") else all)(fold(to_text(part)) in fold(text) for part in parts), None


def _combined(group: Assertion, members: list[_AssertionResult]) -> _AssertionResult:
    """Combine the results of an `assert-set`'s members into the set's result.

    If the set has a `threshold`, the members' weighted mean score must reach it. Otherwise every member must hold.
    """
    weights = [each.get("weight", 1) for each in group["assert"]]
    low, high = (
        sum(weight * getattr(member, end) for weight, member in zip(weights, members, strict=True))
        / (sum(weights) or 1)
        for end in ("low", "high")
    )
    verdicts, reasons = [member.holds for member in members], [reason for each in members for reason in each.reasons]
    if (threshold := group.get("threshold")) is None:
        holds = False if False in verdicts else None if None in verdicts else True
    else:
        holds = True if low >= threshold else False if high < threshold else None
        reasons.append(f"the weighted mean is {low:.2f}, below {threshold:g}")
    return _AssertionResult(holds, low, high, [] if holds else reasons)


def _judge(requirement: str, model: str | None) -> Scorer:
    from .llm_judge import judge

    # As a string literal in the template, the requirement stays text.
    return judge(Prompt(RUBRIC, "built-in-1", _CRITERIA % json.dumps(requirement, ensure_ascii=False)), model=model)


def _parsed(text: str) -> Any:
    """Parse JSON strictly, or return `_NOT_JSON`. Python's parser alone would accept NaN."""
    try:
        return json.loads(text, parse_constant=int)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _objects_in(text: str) -> Iterator[Any]:
    """Yield each outermost `{...}` object in `text`, parsed.

    As in promptfoo, an object may be written as YAML, or may lack its closing braces.
    """
    ends, opened, after = {}, [], 0
    for brace in re.finditer("[{}]", text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            ends[opened.pop()] = brace.end()
    closing = {start: depth for depth, start in enumerate(reversed(opened[-20:]), 1)}
    for start in sorted([*ends, *closing]):
        if start < after:
            continue
        written = text[start : ends.get(start)] + "}" * closing.get(start, 0)
        if (found := _parsed(written)) is _NOT_JSON:
            found = parse_yaml_value(re.sub(r"(?<=\s)//", "#", written))
        if isinstance(found, dict):
            after = ends.get(start, len(text))
            yield found


def _any_valid(values: list[Any], schema: Any) -> tuple[bool, str | None]:
    """Return `(True, None)` if any of the JSON `values` fits `schema`, and otherwise `(False, reason)`.

    With no schema, any value fits.
    """
    faults = [next(_validator(to_json(schema)).iter_errors(value), None) if schema else None for value in values]
    if None in faults:
        return True, None
    return False, shorten(f"{faults[0].json_path}: {faults[0].message}", 200) if faults and faults[0] else "no JSON"


@functools.lru_cache(maxsize=256)
def _validator(schema_json: str) -> Any:
    """Return a validator that also checks formats. Raise `ValueError` for a schema that it could not fully apply."""
    from jsonschema import Draft7Validator, FormatChecker, SchemaError

    known = (*_FORMATS, *_PLAIN_FORMATS)
    if other := [name for name in re.findall(r'"format":"([^"]*)"', schema_json) if name not in known]:
        raise ValueError(f"The schema has the format {other[0]!r}. Only these can be checked: {', '.join(known)}.")
    formats = FormatChecker(_PLAIN_FORMATS)
    for name, fits in _FORMATS.items():
        formats.checks(name, ValueError)(functools.partial(_fits_if_text, fits))
    try:
        return schema_validator(json.loads(schema_json), Draft7Validator, formats)
    except SchemaError as error:
        raise ValueError(f"The value is not a JSON schema: {error.message}.") from error


def _fits_if_text(fits: Callable[[str], Any], value: object) -> bool:
    return not isinstance(value, str) or bool(fits(value))


def _is_within(one: str, other: str, edits: float) -> bool:
    """Return whether at most `edits` insertions, deletions and replacements turn one text into the other."""
    if abs(len(one) - len(other)) > edits:
        return False
    row = list(range(len(other) + 1))
    for number, letter in enumerate(one, 1):
        above, row = row, [number]
        for place, wanted in enumerate(other):
            row.append(min(above[place] + (letter != wanted), above[place + 1] + 1, row[place] + 1))
        if min(row) > edits:
            return False
    return row[-1] <= edits
