"""Keep each model request within the context window. This middleware wraps every turn of the conversation."""

from __future__ import annotations

import bisect
import copy
import dataclasses
import functools
from typing import Any

from ...core.messages import message_text
from ...versions.agent_settings import ContextSettings, read_context_settings
from ..models import ModelError, ModelReply, ModelRequest
from ..requests import Ask, LimitError
from ..run_mode import current_mode
from ..scope import Scope
from .budget import MIN_HISTORY_TOKENS, WindowBounds, WindowState, shrink_after_overflow, sizer_for
from .history import HistoryView, choose_exchanges, exchanges_of, summarize, summary_tokens, view_for
from .large_inputs import read_in_parts
from .paging import page_long_results

OVERFLOW_RETRIES = 8
MIN_TRUNCATED_LENGTH = 120  # characters of a message
_NOTICE_TOKENS = 40


class NoRoomError(LimitError):
    """The parts of a request that cannot be dropped do not fit in this model's window."""


async def window(scope: Scope, request: ModelRequest, ask: Ask) -> ModelReply:
    """Fit the request to the window and send it. If the provider still rejects it as too long, shrink it and retry."""
    settings = read_context_settings(scope.prompt.context)
    request = await page_long_results(scope, request, settings)
    own, view = scope.state(HistoryView), view_for(scope, request)
    own.reset_if_rewritten(request)
    if view is not own:
        view.reset_if_rewritten(request)
        view.input = own.input
    for _ in range(OVERFLOW_RETRIES):
        message_count = len(scope.messages)
        try:
            reply = await ask(await _fit(scope, settings, request))
            if reply.unfinished == "overflow":
                raise ModelError("The model's reply reached the end of its context window.", "context_overflow")
            return reply
        except ModelError as error:
            if error.fault != "context_overflow" or not await shrink_after_overflow(
                scope, settings, view.apply(request), str(error)
            ):
                raise
        # The failed step may have added a loop warning or a person's instruction to the conversation.
        request = dataclasses.replace(request, messages=[*request.messages, *scope.messages[message_count:]])
    return await ask(await _fit(scope, settings, request))


async def _fit(scope: Scope, settings: ContextSettings, request: ModelRequest) -> ModelRequest:
    """Return the request as the model should see it, shrinking the history first if it is too large."""
    view, state = view_for(scope, request), scope.state(WindowState)
    shown, was_counted = view.apply(request), current_mode().replays_next(scope, "context.fit")
    if state.surely_fits(settings, shown, sizer_for(scope, None)) if was_counted is None else not was_counted:
        return shown
    plan = await scope.recorded("context.fit", functools.partial(_plan, scope, settings, request))
    state.bounds[request.model.name] = WindowBounds(**plan["bounds"])
    tokens, limit, room = plan["tokens"], plan["limit"], plan.get("room")
    if room is not None and room < MIN_HISTORY_TOKENS:
        raise NoRoomError(
            f"Its instructions, memory and tools take {limit - room:,} of the {max(limit, 0):,} tokens that the window "
            "has beside the reply, which leaves too little for the conversation. Shorten them, or raise the window."
        )
    if "read" in plan:
        message = view.history(request)[plan["read"]]
        view.read[plan["read"]] = await read_in_parts(scope, request, message, room, settings.depth)
        view.commit(request)
        return await _fit(scope, settings, request)
    if "kept" in plan:
        await _hide_messages(scope, settings, request, plan["kept"], room)
        length, tokens = await scope.recorded(
            "context.cut", functools.partial(_truncation_length, scope, request), limit=limit
        )
        if tokens > limit:
            raise NoRoomError(
                f"Its pinned and latest messages do not fit in {room:,} tokens, even when cut short. "
                "Pin less, or raise the window."
            )
        view.commit(request, length)
    state.counted = (shown := view.apply(request)), tokens
    return shown


async def _plan(scope: Scope, settings: ContextSettings, request: ModelRequest) -> dict[str, Any]:
    """Count the request's tokens and, if there are too many, decide how to shrink it.

    Returns:
        A dict that always has the keys "bounds", "limit" and "tokens". If the request is too large, the dict also has
        "room", the number of tokens available to the history. If that room is large enough to use, the dict has one
        more key, which is "read" or "kept". "read" is the index of an oversized message to replace with notes. "kept"
        lists the `[start, stop]` index ranges of the messages to keep.
    """
    view, bounds = view_for(scope, request), scope.state(WindowState).look_up(settings, request)
    sizer = sizer_for(scope, request.model)
    split, limit = sizer.split(view.apply(request)), bounds.limit(settings, request)
    tokens = sum(split.values())
    plan: dict[str, Any] = {"bounds": bounds, "limit": limit, "tokens": tokens}
    if limit is None or tokens <= limit:
        return plan
    plan["room"] = room = limit - (tokens - split["history"])
    if room < MIN_HISTORY_TOKENS:
        return plan
    exchanges = exchanges_of(view.history(request), view, settings, sizer)
    free = room - summary_tokens(settings, room) - _NOTICE_TOKENS
    pinned = [each for each in exchanges if each.pinned]
    inputs = [each for each in pinned if each.role == "user" and each.indexes.start not in view.read]
    large = [
        each for each in inputs if sizer.count(message_text(each.messages[0])) > max(room // 2, MIN_HISTORY_TOKENS)
    ]
    if large and sum(each.tokens for each in pinned) > free:
        return plan | {"read": large[-1].indexes.start}
    ranges: list[list[int]] = []
    for each in await choose_exchanges(scope, settings, exchanges, free, view.hidden):
        start = ranges.pop()[0] if ranges and ranges[-1][1] == each.indexes.start else each.indexes.start
        ranges.append([start, each.indexes.stop])
    return plan | {"kept": ranges}


async def _hide_messages(
    scope: Scope, settings: ContextSettings, request: ModelRequest, kept: list[list[int]], room: int
) -> None:
    """Hide every message outside the `kept` ranges, and summarize the newly hidden ones if summaries are on."""
    view = view_for(scope, request)
    history = view.history(request)
    hidden = set(range(len(history))).difference(*(range(*kept_range) for kept_range in kept))
    if (dropped := sorted(hidden - view.hidden)) and summary_tokens(settings, room):
        await summarize(scope, request, settings, [history[index] for index in dropped], room)
    view.hidden = hidden


def _truncation_length(scope: Scope, request: ModelRequest, limit: int) -> tuple[int | None, int]:
    """Return `(length, tokens)`: the number of characters to truncate messages to, and the resulting token count.

    `length` is None if the request already fits in `limit`. Truncation is the last resort for shrinking a request.
    """
    trial, sizer = copy.copy(view_for(scope, request)), sizer_for(scope, request.model)

    def tokens_at(length: int | None) -> int:
        trial.commit(request, length)
        return sum(sizer.split(trial.apply(request)).values())

    if (tokens := tokens_at(None)) <= limit:
        return None, tokens
    lengths = range(MIN_TRUNCATED_LENGTH, max(10 * limit, MIN_TRUNCATED_LENGTH + 1), 20)
    length = lengths[max(bisect.bisect(lengths, limit, key=tokens_at) - 1, 0)]
    return length, tokens_at(length)
