"""What a prompt file's front matter may say."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from .prompt import Example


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
    strategy: Literal["react"] = "react"
    scale: list[int] | None = None

    def tool_descriptions(self) -> dict[str, str]:
        if isinstance(self.tools, dict):
            return self.tools
        return {tool.name: tool.description for tool in self.tools if isinstance(tool, ListedTool)}

    def listed_tools(self) -> list[str] | None:
        if isinstance(self.tools, dict):
            return None
        return [tool if isinstance(tool, str) else tool.name for tool in self.tools]
