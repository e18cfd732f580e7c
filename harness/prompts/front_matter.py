"""What a prompt file's front matter may say."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue, PositiveInt, field_validator

from .context_settings import ContextSettings
from .prompt import Example
from .saving_settings import CacheSettings, CascadeSettings, ModelRoute

_NEARLY_A_NUMBER = re.compile(r"-?\d+(,\d+|([,'’\s]\d{3})+|(\.\d{3}){2,}|(\.\d+)?[eE][-+]?\d+)")  # text, to YAML


class ListedTool(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    description: str


class FrontMatter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str | None = None
    version: str | None = None
    model: str | None = None
    params: dict[str, JsonValue] = {}
    tools: dict[str, str] | list[str | ListedTool] = {}  # a list also says that no other tool is offered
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
    def _all_or_none(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        return {"true": ["notes", "facts", "lessons"], "false": []}.get(given.lower(), [given])

    @field_validator("params")
    @classmethod
    def _numbers_are_numbers(cls, given: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name, value in given.items():
            if isinstance(value, str) and name != "stop" and _NEARLY_A_NUMBER.fullmatch(value):
                raise ValueError(f"{name} is {value!r}, which YAML reads as text; write it like 0.7 or 1000")
        return given

    def tool_descriptions(self) -> dict[str, str]:
        if isinstance(self.tools, dict):
            return self.tools
        return {tool.name: tool.description for tool in self.tools if isinstance(tool, ListedTool)}

    def listed_tools(self) -> list[str] | None:
        if isinstance(self.tools, dict):
            return None
        return [tool if isinstance(tool, str) else tool.name for tool in self.tools]
