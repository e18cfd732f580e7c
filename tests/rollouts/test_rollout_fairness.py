"""A rollout judges only what it tested, blames the candidate only for its own errors, and names them."""

import contextlib
import dataclasses
import sys
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.core.targets import load_target
from checkrein.harness import Agent, ScriptedModel, get_prompt
from checkrein.harness.shadow import ShadowLog, ShadowPair, shadows
from checkrein.rollouts import TASKS_TO_INSPECT, RolloutPlan, Rollouts
from checkrein.versions import Prompt, PromptRegistry, Traffic, assign
from support.in_process import checkrein, checkrein_json
from support.spans import trace_id
from support.traffic import register

QUICK = {"shares": [0.5], "margin": 0.9, "skip": ["latency", "cost"]}  # so that equal versions are promoted soon
CHANGES = {"model": {"model": "openai:gpt-4.1"}, "params": {"params": {"temperature": 0.9}}}


def versions(change):
    old = Prompt("support", "1.0.0", "Help.", model="openai:gpt-4o-mini", params={"temperature": 0})
    for prompt in (old, dataclasses.replace(old, version="1.1.0", **CHANGES[change])):
        use(PromptRegistry).add(prompt)
    use(PromptRegistry).label("support@1.0.0", "production")


def canary(answer, **plan):
    status = use(Rollouts).start("support@1.1.0", RolloutPlan(**QUICK | plan))
    for _ in range(20):
        for _ in range(20):
            answer("Hi")
        assert tracing.flush()
        if (status := use(Rollouts).check("support")).rollout.state != "running":
            break
    return status


@pytest.fixture
def openai_agent(model_server):
    """An agent on the plain client under a real instrumentation. `choose(prompt)` gives its call's settings."""
    import openai
    from openinference.instrumentation.openai import OpenAIInstrumentor

    tracing.init()
    OpenAIInstrumentor().instrument()
    client = openai.OpenAI()

    def make(choose):
        @tracing.task("support")
        def answer(question):
            settings = choose(get_prompt("support@production"))
            return client.chat.completions.create(messages=[{"role": "user", "content": question}], **settings).id

        return answer

    yield make
    OpenAIInstrumentor().uninstrument()


def own_settings(_):
    return {"model": "gpt-4o-mini", "temperature": 0}


@pytest.mark.parametrize(
    ("change", "margin", "words"),
    [
        ("model", 0.9, "names the model gpt-4.1, but the agent calls gpt-4o-mini"),
        ("params", 0.9, "sets temperature to 0.9"),
        ("model", 0.01, "names the model gpt-4.1"),
    ],
    ids=["model", "params", "long before a promotion"],
)
def test_a_canary_whose_change_reaches_no_call_ends_with_the_reason(openai_agent, change, margin, words):
    versions(change)
    status = canary(openai_agent(own_settings), margin=margin)
    assert (status.rollout.state, get_prompt("support@production").version) == ("finished", "1.0.0")
    assert words in status.reason


@pytest.mark.parametrize(
    "choose",
    [
        lambda prompt: {"model": prompt.model_name, **prompt.params},
        lambda prompt: {"model": {"gpt-4.1": "large", "gpt-4o-mini": "small"}[prompt.model_name]},
    ],
    ids=["passed on", "an alias"],
)
def test_a_canary_whose_model_is_called_is_promoted(openai_agent, choose):
    versions("model")
    status = canary(openai_agent(choose))
    assert status.rollout.state == "promoted" and "do not record" not in status.reason


def test_a_promotion_says_what_the_traces_could_not_confirm():
    versions("model")
    status = canary(tracing.task("support")(lambda _: get_prompt("support@production").model))
    assert status.rollout.state == "promoted" and "do not record which model" in status.reason


def test_a_live_shadow_of_an_agent_that_overrides_the_model_ends_with_the_reason():
    versions("model")
    use(Rollouts).start("support@1.1.0", RolloutPlan(mode="shadow", sample=1))
    agent = Agent("shop", prompt="support@production", model=ScriptedModel(lambda _: "Done.", name="gpt-4o-mini"))
    for tasks, state in ((1, "running"), (TASKS_TO_INSPECT - 1, "finished")):
        for _ in range(tasks):
            agent.run("Hi")
        assert shadows.wait(120)
        status = use(Rollouts).check("support")
        assert status.rollout.state == state and "names the model gpt-4.1" in status.reason


APP = '''
import openai

from checkrein import tracing
from checkrein.harness import get_prompt, tool


class Order:
    total = 20


@tool(effect="read")
def look():
    """Its result cannot be rebuilt from a trace."""
    return Order()


@tracing.task("support")
def totals(question):
    get_prompt("support@production")
    return look().total


@tracing.task("support")
def breaks(question):
    return {"Old.": "Done."}[get_prompt("support@production").render()]


def needs_more(question, database):
    return breaks(question)


@tracing.task("support")
def own_model(question):
    messages = [{"role": "system", "content": get_prompt("support@production").render()}]
    return openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages).id
'''


def shadow(served, tasks, target=None, status=0):
    sys.modules.pop("fair_app", None)
    Path("fair_app.py").write_text(APP)
    for _ in range(tasks):
        load_target(f"fair_app.py:{served}")("Hi")
    assert tracing.flush()
    flags = ["--shadow", "--sample", "1", "--since", "1h", "--target", f"fair_app.py:{target or served}"]
    checkrein("rollout", "start", "support@1.1.0", *flags, status=status)
    return checkrein_json("rollout", "status", "support")


def test_a_shadow_of_a_few_stored_traces_ends_when_its_model_is_ignored(model_server):
    versions("model")
    status = shadow("own_model", 3)
    assert status["state"] == "finished" and "names the model gpt-4.1" in status["reason"]


def test_an_error_that_running_in_shadow_causes_does_not_count():
    register()
    status = shadow("totals", 12)
    assert (status["state"], status["units"], status["shadow"]["left_out"]) == ("running", 0, {"shadow_fault": 12})
    assert "Errors: AttributeError (12)" in checkrein("rollout", "status", "support").stdout


def test_a_target_that_fails_before_it_asks_for_the_prompt_is_refused():
    register()
    status = shadow("breaks", 12, target="needs_more", status=2)
    assert (status["state"], status["units"]) == ("finished", 0) and "failed first, with TypeError" in status["reason"]


def test_a_shadows_rollback_names_the_errors():
    register()
    status = shadow("breaks", 12)
    assert status["state"] == "rolled_back" and "Errors: KeyError (12)" in status["reason"]
    assert "KeyError" in checkrein("trace", status["reason"].split()[-1].strip("`.")).stdout


@pytest.mark.both_engines
def test_a_canarys_rollback_names_the_errors():
    def answer(question):
        with contextlib.suppress(KeyError), tracing.task("support"):
            {"Old.": "Done."}[get_prompt("support@production").render()]

    register()
    status = canary(answer, margin=0.05)
    assert status.rollout.state == "rolled_back" and "Errors: KeyError (" in status.reason
    assert "KeyError" in checkrein("trace", status.reason.split()[-1].strip("`.")).stdout


def test_only_assignments_that_the_rollout_could_have_made_are_kept():
    register()
    rollout = use(Rollouts).start("support@1.1.0", RolloutPlan(shares=[0.3, 0.6])).rollout
    shares = [assign(dataclasses.replace(rollout, share=s), trace_id(n), None, None) for n, s in enumerate((1e-9, 0.6))]
    true = assign(rollout, trace_id(2), None, None)
    use(Traffic).record([*shares, dataclasses.replace(true, canary=not true.canary)])
    assert use(Rollouts).check("support").latest.tasks == 0
    use(Traffic).record([true])
    assert use(Rollouts).check("support").latest.tasks == 1


def test_an_agents_key_reports_a_pair_once_and_with_a_possible_cost(server, monkeypatch):
    server.connect(monkeypatch)
    register()
    rollout = use(Rollouts).start("support@1.1.0", RolloutPlan(mode="shadow")).rollout.id
    server.connect(monkeypatch, "ingest")
    use(ShadowLog).claim(rollout, trace_id(1), "u")
    with pytest.raises(CheckreinError, match="cannot have cost"):
        use(ShadowLog).save_pair(rollout, ShadowPair(trace_id(1), spent_usd=-5))
    for usd in (1, 2):
        use(ShadowLog).save_pair(rollout, ShadowPair(trace_id(1), spent_usd=usd))
    server.connect(monkeypatch)
    assert use(ShadowLog).totals(rollout).spent_usd == 1
