"""Measure requests in tokens, and divide the context window among the parts of a request.

Token counts can differ between machines. So make any decision that depends on them inside `scope.recorded`, which lets
a resume or a replay reuse the decision.
"""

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

ATTACHMENT_TOKENS = 1000  # assumed for an image or a file; only the provider knows the real count
_EMPTY: dict[ContextPart, int] = {"system": TOKENS_AROUND_A_MESSAGE, "memory": 0, "tools": 0, "history": 0}

ASSUMED_WINDOW = 128_000  # tokens; the window size to divide up when the model's real one is unknown
# Tokens that one of these sections of a request leaves unused pass to the next. The history gets what remains.
_ORDER: tuple[ContextPart, ...] = ("system", "memory", "tools")
MIN_HISTORY_TOKENS = 300  # tokens
WARNING_TOKENS = 50  # reserved for loop detection, which adds its warning after the request is fitted
UNCOUNTED_BYTES = 32_000  # a request up to this size is assumed to fit, without looking up the model's window
_STATED_WINDOW = re.compile(
    r"(?:(?:context|prompt) length is |(?:tokens|\+ \d+) > |context size \(|tokens allowed \(|n_ctx\W+)(\d+)"
)


def count_tokens(model: Model, text: str) -> int:
    return tokenizer_for(model.name).count(text)


class RequestSizer:
    """Measures the size of each request in one conversation, with the function `count`.

    A request usually extends the one before it, so the sizer remembers that request and counts only the new messages.
    """

    def __init__(self, count: CountTokens, tool_protocol: str) -> None:
        self.count, self._protocol = count, PROTOCOLS.get(tool_protocol)
        self._per_call = TOKENS_AROUND_A_MESSAGE + count(call_overhead_text(self._protocol)) if self._protocol else 0
        self._last: tuple[list[Message], dict[ContextPart, int]] = [], _EMPTY
        self._tools: tuple[object, int] = None, 0

    def message(self, message: Message) -> int:
        """Return the size of one message."""
        size = count_message(message, self.count) + self._per_call * len(message.get("tool_calls") or ())
        if isinstance(content := message.get("content"), list):
            size += ATTACHMENT_TOKENS * sum(isinstance(part, dict) and "text" not in part for part in content)
        return size

    def split(self, request: ModelRequest) -> dict[ContextPart, int]:
        """Return the size of each part of a request: system, memory, tools and history."""
        (known, split), tools = self._last, self._tools  # read once: branches share a sizer across threads
        if request.messages[: len(known)] != known:
            known, split = [], _EMPTY
        if tools[0] != (offered := (request.tools, request.output_schema, request.tool_choice)):
            tools = offered, self._tools_size(request)
        split = {**split, "tools": tools[1]}
        for message in request.messages[len(known) :]:
            split[part_of(message)] += self.message(message)
        self._last, self._tools = (list(request.messages), split), tools
        return split

    def _tools_size(self, request: ModelRequest) -> int:
        if self._protocol and request.tools:
            return count_message({"role": "system", "content": rules_for(request, self._protocol)}, self.count)
        return sum(self.count(to_json(each)) for each in (request.tools, request.output_schema) if each)


class RequestSizers(dict[str, RequestSizer]):
    """The `RequestSizer` objects of one `Scope`, by tokenizer name."""


def sizer_for(scope: Scope, model: Model | None) -> RequestSizer:
    """Return the scope's `RequestSizer` that counts tokens as `model` does. If `model` is None, it counts bytes."""
    name, count = tokenizer_for(model.name)[:2] if model else ("bytes", count_bytes)
    sizers = scope.state(RequestSizers)
    return sizers.get(name) or sizers.setdefault(name, RequestSizer(count, scope.prompt.tool_protocol))


def token_budget(scope: Scope, request: ModelRequest, part: Literal["system", "memory", "tools"]) -> int:
    """Return how many tokens the system prompt, the memories or the tool definitions may use. `part` says which.

    Each part gets a percentage of the context window. Tokens that the system prompt leaves unused pass to the memories,
    and tokens that the memories leave unused pass to the tools. The prompt's examples count as part of the system
    prompt. Call this inside `scope.recorded`, because the result can differ between machines.
    """
    settings = read_context_settings(scope.prompt.context)
    window = window_of(settings, request.model) or ASSUMED_WINDOW
    used, room = sizer_for(scope, request.model).split(request), 0
    for each in _ORDER:
        room += window * getattr(settings.shares, each) // 100
        if each == part:
            break
        room = max(room - used[each], 0)
    if part == "tools" and scope.prompt.context:  # the paging tool is offered too
        room -= count_tokens(request.model, to_json(PAGER.spec))
    return room


def window_of(settings: ContextSettings, model: Model) -> int | None:
    """Return the size of the model's context window in tokens, or None if it is unknown.

    The size comes from `settings`, or else from the price list. The price list depends on the installed version of its
    package, so call this only inside `scope.recorded`.
    """
    if settings.window:
        return settings.window
    from ...tracing.cost.list_prices import listed_window

    return listed_window(PriceKey(request_model=model.name, provider=model.provider, server=model.server))


def reply_tokens(settings: ContextSettings, request: ModelRequest, window: int) -> int:
    """Return how many tokens of the context window to reserve for the model's reply.

    This is the request's `max_tokens` if it has one, and otherwise `settings.shares.reply` percent of `window`.
    Providers require the input plus `max_tokens` to fit in the window.
    """
    asked = request.params.get("max_completion_tokens") or request.params.get("max_tokens")
    return asked if isinstance(asked, int) else window * settings.shares.reply // 100


@dataclass
class WindowBounds:
    """The known limits of one model's context window."""

    window: int | None
    ceiling: int | None = None  # a lower cap on the input, set after the provider rejected a request within `window`

    def limit(self, settings: ContextSettings, request: ModelRequest) -> int | None:
        """Return the most input tokens that `request` may have, or None if no limit is known."""
        within = self.window and self.window - reply_tokens(settings, request, self.window) - WARNING_TOKENS
        return min((each for each in (within, self.ceiling) if each is not None), default=None)


@dataclass
class WindowState:
    """What one `Scope` has learned so far about the size of each model's context window."""

    bounds: dict[str, WindowBounds] = field(default_factory=dict)  # by model
    counted: tuple[ModelRequest, int] | None = None  # the last request that was counted, and its tokens

    def surely_fits(self, settings: ContextSettings, request: ModelRequest, in_bytes: RequestSizer) -> bool:
        """Return True if the request certainly fits in the context window, judging by its size in bytes.

        A text never has more tokens than bytes, so this often avoids counting tokens. False means that they must be
        counted.
        """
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
        """Return the known limits of the context window of the request's model.

        They may come from the price list, which varies between installations, so call this only inside
        `scope.recorded`.
        """
        return self.bounds.get(request.model.name) or WindowBounds(window_of(settings, request.model))


async def shrink_after_overflow(
    scope: Scope, settings: ContextSettings, request: ModelRequest, error_message: str
) -> bool:
    """Lower the limit on input tokens after the provider rejected a request as too long. Return whether it was lowered.

    `error_message` may state the size of the model's window. If that size gives a lower limit, use it. Otherwise choose
    a limit that halves the tokens of the history, but leaves it at least `MIN_HISTORY_TOKENS`.
    """
    state = scope.state(WindowState)

    def decide() -> WindowBounds | None:
        old, split = state.look_up(settings, request), sizer_for(scope, request.model).split(request)
        tokens = min(sum(split.values()), old.limit(settings, request) or sum(split.values()))
        fixed, stated = sum(split.values()) - split["history"], _STATED_WINDOW.search(error_message)
        new = WindowBounds(min(int(stated[1]), old.window or int(stated[1])) if stated else old.window, old.ceiling)
        if (new.limit(settings, request) or tokens) < tokens:
            return new
        new.ceiling = fixed + max((tokens - fixed) // 2, MIN_HISTORY_TOKENS)
        return new if new.ceiling < tokens else None

    if narrowed := await scope.recorded("context.overflow", decide):
        state.bounds[request.model.name] = WindowBounds(**narrowed)
    return bool(narrowed)


def context_attributes(scope: Scope, request: ModelRequest) -> Attributes:
    """Return a span attribute that gives the tokens in the request's system prompt, memories, tools and history.

    The attribute is only for reporting. The harness bases no decision on it.
    """
    settings, tokenizer = read_context_settings(scope.prompt.context), tokenizer_for(request.model.name)
    bounds = scope.state(WindowState).bounds.get(request.model.name)
    window = bounds.window if bounds else settings.window
    known = {"reply": reply_tokens(settings, request, window), "window": window} if window else {}
    split = sizer_for(scope, request.model).split(request)
    return {names.CONTEXT: to_json({**split, **known, "tokenizer": tokenizer.name, "estimated": not tokenizer.is_own})}
