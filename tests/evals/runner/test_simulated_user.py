"""A model plays the user of a case that has a goal."""

import asyncio
import sys
from pathlib import Path

import openai
import pytest

from checkrein.core import CheckreinError
from checkrein.evals import compare, evaluate, load_run, score_run
from checkrein.evals.datasets import load_dataset
from checkrein.harness import Agent, ScriptedModel
from checkrein.tracing.store import load_trace
from support.in_process import checkrein, checkrein_json
from support.judging import grade, parts
from support.model_server import failure

CASE = {"id": "refund", "goal": "Get a refund for order 7."}
CALL_USD = {messages: messages * 100 * 0.15e-6 + 20 * 0.6e-6 for messages in (2, 4, 6)}  # of gpt-4o-mini
CONVERSATION = [("I want my money back.", "Which order?"), ("Order 7.", "Refunded order 7.")]


def clerk(message, history):
    return "Refunded order 7." if "7" in message and history else "Which order?"


def customer(request):
    heard = request["messages"][-1]["content"]
    return "[GOAL MET]" if "Refunded" in heard else "Order 7." if "Which" in heard else "I want my money back."


def said(trial):
    return [(turn["input"], turn["output"]) for turn in trial.turns]


@pytest.fixture
def user(model_server, monkeypatch):
    monkeypatch.setenv("CHECKREIN_SIMULATED_USER__MODEL", "openai:gpt-4o-mini")
    model_server.respond = customer
    return model_server


def test_the_user_talks_until_the_goal_is_met_and_is_billed_apart(backend, user):
    model = ScriptedModel(["Which order?", "Refunded order 7."], name="gpt-4o")
    run = evaluate(Agent("shop", instructions="Help.", model=model), [CASE], name="r")

    (trial,) = run.trials
    assert (said(trial), trial.ending, trial.scores) == (CONVERSATION, "goal_met", {"goal_met": 1})
    assert [message["content"] for message in model.requests[1].messages] == ["Help.", *CONVERSATION[0], "Order 7."]
    assert CASE["goal"] in user.requests[0]["messages"][0]["content"]
    trace = load_trace(trial.trace_id)
    assert (trace.input, len(trace.model_calls)) == ([asked for asked, _ in CONVERSATION], 2)
    assert trial.cost_usd == pytest.approx(trace.priced_usd)
    spent = pytest.approx(sum(CALL_USD.values()))
    report = checkrein_json("cost", "--run", "r")
    assert report["total"]["cost_usd"] == pytest.approx(trial.cost_usd)
    assert [(each["key"], each["cost_usd"]) for each in report["apart"]] == [("simulated_user", spent)]
    run.save("r.json")
    assert trial.user_cost_usd == spent and load_run("r.json").to_dict()["user_cost"]["total_usd"] == spent
    assert "Simulated user's cost, counted apart: $0.000216" in str(run) and "met the goal in 1 trial" in str(run)


def test_a_case_sets_the_persona_the_opening_and_the_limit_of_turns(user):
    case = CASE | {"Persona": "Terse. Says {{ no }}.", "opening": "Hi", "Max Turns": "3"}
    (trial,) = evaluate(lambda message, history: "Which order?", [case]).trials

    assert (trial.input, trial.ending) == (["Hi", "Order 7.", "Order 7."], "turn_limit")
    assert (trial.scores, trial.reasons) == ({"goal_met": 0}, {"goal_met": "the turns ran out"})
    assert "Terse. Says {{ no }}." in user.requests[0]["messages"][0]["content"]
    assert evaluate(clerk, [CASE | {"max_turns": 2}]).trials[0].ending == "goal_met"  # by the last answer allowed


def test_a_user_who_gives_up_is_a_result(user):
    user.script = ["I will not give up: refund me.", "Forget it. [give up]"]
    (trial,) = evaluate(clerk, [CASE]).trials
    assert (trial.outcome, trial.ending, trial.scores, len(trial.turns)) == ("completed", "gave_up", {"goal_met": 0}, 1)


@pytest.mark.parametrize(
    "script", [["Hi", failure(400, "too long")], ["Hi", "[GOAL MET] or [GIVE UP]"], ["[GOAL MET]"]], ids=str
)
def test_a_failure_of_the_user_is_a_missing_result_that_a_resume_fills(user, script):
    user.script = list(script)
    (trial,) = evaluate(clerk, [CASE], name="r").trials
    assert (trial.outcome, trial.scores) == ("missing", {"goal_met": None})
    assert trial.error.startswith("The simulated user failed: ")
    assert evaluate(clerk, [CASE], name="r", resume=True).scores["goal_met"].mean == 1


def test_a_failure_of_the_target_keeps_the_conversation(user):
    (trial,) = evaluate(lambda message, history: 1 / 0 if history else "Which order?", [CASE]).trials
    assert (trial.outcome, trial.scores) == ("failed", {"goal_met": 0})
    assert said(trial) == [CONVERSATION[0], ("Order 7.", None)]


def test_scorers_and_the_judge_see_the_whole_conversation(user):
    run = evaluate(clerk, [CASE], scorers=lambda trial: said(trial) == CONVERSATION)
    assert run.scores["lambda"].mean == 1

    user.script = [grade(5)]
    assert score_run(run, ["judge:helpfulness=openai:gpt-4o", "goal_met"]).scores["goal_met"].mean == 1
    assert parts(user.requests[-1]) == {
        "request": "The user's goal in this conversation: Get a refund for order 7.",
        "steps": "user: I want my money back.\nassistant: Which order?\nuser: Order 7.",
        "answer": "Refunded order 7.",
    }


def test_the_user_talks_to_a_command_that_never_sees_the_goal(user, monkeypatch):
    monkeypatch.setenv("CHECKREIN_SPAN_WAIT_SECONDS", "0")
    Path("clerk.py").write_text(
        "import json, sys\n"
        "assert 'Get a refund' not in (case := sys.stdin.read())\n"
        "print('Refunded order 7.' if len(json.loads(case).get('history', [])) == 2 else 'Which order?')"
    )
    Path("goals.csv").write_text(f"goal\n{CASE['goal']}\n")
    checkrein("eval", f"cmd:{sys.executable} clerk.py", "--dataset", "goals.csv", "--run", "r")
    (trial,) = load_run("r").trials
    assert (said(trial), trial.ending) == (CONVERSATION, "goal_met")


def test_the_users_time_is_not_the_targets(user):
    class SlowUser(ScriptedModel):
        async def complete(self, request):
            await asyncio.sleep(0 if self.requests else 1.5)
            return await super().complete(request)

    async def quick(message, history):
        return "Done."

    model = SlowUser(["Hi", "[GOAL MET]"])
    (trial,) = evaluate(quick, [CASE], user_model=model, timeout=1, scorers="max_latency=1").trials
    assert (trial.outcome, trial.scores) == ("completed", {"max_latency": 1})


def test_the_model_under_test_does_not_replace_the_users(user):
    def agent(message, history):
        openai.OpenAI().chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": message}])
        return clerk(message, history)

    evaluate(agent, [CASE], model="gpt-4.1", params={"seed": 1})
    assert {(request["model"], request.get("seed")) for request in user.requests} == {
        ("gpt-4.1", 1),
        ("gpt-4o-mini", None),
    }


def test_the_users_cost_counts_toward_the_cap(user):
    run = evaluate(clerk, [CASE], repeats=10, max_cost=sum(CALL_USD.values()) * 2.5)
    assert [trial.outcome for trial in run.trials].count("completed") == 2


def test_what_cannot_work_is_refused_before_any_call(model_server):
    with pytest.raises(CheckreinError, match="--user-model"):
        evaluate(clerk, [CASE])
    with pytest.raises(CheckreinError, match="parameter `history`"):
        evaluate(lambda message: "", [CASE], user_model="openai:gpt-4o-mini")
    with pytest.raises(CheckreinError, match="item 1: 'max_turns' is 'many'"):
        evaluate(clerk, [CASE | {"max_turns": "many"}], user_model="openai:gpt-4o-mini")
    with pytest.raises(CheckreinError, match=r"no case to play.*`opening`"):
        evaluate(clerk, [CASE | {"input": "Hi"}], user_model="openai:gpt-4o-mini")
    assert not model_server.requests and checkrein_json("runs") == []


def test_a_run_is_not_resumed_with_another_user(user):
    evaluate(clerk, [CASE], name="r")
    with pytest.raises(CheckreinError, match="exists already, with another"):
        evaluate(clerk, [CASE], name="r", resume=True, user_model="openai:gpt-4o")


def test_runs_are_compared_only_if_they_had_the_same_user(user):
    old, new = evaluate(clerk, [CASE], name="old"), evaluate(clerk, [CASE], name="new")
    assert "counted apart: $0.000216 in old and $0.000216 in new." in " ".join(str(compare(old, new)).split())
    user.requests.clear()
    with pytest.raises(CheckreinError, match="same --user-model"):
        evaluate(clerk, [CASE], baseline=old, user_model="openai:gpt-4o")
    assert not user.requests
    with pytest.raises(CheckreinError, match="same --user-model"):
        compare(old, evaluate(clerk, [CASE], user_model="openai:gpt-4o"))


def test_a_goal_beside_an_input_stays_metadata_and_keeps_its_hash():
    (case,) = load_dataset([{"input": "Hi", "goal": "refund"}])
    assert (case.goal, case.metadata, case.id, case.hash) == (None, {"goal": "refund"}, "893ecedb", "b9f2f32c308f4a19")
    assert len({case.hash for case in load_dataset([{"goal": "a"}, {"goal": "b"}])}) == 2


def test_a_goal_is_redacted_and_pruned(user):
    Path("checkrein.toml").write_text("[privacy]\ncapture_content = false\n")
    assert evaluate(clerk, [CASE]).trials[0].goal is None
    Path("checkrein.toml").unlink()
    run = evaluate(clerk, [CASE | {"user": "u1"}], name="r")
    assert run.trials[0].goal == CASE["goal"]
    checkrein("prune", "--user", "u1", "--yes")
    assert load_run("r").trials[0].goal is None
    with pytest.raises(CheckreinError):
        load_trace(run.trials[0].user_trace_ids[0])


@pytest.mark.slow
def test_a_real_model_holds_a_conversation(local_model, monkeypatch):
    monkeypatch.setenv("CHECKREIN_SIMULATED_USER__PARAMS", '{"temperature": 0, "max_tokens": 150}')
    answers = ["Which city are you flying to?", "Your flight is booked."]
    case = {"goal": "Book a flight to Paris.", "max_turns": 2}
    run = evaluate(lambda message, history: answers[len(history) // 2], [case], user_model=local_model)

    (trial,) = run.trials
    assert (trial.outcome, [turn["output"] for turn in trial.turns]) == ("completed", answers)
    calls = [load_trace(trace_id).model_calls[0] for trace_id in trial.user_trace_ids]
    assert [call.output_messages[0]["content"].strip() for call in calls[:2]] == trial.input
    assert [call.input_messages[-1]["content"] for call in calls[1:]] == answers
    (apart,) = checkrein_json("cost", "--run", run.name)["apart"]
    assert apart["output_tokens"] == sum(call.usage.output_tokens for call in calls) > 0
    assert "counted apart: unpriced" in str(run)
