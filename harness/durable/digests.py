"""Digests of a request's parts, by which a resume knows that it asks what the first run asked."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from ...core.jsontext import to_json
from ...core.messages import Message
from ..audit import digest
from ..models.base import ToolSpec
from ..steps import Step, ToolRequest


@dataclass
class _Hashed:
    """A conversation grows at its end, so each message is hashed once and not at every step."""

    messages: list[Message] = field(default_factory=list)
    state: Any = field(default_factory=hashlib.sha256)
    tools: tuple[list[ToolSpec], str] | None = None

    def of_messages(self, messages: list[Message]) -> str:
        if messages[: len(self.messages)] != self.messages:
            self.messages, self.state = [], hashlib.sha256()
        for message in messages[len(self.messages) :]:
            self.state.update(to_json(message).encode())
        self.messages = messages
        return str(self.state.hexdigest()[:16])

    def of_tools(self, tools: list[ToolSpec]) -> str:
        if self.tools is None or self.tools[0] is not tools:
            self.tools = tools, _short(tools)
        return self.tools[1]


def digests_of(step: Step) -> dict[str, str]:
    request = step.request
    if isinstance(request, ToolRequest):
        return {"tool": request.call.name, "arguments": digest(request.call.arguments)}
    hashed = step.scope.state(_Hashed)
    return {
        "model": f"{request.model.provider}:{request.model.name}",
        "parameters": _short([request.params, request.tool_choice, request.output_schema]),
        "tools": hashed.of_tools(request.tools),
        "prompt or messages": hashed.of_messages(request.messages),
    }


def _short(value: Any) -> str:
    return digest(to_json(value))[:16]
