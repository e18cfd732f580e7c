"""What a prompt version says under `context`."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..core.errors import CheckreinError, describe_exception, format_validation_error

MIN_WINDOW_TOKENS = 500
MIN_PAGE_TOKENS = 100


@dataclass(frozen=True)
class Shares:
    """Percentages of the window. History has the rest, unless it is given."""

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
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    window: int | None = None  # tokens; by default, the model's listed window
    shares: Shares = Shares()
    shrink: Literal["sliding", "summary", "tiers", "relevance", "importance"] = "sliding"
    summary_model: str | None = None
    pin_first: int = 1  # exchanges
    pin_tools: tuple[str, ...] = ()
    pin_texts: tuple[str, ...] = ()
    tool_output: int = 2000  # tokens of a page
    depth: int = 3  # of the sub-calls that read a large input

    def __post_init__(self) -> None:
        least = {"window": MIN_WINDOW_TOKENS, "tool_output": MIN_PAGE_TOKENS, "pin_first": 0, "depth": 0}
        for name, bound in least.items():
            if (value := getattr(self, name)) is not None and value < bound:
                raise ValueError(f"{name} must be at least {bound}, and is {value}")

    def changes(self) -> dict[str, Any]:
        """What differs from the defaults, as JSON, so that a default changes no version's hash."""
        given, default = (json.loads(json.dumps(dataclasses.asdict(each))) for each in (self, DEFAULTS))
        shares = {part: n for part, n in given["shares"].items() if part != "history" and n != default["shares"][part]}
        changed = {key: value for key, value in given.items() if key != "shares" and value != default[key]}
        return changed | ({"shares": shares} if shares else {})


DEFAULTS = ContextSettings()


def read_context_settings(given: dict[str, Any]) -> ContextSettings:
    return _validated(json.dumps(given)) if given else DEFAULTS


@functools.lru_cache(maxsize=64)
def _validated(text: str) -> ContextSettings:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(ContextSettings).validate_json(text)
    except ValidationError as error:
        raise CheckreinError(f"The prompt's `context` is wrong. {format_validation_error(error)}.") from error


# JOINED: How a strategy is written: its name, and perhaps its settings, as in `vote(samples=7)`.


MAX_STRATEGY_SETTING = 100
_SETTING = r"\s*(\w+)\s*=\s*([0-9]{1,9})\s*"
_STRATEGY = re.compile(rf"\s*(\w+)\s*(?:\((?:{_SETTING}(?:,{_SETTING})*)?\)\s*)?")


def parse_strategy(text: str, place: str) -> tuple[str, dict[str, int]]:
    match, settings = _STRATEGY.fullmatch(text), {name: int(value) for name, value in re.findall(_SETTING, text)}
    if not match or not all(1 <= value <= MAX_STRATEGY_SETTING for value in settings.values()):
        raise CheckreinError(
            f"{place}: {text!r} is no strategy. Write a name, such as vote, or a name with settings from 1 to "
            f"{MAX_STRATEGY_SETTING}, such as vote(samples=7)."
        )
    return match[1], settings


# JOINED: A prompt's rules are expressions in Jinja's sandbox, so a version from a registry never names code to run.


ROUTE_NAMES = ("input", "input_tokens", "turn", "user", "metadata", "variables")
CHECK_NAMES = (*ROUTE_NAMES, "reply", "calls")


def evaluate_rule(rule: str, facts: dict[str, Any], prompt: str) -> bool:
    expression = compile_rule(rule, tuple(facts))
    try:
        return bool(expression(**facts))
    except Exception as error:
        raise CheckreinError(
            f"The prompt {prompt} has a rule that cannot be worked out, {rule!r}: {describe_exception(error)}. "
            "Give a value that may be missing a default, as in metadata.get('seats', 0)."
        ) from error


@functools.lru_cache(maxsize=256)
def compile_rule(rule: str, known: tuple[str, ...]) -> Callable[..., Any]:
    from jinja2 import TemplateSyntaxError, meta
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment()
    try:
        expression = environment.compile_expression(rule)
        unknown = meta.find_undeclared_variables(environment.parse(f"{{{{ {rule} }}}}")) - set(known)
    except TemplateSyntaxError as error:
        raise CheckreinError(f"{rule!r} is not a Jinja expression: {(error.message or '').rstrip('.')}.") from error
    if unknown:
        raise CheckreinError(f"{rule!r} names {', '.join(sorted(unknown))}. It may name {', '.join(known)}.")
    return expression
