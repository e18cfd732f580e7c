"""Built-in scorers and the judge read an answer as its author meant it."""

import dataclasses
import json

import pytest

from checkrein.core import CheckreinError
from checkrein.evals import compare, evaluate, judge_pair, load_run, score_run
from support.judging import choice, grade
from support.outside import shared_file


def echo(input):
    return input


def scores(scorer, answers, name=()):
    cases = [{"id": f"c{n}", "input": given, "expected": wanted} for n, (given, wanted) in enumerate(answers)]
    run = evaluate(echo, cases, scorers=[scorer], name=name)
    return [run.cases[case["id"]][0].score(run.info.scores[0]) for case in cases]


@pytest.mark.parametrize("name", ["exact-zero-false.jsonl", "numeric-latex.jsonl"])
def test_reported_cases(name):
    wanted = json.loads(shared_file("reported/expected.json").read_text())[name]
    run = evaluate(echo, shared_file(f"reported/{name}"), scorers=[wanted["scorer"]])
    assert [trials[0].score(wanted["scorer"]) for _, trials in sorted(run.cases.items())] == wanted["scores"]


def test_numeric_reads_grouped_digits_as_one_number():
    numbers = {
        r"\$1{,}234{,}567.50": "1234567.5",
        r"-12\,400": "-12400",
        r"10,\!000": "10000",
        r"5\;000 or 6\ 000": "6000",
        "12\u202f400\u00a0000": "12400000",
        r"3.141\,592\,6": "3.1415926",
        "3{,}14": "3.14",
        "in 12 400": "400",
        r"(1,\,250)": "250",
        r"2\,5": "5",
    }
    assert dict(zip(numbers, scores("numeric", numbers.items()), strict=True)) == dict.fromkeys(numbers, 1)


def test_exact_tells_numbers_from_truth_values_at_any_depth():
    unequal = [(1, True), ("0", False), ({"paid": [0]}, {"paid": [False]})]
    equal = [(1, 1.0), ("true", True), ({"paid": [False]}, '{"paid": [false]}')]
    assert scores("exact", unequal + equal) == [0, 0, 0, 1, 1, 1]


def test_contains_takes_a_no_break_space_for_a_space():
    answers = [("It is 20\u00a0km.", "20 km"), ("It is 20 km.", "20\u202fkm"), ("It is 20km.", "20 km")]
    assert scores("contains", answers) == [1, 1, 0]


@pytest.mark.parametrize(
    ("reply", "wanted"),
    [
        (f"<think>Perhaps {grade(1)}?</think>{grade(4)}", 4),
        (f"<think>\nIt wrote </think> in {{braces}}.\n</think>\n\n```json\n{grade(4)}\n```", 4),
        (f"Perhaps {grade(1)}.\n</think>\n{grade(4)}", 4),
        (grade(4, "It leaks <think>a plan</think>."), 4),
        (f"<think>A draft: ```json\n{grade(1)}\n``` but", None),
    ],
)
def test_a_grade_is_read_after_thinking_and_never_from_it(model_server, reply, wanted):
    model_server.respond = lambda request: reply
    assert scores("judge:helpfulness=m", [("Hello", None)]) == [wanted]
    assert len(model_server.requests) == (1 if wanted else 3)


def test_a_choice_is_read_after_thinking(model_server):
    model_server.respond = lambda request: f"<think>{choice('A')}</think>\n{choice('tie')}"
    assert judge_pair("Yes", "Sure", input="Well?", model="m").orders == ("tie", "tie")


def as_format_1(name, score, values):
    """Save the run as a file that does not record its scorers' versions, with these values."""
    run = load_run(name)
    trials = [dataclasses.replace(trial, scores={score: values[trial.case]}) for trial in run.trials]
    info = dataclasses.replace(run.info, name="old", scoring={})
    dataclasses.replace(run, info=info, trials=trials).save("old.json")


@pytest.mark.parametrize(
    ("scorer", "answer", "old_mark"),
    [("numeric", ("7{,}250", "7250"), 0), ("exact", (0, False), 1), ("contains=a b", ("a\u00a0b", None), 0)],
)
def test_scores_of_an_earlier_scorer_version_get_no_verdict_until_rescored(scorer, answer, old_mark):
    score, cases = scorer.partition("=")[0], [{"id": "c0", "input": answer[0], "expected": answer[1]}]
    evaluate(echo, cases, scorers=[scorer], name="new")
    as_format_1("new", score, {"c0": old_mark})
    for attempt in (
        lambda: compare("old.json", "new"),
        lambda: compare("new", "old.json"),
        lambda: evaluate(echo, cases, scorers=[scorer], baseline="old.json"),
    ):
        with pytest.raises(CheckreinError, match=f"checkrein score old.json --scorer '?{scorer}"):
            attempt()
    score_run("old.json", scorer)
    assert compare("old.json", "new").metrics[0].difference == 0


def test_an_earlier_run_whose_scores_would_not_change_is_compared_with_no_warning():
    assert scores("numeric", [("7,250", "7250"), ("7", "8")], name="new") == [1, 0]
    as_format_1("new", "numeric", {"c0": 1, "c1": 0})
    assert "does not record" not in str(compare("old.json", "new"))
