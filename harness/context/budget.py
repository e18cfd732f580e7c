"""The window and its shares."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from ...core.jsontext import to_json
from ...tracing.prices import Priced
from ..marks import Part
from ..models import Model, ModelRequest
from ..prompts.context_settings import ContextSettings, read_settings
from .counting import count_tokens, sizer_for
from .paging import PAGER

if TYPE_CHECKING:
    from ..scope import Scope

ASSUMED_WINDOW = 128_000  # for the shares, where a model's window is not known
_ORDER: tuple[Part, ...] = ("system", "memory", "tools")  # in which unused room is passed on; history has what is left


def token_budget(scope: Scope, request: ModelRequest, part: Literal["system", "memory", "tools"]) -> int:
    """The tokens that a part may have in all: its share, and what the parts before it leave unused in this request.

    Examples belong to `system`, with the instructions. Call this within `scope.recorded`.
    """
    settings = read_settings(scope.prompt.context)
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
    from ...tracing.list_prices import listed_window

    return listed_window(Priced(request_model=model.name, provider=model.provider, server=model.server))


def reply_room(settings: ContextSettings, request: ModelRequest, window: int) -> int:
    """Providers hold the input and `max_tokens` together to the window, so that stands in place of the share."""
    asked = request.params.get("max_completion_tokens") or request.params.get("max_tokens")
    return asked if isinstance(asked, int) else window * settings.shares.reply // 100
