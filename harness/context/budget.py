"""Sizes of a request's parts. Tokens depend on the machine, so decide by them only within `scope.recorded`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

from ...core.jsontext import to_json
from ...core.messages import ContextPart, Message, part_of
from ...tracing import names
from ...tracing.cost.rates import PriceKey
from ...tracing.span import Attributes
from ...versions.agent_settings import ContextSettings, read_context_settings
from ..models import Model, ModelRequest
from ..models.text_protocol import PROTOCOLS, call_overhead_text, rules_for
from ..models.tokens import TOKENS_AROUND_A_MESSAGE, CountTokens, count_message, tokenizer_for
from ..scope import Scope
from .paging import PAGER
from .texts import count_bytes

ATTACHMENT_TOKENS = 1000  # for an image or a file, whose real cost only the provider knows
_EMPTY: dict[ContextPart, int] = {"system": TOKENS_AROUND_A_MESSAGE, "memory": 0, "tools": 0, "history": 0}


def count_tokens(model: Model, text: str) -> int:
    return tokenizer_for(model.name).count(text)


class RequestSizer:
    """Weighs the requests of one conversation. It grows at its end, so each message is counted only once."""

    def __init__(self, count: CountTokens, tool_protocol: str) -> None:
        self.count, self._protocol = count, PROTOCOLS.get(tool_protocol)
        self._per_call = TOKENS_AROUND_A_MESSAGE + count(call_overhead_text(self._protocol)) if self._protocol else 0
        self._last: tuple[list[Message], dict[ContextPart, int]] = [], _EMPTY
        self._tools: tuple[object, int] = None, 0

    def message(self, message: Message) -> int:
        size = count_message(message, self.count) + self._per_call * len(message.get("tool_calls") or ())
        if isinstance(content := message.get("content"), list):
            size += ATTACHMENT_TOKENS * sum(isinstance(part, dict) and "text" not in part for part in content)
        return size

    def split(self, request: ModelRequest) -> dict[ContextPart, int]:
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


# JOINED: The window and its shares.


ASSUMED_WINDOW = 128_000  # for the shares, where a model's window is not known
_ORDER: tuple[ContextPart, ...] = (
    "system",
    "memory",
    "tools",
)  # in which unused room is passed on; history has what is left


def token_budget(scope: Scope, request: ModelRequest, part: Literal["system", "memory", "tools"]) -> int:
    """The tokens that a part may have in all: its share, and what the parts before it leave unused in this request.

    Examples belong to `system`, with the instructions. Call this within `scope.recorded`.
    """
    settings = read_context_settings(scope.prompt.context)
    window = window_of(settings, request.model) or ASSUMED_WINDOW
    used, room = sizer_for(scope, request.model).split(request), 0
    for each in _ORDER:
        room += window * getattr(settings.shares, each) // 100
        if each == part:
            break
        room = max(room - used[each], 0)
    if part == "tools" and scope.prompt.context:  # the window's own tool joins them
        room -= count_tokens(request.model, to_json(PAGER.spec))
    return room


def window_of(settings: ContextSettings, model: Model) -> int | None:
    """The list changes with its package, so decide by this only within `scope.recorded`."""
    if settings.window:
        return settings.window
    from ...tracing.cost.list_prices import listed_window

    return listed_window(PriceKey(request_model=model.name, provider=model.provider, server=model.server))


def reply_room(settings: ContextSettings, request: ModelRequest, window: int) -> int:
    """Providers hold the input and `max_tokens` together to the window, so that stands in place of the share."""
    asked = request.params.get("max_completion_tokens") or request.params.get("max_tokens")
    return asked if isinstance(asked, int) else window * settings.shares.reply // 100


# JOINED: How full the window is. Tokens are counted, in a recorded step, only when bytes cannot prove that a request
# JOINED: fits.


SMALLEST_HISTORY = 300  # tokens
WARNING_TOKENS = 50  # kept free for loop detection, which speaks after the request is fitted
UNCOUNTED_BYTES = 32_000  # below this, a listed window is not even looked up
_STATED_WINDOW = re.compile(
    r"(?:(?:context|prompt) length is |(?:tokens|\+ \d+) > |context size \(|tokens allowed \(|n_ctx\W+)(\d+)"
)


@dataclass
class WindowBounds:
    """What is known of one model's window."""

    window: int | None
    ceiling: int | None = None  # on the input by our own count, after the provider refused a request within the window

    def limit(self, settings: ContextSettings, request: ModelRequest) -> int | None:
        within = self.window and self.window - reply_room(settings, request, self.window) - WARNING_TOKENS
        return min((each for each in (within, self.ceiling) if each is not None), default=None)


@dataclass
class WindowState:
    bounds: dict[str, WindowBounds] = field(default_factory=dict)  # by model
    counted: tuple[ModelRequest, int] | None = None  # the last request that was, and its tokens

    def surely_fits(self, settings: ContextSettings, request: ModelRequest, in_bytes: RequestSizer) -> bool:
        bounds = self.bounds.get(request.model.name) or (WindowBounds(settings.window) if settings.window else None)
        limit = bounds.limit(settings, request) if bounds else UNCOUNTED_BYTES
        if limit is None or sum(in_bytes.split(request).values()) <= limit:
            return True
        if self.counted is None:
            return False
        old, tokens = self.counted
        return (
            (old.model.name, old.tools, old.output_schema) == (request.model.name, request.tools, request.output_schema)
            and request.messages[: len(old.messages)] == old.messages
            and tokens + sum(map(in_bytes.message, request.messages[len(old.messages) :])) <= limit
        )

    def look_up(self, settings: ContextSettings, request: ModelRequest) -> WindowBounds:
        """Only within a recorded step."""
        return self.bounds.get(request.model.name) or WindowBounds(window_of(settings, request.model))


async def narrow(scope: Scope, settings: ContextSettings, request: ModelRequest, complaint: str) -> bool:
    """After an overflow, take the window that the provider states, or else halve the history. False if it is tiny."""
    gauge = scope.state(WindowState)

    def decide() -> WindowBounds | None:
        old, split = gauge.look_up(settings, request), sizer_for(scope, request.model).split(request)
        tokens = min(sum(split.values()), old.limit(settings, request) or sum(split.values()))
        fixed, stated = sum(split.values()) - split["history"], _STATED_WINDOW.search(complaint)
        new = WindowBounds(min(int(stated[1]), old.window or int(stated[1])) if stated else old.window, old.ceiling)
        if (new.limit(settings, request) or tokens) < tokens:
            return new
        new.ceiling = fixed + max((tokens - fixed) // 2, SMALLEST_HISTORY)
        return new if new.ceiling < tokens else None

    if narrowed := await scope.recorded("context.overflow", decide):
        gauge.bounds[request.model.name] = WindowBounds(**narrowed)
    return bool(narrowed)


def context_attributes(scope: Scope, request: ModelRequest) -> Attributes:
    """For a model call's span. These counts decide nothing."""
    settings, tokenizer = read_context_settings(scope.prompt.context), tokenizer_for(request.model.name)
    bounds = scope.state(WindowState).bounds.get(request.model.name)
    window = bounds.window if bounds else settings.window
    known = {"reply": reply_room(settings, request, window), "window": window} if window else {}
    split = sizer_for(scope, request.model).split(request)
    return {names.CONTEXT: to_json({**split, **known, "tokenizer": tokenizer.name, "estimated": not tokenizer.is_own})}
