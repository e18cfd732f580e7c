"""`checkrein why`, through real forks."""

import random
import shlex
import sys
import textwrap
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.core.targets import load_target
from checkrein.evals import Scorer, evaluate
from checkrein.harness import Agent, ScriptedModel, tool
from checkrein.problems.deciding_step import DecidingSteps, ForkRunner, find_deciding_step
from support.in_process import checkrein, checkrein_json
from support.model_server import calls, failure

CLIENT = """
from openai import OpenAI

client = OpenAI(max_retries=0)

def answer(question):
    messages = [{"role": "user", "content": question}]
    for _ in range(3):
        reply = client.chat.completions.create(model="gpt-5.4", messages=messages).choices[0].message.content
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": "Go on."}]
    return reply
"""


def recorded(agent):
    trace_id = agent.run("Where is my order?").trace_id
    tracing.flush()
    return trace_id


def why(trace_id, target, scorer="exact", *, expected="right", max_forks=100, max_cost=None, **options):
    return find_deciding_step(ForkRunner(trace_id, target, scorer, expected=expected, **options), max_forks, max_cost)


def planted_task(planted, seed):
    """Return an agent and its failed trace of 16 steps. Success falls from 70% to 5% at the step `planted`."""
    rng, chances = random.Random(seed), {"good": 0, "recovers": 0}

    def mark(step):
        return "-" if step != planted else "good" if rng.random() < chances["good"] else "bad"

    @tool(effect="read")
    def look(step: int, note: str) -> str:
        """Look something up."""
        return mark(step)

    def respond(messages):
        step = 1 + sum(message["role"] in ("assistant", "tool") for message in messages)
        note = mark(step)
        if step < 16:
            return [ScriptedModel.call("look", step=step + n, note=note) for n in ((1, 2) if step == 1 else (1,))]
        return "right" if "good" in f"{messages} {note}" or rng.random() < chances["recovers"] else "wrong"

    agent = Agent("planted", model=ScriptedModel(respond), tools=[look])
    trace_id = recorded(agent)
    chances.update(good=0.68, recovers=0.05)
    return agent, trace_id


def scripted_task(name="scripted"):
    """Return an agent that answered wrongly in its only step, and answers rightly ever after."""
    replies = iter(["wrong"])
    agent = Agent("shop", model=ScriptedModel(lambda messages: next(replies, "right"), name=name))
    return agent, recorded(agent)


@pytest.fixture
def client_task(model_server):
    """Return the failed trial of an agent on OpenAI's SDK. Its second reply goes wrong, and its third repeats that."""
    Path("app.py").write_text(CLIENT)
    model_server.respond = lambda request: (
        "plan" if len(request["messages"]) == 1 else [*request["messages"], {"content": "right"}][3]["content"]
    )
    model_server.script = ["plan", "wrong"]
    (trial,) = evaluate(
        "app.py:answer", [{"input": "Hi", "expected": "right"}], scorers="exact", model="gpt-5.4-mini"
    ).trials
    model_server.requests.clear()
    return trial.trace_id


@pytest.mark.slow
@pytest.mark.parametrize("planted", [1, 7, 10, 16])  # step 7 is a tool's result, and the others are a model's replies
def test_real_forks_find_the_planted_step(planted):
    agent, trace_id = planted_task(planted, seed=planted)
    result = why(trace_id, agent)

    assert (result.verdict, result.step, result.steps) == ("found", planted, 16)
    assert result.before.low < 0.7 < result.before.high and result.after.low <= 0.05 < result.after.high


def test_an_agent_on_another_sdk_is_forked_with_its_trials_case_and_model(client_task, model_server):
    done = checkrein("why", client_task[:8], "--target", "app.py:answer", "--scorer", "exact")

    assert done.stdout.startswith("Step 2 of 3 decided the failure.\n  model: ") and "wrong" in done.stdout
    assert "Before the step: 5 of 5 forks succeeded (95% interval" in done.stdout
    assert "After the step: 0 of 5 forks succeeded (95% interval 0% to" in done.stdout
    assert {request["model"] for request in model_server.requests} == {"gpt-5.4-mini"}
    assert "The traces diverge" in checkrein(*done.stderr.split("checkrein ")[-1].split()).stdout


def test_the_result_is_stored_until_its_trace_is_pruned(backend):
    agent, trace_id = scripted_task()
    result = why(trace_id, agent)
    assert (result.step, result.cost_usd, result.unpriced_calls > 0) == (1, None, True)

    assert why(trace_id, agent, max_forks=3).stopped_by == "max_forks"
    (stored,) = use(DecidingSteps).results([trace_id, "0" * 32])
    assert (stored.step, stored.before, stored.by_step) == (1, result.before, result.by_step)

    checkrein("prune", "--trace", trace_id, "--yes")
    assert use(DecidingSteps).results([trace_id]) == []


def test_a_task_that_always_fails(client_task, model_server):
    arguments = "why", client_task, "--target", "app.py:answer", "--scorer", "exact", "--expected", "other"
    result = checkrein_json(*arguments)

    assert (result["verdict"], result["step"], result["after"]) == ("fails_from_start", None, None)
    assert result["before"]["successes"] == 0 and result["before"]["high"] < 0.3


def test_an_outage_is_no_failure(client_task, model_server):
    model_server.respond = lambda request: failure(503, "overloaded")
    done = checkrein("why", client_task, "--target", "app.py:answer", "--scorer", "exact")

    assert "cannot tell" in done.stdout and "6 forks had no result" in done.stdout and "overloaded" in done.stderr


def test_a_scorers_error_is_no_failure():
    agent, trace_id = scripted_task()
    scored = []

    def flaky(output):
        scored.append(output)
        return output == "right" if len(scored) % 5 else 1 / 0

    result = why(trace_id, agent, flaky)

    assert (result.step, result.missing, result.by_step[0].failed) == (1, len(scored) // 5, 0) and result.missing


def test_the_cap_includes_the_scorers_calls():
    agent, trace_id = scripted_task("gpt-5.4")
    grader = Agent("grader", model=ScriptedModel(lambda messages: "Fine. " * 50, name="gpt-5.4"))

    def graded(output):
        return grader.run(output) and output == "right"

    one_grade = grader.run("right").cost_usd
    result = why(trace_id, agent, graded, max_cost=4.5 * one_grade)

    assert (result.verdict, result.stopped_by, result.forks) == ("cannot_tell", "max_cost", 4)
    assert 4 * one_grade < result.cost_usd <= 4.5 * one_grade


def test_no_fork_runs_if_one_could_exceed_the_cap(client_task, model_server):
    result = why(client_task, "app.py:answer", max_cost=1e-6)

    assert (result.stopped_by, result.forks, model_server.requests) == ("max_cost", 0, [])


def test_a_cap_is_refused_at_the_first_unpriced_call():
    agent, trace_id = scripted_task()
    with pytest.raises(CheckreinError, match="cap cannot be enforced"):
        why(trace_id, agent, max_cost=1)
    assert len(agent.model.requests) == 2


def test_a_write_never_runs_and_its_forks_are_not_failures(capsys):
    refunds, amounts = [], iter([200])

    @tool(effect="write")
    def refund(amount: int) -> str:
        """Refund an order."""
        refunds.append(amount)
        return f"Refunded {amount}"

    def respond(messages):
        last = messages[-1]
        return last["content"] if last["role"] == "tool" else ScriptedModel.call("refund", amount=next(amounts, 20))

    agent = Agent("shop", model=ScriptedModel(respond), tools=[refund])
    trace_id = recorded(agent)

    blocked = why(trace_id, agent, expected="Refunded 20")
    assert (blocked.verdict, blocked.stopped_by, blocked.blocked) == ("cannot_tell", "blocked", 6)
    assert "--stand-in refund=" in capsys.readouterr().err

    fake = {"refund": lambda amount: f"Refunded {amount}"}
    assert why(trace_id, agent, expected="Refunded 20", stand_ins=fake).step == 1
    for target in (agent, lambda question: agent.run(question)):
        with pytest.raises(CheckreinError, match="--allow refund is refused"):
            why(trace_id, target, allow=["refund"])
    assert refunds == [200]


def test_the_recorded_error_of_a_write_does_not_show_that_the_task_always_fails():
    @tool(effect="write")
    def refund() -> str:
        """Refund the order."""
        raise TimeoutError("The bank is busy.")

    def respond(messages):
        return messages[-1]["content"] if messages[-1]["role"] == "tool" else ScriptedModel.call("refund")

    agent = Agent("shop", model=ScriptedModel(respond), tools=[refund])
    trace_id = recorded(agent)

    assert why(trace_id, agent).stopped_by == "blocked"
    assert why(trace_id, agent, stand_ins={"refund": lambda: "right"}).step == 2


def test_the_setup_of_a_trial_is_needed_again():
    Path("world.py").write_text("opened = []\ndef setup(case):\n    opened.append(1)\n    yield 1\n    opened.pop()\n")
    replies, opened = iter(["wrong"]), load_target("world.py:opened")
    agent = Agent("shop", model=ScriptedModel(lambda messages: next(replies, "right" if opened else "wrong")))
    (trial,) = evaluate(agent, [{"input": "Hi", "expected": "right"}], scorers="exact", setup="world.py:setup").trials

    with pytest.raises(CheckreinError, match=r"Add --setup world.py:setup"):
        why(trial.trace_id, agent)
    assert why(trial.trace_id, agent, setup="world.py:setup").step == 1 and opened == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expected": "wrong"}, "does not fail: its exact score is 1"),
        ({"expected": None}, "Give it with --expected"),
        ({"expected": None, "scorer": "contains=wrong"}, "does not fail"),
        ({"scorer": lambda output: 0.4}, "--pass-at 0.8"),
        ({"scorer": lambda output: 0.4, "pass_at": 0.3}, "does not fail"),
        ({"scorer": Scorer("stars", lambda: 2, (1, 5)), "pass_at": 0.8}, "above 1 and at most 5"),
        ({"scorer": "max_cost=1"}, "cannot score a fork"),
        ({"scorer": lambda deps: True}, "reads `deps`"),
        ({"target": lambda question: 1 / 0}, "does not repeat the recorded task(.|\n)*ZeroDivisionError"),
    ],
)
def test_a_search_that_would_mislead_is_refused_before_any_live_call(options, message):
    agent, trace_id = scripted_task()
    with pytest.raises(CheckreinError, match=message):
        why(trace_id, **{"target": agent} | options)
    assert len(agent.model.requests) == 1


@pytest.mark.slow
def test_a_command_runs_only_the_tools_that_are_allowed(model_server):
    source = """
        import json, os, urllib.request
        messages = [{"role": "user", "content": "Hi"}]
        while True:
            body = json.dumps({"model": "gpt-5.4", "messages": messages}).encode()
            url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"Content-Type": "application/json"}
            response = urllib.request.urlopen(urllib.request.Request(url, body, headers))
            reply = json.load(response)["choices"][0]["message"]
            if not reply.get("tool_calls"):
                break
            call = reply["tool_calls"][0]
            print(call["function"]["name"], file=open("ran.txt", "a"))
            messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": "done"}]
        print(reply["content"])
    """
    Path("agent.py").write_text(textwrap.dedent(source))
    target = f"cmd:{shlex.quote(sys.executable)} -S agent.py"
    model_server.script = [calls(("search", {})), "wrong"]
    model_server.respond = lambda request: "right" if request["messages"][1:] else calls(("search", {}))
    (trial,) = evaluate(target, [{"input": "Hi", "expected": "right"}], scorers="exact").trials

    with pytest.raises(CheckreinError, match="add --allow search"):
        why(trial.trace_id, target)
    assert Path("ran.txt").read_text() == "search\n"
    assert why(trial.trace_id, target, allow=["search"]).step == 3

    model_server.respond = lambda request: calls(("delete", {}))
    with pytest.raises(CheckreinError, match="The model called delete"):
        why(trial.trace_id, target, allow=["search"])
    assert "delete" not in Path("ran.txt").read_text()
