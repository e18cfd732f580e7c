"""Sizes of a request's parts. Tokens depend on the machine, so decide by them only within `scope.recorded`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...core.jsontext import to_json
from ...core.messages import Message
from ..marks import Part, part_of
from ..models import Model, ModelRequest
from ..models.estimating import TOKENS_AROUND_A_MESSAGE, CountTokens, count_message, tokenizer_for
from ..models.text_protocol import PROTOCOLS, call_overhead_text, rules_for

if TYPE_CHECKING:
    from ..scope import Scope


ATTACHMENT_TOKENS = 1000  # for an image or a file, whose real cost only the provider knows
_EMPTY: dict[Part, int] = {"system": TOKENS_AROUND_A_MESSAGE, "memory": 0, "tools": 0, "history": 0}


def count_tokens(model: Model, text: str) -> int:
    return tokenizer_for(model.name).count(text)


def count_bytes(text: str) -> int:
    """Never less than its tokens, and the same on every machine."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


class RequestSizer:
    """Weighs the requests of one conversation. It grows at its end, so each message is counted only once."""

    def __init__(self, count: CountTokens, tool_protocol: str) -> None:
        self.count, self._protocol = count, PROTOCOLS.get(tool_protocol)
        self._per_call = TOKENS_AROUND_A_MESSAGE + count(call_overhead_text(self._protocol)) if self._protocol else 0
        self._last: tuple[list[Message], dict[Part, int]] = [], _EMPTY
        self._tools: tuple[object, int] = None, 0

    def message(self, message: Message) -> int:
        size = count_message(message, self.count) + self._per_call * len(message.get("tool_calls") or ())
        if isinstance(content := message.get("content"), list):
            size += ATTACHMENT_TOKENS * sum(isinstance(part, dict) and "text" not in part for part in content)
        return size

    def split(self, request: ModelRequest) -> dict[Part, int]:
        """The size of each part."""
        (known, split), tools = self._last, self._tools  # read once, since branches share a scale across threads
        if request.messages[: len(known)] != known:
            known, split = [], _EMPTY
        if tools[0] != (offered := (request.tools, request.output_schema, request.tool_choice)):
            tools = offered, self._offer(request)
        split = {**split, "tools": tools[1]}
        for message in request.messages[len(known) :]:
            split[part_of(message)] += self.message(message)
        self._last, self._tools = (list(request.messages), split), tools
        return split

    def _offer(self, request: ModelRequest) -> int:
        if self._protocol and request.tools:
            return count_message({"role": "system", "content": rules_for(request, self._protocol)}, self.count)
        return sum(self.count(to_json(each)) for each in (request.tools, request.output_schema) if each)


class RequestSizers(dict[str, RequestSizer]):
    """A scope's scales, by tokenizer."""


def sizer_for(scope: Scope, model: Model | None) -> RequestSizer:
    """With no model, it weighs in bytes."""
    name, count = tokenizer_for(model.name)[:2] if model else ("bytes", count_bytes)
    scales = scope.state(RequestSizers)
    return scales.get(name) or scales.setdefault(name, RequestSizer(count, scope.prompt.tool_protocol))
