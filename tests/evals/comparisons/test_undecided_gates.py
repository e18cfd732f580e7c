"""A gate passes neither a large loss that the cases leave open, nor two versions that fail everything."""

import pytest

from checkrein.evals import compare
from support.in_process import checkrein
from support.runs import make_run, pass_fail_runs, store


def test_a_fall_from_5_of_5_to_0_of_5_exits_with_3():
    for run in pass_fail_runs(gained=0, lost=5, cases=5):
        store(run)
    said = checkrein("compare", "old", "new", "--gate", status=3).stdout
    assert "ok fell by 100 points in new, which is over 10%" in said and "of detecting a change of 50 points" in said


@pytest.mark.parametrize(
    ("old", "new", "limits", "reason"),
    [
        ([1] * 10, [1] * 9 + [0], None, "not_worse"),
        ([1] * 9, [1] * 8 + [0], None, "loss_open"),
        ([1] * 6, [0] * 6, None, "worse"),
        ([5, 5, 5], [5, 5, 4], (1, 5), "not_worse"),
        ([5, 5, 5], [5, 4, 4], (1, 5), "loss_open"),
        ([5], [1], (1, 5), "loss_open"),
        ([80, 90, 85], [20, 30, 25], None, "loss_open"),
        ([[1, 1]] * 4, [[0, 1]] * 4, None, "loss_open"),
        ([0] * 30, [0] * 30, None, "all_worst"),
        ([1] * 30, [1] * 30, (1, 5), "all_worst"),
        ([1] * 30, [1] * 30, None, "not_worse"),
        ([0] * 30, [0] * 29 + [1], None, "not_worse"),
    ],
)
def test_the_gates_reason(old, new, limits, reason):
    gate = compare(make_run("old", old, limits=limits), make_run("new", new, limits=limits)).gate()
    assert (gate.reason, gate.outcome) == (reason, {"not_worse": "pass", "worse": "fail"}.get(reason, "undecided"))


def test_versions_that_fail_everything_are_not_equivalent_within_a_margin():
    result = compare(make_run("old", [0] * 200), make_run("new", [0] * 200), margin=0.05)
    assert (result.verdict, result.gate().outcome) == ("inconclusive", "undecided")
    assert "every trial of both versions has the worst ok score" in result.gate().summary


def test_a_loss_that_is_shown_to_be_within_the_margin_passes():
    assert compare(*pass_fail_runs(gained=0, lost=60, cases=500), margin=0.2).gate().outcome == "pass"
