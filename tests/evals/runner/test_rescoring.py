"""Scoring a run again, and comparing runs whose scorers differ."""

import pytest

from checkrein.core import CheckreinError
from checkrein.evals import Scorer, evaluate, score_run
from checkrein.tracing.store import load_trace
from support.judging import grade
from support.model_server import failure

CASES = [{"id": "a", "input": "apple"}, {"id": "b", "input": "plum"}]


def echo(input):
    return input


def grades(run):
    return {trial.case: trial.scores["helpfulness"] for trial in run.trials}


@pytest.fixture
def half_out(model_server):
    """A run that was graded 5, by a judge that now gives 2 and fails on the second case."""
    model_server.respond = lambda request: grade(5)
    run = evaluate(echo, CASES, scorers="judge:helpfulness=m")
    model_server.respond = lambda request: failure(401, "bad key") if "plum" in str(request) else grade(2)
    return run


def test_a_partial_outage_of_the_judge_erases_no_grade(half_out, capsys):
    again = score_run(half_out, "judge:helpfulness=m")

    assert grades(again) == {"a": 2, "b": 5}
    assert again.trials[1].reasons == half_out.trials[1].reasons
    assert load_trace(again.trials[1].trace_id).scores == {"helpfulness": 5}
    assert "failed on 1 trial. Their earlier scores were kept" in capsys.readouterr().err


def test_two_judges_grades_are_never_mixed(half_out):
    assert grades(score_run(half_out, "judge:helpfulness=other")) == {"a": 2, "b": None}


def test_a_function_erases_a_score_with_none_and_not_by_failing():
    known = {"apple": 1, "plum": 1}
    mine = Scorer("mine", lambda output: known[output])
    run = evaluate(echo, CASES, scorers=mine)
    known = {"apple": 0}
    run = score_run(run, mine)
    assert [trial.scores["mine"] for trial in run.trials] == [0, 1]
    known["plum"] = None
    run = score_run(run, mine)
    assert [trial.scores["mine"] for trial in run.trials] == [0, None]


def test_a_run_is_not_resumed_with_the_setting_that_it_no_longer_has():
    score_run(evaluate(echo, CASES, scorers="contains=p", name="r"), "contains=apple")
    with pytest.raises(CheckreinError, match="another target, version, dataset or scorers"):
        evaluate(echo, CASES, scorers="contains=p", name="r", repeats=2, resume=True)
