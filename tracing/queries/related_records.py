"""The filters that select a conversation's turns, and the result of `Store.related`. No query engine is imported."""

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
    """The traces that were made from one trace, and the turns around it in its conversation.

    Attributes:
        copies: Its latest replays, forks and shadows, newest first.
        turn: Its number in its conversation, from 1, or None if it is not a turn of one.
        turns: The number of turns in that conversation.
        previous_turn: The id of the trace before it in the conversation.
        next_turn: The id of the trace after it.
    """

    copies: list[TraceCopy]
    turn: int | None = None
    turns: int = 0
    previous_turn: str | None = None
    next_turn: str | None = None


def whole_conversations(wanted: Filter) -> Filter:
    """Return a filter for all turns of the conversations that `wanted` can find, whatever their time or text.

    The turns are production tasks, unless `wanted` names a conversation, a purpose, a run or a case.
    """
    where = {key: values for key, values in wanted.where.items() if key in _KEYS_OF_CONVERSATIONS}
    if not where and wanted.run is None:
        where = {"purpose": [names.PRODUCTION]}
    return Filter(where=where, run=wanted.run, all_traces=wanted.all_traces)


def turns_around(top: Row) -> Filter | None:
    """Return a filter for the turns of a trace's conversation, or None if the trace is not a turn of one.

    `top` is the row of the trace's top span.
    """
    if not top.get("conversation") or top["purpose"] in names.COPY_PURPOSES:
        return None
    return Filter(where={key: [top.get(key)] for key in _KEYS_OF_CONVERSATIONS})
