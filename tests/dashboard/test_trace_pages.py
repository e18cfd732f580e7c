"""Finding a task, reading it, and comparing it with its fork."""

import json
import runpy

import pytest
from playwright.sync_api import expect

from checkrein import tracing
from checkrein.dashboard import run_dashboard
from checkrein.harness import replay
from checkrein.tracing import names
from checkrein.tracing.genai import encode_input, encode_output
from support.browser import PATIENCE_MS, browser
from support.pages import View
from support.spans import NOON, SECOND, call, keep, span, task, tool_call, trace_id

TRACEBACK = 'Traceback (most recent call last):\n  File "orders.py", line 3, in look\n    rows[7]\nKeyError: 7'
SAID = ["Hello there", 'A "refund" for Zürich, please', "Thank you"]


@pytest.fixture
def chat():
    """Three turns of a graph under an HTTP request, of which the second has a failed tool call. A judge read it."""
    for number, words in enumerate(SAID, 1):
        began, said = NOON + 60 * number * SECOND, [{"role": "user", "content": words}]
        graph = {"openinference.span.kind": "CHAIN", names.INPUT: json.dumps({"question": words, "tries": 0})}
        reply = {names.OUTPUT_MESSAGES: encode_output({"role": "assistant", "content": "Gladly."})}
        keep(
            span(number, 1, None, {names.CONVERSATION: "chat-9"}, "POST /chat", began),
            span(number, 2, 1, graph, "LangGraph", began),
            call(number, 3, 2, more={names.INPUT_MESSAGES: encode_input(said)} | reply, start=began + 1),
        )
    rows = {names.TOOL_RESULT: json.dumps({"rows": ["x" * 90] * 600, "last": "the very end"})}
    keep(
        tool_call(2, 4, "list_orders", 2, rows, start=NOON + 121 * SECOND),
        tool_call(2, 5, "look", 2, start=NOON + 122 * SECOND, status_code=2, status_message=f"No order\n{TRACEBACK}"),
        task(4, {names.PURPOSE: "judge", names.CONVERSATION: "chat-9", names.INPUT: SAID[1]}),
    )


@pytest.fixture
def forked(failed_task):
    """The ids of a failed task, and of its fork with a typed result."""
    fork = replay(failed_task, runpy.run_path("parcels.py")["agent"], fork=2, result="in Oslo")
    tracing.flush()
    return failed_task, fork.trace_id


def test_a_conversation_that_was_found_by_a_word_opens_with_all_its_turns(chat):
    found = View(page="traces", rows="conversations", q="zürich")
    assert "$0.000630" in found.text
    turns = found.follow("chat-9")
    assert "The conversation has 3 turns, and cost $0.000630." in turns.text
    assert sorted(SAID, key=turns.text.index) == SAID and '{"' not in turns.text


def test_a_pasted_id_opens_its_trace_and_an_unknown_one_is_a_search(chat):
    assert "What happened in this task?" in View(page="traces", q=f" {trace_id(4)} ", status="failed").text
    assert "No task matches" in View(page="traces", q="0123456789ab").text


def test_a_trace_links_to_the_turns_around_it_and_to_its_forks(backend, chat, forked):
    second = View(page="trace", id=trace_id(2))
    assert "Turn 2 of 3" in second.text and SAID[1] in second.text
    assert SAID[2] in second.follow("Next turn").text
    assert "Previous turn" not in second.follow("Previous turn").text
    diff = View(page="trace", id=forked[0]).follow("fork at step 2")
    assert "They diverge at step 2." in diff.text and diff.html.count(">replaced<") == 1
    assert "error: ModelError: The reply is garbled." in diff.text


def test_json_is_indented_and_can_be_unfolded_whole(chat):
    page = View(page="trace", id=trace_id(2))
    assert '{\n  "rows": [\n    "xxx' in page.text and "the very end" not in page.text
    assert '  "last": "the very end"\n}' in page.follow("Load the other").text


@pytest.mark.parametrize(
    ("failure", "hidden"),
    [
        ({"status_message": TRACEBACK}, "orders.py"),
        ({"status_message": "KeyError: 7\n    at look (orders.js:3:9)\n    at orders.js:8:1"}, "orders.js"),
    ],
)
def test_a_traceback_is_folded_and_left_out_of_lists(failure, hidden):
    keep(task(1, status_code=2, **failure))
    listed = View(page="traces").text
    assert "KeyError: 7" in listed and hidden not in listed
    html = View(page="trace", id=trace_id(1), span=f"{1:016x}").html
    assert "KeyError: 7" in html and html.index("Show the traceback") < html.index(hidden)


def test_the_context_chart_never_exceeds_the_real_input():
    parts = {names.CONTEXT: json.dumps({"system": 100, "tools": 200, "memory": 0, "history": 300})}
    attempts = [("1", 300), ("2", 500), ("2", 900)]
    keep(task(1))
    for number, (step, tokens) in enumerate(attempts, 2):
        keep(call(1, number, tokens=(tokens, 5), more=parts | {names.STEP: step}, start=NOON + number))
    drawn = View(page="trace", id=trace_id(1)).charts[-1]["data"]
    assert {tuple(series["x"]) for series in drawn} == {(1, 2)}
    assert {series["name"]: series["y"] for series in drawn} == {
        "system": [50, 100],
        "tools": [100, 200],
        "history": [150, 300],
        "input tokens": [300, 900],
    }


@pytest.mark.slow
def test_from_a_search_to_a_conversation_a_trace_and_its_fork(chat, forked):
    with run_dashboard(0) as dashboard, browser() as tab:
        page = tab.page

        def search(text):
            page.get_by_label("Search", exact=True).fill(text)
            page.keyboard.press("Enter")

        tab.open(dashboard.url(page="traces"))
        tab.sees("5 tasks recorded")
        search("role")
        tab.sees("No task matches")
        search('"refund" for zürich')
        tab.sees("1 task matches")
        page.get_by_role("link", name="Conversations").click()
        tab.sees("1 conversation")
        page.get_by_role("link", name="chat-9").click()
        tab.sees("The conversation has 3 turns, and cost $0.000630.")
        page.get_by_role("link", name=SAID[0]).click()
        tab.sees(SAID[0], within=".cr .talk")
        page.get_by_role("link", name="Next turn").click()
        tab.sees(SAID[1], within=".cr .talk")

        expect(page.get_by_text("orders.py")).to_be_hidden()
        page.get_by_text("Show the traceback").click()
        expect(page.get_by_text("orders.py")).to_be_visible(timeout=PATIENCE_MS)
        page.get_by_text("Show all").click()
        page.get_by_role("link", name="Load the other").click()
        expect(page.get_by_text('"last": "the very end"')).to_be_visible(timeout=PATIENCE_MS)

        tab.open(dashboard.url(page="traces"))
        search(forked[0])
        tab.sees("parcels failed")
        page.go_back()
        tab.sees("1 task matches")
        page.get_by_role("link", name="Where is parcel 7?").click()
        page.get_by_role("link", name="fork at step 2").click()
        tab.sees("They diverge at step 2.")
        tab.sees("replaced", within=".cr .turn.selected >> nth=1")
        tab.sees("The reply is garbled.", within=".cr .turn.failed")
