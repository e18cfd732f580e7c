"""A dataset whose checks would not be applied is refused."""

from pathlib import Path

import pytest

from checkrein.core import CheckreinError
from checkrein.evals import evaluate
from checkrein.evals.datasets import load_dataset
from support.in_process import checkrein_json

PROMPTFOO = """
prompts: ["Answer: {{question}}"]
providers: [openai:gpt-4o-mini]
tests:
  - vars: {question: Capital of France}
    assert: [{type: contains, value: Paris}]
  - vars: {question: Capital of Peru}
    assert: [{type: equals, value: Lima}]
"""


def wrong(question):
    return "I do not know."


def test_promptfoos_assertions_are_applied_whatever_the_scorer():
    Path("agent.py").write_text("def answer(question): return 'I do not know.'")
    Path("tests.yaml").write_text(PROMPTFOO)
    for flags in ([], ["--map", "input=vars.question"], ["--map", "input=vars.question", "--scorer", "completed"]):
        run = checkrein_json("eval", "agent.py:answer", "--dataset", "tests.yaml", *flags)
        assert run["scores"]["assertions"]["mean"] == 0


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("a.yaml", "defaultTest: {assert: [{type: is-json}]}\ntests: [{input: Hi, expected: Hello}]", "defaultTest"),
        ("a.yaml", "cases: [{input: Hi}]\nevaluators: [EqualsExpected]", "evaluators"),
        ("a.csv", "input,assert,Assertions\nHi,is-json,contains: Hello\n", "Assertions"),
    ],
)
def test_assertions_are_refused_wherever_they_stand(file, text, name):
    Path(file).write_text(text)
    with pytest.raises(CheckreinError, match=f"checks under '{name}'"):
        load_dataset(file)


def test_a_scorer_of_ones_own_can_read_the_assertions():
    def holds(output, case):
        return all(each["value"] in output for each in case.metadata["assert"])

    Path("tests.yaml").write_text(PROMPTFOO)
    run = evaluate(wrong, "tests.yaml", mapping={"input": "vars.question", "metadata.assert": "assert"}, scorers=holds)
    assert run.scores["holds"].mean == 0


@pytest.mark.parametrize("column", ["expected_output", "Expected Answer", "ideal", "target", "ground_truth", "answer"])
def test_right_answers_under_another_name_do_not_give_a_perfect_score(column):
    cases = [{"input": "Capital of France?", column: "Paris"}]
    with pytest.raises(CheckreinError, match=f"--map '?expected={column}"):
        evaluate(wrong, cases)
    assert evaluate(wrong, cases, mapping={"expected": column}).scores["exact"].mean == 0
    assert evaluate(wrong, cases, scorers="completed").scores["completed"].mean == 1


def test_the_default_scorer_does_not_ignore_expected_tools():
    cases = [{"input": "Refund order 7.", "expected_tools": "refund"}]
    with pytest.raises(CheckreinError, match="--scorer tool_calls"):
        evaluate(wrong, cases)
    assert evaluate(wrong, cases, scorers="tool_calls").scores["tool_calls"].mean == 0


@pytest.mark.parametrize("line", ["input: Write a post with a #tag", "input: Hi\n  expected: #winning"])
def test_yaml_loses_no_tag(line):
    Path("a.yaml").write_text(f"- {line}\n")
    with pytest.raises(CheckreinError, match="would be lost as a comment"):
        load_dataset("a.yaml")


def test_yaml_keeps_its_comments():
    Path("a.yaml").write_text("#cases\n- input: 'a #tag' #quoted\n  expected: 4 #four\n  topic: social # a remark\n")
    (case,) = load_dataset("a.yaml")
    assert (case.input, case.expected, case.metadata) == ("a #tag", 4, {"topic": "social"})
