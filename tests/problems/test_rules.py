"""What the rules find in a task with no score, and what they leave alone."""

import json

import pytest

from checkrein.core.backend import use
from checkrein.harness import Agent, ScriptedModel, tool
from checkrein.problems import ProblemQuery, Problems
from checkrein.tracing import flush, names
from support.planted import Task, failed
from support.spans import keep

each_dialect = pytest.mark.parametrize("external", [False, True])


def titles():
    return {problem.title: problem.tasks for problem in use(Problems).find(ProblemQuery(limit=100)).problems}


def test_errors_are_grouped_by_their_cause():
    causes = {
        "No order <id> for <email>": ["No order A-17 for ann@example.com", "No order 9f3ab2 for bo@example.com."],
        "No customer named <name>": ["No customer named Ann Lee", "No customer named Bo"],
        "HTTP 503 from <url>": ["HTTP 503 from https://example.com/a?b=1", "HTTP 503 from https://example.com/c"],
        "HTTP 404 from <url>": ["HTTP 404 from https://example.com/a"],
        "billing returned 503": ["billing returned 503"],
        "KeyError: <text>": ["KeyError: 'red'", "KeyError: 'dark blue'"],
        "Cannot open <path> after <number> s": ["Cannot open /srv/a.txt after 1.5 s", "Cannot open /x/y/z after 12 s"],
        "It doesn't accept ids <number>": ["It doesn't accept ids 1, 2, 3", "It doesn't accept ids 4"],
        "Card declined": [
            "Error code: 402 - {'error': {'message': 'Card declined', 'id': 'a'}}",
            "Card declined\nat x",
        ],
    }
    for number, message in enumerate((each for messages in causes.values() for each in messages), 1):
        keep(*Task(number).tool("pay", {}, error=message).ends("Done."))
    assert titles() == {f"pay fails: {cause}": len(messages) for cause, messages in causes.items()}


@pytest.mark.both_engines
@each_dialect
def test_an_error_inside_a_result_is_found(external):
    errors = [
        "Error: order 12 is locked",
        {"error": "order 13 is locked"},
        {"error": {"message": "order 14 is locked", "code": 7}},
        {"success": False, "message": "order 15 is locked"},
        {"isError": True, "content": [{"type": "text", "text": "order 16 is locked"}]},
    ]
    fine = ["Errors in billing are rare.", {"error": None}, {"error": False}, {"status": "failed"}, "No error", [1]]
    keep(
        *(
            s
            for n, each in enumerate(errors + fine, 1)
            for s in Task(n, "Hi", external).tool("get", {}, each).ends("Hi")
        )
    )
    assert titles() == {"get returns an error: order <number> is locked": 5}


@each_dialect
def test_a_loop_needs_the_same_arguments(external):
    shapes = {"same": [(1, "a")] * 3, "clock": [(1, str(n)) for n in range(5)]}
    shapes |= {"pages": [(n, "a") for n in range(9)], "poll": [(1, "wait"), (1, "wait"), (1, "done")]}
    for number, (name, calls) in enumerate(shapes.items(), 1):
        task = Task(number, external=external)
        for argument, result in calls:
            task.tool(name, {"n": argument}, result)
        keep(*task.ends("Done."))
    assert {title.split()[0] for title in titles()} == {"same", "clock"}


@pytest.mark.both_engines
@each_dialect
def test_empty_cut_off_and_declined_answers_are_found(external):
    replies = [("", "stop"), (" \n", "stop"), ("It is", "length"), ("Well", "content_filter")]
    replies += [("I\u2019m not sure.", "stop"), ("Sorry, I don't have that information.", "stop")]
    replies += [("You can't miss it. I know the way.", "stop"), ("Yes. " * 40 + "I can't tell you more.", "stop")]
    for number, (reply, finish) in enumerate(replies, 1):
        keep(*Task(number, external=external).model("It was", "length").model(reply, finish).ends(reply))
    assert titles() == {
        "support declines, or says that it does not know": 3,
        "support gives an empty answer": 2,
        "support's answer is cut off at the token limit": 1,
    }


def test_an_answer_that_was_not_recorded_is_not_empty():
    keep(*Task(1).ends(None), *Task(2).model("Hello.").ends(None), *Task(3).model("").ends(None))
    assert titles() == {"support gives an empty answer": 1}


def test_a_limit_is_found_and_a_loop_that_reaches_it_is_one_problem():
    @tool(effect="read")
    def look(page: int) -> str:
        return f"Page {page}"

    for step in (lambda messages: len(messages), lambda _: 1):
        model = ScriptedModel(lambda messages, step=step: ScriptedModel.call("look", page=step(messages)))
        Agent("reader", model=model, tools=[look], max_steps=8).run("Read.")
    flush()
    keep(*Task(1, external=True).ends(None, **failed("GraphRecursionError: Recursion limit of 25 reached")))
    problems = use(Problems).find(ProblemQuery()).problems
    assert sorted((each.kind, each.tasks) for each in problems) == [("limit", 1), ("limit", 1), ("loop", 1)]
    assert "support stops before it answers: GraphRecursionError: Recursion limit of <number> reached" in titles()


def test_a_retried_model_call_does_not_explain_a_declined_answer():
    keep(*Task(1).model("", **failed("RateLimitError: slow down")).model("I don't know.").ends("I don't know."))
    keep(*(span for number in (2, 3) for span in Task(number).ends("I don't know.")))
    assert titles()["support declines, or says that it does not know"] == 3


def test_a_cost_is_an_outlier_only_against_the_same_agents_tasks():
    for number in range(1, 61):
        agent, usual = ("research", 50_000) if number % 2 else ("support", 1_000)
        tokens = usual * (20 if number in (2, 4) else 1 + number % 3)
        keep(*Task(number, labels={names.AGENT: agent}).model("Yes.", tokens=tokens).ends("Yes."))
    assert titles() == {"support costs far more than usual": 2}


def test_the_answer_is_read_from_a_crews_result():
    for number, answer in enumerate(["", "I can\u2019t help with that.", "It ships today. " * 40], 1):
        result = json.dumps({"raw": answer, "pydantic": None, "tasks_output": []})
        keep(*Task(number, external=True).ends(None, {names.OUTPUT: result}))
    assert titles() == {"support gives an empty answer": 1, "support declines, or says that it does not know": 1}
