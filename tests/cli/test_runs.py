import pytest

from support.commands import checkrein, checkrein_json
from support.runs import make_run, pass_fail_runs, store


@pytest.mark.parametrize(
    ("table", "options", "status", "said"),
    [
        ((2, 12, 50), [], 0, "new is worse than old"),
        ((2, 12, 50), ["--gate"], 1, "Gate failed"),
        ((0, 0, 71), ["--gate", "--margin", 0.05], 3, "Gate undecided"),
        ((0, 0, 72), ["--gate", "--margin", 0.05], 0, "Gate passed"),
    ],
)
def test_the_gate_sets_the_exit_status(table, options, status, said):
    for run in pass_fail_runs(*table):
        store(run)
    assert said in checkrein("compare", "old", "new", *options, status=status).stdout


def test_several_candidates_give_a_list_and_all_must_pass():
    make_run("old", [0] * 20).save("old.json")
    store(make_run("whole", [1] * 20))
    store(make_run("cut", [1] * 18))
    whole, cut = checkrein_json("compare", "old.json", "whole", "cut", "--gate", status=3)
    assert (whole["verdict"], whole["gate"]["outcome"], cut["gate"]["reason"]) == ("better", "pass", "missing")
    assert {"name", "baseline", "candidate", "difference", "low", "high", "p_value"} < set(whole["metrics"][0])


def test_runs_are_listed_shown_and_deleted():
    store(make_run("first", [[1, 1], [1, 0]]))
    assert "first" in checkrein("runs").stdout
    shown = checkrein_json("runs", "first")
    assert (shown["cases"], shown["trials"], shown["scores"]["ok"]["pass_hat_k"]) == (2, 4, [0.75, 0.5])
    checkrein("runs", "first", "--delete")
    assert "no run named 'first'" in checkrein("runs", "first", status=2).stderr
