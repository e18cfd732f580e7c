"""A list of traces shows the user's words, whichever span holds them and whatever is around them."""

import json

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.files import read_bytes
from checkrein.tracing import names
from checkrein.tracing.genai import encode_input
from checkrein.tracing.ingest import read_trace_file
from checkrein.tracing.queries import TraceQuery
from checkrein.tracing.store import Store, load_trace
from support.in_process import checkrein_json
from support.outside import shared_file
from support.senders import spans_from
from support.spans import NOON, call, keep, span, task, trace_id

WORDS = 'Where is my "parcel" to 東京?'
CHAT = [{"role": "user", "content": "Hi there"}, {"role": "assistant", "content": "Hello you"}]
CHAIN = {"openinference.span.kind": "CHAIN"}
INPUTS = [
    {"messages": [*CHAT, {"role": "user", "content": WORDS}]},
    {"messages": [["user", WORDS]], "remaining_steps": 25},  # LangGraph
    {"question": WORDS, "history": CHAT},
    {"inputs": {"messages": [{"type": "human", "content": WORDS}]}, "kwargs": {"name": "LangGraph"}},  # Traceloop
    {"args": ["<app.Agent object at 0x7f00>", WORDS, "u7"], "kwargs": {}},
    [{"role": "user", "parts": [{"type": "text", "content": WORDS}]}],  # pydantic-ai
    [{"role": "user", "content": [{"type": "input_text", "text": WORDS}]}],  # the Agents SDK
    {"system": "Be brief, and kind.", "prompt": WORDS},  # Vercel
    {"user_id": "u7", "new_message": {"role": "user", "parts": [{"text": WORDS}]}},  # Google's ADK
    {"anliegen": WORDS, "kunde": "u7"},
    {"messages": [{"role": "user", "content": json.dumps({"query": WORDS})}]},
]


def titles():
    return [trace.input for trace in use(Store).traces(TraceQuery(order="oldest", limit=100)).traces]


def prompted(trace, text, parent=1):
    sent = {names.INPUT_MESSAGES: encode_input([{"role": "user", "content": text}])}
    return call(trace, 3, parent, more=sent, start=NOON + 2)


@pytest.mark.both_engines
@pytest.mark.parametrize("root", ["the agent", "an HTTP request"])
def test_the_words_are_found_in_each_frameworks_input(root):
    for number, given in enumerate(INPUTS, 1):
        parent = None if root == "the agent" else 1
        keep(span(number, 2, parent, CHAIN | {names.INPUT: json.dumps(given)}, start=NOON + 1))
        keep(prompted(number, "Answer from the context below.", 2), *[span(number, 1, name="POST /")] * bool(parent))
    assert titles() == [WORDS] * len(INPUTS)


@pytest.mark.both_engines
def test_with_no_words_in_the_input_they_come_from_the_first_model_call_or_the_crew():
    setup = CHAIN | {names.INPUT: json.dumps({"agent": "id=UUID('1') role='A B'", "context": "Some text", "tools": []})}
    crew = CHAIN | {"crew_tasks": json.dumps([{"description": WORDS}])}
    template = f"\nCurrent Task: {WORDS}\n\nThis is the expected criteria for your final answer: A short answer."
    event = {"name": "gen_ai.user.message", "time_ns": NOON, "attributes": {"content": WORDS}}
    keep(
        *(span(1, 1, None, {names.INPUT: '{"session": "s1"}'}, "POST /"), prompted(1, WORDS)),
        *(span(2, 1, name="POST /"), call(2, events=[event])),
        *(span(3, 1, name="POST /"), call(3), span(3, 3, 2, {names.LOG_PLACE: 0}, events=[event])),
        *(span(4, 1, None, CHAIN), span(4, 2, 1, setup), prompted(4, template, 2)),
        *(span(5, 1, None, crew), span(5, 2, 1, setup | {"openinference.span.kind": "AGENT"})),
        task(6, {names.INPUT: json.dumps({"question": WORDS, "context": "Some more text"})[:-9]}),
        *(task(7, scope={"name": names.SCOPE}), prompted(7, WORDS)),
    )
    assert titles() == [WORDS] * 7
    assert [load_trace(trace_id(number)).input for number in (4, 5)] == [WORDS] * 2


def test_a_task_of_ones_own_is_listed_by_its_words_and_keeps_its_whole_input(backend):
    inputs = [{"question": WORDS, "user": "u7"}, {"city": "Oslo", "days": 3}, '{"a": 1} is not valid', "[urgent] Help"]
    for given in inputs:
        with tracing.task("support", input=given):
            pass
    tracing.flush()
    listed = checkrein_json("traces", "--order", "oldest")
    assert [trace["input"] for trace in listed] == [WORDS, "city: Oslo, days: 3", *inputs[2:]]
    assert [load_trace(trace["trace_id"]).input for trace in listed] == inputs


def test_recorded_crews_are_listed_and_searched_for_problems_by_their_tasks():
    path = shared_file("traces/sideseat/crewai.jsonl.gz")
    keep(*read_trace_file(read_bytes(path), path).spans)
    listed = use(Store).traces(TraceQuery(order="oldest")).traces
    assert (listed[0].input, listed[-1].input) == (
        "Provide a 3-day weather forecast for New York City.",
        "What is 2 + 2?",
    )
    assert (listed[4].output, load_trace(listed[4].trace_id).output) == ("19134", "19134")
    details = use(Store).task_details([trace.trace_id for trace in listed], 0)
    assert [each.input for each in details] == [trace.input for trace in listed]
    assert not any("backstory" in each.input for each in details)


@pytest.mark.slow
@pytest.mark.parametrize("version", [5, 7])
def test_a_real_call_through_vercels_sdk_is_listed_by_its_prompt(version):
    keep(*spans_from(f"vercel-{version}", ["chat"]))
    assert titles() == ["How is the weather in Oslo?"]
