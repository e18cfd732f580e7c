"""Scores that were made in different ways get no verdict, until the command that is named makes them alike."""

import functools
import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from checkrein.core import CheckreinError
from checkrein.evals import Scorer, compare, evaluate, load_run, score_run
from support.in_process import checkrein
from support.judging import grade
from support.pages import View

CASES = [{"id": "a", "input": "apple"}, {"id": "b", "input": "plum"}]
EVAL = ("eval", "shop.py:echo", "--dataset", "cases.json")
SHOP = '''
import shop_words
from shop_words import SHORTEST

BANNED = ["sorry"]

def echo(question):
    return question

def tidy(text):
    return text.strip()

def polite(output):
    """Is it polite?"""
    return len(tidy(output)) >= SHORTEST and not any(word in output for word in BANNED + shop_words.RUDE)

def both(output):
    return {"polite": polite(output), "said": bool(output)}
'''
WORDS = "SHORTEST = 1\nRUDE = ['fool']\nUNUSED = 1\n"


def echo(input):
    return input


@pytest.fixture
def write(monkeypatch):
    """Writes the project's files with one edit, and forgets their modules, as a new process would."""

    def forget():
        for name in ("shop", "shop_words"):
            sys.modules.pop(name, None)

    def write(old="", new=""):
        forget()
        Path("shop.py").write_text(SHOP.replace(old, new))
        Path("shop_words.py").write_text(WORDS.replace(old, new))

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("cases.json").write_text(json.dumps(CASES))
    write()
    yield write
    forget()


def follow(message):
    checkrein(*shlex.split(re.search(r"`checkrein (score .*?)`", message)[1]))


def test_another_setting_gives_no_verdict_until_the_named_command_has_run(backend, write):
    checkrein(*EVAL, "--scorer", "contains=a p", "--run", "old")
    checkrein(*EVAL, "--scorer", "contains=apple", "--run", "new")
    message = checkrein("compare", "old", "new", "--gate", status=2).stderr
    assert "contains was scored with 'a p' in old, and with 'apple' in new" in message
    page = View(page="compare", baseline="old", candidate="new").text
    assert "There is no verdict" in page and "checkrein score old --scorer contains=apple" in page
    follow(message)
    checkrein("compare", "old", "new", "--gate")


@pytest.mark.parametrize(
    "edit",
    [(">=", ">"), ("strip()", "lower()"), ("sorry", "alas"), ("SHORTEST = 1", "SHORTEST = 2"), ("fool", "oaf")],
    ids=["its body", "a helper", "a list", "an imported constant", "a constant of another module"],
)
@pytest.mark.parametrize("scorer", ["shop.py:polite", "shop.py:both"])
def test_other_scorer_code_gives_no_verdict(write, scorer, edit):
    old = evaluate(echo, CASES, scorers=scorer, name="old")
    write(*edit)
    new = evaluate(echo, CASES, scorers=scorer, name="new")
    with pytest.raises(CheckreinError, match=f"the scorer polite differs.*`checkrein score old --scorer {scorer}`"):
        compare(old, new)
    assert compare(score_run(old, scorer), new).cases == 2


@pytest.mark.parametrize(
    "edit",
    [
        ("return question", "return question.upper()"),
        ("Is it polite?", "Kind?"),
        ("\ndef ", "\n# a remark\ndef "),
        ("UNUSED = 1", "UNUSED = 2"),
    ],
    ids=["the agent", "a docstring", "comments", "an unused constant"],
)
def test_an_edit_beside_the_scorer_changes_nothing(write, edit):
    old = evaluate(echo, CASES, scorers="shop.py:polite")
    write(*edit)
    assert compare(old, evaluate(echo, CASES, scorers="shop.py:polite")).scored_differently == []


def test_a_scorers_arguments_count_and_its_state_does_not():
    seen = []

    def longer(output, than):
        seen.append(output)
        return len(output) > than

    def made(than):
        return Scorer("long", lambda output: longer(output, than))

    lambdas = [Scorer("long", lambda: 1), Scorer("long", lambda: 1), Scorer("long", lambda: 0)]
    versioned = [Scorer("long", each.function, version=v) for each, v in zip(lambdas[::-1], "112", strict=True)]
    partials = [functools.partial(longer, than=n) for n in (1, 1, 2)]
    ranged = [Scorer("long", lambdas[0].function, (low, 5)) for low in (1, 1, 0)]
    for scorers in ([made(1), made(1), made(2)], partials, lambdas, versioned, ranged):
        first, same, other = (evaluate(echo, CASES, scorers=scorer) for scorer in scorers)
        assert compare(first, same).cases == 2
        with pytest.raises(CheckreinError, match="There is no verdict"):
            compare(first, other)


def test_an_edited_schema_gives_no_verdict():
    runs = []
    for kind in ("string", "object"):
        Path("schema.json").write_text(json.dumps({"type": kind}))
        runs.append(evaluate(echo, CASES, scorers="json_schema=schema.json"))
    with pytest.raises(CheckreinError, match="There is no verdict"):
        compare(*runs)


def test_another_judge_model_or_rubric_gives_no_verdict(model_server, write):
    model_server.respond = lambda request: grade(1)
    for run, criteria, model in (("a", "Is it kind?", "m"), ("b", "Is it kind?", "n"), ("c", "Is it short?", "m")):
        Path("tone.md").write_text(criteria)
        checkrein(*EVAL, "--scorer", f"judge:tone.md={model}", "--run", run)
    assert "`checkrein score a --scorer judge:tone.md=n`" in checkrein("compare", "a", "b", status=2).stderr
    assert "`checkrein score a --scorer judge:tone.md=m`" in checkrein("compare", "a", "c", status=2).stderr


def test_a_secondary_score_that_was_made_differently_is_left_out():
    result = compare(*(evaluate(echo, CASES, scorers=["completed", f"contains={text}"]) for text in "ap"))
    assert result.to_dict()["scored_differently"] == ["contains"]
    assert [metric.name for metric in result.metrics if metric.kind == "score"] == ["completed"]
    assert "Left out contains" in str(result)


def test_a_baseline_file_is_refused_before_any_trial_and_can_be_scored_again(write):
    checkrein(*EVAL, "--scorer", "shop.py:polite", "--run", "main", "--out", "main.json")
    checkrein("runs", "main", "--delete")
    write(">=", ">")
    command = (*EVAL, "--scorer", "shop.py:polite", "--baseline", "main.json", "--gate", "--run", "change")
    follow(checkrein(*command, status=2).stderr)
    checkrein(*command)  # the name is still free, so the refusal made no run


def test_a_run_is_not_resumed_with_other_scorer_code(write):
    scorer = Path(".checks/short.py")  # outside the agent's code, any change to which refuses a resume
    scorer.parent.mkdir()
    scorer.write_text("def short(output):\n    return len(output) < 5\n")
    command = (*EVAL, "--scorer", f"{scorer}:short", "--run", "r")
    checkrein(*command)
    scorer.write_text("def short(output):\n    return len(output) <= 5\n")
    del sys.modules["short"]
    follow(checkrein(*command, "--repeats", "2", "--resume", status=2).stderr)
    checkrein(*command, "--repeats", "2", "--resume")
    assert len(load_run("r").trials) == 4


def test_a_run_that_recorded_no_code_is_compared_and_says_so(write):
    evaluate(echo, CASES, scorers=["shop.py:polite", "completed"], name="old").save("old.json")
    saved = json.loads(Path("old.json").read_text())
    del saved["info"]["scoring"], saved["info"]["settings_used"]
    Path("old.json").write_text(json.dumps(saved))
    result = compare("old.json", evaluate(echo, CASES, scorers=["shop.py:polite", "completed"]))
    assert result.gate().outcome == "pass"
    assert re.findall(r"old does not record which scorer code produced (\w+)", str(result)) == ["polite"]


def test_score_stops_at_max_cost_and_resumes_from_there(model_server, write):
    Path("checkrein.toml").write_text('[prices."m"]\ninput = 0\noutput = 50000\n')  # a dollar per grade
    model_server.respond = lambda request: grade(4)
    evaluate(echo, [{"input": f"q{n}"} for n in range(5)], name="r")
    command = ("score", "r", "--scorer", "judge:helpfulness=m", "--max-cost", "3.5")

    assert "would exceed the cap" in checkrein(*command).stderr
    assert (len(model_server.requests), load_run("r").scores["helpfulness"].missing) == (3, 2)
    checkrein(*command)
    assert (len(model_server.requests), load_run("r").scores["helpfulness"].missing) == (5, 0)
