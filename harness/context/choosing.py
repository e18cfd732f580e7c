"""Which exchanges stay. An exchange is a message with the tool results that answer it, and is never parted."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.messages import Message, message_text, tool_calls
from ..marks import MARK
from ..models import ModelError
from ..prompts.context_settings import ContextSettings
from .counting import RequestSizer
from .embedding import similarities
from .texts import as_lines
from .view import HistoryView, last_user_place

if TYPE_CHECKING:
    from ..scope import Scope

FULL_AFTER_SHRINKING = 0.6  # so that many turns pass, with the same prefix, before the next time

logger = logging.getLogger("checkrein")


@dataclass(eq=False)
class Exchange:
    places: range
    messages: list[Message]
    tokens: int
    pinned: bool

    @property
    def role(self) -> str:
        return str(self.messages[0]["role"])


def exchanges_of(
    history: list[Message], view: HistoryView, settings: ContextSettings, scale: RequestSizer
) -> list[Exchange]:
    starts = [place for place, message in enumerate(history) if message["role"] != "tool" or place == 0]
    always = {*starts[: settings.pin_first], *starts[-1:], view.input, last_user_place(history)}
    found = []
    for start, end in itertools.pairwise([*starts, len(history)]):
        messages = history[start:end]
        pinned = (
            start in always
            or any(call.name in settings.pin_tools for call in tool_calls(messages[0]))
            or any(text in message_text(message) for text in settings.pin_texts for message in messages)
        )
        found.append(Exchange(range(start, end), messages, sum(map(scale.message, messages)), pinned))
    return found


async def choose(
    scope: Scope, settings: ContextSettings, exchanges: list[Exchange], room: int, hidden: set[int]
) -> list[Exchange]:
    """They fit the room, unless the pinned ones alone do not."""
    if settings.shrink == "relevance":
        asked = [each for each in exchanges[:-1] if each.role == "user"][-1:] if exchanges[-1].role != "user" else []
        query = "\n".join(as_lines(each.messages)[:1000] for each in [*asked, exchanges[-1]])
        texts = [as_lines(each.messages) for each in exchanges]
        try:
            return _best(exchanges, await similarities(scope, query, texts), room)
        except ModelError as error:
            logger.warning("The agent %s keeps its latest messages, not the most relevant: %s", scope.agent.name, error)
    if settings.shrink == "importance":
        return _best(exchanges, [_importance(scope, each) for each in exchanges], room)
    return [each for each in _latest(exchanges, room) if each.places.start not in hidden]


def _latest(exchanges: list[Exchange], room: int) -> list[Exchange]:
    """The window slides in strides from the conversation's start, so the next task of a chat finds the same edge."""
    start = held = 0
    for end, exchange in enumerate(exchanges):
        held += exchange.tokens
        if held > room:
            while start < end and held > room * FULL_AFTER_SHRINKING:
                held -= 0 if exchanges[start].pinned else exchanges[start].tokens
                start += 1
    return [each for number, each in enumerate(exchanges) if each.pinned or number >= start]


def _best(exchanges: list[Exchange], scores: Sequence[float], room: int) -> list[Exchange]:
    """A third of what the pinned ones leave goes to the latest, and the rest to the highest scores."""
    kept = {each for each in exchanges if each.pinned}
    left = room * FULL_AFTER_SHRINKING - sum(each.tokens for each in kept)
    for_the_best = left * 2 / 3
    for each in reversed(exchanges):
        if each not in kept:
            if left - each.tokens < for_the_best:
                break
            kept.add(each)
            left -= each.tokens
    for _, each in sorted(zip(scores, exchanges, strict=True), key=lambda pair: (-pair[0], -pair[1].places.start)):
        if each not in kept and each.tokens <= left:
            kept.add(each)
            left -= each.tokens
    return [each for each in exchanges if each in kept]


def _importance(scope: Scope, exchange: Exchange) -> int:
    """What cannot be had again comes first: the user's words, then changes to the world, then the agent's words."""
    first, *results = exchange.messages
    if exchange.role == "user":
        return 4
    if not results:
        return 2
    if all(message_text(result).removeprefix(MARK).startswith("Error") for result in results):
        return 0
    called = (scope.tools.get(call.name) for call in tool_calls(first))
    return 3 if any(tool and tool.options.effect != "read" for tool in called) else 1
