"""Which traces are the turns of a conversation, and which traces a list leaves out."""

import pytest

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import Filter, RelatedTraces, TraceCopy
from checkrein.tracing.store import Store
from support.in_process import checkrein_json
from support.spans import NOON, SECOND, call, keep, task, total, trace_id

pytestmark = pytest.mark.both_engines

CHAT = {names.CONVERSATION: "chat-9", names.USER: "ann"}
COPY = CHAT | {names.SOURCE: trace_id(2), names.INPUT: "A refund, please"}
TASKS = [
    CHAT | {names.INPUT: "Hello"},
    CHAT | {names.INPUT: "A refund, please"},
    CHAT | {names.INPUT: "Thanks"},
    COPY | {names.PURPOSE: "replay", names.FORK: 2},
    COPY | {names.PURPOSE: "shadow"},
    CHAT | {names.PURPOSE: "eval", names.RUN: "nightly", names.INPUT: "A refund, please"},
    {names.CONVERSATION: "trial-1", names.USER: "ann", names.PURPOSE: "eval", names.RUN: "nightly"},
    COPY | {names.PURPOSE: "judge", names.RUN: "nightly"},
    {names.CONVERSATION: "chat-10", names.INPUT: "Hello"},
]


@pytest.fixture(autouse=True)
def tasks():
    for number, more in enumerate(TASKS, 1):
        keep(task(number, more, start=NOON + number * SECOND), call(number, start=NOON + number * SECOND))


def listed(*options):
    return [int(trace["trace_id"][0]) for trace in checkrein_json("traces", "--order", "oldest", *options)]


def turns(*options):
    return {row["conversation"]: row["traces"] for row in checkrein_json("traces", "--conversations", *options)}


def test_a_conversation_that_was_found_by_a_word_has_all_its_turns_and_its_whole_cost():
    (found,) = checkrein_json("traces", "--conversations", "--text", "refund")
    spent = total(trace_ids=[*map(trace_id, (1, 2, 3))])
    assert (found["traces"], found["cost_usd"], found["last_trace_id"]) == (3, spent.cost_usd, trace_id(3))
    assert turns("--since", "2026-09-15T12:00:03") == {"chat-9": 3, "chat-10": 1}


def test_forks_and_evaluations_are_not_among_a_users_turns():
    assert turns("--user", "ann") == {"chat-9": 3}
    assert turns("--run", "nightly") == {"chat-9": 1, "trial-1": 1}
    assert listed("--conversation", "chat-9") == [1, 2, 3]
    assert listed("--conversation", "trial-1") == [7]
    assert listed("--conversation", "chat-9", "--where", "purpose=replay") == [4]


def test_a_judges_trace_is_listed_only_on_request():
    assert listed() == [1, 2, 3, 4, 5, 6, 7, 9]
    assert listed("--run", "nightly") == [6, 7]
    assert listed("--where", "purpose=judge") == [8]
    assert 8 in listed("--all")
    assert 8 in listed("--where", "model=gpt-4o-mini")


def test_a_trace_knows_its_copies_and_the_turns_around_it():
    copies = [
        TraceCopy(trace_id(5), "shadow", "completed", NOON + 5 * SECOND, None),
        TraceCopy(trace_id(4), "replay", "completed", NOON + 4 * SECOND, 2),
    ]
    chat = Filter(where={"conversation": ["chat-9"]})
    assert use(Store).related(trace_id(2), chat) == RelatedTraces(copies, 2, 3, trace_id(1), trace_id(3))
    assert use(Store).related(trace_id(1), chat) == RelatedTraces([], 1, 3, None, trace_id(2))
    assert use(Store).related(trace_id(4), chat) == RelatedTraces([])
