"""Sizes of a request's parts. Tokens depend on the machine, so decide by them only within `scope.recorded`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from ...core.jsontext import to_json
from ...core.messages import Message
from ..models import Model, ModelRequest
from ..models.estimating import TOKENS_AROUND_A_MESSAGE, Counter, count_message, tokenizer_for

if TYPE_CHECKING:
    from ..scope import Scope

Part = Literal["system", "memory", "tools", "history"]

ATTACHMENT_TOKENS = 1000  # for an image or a file, whose real cost only the provider knows


class _Placed(Message):
    part: Part


def placed(message: Message, part: Literal["system", "memory"]) -> Message:
    """The same message, counted under that share and never left out. A system message needs no such mark."""
    marked = _Placed(message)
    marked.part = part
    return marked


def part_of(message: Message) -> Part:
    if isinstance(message, _Placed):
        return message.part
    return "system" if message["role"] in ("system", "developer") else "history"


def count_tokens(model: Model, text: str) -> int:
    return tokenizer_for(model.name).count(text)


def count_bytes(text: str) -> int:
    """Never less than its tokens, and the same on every machine."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


class Scale:
    """Weighs the requests of one conversation. It grows at its end, so each message is counted only once."""

    def __init__(self, count: Counter) -> None:
        self.count = count
        self._known: dict[int, tuple[Message, Part, int]] = {}
        self._tools: tuple[object, int] = None, 0

    def message(self, message: Message) -> int:
        return (self._known.get(id(message)) or self._weigh(message))[2]

    def split(self, request: ModelRequest) -> dict[Part, int]:
        """The size of each part. Only this request's messages stay known."""
        if self._tools[0] != (offered := (request.tools, request.output_schema)):
            self._tools = offered, sum(self.count(to_json(each)) for each in offered if each)
        split: dict[Part, int] = {"system": TOKENS_AROUND_A_MESSAGE, "memory": 0, "tools": self._tools[1], "history": 0}
        known = {}
        for message in request.messages:
            known[id(message)] = _, part, size = self._known.get(id(message)) or self._weigh(message)
            split[part] += size
        self._known = known
        return split

    def _weigh(self, message: Message) -> tuple[Message, Part, int]:
        size = count_message(message, self.count)
        if isinstance(content := message.get("content"), list):
            size += ATTACHMENT_TOKENS * sum(isinstance(part, dict) and "text" not in part for part in content)
        self._known[id(message)] = weighed = message, part_of(message), size
        return weighed


class Scales(dict[str, Scale]):
    """A scope's scales, by tokenizer."""


def scale_for(scope: Scope, model: Model) -> Scale:
    tokenizer, scales = tokenizer_for(model.name), scope.state(Scales)
    return scales.get(tokenizer.name) or scales.setdefault(tokenizer.name, Scale(tokenizer.count))
