"""A case's own assertions. tests/promptfoo checks the meaning of each kind against promptfoo."""

from pathlib import Path

import pytest

from checkrein.core import CheckreinError
from checkrein.evals import compare, evaluate, score_run
from checkrein.evals.datasets import load_dataset
from checkrein.harness import Agent, ScriptedModel
from support.in_process import checkrein, checkrein_json
from support.judging import grade, parts
from support.model_server import failure


def echo(text):
    return text


def results(run):
    return [(trial.scores["assertions"], trial.reasons.get("assertions")) for trial in run.trials]


def test_each_case_has_its_own_checks_and_the_reason_names_those_that_failed(backend):
    Path("cases.csv").write_text(
        "input,assert\nin Paris,contains: Paris\n{{ x }},not-contains: {{\n"
        'in paris,"[""contains: Paris"", ""is-json""]"\n'
    )
    run = evaluate(echo, "cases.csv", name="r")
    assert run.info.scores == ["assertions"] and all(not trial.metadata for trial in run.trials)
    assert results(run) == [
        (1, None),
        (0, 'not-contains "{{" failed'),
        (0, 'contains "Paris" failed; is-json failed (no JSON)'),
    ]
    assert """answered 'in paris': contains "Paris" failed;""" in str(run)
    assert results(score_run("r", "assertions")) == results(run)
    checkrein("eval", "textwrap:dedent", "--dataset", "cases.csv", "--floor", "assertions=0.5", status=1)


def test_an_edited_assertion_makes_another_case():
    hashes = {load_dataset([{"input": "Hi", "assert": given}]).hash for given in ("contains: a", "contains: b", None)}
    assert len(hashes) == 3


def test_a_case_with_only_an_expected_answer_does_not_pass_the_assertions():
    run = evaluate(echo, [{"input": "a", "assert": "contains: a"}, {"input": "b", "expected": "c"}, {"input": "d"}])
    assert [trial.scores for trial in run.trials] == [
        {"assertions": 1, "exact": None},
        {"assertions": None, "exact": 0},
        {"assertions": 1, "exact": None},
    ]


def test_an_unknown_cost_gives_no_score_unless_another_assertion_decides():
    cheap = {"type": "cost", "threshold": 0.01}
    cases = [{"input": "a", "assert": each} for each in ([cheap], [cheap, "contains: z"], ["not-cost(0.01)"])]
    cases.append({"input": "a", "assert": {"type": "assert-set", "threshold": 0.5, "assert": [cheap, "contains: a"]}})
    for model, scores in {"gpt-4o": [1, 0, 0, 1], "unpriced": [None, 0, None, 1]}.items():
        run = evaluate(Agent("a", model=ScriptedModel(lambda messages: "a", name=model)), cases)
        assert [score for score, _ in results(run)] == scores


def test_a_rubric_is_graded_by_the_judge_and_billed_apart(model_server, monkeypatch):
    monkeypatch.setenv("CHECKREIN_JUDGE__MODEL", "openai:gpt-4o-mini")
    rude = {"type": "not-llm-rubric", "value": "Is rude", "provider": "openai:chat:gpt-4o"}
    cases = [{"input": "Hi", "assert": each} for each in ('llm-rubric: Says "{{ hi }}" 100%', rude, rude)]
    model_server.script = [grade(1), grade(1, "It swears."), failure(400)]
    run = evaluate(echo, cases, concurrency=1, name="r")

    assert results(run)[:2] == [(1, None), (0, 'not-llm-rubric "Is rude" failed (It swears.)')]
    assert results(run)[2][0] is None  # a judge that fails does not pass a `not-`
    first = model_server.requests[0]
    assert 'Says "{{ hi }}" 100%' in first["messages"][0]["content"] and parts(first)["answer"] == "Hi"
    assert [request["model"] for request in model_server.requests] == ["gpt-4o-mini", "gpt-4o", "gpt-4o"]
    assert [group["key"] for group in checkrein_json("cost", "--run", "r")["apart"]] == ["judge"]

    model_server.respond = lambda request: grade(1)
    monkeypatch.setenv("CHECKREIN_JUDGE__MODEL", "openai:gpt-4.1")
    other = evaluate(echo, cases)
    with pytest.raises(CheckreinError, match="checkrein score r --scorer assertions"):
        compare(run, other)
    assert compare(score_run("r", "assertions"), other).cases == 3


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        ("is polite", "'is polite' is not an assertion"),
        ("llm-rubric: Is polite", "has no model"),
        ({"type": "is-json", "value": {"type": "thing"}}, "not a JSON schema"),
        ({"type": "is-json", "value": {"format": "hostname"}}, "the format 'hostname'"),
        ({"type": "word-count", "value": {"most": 3}}, "word-count needs a number"),
    ],
)
def test_an_assertion_that_cannot_be_applied_is_refused_before_the_target_runs(assertion, message):
    asked = []
    with pytest.raises(CheckreinError, match=message):
        evaluate(asked.append, [{"input": "Hi"}, {"input": "Bye", "assert": [assertion]}])
    assert not asked


@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("date-time", "2024-01-31T10:00:00Z", "2024-02-31T10:00:00Z"),
        ("uri", "urn:a:b", "a b"),
        ("date", "2024-01-31", "x"),
    ],
)
def test_a_schemas_formats_are_checked(format, good, bad):
    check = {"type": "is-json", "value": {"format": format}}
    run = evaluate(echo, [{"input": f'"{text}"', "assert": check} for text in (good, bad)])
    assert [score for score, _ in results(run)] == [1, 0]
