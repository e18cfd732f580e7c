"""Sizes of a request's parts. Tokens depend on the machine, so decide by them only within `scope.recorded`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from ...core.jsontext import to_json
from ...core.messages import Message
from ..models import Model, ModelRequest
from ..models.estimating import TOKENS_AROUND_A_MESSAGE, Counter, count_message, tokenizer_for
from ..transcript import Inserted

if TYPE_CHECKING:
    from ..scope import Scope

Part = Literal["system", "memory", "tools", "history"]

ATTACHMENT_TOKENS = 1000  # for an image or a file, whose real cost only the provider knows
_EMPTY: dict[Part, int] = {"system": TOKENS_AROUND_A_MESSAGE, "memory": 0, "tools": 0, "history": 0}


class _Placed(Inserted):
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
        self._last: tuple[list[Message], dict[Part, int]] = [], _EMPTY
        self._tools: tuple[object, int] = None, 0

    def message(self, message: Message) -> int:
        size = count_message(message, self.count)
        if isinstance(content := message.get("content"), list):
            size += ATTACHMENT_TOKENS * sum(isinstance(part, dict) and "text" not in part for part in content)
        return size

    def split(self, request: ModelRequest) -> dict[Part, int]:
        """The size of each part."""
        (known, split), tools = self._last, self._tools  # read once, since branches share a scale across threads
        if request.messages[: len(known)] != known:
            known, split = [], _EMPTY
        if tools[0] != (offered := (request.tools, request.output_schema)):
            tools = offered, sum(self.count(to_json(each)) for each in offered if each)
        split = {**split, "tools": tools[1]}
        for message in request.messages[len(known) :]:
            split[part_of(message)] += self.message(message)
        self._last, self._tools = (list(request.messages), split), tools
        return split


class Scales(dict[str, Scale]):
    """A scope's scales, by tokenizer."""


def scale_for(scope: Scope, model: Model) -> Scale:
    tokenizer, scales = tokenizer_for(model.name), scope.state(Scales)
    return scales.get(tokenizer.name) or scales.setdefault(tokenizer.name, Scale(tokenizer.count))
