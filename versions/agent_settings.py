"""Parsers for the settings that a version gives the `Agent`: `context`, `strategy`, and routing rules.

A rule is an expression that runs in Jinja's sandbox, so a version from a registry can never run arbitrary code.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..core.errors import CheckreinError, describe_exception, format_validation_error
from ..core.jsontext import to_stable_json

MIN_WINDOW_TOKENS = 500
MIN_PAGE_TOKENS = 100
MAX_STRATEGY_SETTING = 100
_SETTING = r"\s*(\w+)\s*=\s*([0-9]{1,9})\s*"
_STRATEGY = re.compile(rf"\s*(\w+)\s*(?:\((?:{_SETTING}(?:,{_SETTING})*)?\)\s*)?")
ROUTE_NAMES = ("input", "input_tokens", "turn", "user", "metadata", "variables")
CHECK_NAMES = (*ROUTE_NAMES, "reply", "calls")


@dataclass(frozen=True)
class Shares:
    """The percentages of the context window for each part of a request. History gets the rest by default."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    system: int = 10
    memory: int = 20
    tools: int = 10
    history: int | None = None
    reply: int = 10

    def __post_init__(self) -> None:
        others = [self.system, self.memory, self.tools, self.reply]
        if min(others) < 0 or self.rest < 1 or self.history not in (None, self.rest):
            given = ", ".join(f"{part} {share}" for part, share in vars(self).items() if share is not None)
            raise ValueError(f"the shares must add up to 100 with some left for history, and are: {given}")

    @property
    def rest(self) -> int:
        return 100 - self.system - self.memory - self.tools - self.reply


@dataclass(frozen=True)
class ContextSettings:
    """A version's `context` settings: how the conversation is kept within the model's window."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    window: int | None = None  # in tokens; by default, the model's listed window
    shares: Shares = Shares()
    shrink: Literal["sliding", "summary", "tiers", "relevance", "importance"] = "sliding"
    summary_model: str | None = None
    pin_first: int = 1  # the number of opening exchanges that are never dropped
    pin_tools: tuple[str, ...] = ()
    pin_texts: tuple[str, ...] = ()
    tool_output: int = 2000  # the tokens in one page of a long tool result
    depth: int = 3  # the maximum nesting of the side calls that read a large input

    def __post_init__(self) -> None:
        minimums = {"window": MIN_WINDOW_TOKENS, "tool_output": MIN_PAGE_TOKENS, "pin_first": 0, "depth": 0}
        for name, bound in minimums.items():
            if (value := getattr(self, name)) is not None and value < bound:
                raise ValueError(f"{name} must be at least {bound}, and is {value}")

    def changes(self) -> dict[str, Any]:
        """Return the settings that differ from the defaults, as JSON values.

        Only these are stored in a version, so the defaults do not affect the version's hash.
        """
        given, default = (json.loads(to_stable_json(dataclasses.asdict(each))) for each in (self, DEFAULTS))
        shares = {part: n for part, n in given["shares"].items() if part != "history" and n != default["shares"][part]}
        changed = {key: value for key, value in given.items() if key != "shares" and value != default[key]}
        return changed | ({"shares": shares} if shares else {})


DEFAULTS = ContextSettings()


def read_context_settings(given: dict[str, Any]) -> ContextSettings:
    """Validate the `context` field of a `Prompt`, and return it with the defaults filled in."""
    return _validated(to_stable_json(given)) if given else DEFAULTS


@functools.lru_cache(maxsize=64)
def _validated(text: str) -> ContextSettings:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(ContextSettings).validate_json(text)
    except ValidationError as error:
        raise CheckreinError(f"The prompt's `context` is invalid. {format_validation_error(error)}.") from error


def parse_strategy(text: str, place: str) -> tuple[str, dict[str, int]]:
    """Parse text such as `vote(samples=7)` into a name and settings. `place` names the source in an error."""
    match, settings = _STRATEGY.fullmatch(text), {name: int(value) for name, value in re.findall(_SETTING, text)}
    if not match or not all(1 <= value <= MAX_STRATEGY_SETTING for value in settings.values()):
        raise CheckreinError(
            f"{place}: {text!r} is not a valid strategy. Write a name, such as vote, or a name with settings from 1 to "
            f"{MAX_STRATEGY_SETTING}, such as vote(samples=7)."
        )
    return match[1], settings


def evaluate_rule(rule: str, values: dict[str, Any], prompt: str) -> bool:
    """Evaluate `rule`, a Jinja expression that chooses a model, with the variables in `values`.

    Return whether it is true. `prompt` names the prompt version in an error message.
    """
    expression = compile_rule(rule, tuple(values))
    try:
        return bool(expression(**values))
    except Exception as error:
        raise CheckreinError(
            f"The prompt {prompt} has a rule that cannot be evaluated, {rule!r}: {describe_exception(error)}. "
            "If a value may be missing, give it a default, as in metadata.get('seats', 0)."
        ) from error


@functools.lru_cache(maxsize=256)
def compile_rule(rule: str, known: tuple[str, ...]) -> Callable[..., Any]:
    """Compile `rule`, a Jinja expression that chooses a model, and check that it uses only the `known` variables."""
    from jinja2 import TemplateSyntaxError, meta
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment()
    try:
        expression = environment.compile_expression(rule)
        unknown = meta.find_undeclared_variables(environment.parse(f"{{{{ {rule} }}}}")) - set(known)
    except TemplateSyntaxError as error:
        raise CheckreinError(f"{rule!r} is not a Jinja expression: {(error.message or '').rstrip('.')}.") from error
    if unknown:
        raise CheckreinError(f"{rule!r} uses {', '.join(sorted(unknown))}. It may use only {', '.join(known)}.")
    return expression
