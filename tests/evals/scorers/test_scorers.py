import asyncio
import json
from pathlib import Path

import pytest

from checkrein.core.errors import CheckreinError
from checkrein.evals import Case, Scorer, evaluate, score_run
from checkrein.evals.runs import Trial
from checkrein.evals.scorers import score_trial, scorers_named
from checkrein.harness import Agent, ScriptedModel, tool
from checkrein.tracing.store import load_trace

SCHEMA = {"type": "object", "required": ["a"], "properties": {"a": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("scorer", "output", "expected", "score"),
    [
        ("exact", " Paris\n", "Paris", 1),
        ("exact", "paris", "Paris", 0),
        ("exact", "7", "007", 0),
        ("exact", "1.0", "1", 0),
        ("exact", 4, "4", 1),
        ("exact", {"b": 1, "a": 2}, {"a": 2, "b": 1}, 1),
        ("contains", "It is PARIS.", "Paris", 1),
        ("contains", "Paris", ["Paris", "France"], 0),
        ("contains", None, "null", 0),
        ("contains", "anything", " ", None),
        ("contains=sorry", "Sorry!", None, 1),
        ("regex", "order A-17", r"A-\d+", 1),
        ("regex", "a", "(", None),
        (r"regex=^\d+=$", "12=", None, 1),
        ("numeric", "3 boxes cost $1,234.50.", "1234.5", 1),
        ("numeric", "It fell to -$5", -5, 1),
        ("numeric", "pages 3-4", 4, 1),
        ("numeric", "about .5", "#### 0.5", 1),
        ("numeric", 0.1 + 0.2, 0.3, 1),
        ("numeric", "1e3", 1000, 1),
        ("numeric", "12345678901", "12345678902", 0),
        ("numeric", "no idea", 4, 0),
        ("numeric", "4", "four", None),
        ("numeric=0.1", "3.2", 3.1, 1),
        ("numeric=5%", "106", 100, 0),
        ("json_match", 'Here:\n```json\n{"b": [1.0], "a": null}\n```', '{"a": null, "b": [1]}', 1),
        ("json_match", '{"a": true}', {"a": 1}, 0),
        ("json_match", '{"a": 1, "b": 2}', {"a": 1}, 0),
        ("json_match=subset", '{"a": {"x": 1, "y": 2}, "b": 2}', {"a": {"x": 1}}, 1),
        ("json_match", "{oops", {"a": 1}, 0),
        ("json_match", "{}", "{oops", None),
        ("json_schema", '{"a": "1"}', SCHEMA, 0),
        ("json_schema=schema.json", {"a": 1}, None, 1),
        ("json_schema=schema.json", "a: 1", None, 0),
        (lambda input, output: (input == output, "why"), "in", None, 1),
        (lambda output: "0.5", "a", None, None),
        (lambda output: float("nan"), "a", None, None),
        (lambda output: 1 / 0, "a", None, None),
        (Scorer("stars", lambda: 6, range=(1, 5)), "a", None, None),
    ],
)
def test_a_scorer_scores_an_answer(scorer, output, expected, score):
    Path("schema.json").write_text(json.dumps(SCHEMA))
    trial = Trial("c", 0, {}, input="in", output=output, expected=expected)
    marked = asyncio.run(score_trial(trial, scorers_named(scorer), Case("c", "in", expected), None))
    assert list(marked.scores.values()) == [score]
    assert score is not None or marked.reasons


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        ("exakt", "The built-in scorers"),
        ("exact=1", "takes no setting"),
        ("max_steps", "max_steps=6"),
        ("numeric=-1", "needs a number"),
        ("regex=(", "not a regular expression"),
        ("json_schema=none.json", "No such file"),
        ("tool_calls=sorted", "=ordered"),
        (lambda answer: 1, "takes `answer`"),
    ],
)
def test_a_bad_scorer_is_refused(scorer, message):
    with pytest.raises(CheckreinError, match=message):
        scorers_named(scorer)


@tool(effect="read")
def find(id: int, deep: bool = False) -> str:
    return "found"


@tool(effect="read")
def tell() -> str:
    return "told"


def three_calls(messages):
    lines = [ScriptedModel.call("find", id=1, deep=True), ScriptedModel.call("find", id=2), ScriptedModel.call("tell")]
    return [*lines, "done"][sum(message["role"] == "tool" for message in messages)]


def test_expected_tool_calls_in_any_order_in_order_and_exactly():
    one, two = ({"name": "find", "arguments": {"id": id}} for id in (1, 2))
    wanted = [
        ([one, two, "tell"], [1, 1, 1]),
        ("find, tell", [1, 1, 0]),
        (json.dumps(["find", one]), [1, 0, 0]),
        ([one, one], [0, 0, 0]),
        ([], [0, 0, 0]),
        ([{"tool": "find"}], [None] * 3),
    ]
    agent = Agent("a", model=ScriptedModel(three_calls), tools=[find, tell])
    cases = [{"input": "go", "expected_tools": calls} for calls, _ in wanted]
    run = evaluate(agent, cases, scorers=["tool_calls", "tool_calls=ordered", "tool_calls=exact"])
    assert [list(trial.scores.values()) for trial in run.trials] == [scores for _, scores in wanted]


@pytest.mark.parametrize(("model", "within_zero", "within_dollar"), [("gpt-4o", 0, 1), ("no-such-model", None, None)])
def test_limits_on_steps_cost_and_latency(model, within_zero, within_dollar):
    agent = Agent("a", model=ScriptedModel(three_calls, name=model), tools=[find, tell])
    scores = {"max_steps=6": 0, "max_steps=7": 1, "max_cost=0": within_zero, "max_cost=$1": within_dollar}
    scores |= {"max_latency=0": 0, "max_latency=600s": 1}
    assert evaluate(agent, [{"input": "go"}], scorers=scores).trials[0].scores == scores


def test_a_scorers_own_model_calls_are_billed_separately():
    agent = Agent("a", model=ScriptedModel(lambda messages: "yes", name="gpt-4o"))

    async def asks_a_model(output):
        verdict = await agent.arun(output)
        return verdict.output == "yes", verdict.trace_id

    [trial] = evaluate(agent, [{"input": "go"}], scorers=asks_a_model).trials
    assert load_trace(trial.reasons["asks_a_model"]).top.facts["purpose"] == "judge"
    assert trial.cost_usd == pytest.approx(load_trace(trial.trace_id).cost_usd)


def test_a_run_is_scored_again_without_its_agent():
    model = ScriptedModel(["It is 4.", ValueError("crash")])
    cases = [{"input": "2+2", "expected": "4", "user": "u1"}, {"input": "3+3", "expected": "6"}]
    run = evaluate(Agent("a", model=model), cases, scorers=["exact", Scorer("mine", lambda: 1 / 0)], concurrency=1)
    assert "No mine score for 1 trial: The scorer failed: ZeroDivisionError" in str(run)

    again = score_run(run, ["numeric", "max_steps=1", Scorer("mine", lambda case: case.user == "u1")])
    scores = {"exact": 0, "mine": 1, "numeric": 1, "max_steps": 1}
    assert again.info.scores == list(scores)
    assert [trial.scores for trial in again.trials] == [scores, dict.fromkeys(scores, 0)]
    assert load_trace(again.trials[0].trace_id).scores == scores
    assert len(model.requests) == 2 and "mine" not in again.trials[0].reasons
    with pytest.raises(CheckreinError, match="`deps`, which the run 'a' does not store"):
        score_run(run, lambda deps: 1)


def test_a_scorer_that_fails_everywhere_erases_no_score():
    run = evaluate(str, [{"input": "Hi"}], scorers=Scorer("mine", lambda: 1))
    with pytest.raises(CheckreinError, match=r"left as it was.*ZeroDivisionError"):
        score_run(run, Scorer("mine", lambda: 1 / 0))
    assert score_run(run, "completed").trials[0].scores == {"mine": 1, "completed": 1}
