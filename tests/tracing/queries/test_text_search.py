"""Searching traces for a text, whichever way their senders encoded it."""

import json

import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.core.messages import ToolCall, assistant_message, tool_message
from checkrein.tracing import names
from checkrein.tracing.genai import encode_input, encode_output
from checkrein.tracing.queries import Filter, TraceQuery
from checkrein.tracing.store import Store
from support.in_process import checkrein_json
from support.spans import NOON, call, keep, select, task, tool_call, trace_id

pytestmark = pytest.mark.both_engines

SAID = 'Über "Zürich" & 東京 🌧\nIt\'s in C:\\new/a'
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": SAID}]
ASKING = assistant_message(None, [ToolCall("call_4242abcdef99", "look", '{"order_id": "A-77", "type": "refund"}')])
LANGCHAIN = {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", "HumanMessage"]}
ENCODINGS = [
    {names.INPUT_MESSAGES: encode_input(MESSAGES), names.OUTPUT_MESSAGES: encode_output(ASKING)},
    {names.INPUT: json.dumps({"messages": MESSAGES}, indent=1), names.OUTPUT: '{"usage": {"total_tokens": 4242}}'},
    {names.INPUT: json.dumps({"body": json.dumps(json.dumps(MESSAGES))}).replace("&", "\\u0026").replace("/", "\\/")},
    {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": SAID},
    {names.INPUT: json.dumps({"messages": [["user", SAID], LANGCHAIN | {"kwargs": {"content": "", "type": "human"}}]})},
    {names.INPUT: repr(MESSAGES)},
    {names.INPUT: f"HumanMessage(content={SAID!r}, type='human')"},
    {names.INPUT: SAID, names.REPLY: json.dumps({"status": "completed", "role": "assistant"})},
]


def found(text):
    return {trace.trace_id for trace in use(Store).traces(TraceQuery(Filter(text=text))).traces}


def count(text):
    return use(Store).traces(TraceQuery(Filter(text=text), limit=0)).total


def test_what_people_wrote_is_found_and_its_encoding_is_not():
    keep(*(call(number, 1, None, more=more) for number, more in enumerate(ENCODINGS, 1)))
    event = {"name": "gen_ai.user.message", "time_ns": NOON + 4242, "attributes": {"content": SAID}}
    keep(call(15, 1, None, events=[event]))
    for text in ('über "ZÜRICH" & 東京', "🌧 it's", "c:\\new/a", SAID):
        assert count(text) == len(ENCODINGS) + 1, text
    for text in (
        "role",
        '"content":',
        "user",
        "assistant",
        "system",
        "human",
        "text",
        "tool_call",
        "4242",
        "completed",
    ):
        assert count(text) == 0, text


def test_a_word_that_is_also_a_key_or_a_role_is_found_where_someone_wrote_it():
    said = [{"role": "user", "content": "What is my role, as a user?"}]
    answered = [ASKING, tool_message("call_4242abcdef99", '{"role": "admin", "total": 4242}')]
    keep(
        call(1, 1, None, more={names.INPUT_MESSAGES: encode_input(said)}),
        call(2, 1, None, more={names.INPUT_MESSAGES: encode_input(answered)}),
        tool_call(3, 1, "look", None, {names.TOOL_ARGUMENTS: '{"id": "B-12"}', names.TOOL_RESULT: "No content"}),
        task(4, status_code=2, status_message="KeyError: 'order_id'"),
    )
    use(Store).compact()
    wanted = {"role": 1, "user": 1, "admin": 2, "refund": 2, "a-77": 2, "4242": 2, "call_4242abcdef99": 2}
    for text, number in (wanted | {"b-12": 3, "content": 3, "order_id": 4}).items():
        assert found(text) == {trace_id(number)}, text


def test_code_and_ids_in_a_message_are_found():
    said = "I set timeout=None and mode='abc', and then call showErrorMessage(x)."
    order = json.dumps({"order_id": "9f3a2b1c-1111-2222-3333-444455556666", "job_id": "run_42"})
    keep(
        call(1, 1, None, more={names.INPUT_MESSAGES: encode_input([{"role": "user", "content": said}])}),
        tool_call(2, 1, "look", None, {names.TOOL_RESULT: order}),
    )
    for text, number in {"timeout": 1, "mode": 1, "error": 1, "9f3a2b1c": 2, "run_42": 2}.items():
        assert found(text) == {trace_id(number)}, text


def test_an_id_finds_its_trace_and_a_long_text_can_be_searched_for():
    long = "Grüße, Welt. " * 60
    keep(task(0xABC, {names.PURPOSE: "judge"}), task(2, {names.INPUT: json.dumps([long])}))
    whole = trace_id(0xABC)
    for text in (whole, whole[:8].upper(), f"00-{whole}-{'1' * 16}-01"):
        assert [trace["trace_id"] for trace in checkrein_json("traces", "--text", text)] == [whole]
    assert found(long) == {trace_id(2)}


def test_sql_replaces_every_match_or_says_that_it_cannot():
    keep(task(1))
    assert select("SELECT regexp_replace(agent, 'P|p', '-', 'g') AS name FROM traces") == [{"name": "su--ort"}]
    try:
        assert select("SELECT regexp_replace(agent, 'P', '-', 'i') AS name FROM traces") == [{"name": "su-port"}]
    except CheckreinError as error:
        assert "ClickHouse cannot run regexp_replace" in str(error)
