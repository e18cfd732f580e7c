"""The schema of a prompt file's front matter.

It is imported only when a file is read, because building pydantic models is slow.
"""

import re
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PositiveInt,
    field_validator,
    model_validator,
)

from ..core.errors import CheckreinError
from ..core.times import parse_seconds
from .agent_settings import CHECK_NAMES, ROUTE_NAMES, ContextSettings, compile_rule
from .prompt import Example

_Model = Annotated[str, Field(min_length=1)]
_MISWRITTEN_NUMBER = re.compile(
    r"-?\d+(,\d+|([,'’\s]\d{3})+|(\.\d{3}){2,}|(\.\d+)?[eE][-+]?\d+)"
)  # YAML reads it as text


def _validate_ttl(text: str) -> str:
    try:
        parse_seconds(text)
    except CheckreinError as error:
        raise ValueError(str(error).removesuffix(".")) from error
    return text


def _rule_validator(known: tuple[str, ...]) -> AfterValidator:
    def check(rule: str) -> str:
        try:
            compile_rule(rule, known)
        except CheckreinError as error:
            raise ValueError(str(error).removesuffix(".")) from error
        return rule

    return AfterValidator(check)


class CacheSettings(BaseModel):
    """The `cache` key of a prompt file. A plain string, as in `cache: 1h`, is short for `cache: {ttl: 1h}`."""

    model_config = ConfigDict(extra="forbid")

    ttl: Annotated[str, AfterValidator(_validate_ttl)]
    shared: bool = False

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: object) -> object:
        return {"ttl": given} if isinstance(given, str) else given


class ModelRoute(BaseModel):
    """One entry of `routes`: the model to use when an expression is true."""

    model_config = ConfigDict(extra="forbid")

    when: Annotated[str, _rule_validator(ROUTE_NAMES)]
    model: _Model


class CascadeSettings(BaseModel):
    """The `cascade` key of a prompt file. A plain string, as in `cascade: M`, is short for `cascade: {model: M}`."""

    model_config = ConfigDict(extra="forbid")

    model: _Model
    check: Annotated[str, _rule_validator(CHECK_NAMES)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: object) -> object:
        return {"model": given} if isinstance(given, str) else given


class ListedTool(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    description: str


class FrontMatter(BaseModel):
    """The keys of a prompt file. `Prompt` describes their meaning."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = None
    version: str | None = None
    model: str | None = None
    params: dict[str, JsonValue] = {}
    tools: dict[str, str] | list[str | ListedTool] = {}  # a list also restricts the agent to those tools
    examples: list[Example] = []
    strategy: str = "react"
    scale: list[int] | None = None
    context: ContextSettings = ContextSettings()
    tool_protocol: Literal["native", "json", "react"] = "native"
    mark_results: Literal["untrusted", "all", "none"] = "untrusted"
    memory: list[Literal["notes", "facts", "lessons"]] = []
    choose: dict[Literal["examples", "tools"], PositiveInt] = {}
    cache: CacheSettings | None = None
    routes: list[ModelRoute] = []
    cascade: CascadeSettings | None = None
    early_reads: bool = False

    @field_validator("memory", mode="before")
    @classmethod
    def _expand_memory(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        return {"true": ["notes", "facts", "lessons"], "false": []}.get(given.lower(), [given])

    @field_validator("params")
    @classmethod
    def _reject_miswritten_numbers(cls, given: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name, value in given.items():
            if isinstance(value, str) and name != "stop" and _MISWRITTEN_NUMBER.fullmatch(value):
                raise ValueError(f"{name} is {value!r}, which YAML reads as text; write it like 0.7 or 1000")
        return given

    def tool_descriptions(self) -> dict[str, str]:
        if isinstance(self.tools, dict):
            return self.tools
        return {tool.name: tool.description for tool in self.tools if isinstance(tool, ListedTool)}

    def listed_tools(self) -> list[str] | None:
        """Return the names of the only tools to offer, or None if the file does not restrict them."""
        if isinstance(self.tools, dict):
            return None
        return [tool if isinstance(tool, str) else tool.name for tool in self.tools]
