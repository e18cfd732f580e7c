"""The filters that select a conversation's turns, and the result of `Store.related`.

This module imports no query engine.
"""

from dataclasses import dataclass

from .. import names
from ..rows import Row
from .records import Filter

_KEYS_OF_CONVERSATIONS = ("conversation", "purpose", "run", "case")  # all turns of a conversation share these


@dataclass(frozen=True)
class TraceCopy:
    """A replay, a fork or a shadow of a trace. A fork has the purpose "replay", and a `fork_step`."""

    trace_id: str
    purpose: str
    status: str
    start_ns: int
    fork_step: int | None


@dataclass(frozen=True)
class RelatedTraces:
    """The traces that were made from one trace, and that trace's neighbours in its conversation.

    Attributes:
        copies: The trace's latest replays, forks and shadows, newest first.
        turn: The trace's position in its conversation, counted from 1. None if it is not a turn of a conversation.
        turns: The number of turns in that conversation.
        previous_turn: The trace id of the previous turn, if there is one.
        next_turn: The trace id of the next turn, if there is one.
    """

    copies: list[TraceCopy]
    turn: int | None = None
    turns: int = 0
    previous_turn: str | None = None
    next_turn: str | None = None


def whole_conversations(wanted: Filter) -> Filter:
    """Widen the filter `wanted`, so that it selects whole conversations instead of single turns.

    The result keeps `all_traces`, and the conditions on what all turns of a conversation share: its id, purpose, run
    and case. Other conditions, such as those on time or text, are dropped. If `wanted` has no condition to keep, the
    result selects production tasks.
    """
    where = {key: values for key, values in wanted.where.items() if key in _KEYS_OF_CONVERSATIONS}
    if not where and wanted.run is None:
        where = {"purpose": [names.PRODUCTION]}
    return Filter(where=where, run=wanted.run, all_traces=wanted.all_traces)


def turns_around(top: Row) -> Filter | None:
    """Return a filter for all turns of the conversation that a trace belongs to. `top` is the row of its top span.

    Return None if the trace has no conversation, or if it is a replay, a fork or a shadow.
    """
    if not top.get("conversation") or top["purpose"] in names.COPY_PURPOSES:
        return None
    return Filter(where={key: [top.get(key)] for key in _KEYS_OF_CONVERSATIONS})
