"""The turn layer that keeps each request within the window."""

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
from .budget import SMALLEST_HISTORY, WindowBounds, WindowState, narrow, sizer_for
from .history import HistoryView, choose, exchanges_of, summarise, summary_room, view_for
from .large_inputs import read_in_parts
from .paging import paged

OVERFLOW_RETRIES = 8
SHORTEST_CUT = 120  # characters of a message
_NOTICE_TOKENS = 40


class NoRoomError(LimitError):
    """What must stay in the request does not fit this model's window."""


async def window(scope: Scope, request: ModelRequest, ask: Ask) -> ModelReply:
    settings = read_context_settings(scope.prompt.context)
    request = await paged(scope, request, settings)
    own, view = scope.state(HistoryView), view_for(scope, request)
    own.follow(request)
    if view is not own:
        view.follow(request)
        view.input = own.input
    for _ in range(OVERFLOW_RETRIES):
        said = len(scope.messages)
        try:
            reply = await ask(await _fitted(scope, settings, request))
            if reply.unfinished == "overflow":
                raise ModelError("The model's reply reached the end of its context window.", "context_overflow")
            return reply
        except ModelError as error:
            if error.fault != "context_overflow" or not await narrow(scope, settings, view.apply(request), str(error)):
                raise
        # A warning or a person's instruction may have joined the conversation at the step that failed.
        request = dataclasses.replace(request, messages=[*request.messages, *scope.messages[said:]])
    return await ask(await _fitted(scope, settings, request))


async def _fitted(scope: Scope, settings: ContextSettings, request: ModelRequest) -> ModelRequest:
    view, gauge = view_for(scope, request), scope.state(WindowState)
    shown, was_counted = view.apply(request), current_mode().replays_next(scope, "context.fit")
    if gauge.surely_fits(settings, shown, sizer_for(scope, None)) if was_counted is None else not was_counted:
        return shown
    plan = await scope.recorded("context.fit", functools.partial(_plan, scope, settings, request))
    gauge.bounds[request.model.name] = WindowBounds(**plan["bounds"])
    tokens, limit, room = plan["tokens"], plan["limit"], plan.get("room")
    if room is not None and room < SMALLEST_HISTORY:
        raise NoRoomError(
            f"Its instructions, memory and tools take {limit - room:,} of the {max(limit, 0):,} tokens that the window "
            "has beside the reply, which leaves too little for the conversation. Shorten them, or raise the window."
        )
    if "read" in plan:
        message = view.history(request)[plan["read"]]
        view.read[plan["read"]] = await read_in_parts(scope, request, message, room, settings.depth)
        view.settle(request)
        return await _fitted(scope, settings, request)
    if "kept" in plan:
        await _leave_out(scope, settings, request, plan["kept"], room)
        length, tokens = await scope.recorded("context.cut", functools.partial(_cut, scope, request), limit=limit)
        if tokens > limit:
            raise NoRoomError(
                f"Its pinned and latest messages do not fit in {room:,} tokens, even when cut short. "
                "Pin less, or raise the window."
            )
        view.settle(request, length)
    gauge.counted = (shown := view.apply(request)), tokens
    return shown


async def _plan(scope: Scope, settings: ContextSettings, request: ModelRequest) -> dict[str, Any]:
    """The request's size. If it is too large, either a message to read in parts, or the spans of messages to keep."""
    view, bounds = view_for(scope, request), scope.state(WindowState).look_up(settings, request)
    scale = sizer_for(scope, request.model)
    split, limit = scale.split(view.apply(request)), bounds.limit(settings, request)
    tokens = sum(split.values())
    plan: dict[str, Any] = {"bounds": bounds, "limit": limit, "tokens": tokens}
    if limit is None or tokens <= limit:
        return plan
    plan["room"] = room = limit - (tokens - split["history"])
    if room < SMALLEST_HISTORY:
        return plan
    exchanges = exchanges_of(view.history(request), view, settings, scale)
    free = room - summary_room(settings, room) - _NOTICE_TOKENS
    pinned = [each for each in exchanges if each.pinned]
    inputs = [each for each in pinned if each.role == "user" and each.places.start not in view.read]
    large = [each for each in inputs if scale.count(message_text(each.messages[0])) > max(room // 2, SMALLEST_HISTORY)]
    if large and sum(each.tokens for each in pinned) > free:
        return plan | {"read": large[-1].places.start}
    spans: list[list[int]] = []
    for each in await choose(scope, settings, exchanges, free, view.hidden):
        start = spans.pop()[0] if spans and spans[-1][1] == each.places.start else each.places.start
        spans.append([start, each.places.stop])
    return plan | {"kept": spans}


async def _leave_out(
    scope: Scope, settings: ContextSettings, request: ModelRequest, kept: list[list[int]], room: int
) -> None:
    view = view_for(scope, request)
    history = view.history(request)
    hidden = set(range(len(history))).difference(*(range(*span) for span in kept))
    if (leaving := sorted(hidden - view.hidden)) and summary_room(settings, room):
        await summarise(scope, request, settings, [history[place] for place in leaving], room)
    view.hidden = hidden


def _cut(scope: Scope, request: ModelRequest, limit: int) -> tuple[int | None, int]:
    """The last resort: the length to which messages must be cut, or None. With it, the request's tokens."""
    trial, scale = copy.copy(view_for(scope, request)), sizer_for(scope, request.model)

    def tokens_at(length: int | None) -> int:
        trial.settle(request, length)
        return sum(scale.split(trial.apply(request)).values())

    if (tokens := tokens_at(None)) <= limit:
        return None, tokens
    lengths = range(SHORTEST_CUT, max(10 * limit, SHORTEST_CUT + 1), 20)
    length = lengths[max(bisect.bisect(lengths, limit, key=tokens_at) - 1, 0)]
    return length, tokens_at(length)
