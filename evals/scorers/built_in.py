"""The built-in scorers, which check an answer's text, its JSON, or the trial's trace.

Each is created by a factory function that is listed in `BUILT_IN`, at the end of this file.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ...core.display import dollars, duration, shorten
from ...core.errors import CheckreinError
from ...core.files import read_text
from ...core.jsontext import parse_or_keep, to_json, to_text
from ...harness.programs import has_unknown_steps
from ...tracing.traces.trace import Trace, TraceSpan
from ..datasets.dataset import Case, digest
from ..runs.trial import Trial
from .assertions import assertions
from .base import PASS_FAIL, Scorer
from .json_checks import json_difference, schema_validator
from .retrieval import mrr, ndcg, recall

# Change a version when that scorer's results change, so that earlier and later runs are not compared by mistake.
VERSIONS = {"exact": "exact 2", "contains": "contains 2", "numeric": "numeric 2"}
EXPECTED_TOOLS = "expected_tools"
_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_TYPOGRAPHIC_SPACE = re.compile(r"[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
# The spaces that LaTeX and Unicode put between groups of digits. A plain space separates two numbers.
_SPACE = r"(?:\\[,;: ]|\\thinspace ?|[\u00a0\u2009\u202f])"
_GROUP_SEPARATOR = re.compile(rf"(?<=\d)(?:(?:\{{,\}}|,)(?:\\!)?|{_SPACE})(?=\d{{3}}(?!\d))")
_DECIMAL_MARK = re.compile(r"(?<=\d)\{[.,]\}(?=\d++(?!,\d))")
_DECIMAL_GROUPS = re.compile(rf"\.(?:\d{{3}}{_SPACE})+\d{{1,3}}(?!\d)")
# A hyphen after a letter or digit, as in "A-17" or "3-4", is not a minus sign.
_NUMBER = re.compile(
    r"(?:(?<!\w)([-−])[$€£]?)?((?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)([eE][-+]?\d{1,3}\b)?"
)


def exact() -> Scorer:
    """Return a scorer that passes an answer if it equals the expected value.

    Two strings are compared without their surrounding whitespace. Other values are compared as JSON.
    """

    def matches(output: Any, expected: Any) -> bool:
        if isinstance(output, str) and isinstance(expected, str):
            return output.strip() == expected.strip()
        return not json_difference(parse_or_keep(to_text(output)), parse_or_keep(to_text(expected)), more_keys=False)

    return Scorer("exact", matches, PASS_FAIL, needs_expected=True, version=VERSIONS["exact"])


def contains(text: str | None = None) -> Scorer:
    """Return a scorer that passes an answer if it contains `text`, ignoring case.

    Without `text`, the answer must contain the case's expected value, or every item of it if it is a list.
    """

    def holds(output: Any, expected: Any) -> tuple[bool, str | None]:
        wanted = text or expected
        parts = [to_text(part).strip() for part in (wanted if isinstance(wanted, list) else [wanted])]
        if not parts or not all(parts):
            raise ValueError("the expected text is empty, and every answer would contain it")
        lacking = [part for part in parts if _normalized(part) not in _normalized(_output_text(output))]
        return not lacking, f"lacks {', '.join(map(repr, lacking))}" if lacking else None

    return Scorer("contains", holds, PASS_FAIL, needs_expected=not text, version=VERSIONS["contains"])


def regex(pattern: str | None = None) -> Scorer:
    """Return a scorer that passes an answer if the regular expression `pattern` matches anywhere in it.

    Without `pattern`, the case's expected value is used as the regular expression.
    """
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise CheckreinError(f"The scorer regex={pattern} is not a regular expression: {error}. Fix it.") from error

    def found(output: Any, expected: Any) -> bool:
        return re.search(pattern or to_text(expected), _output_text(output)) is not None

    return Scorer("regex", found, PASS_FAIL, needs_expected=not pattern)


def numeric(tolerance: str = "1e-10%") -> Scorer:
    """Return a scorer that passes an answer if its last number is within `tolerance` of the expected number.

    A tolerance such as "0.01" is absolute. One such as "5%" is relative to the expected number.
    """
    relative = tolerance.endswith("%")
    allowed = Decimal(str(_parse_number("numeric", tolerance.removesuffix("%"), "0.01 or numeric=5%")))

    def near(output: Any, expected: Any) -> tuple[bool, str | None]:
        wanted, given = _last_number(expected), _last_number(output)
        if wanted is None:
            raise ValueError("the expected value contains no number")
        if given is None:
            return False, "the answer contains no number"
        close = abs(given - wanted) <= (allowed * abs(wanted) / 100 if relative else allowed)
        return close, None if close else f"got {given}, expected {wanted}"

    return Scorer("numeric", near, PASS_FAIL, needs_expected=True, version=VERSIONS["numeric"])


def _parse_number(scorer: str, text: str, example: str) -> float:
    """Parse a scorer's setting as a non-negative number."""
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text):
        raise CheckreinError(f"The scorer {scorer} needs a number, and has {text!r}. Write it as {scorer}={example}.")
    return float(text)


def _output_text(output: Any) -> str:
    return "" if output is None else to_text(output)


def _normalized(text: str) -> str:
    return _TYPOGRAPHIC_SPACE.sub(" ", text).casefold()


def _last_number(value: Any) -> Decimal | None:
    text = _DECIMAL_GROUPS.sub(lambda digits: re.sub(_SPACE, "", digits[0]), _output_text(value))
    if not (found := _NUMBER.findall(_DECIMAL_MARK.sub(".", _GROUP_SEPARATOR.sub(",", text)))):
        return None
    sign, digits, exponent = found[-1]
    return Decimal(("-" if sign else "") + digits.replace(",", "") + exponent)


def json_schema(file: str | None = None) -> Scorer:
    """Return a scorer that passes an answer if it is JSON that is valid under the JSON Schema in `file`.

    Without `file`, the case's expected value is used as the schema.
    """
    fixed = _read_schema(Path(file)) if file else None

    def valid(output: Any, expected: Any) -> tuple[bool, str | None]:
        validator = fixed or schema_validator(parse_or_keep(expected))
        try:
            answer = _json_in(output)
        except ValueError as error:
            return False, f"not JSON: {error}"
        fault = next(validator.iter_errors(answer), None)
        return fault is None, fault and shorten(f"{fault.json_path}: {fault.message}", 200)

    return Scorer(
        "json_schema", valid, PASS_FAIL, needs_expected=not file, version=digest(fixed.schema) if fixed else ""
    )


def json_match(mode: str = "equal") -> Scorer:
    """Return a scorer that passes an answer if it is JSON that equals the expected value.

    If `mode` is "subset", objects in the answer may have extra keys.
    """
    if mode not in ("equal", "subset"):
        raise CheckreinError(f"json_match={mode} is not known. Write json_match, or json_match=subset.")

    def matches(output: Any, expected: Any) -> tuple[bool, str | None]:
        wanted = _json_in(expected)
        try:
            fault = json_difference(_json_in(output), wanted, more_keys=mode == "subset")
        except ValueError as error:
            fault = f"not JSON: {error}"
        return fault is None, fault

    return Scorer("json_match", matches, PASS_FAIL, needs_expected=True)


def _json_in(value: Any) -> Any:
    """Parse an answer as JSON. If the whole answer is not valid JSON, parse its first fenced code block instead."""
    text = to_text(value)
    try:
        return json.loads(text)
    except ValueError:
        if fenced := _FENCED.search(text):
            return json.loads(fenced[1])
        raise


def _read_schema(path: Path) -> Any:
    from jsonschema import SchemaError

    try:
        return schema_validator(json.loads(read_text(path)))
    except (ValueError, SchemaError) as error:
        cause = getattr(error, "message", error)
        raise CheckreinError(f"{path} is not a JSON schema: {cause}. Fix the file.") from error


@dataclass(frozen=True)
class ExpectedCall:
    name: str
    arguments: dict[str, Any]  # the arguments to check; the call may have more

    def __str__(self) -> str:
        return self.name + (to_json(self.arguments) if self.arguments else "")

    def fits(self, call: TraceSpan) -> bool:
        arguments_fit = not self.arguments or not json_difference(call.arguments, self.arguments, more_keys=True)
        return call.name == self.name and arguments_fit


def completed() -> Scorer:
    """Return a scorer that passes every trial whose outcome is "completed", whatever its answer."""
    return Scorer("completed", lambda: True, PASS_FAIL)  # a failed trial gets the worst score, with no call


def goal_met() -> Scorer:
    """Return a scorer that passes a trial if the simulated user said that the case's goal was met."""
    reasons = {"gave_up": "the user gave up", "turn_limit": "the turns ran out", None: "The case has no goal."}

    def met(trial: Trial) -> tuple[bool | None, str | None]:
        return None if trial.ending is None else trial.ending == "goal_met", reasons.get(trial.ending)

    return Scorer("goal_met", met, PASS_FAIL)


def tool_calls(order: str = "any") -> Scorer:
    """Return a scorer that passes a trial if it made the tool calls that its case expects.

    `order` is "any" (in any order, with other calls allowed), "ordered" (in order, with other calls allowed) or "exact"
    (in order, with no other calls).
    """
    if order not in ("any", "ordered", "exact"):
        raise CheckreinError(f"tool_calls={order} is not known. Write tool_calls, or add =ordered or =exact.")

    def called(case: Case, trace: Trace) -> tuple[bool | None, str | None]:
        if has_unknown_steps(trace):
            return None, "The target sent no spans, so its steps are unknown."
        wanted, made = _expected_calls(case), trace.tool_calls
        if not wanted or order == "exact":
            passed = len(wanted) == len(made) and all(map(ExpectedCall.fits, wanted, made))
        elif order == "ordered":
            later = iter(made)
            passed = all(any(map(each.fits, later)) for each in wanted)
        else:
            passed = _has_distinct_matches(wanted, made)
        seen = ", ".join(f"{call.name}{to_json(call.arguments or {})}" for call in made) or "none"
        return passed, None if passed else f"expected {', '.join(map(str, wanted)) or 'no call'}; made {seen}"

    return Scorer("tool_calls", called, PASS_FAIL)


def max_steps(limit: str = "") -> Scorer:
    """Return a scorer that passes a trial if its model calls and tool calls together number at most `limit`."""
    most = _parse_number("max_steps", limit, "6")

    def within(trace: Trace) -> tuple[bool | None, str]:
        if has_unknown_steps(trace):
            return None, "The target sent no spans, so its steps are unknown."
        calls = [call for call in (*trace.model_calls, *trace.tool_calls) if call.step or call.kind != "embedding"]
        steps = len({call.step or call.span.span_id for call in calls})  # a retry is the same step
        return steps <= most, f"{steps} steps"

    return Scorer("max_steps", within, PASS_FAIL)


def max_cost(limit: str = "") -> Scorer:
    """Return a scorer that passes a trial if it cost at most `limit` dollars.

    The scorer gives no score if unpriced or inexact calls leave that uncertain.
    """
    most = _parse_number("max_cost", limit.removeprefix("$"), "0.01")

    def within(trace: Trace) -> tuple[bool | None, str]:
        known = trace.priced_usd
        is_unknown = known is None or trace.inexact_calls or (known <= most and trace.unpriced_calls)
        said = dollars(known, trace.unpriced_calls) + " (inexact)" * bool(trace.inexact_calls)
        return None if is_unknown else (known or 0) <= most, said

    return Scorer("max_cost", within, PASS_FAIL)


def max_latency(limit: str = "") -> Scorer:
    """Return a scorer that passes a trial if it took at most `limit` seconds, not counting a simulated user's time."""
    seconds = _parse_number("max_latency", limit.removesuffix("s"), "2.5s")

    def within(trace: Trace, trial: Trial) -> tuple[bool, str]:
        taken_ms = (trial.latency_ms or 0) if trial.ending else trace.duration_ms
        return taken_ms <= seconds * 1000, duration(taken_ms)

    return Scorer("max_latency", within, PASS_FAIL)


def _expected_calls(case: Case) -> list[ExpectedCall]:
    given = parse_or_keep(case.metadata.get(EXPECTED_TOOLS, case.expected))
    if given is None:
        raise ValueError(f"the case has neither `{EXPECTED_TOOLS}` nor `expected`")
    listed = given.split(",") if isinstance(given, str) else given if isinstance(given, list) else [given]
    return [_expected_call(each) for each in listed if each]


def _expected_call(given: Any) -> ExpectedCall:
    match given:
        case str(name):
            return ExpectedCall(name.strip(), {})
        case {"name": str(name), **rest} if set(rest) <= {"arguments"}:
            return ExpectedCall(name, dict(parse_or_keep(rest.get("arguments") or {})))
    raise ValueError(f'{to_json(given)} is neither a tool\'s name nor {{"name": ..., "arguments": {{...}}}}')


def _has_distinct_matches(wanted: list[ExpectedCall], made: list[TraceSpan]) -> bool:
    """Return whether each expected call can be matched to a different actual call.

    This needs bipartite matching: a greedy match could use up the only call that fits a later, stricter expectation.
    """
    from scipy.optimize import linear_sum_assignment

    if len(made) < len(wanted):
        return False
    fits = [[each.fits(call) for call in made] for each in wanted]
    return all(fits[row][column] for row, column in zip(*linear_sum_assignment(fits, maximize=True), strict=True))


# `name=setting` calls the factory with the text after `=`, and `name` alone calls it with no argument.
BUILT_IN: dict[str, Callable[..., Scorer]] = {
    "exact": exact,
    "contains": contains,
    "regex": regex,
    "numeric": numeric,
    "json_schema": json_schema,
    "json_match": json_match,
    "tool_calls": tool_calls,
    "recall": recall,
    "mrr": mrr,
    "ndcg": ndcg,
    "max_steps": max_steps,
    "max_cost": max_cost,
    "max_latency": max_latency,
    "completed": completed,
    "goal_met": goal_met,
    "assertions": assertions,
}
