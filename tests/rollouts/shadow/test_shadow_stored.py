"""`rollout start --shadow --target`: shadows of stored traces, scored and judged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.targets import load_target
from checkrein.rollouts import Rollouts
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.store import Store
from support.commands import CHECKREIN
from support.in_process import checkrein, checkrein_json
from support.model_server import calls, failure
from support.server import eventually
from support.traffic import register

APP = """
import json
from pathlib import Path

import openai

from checkrein import tracing
from checkrein.harness import Agent, get_prompt, tool

client = openai.OpenAI(max_retries=0)


def happened(event):
    with Path("happened.txt").open("a") as log:
        log.write(event + "\\n")
    return "done"


@tool
def refund(order: str) -> str:
    return happened("refund " + order)


def email(order: str) -> str:
    return happened("email " + order)


def ask(messages):
    return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message


def answer(question):
    with tracing.task("shop", input=question) as task:
        messages = [{"role": "system", "content": get_prompt("support@production").render()}]
        messages.append({"role": "user", "content": question})
        while (reply := ask(messages)).tool_calls:
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls:
                result = globals()[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        task.output = reply.content
        tracing.score("polite", "please" in reply.content)
        return reply.content


def continues(question):
    get_prompt("support@production")
    return client.responses.create(model="gpt-5", input=question, conversation="conv_ann").output_text


def ignores_prompts(question):
    return "Hello."


agent = Agent("shop", prompt="support@production", model="openai:gpt-4o-mini", tools=[refund])
"""
START = ["rollout", "start", "support@1.1.0", "--shadow", "--sample", "1"]


@pytest.fixture
def app(model_server, monkeypatch):
    """The candidate makes production's refund and then words it better, unless the question says otherwise."""

    def respond(request):
        system, question, *rest = (message.get("content") for message in request["messages"])
        if system not in ("Old.", "New."):
            better = "A" if question.index("please") < question.index("<answer_B") else "B"
            return json.dumps({"reason": "It is kind.", "better": better})
        if rest:
            return "Refunded, please come again." if system == "New." else "Refunded."
        strays = {
            "other": calls(("refund", {"order": "0"})),
            "mail": calls(("email", {"order": "0"})),
            "down": failure(503),
        }
        return (system == "New." and strays.get(question)) or calls(("refund", {"order": question}))

    def serve(name, *questions):
        target = load_target(f"shadowed_app.py:{name}")
        for question in questions:
            getattr(target, "run", target)(question)
        assert tracing.flush()

    model_server.respond = respond
    monkeypatch.delitem(sys.modules, "shadowed_app", raising=False)
    Path("shadowed_app.py").write_text(APP)
    return serve


def happened():
    return Path("happened.txt").read_text().splitlines()


def verdicts(status):
    return {metric["name"]: metric["verdict"] for metric in status["shadow"]["metrics"]}


@pytest.mark.slow
def test_past_traces_of_an_agent_are_shadowed_scored_and_judged_once(backend, app, model_server, monkeypatch):
    monkeypatch.setenv("CHECKREIN_JUDGE__MODEL", "openai:gpt-4o-mini")
    register()
    app("agent", *map(str, range(1, 13)), "other")
    flags = ["--target", "shadowed_app.py:agent", "--since", "1h", "--scorer", "regex=please", "--judge", "helpfulness"]
    status = checkrein_json(*START, *flags)
    assert (len(happened()), "refund 0" in happened()) == (13, False)
    assert (status["shadow"]["left_out"], status["shadow"]["same_calls"]) == ({"unrecorded_write": 1}, 12)
    assert list(verdicts(status)) == ["regex", "wins by helpfulness", "completed", "cost", "latency", "tool calls"]
    assert [verdicts(status)[name] for name in ("regex", "wins by helpfulness")] == ["better"] * 2
    spent = checkrein_json("cost", "--where", "purpose=shadow", "--where", "purpose=judge")["total"]["cost_usd"]
    assert status["spent_usd"] == pytest.approx(spent)
    asked = len(model_server.requests)
    assert "Write tools held back: refund (1)" in checkrein("rollout", "shadow", "support", *flags).stdout
    assert len(model_server.requests) == asked


def test_another_framework_is_shadowed_with_its_writes_held_and_its_own_scores(app):
    register()
    app("answer", "1", "2", "other", "down")
    status = checkrein_json(*START, "--target", "shadowed_app.py:answer", "--since", "1h", "--metric", "polite")
    assert len(happened()) == 4
    assert (status["shadow"]["compared"], status["shadow"]["left_out"]) == (2, {"unrecorded_write": 1, "outage": 1})
    assert [(g["name"], g["baseline"], g["candidate"]) for g in status["guards"]] == [
        ("failures", 0, 0),
        ("polite", 1, 0),
    ]


def test_a_tool_that_is_not_wrapped_runs_only_when_allowed_and_a_write_never(app):
    register()
    app("answer", "mail", "other")
    flags = ["--target", "shadowed_app.py:answer", "--since", "1h"]
    assert "--allow email" in checkrein(*START, *flags, status=2).stderr
    assert len(happened()) == 2
    status = checkrein_json("rollout", "status", "support")
    assert status["state"] == "finished" and "--allow email" in status["reason"]
    checkrein(*START, *flags, "--allow", "email", "--allow", "refund")
    assert happened()[2:] == ["email 0"]


@pytest.mark.both_engines
def test_a_trace_with_no_text_is_left_out(app):
    register()
    app("agent", "1")
    use(Store).prune(PruneRequest(trace_ids=[checkrein_json("sql", "FROM traces")[0]["trace_id"]], content_only=True))
    status = checkrein_json(*START, "--target", "shadowed_app.py:agent", "--since", "1h")
    assert status["shadow"]["left_out"] == {"no_input": 1}


@pytest.mark.parametrize(
    ("flags", "message", "has_started"),
    [
        (["--since", "1h"], "--target", False),
        (["--scorer", "exact"], "live tasks have neither", False),
        (["--judge", "helpfulness"], "has no model", False),
        (["--target", "shadowed_app.py:agent", "--allow", "refund"], "No write tool runs in shadow", False),
        (["--target", "shadowed_app.py:ignores_prompts", "--since", "1h"], "never asked for the prompt", True),
        (["--target", "shadowed_app.py:continues", "--since", "1h"], "stored conversation conv_ann", True),
    ],
)
def test_a_mistake_in_the_set_up_is_named_and_makes_no_pair(app, flags, message, has_started):
    register()
    app("agent", "1")
    assert message in checkrein(*START, *flags, status=2).stderr
    ended = [(s.rollout.state, s.latest.units, message in s.reason) for s in use(Rollouts).statuses()]
    assert ended == [("finished", 0, True)] * has_started


@pytest.mark.slow
def test_a_process_of_its_own_shadows_traces_as_they_arrive(app):
    register()
    app("answer", "before")
    command = [CHECKREIN, *START, "--pairs", "2", "--target", "shadowed_app.py:answer", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as shadowing:
        try:
            eventually(lambda: use(Rollouts).statuses())
            app("answer", "1", "2")
            status = json.loads(shadowing.communicate(timeout=200)[0])
        finally:
            shadowing.kill()
    assert (status["state"], status["shadow"]["same_calls"], len(happened())) == ("finished", 2, 3)


CHECKS = """
from pathlib import Path


def rating(output):
    if "please" in output and Path("outage").exists():
        raise ConnectionError
    return 2 if "please" in output else 5
"""


def rated(app, monkeypatch, metric):
    monkeypatch.delitem(sys.modules, "checks", raising=False)
    Path("checks.py").write_text(CHECKS)
    register()
    app("agent", "1", "2")
    flags = ["--target", "shadowed_app.py:agent", "--since", "1h", "--scorer", "checks.py:rating"]
    return checkrein_json(*START, *flags, "--metric", metric)


def test_a_score_outside_its_range_is_unknown_and_never_safe(app, monkeypatch):
    status = rated(app, monkeypatch, "rating")
    assert status["guards"][1]["verdict"] == "unknown"
    assert "2 of 2 pairs have a score outside 0..1" in status["reason"]


def test_a_scorer_that_failed_is_retried(app, monkeypatch):
    Path("outage").touch()
    assert rated(app, monkeypatch, "rating=1..5")["guards"][1]["units"] == 0
    Path("outage").unlink()
    guard = checkrein_json("rollout", "shadow", "support", "--scorer", "checks.py:rating")["guards"][1]
    assert (guard["units"], guard["baseline"], guard["candidate"]) == (2, 0, 0.75)


def test_the_lowest_grade_of_a_declared_range_is_not_shown_as_100_percent(app, monkeypatch):
    monkeypatch.delitem(sys.modules, "checks", raising=False)
    Path("checks.py").write_text(
        "from checkrein.evals import Scorer\ngrade = Scorer('grade', lambda output: 1, (1, 5))"
    )
    register()
    app("agent", "1", "2")
    shown = checkrein(
        *START, "--target", "shadowed_app.py:agent", "--since", "1h", "--scorer", "checks.py:grade"
    ).stdout
    (row,) = [line for line in shown.splitlines() if line.strip().startswith("grade")]
    assert "%" not in row
