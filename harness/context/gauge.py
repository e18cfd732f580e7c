"""How full the window is. Tokens are counted, in a recorded step, only when bytes cannot prove that a request fits."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...core.jsontext import to_json
from ...tracing import names
from ...tracing.span import Attributes
from ..models import ModelRequest
from ..models.estimating import tokenizer_for
from ..prompts.context_settings import ContextSettings, read_settings
from .budget import reply_room, window_of
from .counting import RequestSizer, sizer_for

if TYPE_CHECKING:
    from ..scope import Scope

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
    settings, tokenizer = read_settings(scope.prompt.context), tokenizer_for(request.model.name)
    bounds = scope.state(WindowState).bounds.get(request.model.name)
    window = bounds.window if bounds else settings.window
    known = {"reply": reply_room(settings, request, window), "window": window} if window else {}
    split = sizer_for(scope, request.model).split(request)
    return {names.CONTEXT: to_json({**split, **known, "tokenizer": tokenizer.name, "estimated": not tokenizer.is_own})}
