"""A model for tests, which returns scripted replies and uses no network."""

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

ScriptedReply = str | ToolCall | list[ToolCall] | Exception


class ScriptedModel(Model):
    """A model for tests, which replies from a script.

    Each reply is a string, a `ScriptedModel.call(...)`, a list of such calls to run in parallel, or an exception to
    raise. Text is streamed a word at a time, and token counts are estimates.

    Args:
        script: The replies in order, or a function that takes the messages so far and returns the next reply. If a list
            runs out, the next call raises `CheckreinError`.
        name: The model's name in traces, which determines the price of its tokens.

    Attributes:
        requests: Every request that the model has received.
    """

    provider = "scripted"

    def __init__(
        self, script: Iterable[ScriptedReply] | Callable[[list[Message]], ScriptedReply], *, name: str = "scripted"
    ) -> None:
        self.name = name
        self.requests: list[ModelRequest] = []
        self._replies = deque(() if callable(script) else [script] if isinstance(script, str) else script)
        self._respond = script if callable(script) else self._next_reply

    @staticmethod
    def call(tool: str, /, **arguments: Any) -> ToolCall:
        """Return a tool call to use as a scripted reply.

        Args:
            tool: The tool's name.
            **arguments: The call's arguments.

        Returns:
            The tool call. Its id is assigned when the model replies with it.
        """
        return ToolCall("", tool, to_json(arguments))

    async def complete(self, request: ModelRequest) -> ModelReply:
        self.requests.append(request)
        began = time.perf_counter()
        scripted = self._respond(request.messages)
        if isinstance(scripted, Exception):
            raise scripted
        if isinstance(scripted, str):
            message = assistant_message(scripted)
        else:
            calls = [scripted] if isinstance(scripted, ToolCall) else scripted
            ids = (f"call_{len(request.messages)}_{number}" for number in range(len(calls)))
            message = assistant_message(None, [dataclasses.replace(c, id=c.id or next(ids)) for c in calls])
        waited = None
        if request.on_text:
            waited = time.perf_counter() - began
            for word in re.findall(r"\S+\s*|\s+", message["content"] or ""):
                request.on_text(word)
        usage = count_usage(request, message, count_roughly)
        return ModelReply(message, usage, model=self.name, first_token_seconds=waited)

    def _next_reply(self, messages: list[Message]) -> ScriptedReply:
        if not self._replies:
            raise CheckreinError(f"The scripted model has no reply left for call {len(self.requests)}. Add one.")
        return self._replies.popleft()
