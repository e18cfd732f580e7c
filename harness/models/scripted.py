"""A model that says what a test tells it to, with no network."""

import dataclasses
import re
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from ...core.errors import CheckreinError
from ...core.jsontext import to_json
from ...core.messages import Message, ToolCall, assistant_message
from .base import Model, ModelReply, ModelRequest
from .tokens import count_roughly, count_usage

Line = str | ToolCall | list[ToolCall] | Exception


class ScriptedModel(Model):
    """Replies from a list in order, or from a function of the messages so far.

    A reply is text, `ScriptedModel.call(...)`, a list of such calls to run in parallel, or an exception to raise.
    `requests` holds what it was asked. Its token counts are rough, and `name` decides their price.
    It streams a word at a time.
    """

    provider = "scripted"

    def __init__(self, script: Iterable[Line] | Callable[[list[Message]], Line], *, name: str = "scripted") -> None:
        self.name = name
        self.requests: list[ModelRequest] = []
        self._lines = deque(() if callable(script) else [script] if isinstance(script, str) else script)
        self._respond = script if callable(script) else self._next_line

    @staticmethod
    def call(tool: str, /, **arguments: Any) -> ToolCall:
        return ToolCall("", tool, to_json(arguments))

    async def complete(self, request: ModelRequest) -> ModelReply:
        self.requests.append(request)
        began = time.perf_counter()
        line = self._respond(request.messages)
        if isinstance(line, Exception):
            raise line
        if isinstance(line, str):
            message = assistant_message(line)
        else:
            calls = [line] if isinstance(line, ToolCall) else line
            ids = (f"call_{len(request.messages)}_{number}" for number in range(len(calls)))
            message = assistant_message(None, [dataclasses.replace(c, id=c.id or next(ids)) for c in calls])
        waited = None
        if request.on_text:
            waited = time.perf_counter() - began
            for word in re.findall(r"\S+\s*|\s+", message["content"] or ""):
                request.on_text(word)
        usage = count_usage(request, message, count_roughly)
        return ModelReply(message, usage, model=self.name, first_token_seconds=waited)

    def _next_line(self, messages: list[Message]) -> Line:
        if not self._lines:
            raise CheckreinError(f"The scripted model has no reply left for call {len(self.requests)}. Add one.")
        return self._lines.popleft()
