import numpy as np
import pytest

from checkrein.core.errors import CheckreinError
from checkrein.evals import assert_gate, compare
from support.runs import make_run, pass_fail_runs


@pytest.mark.parametrize(
    ("scores", "floor", "outcome"),
    [
        ([1] * 90 + [0] * 10, 0.9, "pass"),
        ([1] * 89 + [0] * 11, 0.9, "fail"),
        ([1] * 90 + [0] * 6 + [None] * 4, 0.9, "pass"),
        ([1] * 88 + [0] * 8 + [None] * 4, 0.9, "undecided"),
        ([1] * 80 + [0] * 16 + [None] * 4, 0.9, "fail"),
        ([1] * 94 + [None] * 6, 0, "undecided"),
        ([0.7] * 30, 0.7, "pass"),
    ],
)
def test_a_floor_holds_whatever_the_missing_results_were(scores, floor, outcome):
    gate = compare(make_run("old", [0] * len(scores)), make_run("new", scores)).gate(floors={"ok": floor})
    assert (gate.outcome, gate.checks[1].outcome) == (outcome, outcome)


COSTS = np.linspace(0.01, 0.05, 40)
NOISE = np.tile([0.5, 1.5], 20)


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (COSTS, COSTS * 1.1, "pass"),
        (COSTS, COSTS * 1.2, "fail"),
        (COSTS, COSTS * NOISE, "undecided"),
        (COSTS, COSTS * NOISE * 2, "fail"),
        (COSTS, [None] * 40, "undecided"),
        (COSTS, [None] * 3 + list(COSTS[3:]), "undecided"),
        (COSTS[:9], COSTS[:9], "undecided"),
        (COSTS * 0, COSTS, "fail"),
        (COSTS, COSTS * 0, "pass"),
    ],
)
def test_a_limit_on_cost_passes_only_when_it_is_shown(before, after, outcome):
    runs = (make_run("run", [1] * len(costs), cost_usd=costs) for costs in (before, after))
    assert compare(*runs).gate(max_cost_ratio=1.1).outcome == outcome


def test_the_most_severe_check_decides():
    old, new = (make_run("run", [1] * 40, latency_ms=COSTS * scale) for scale in (1000, 3000))
    gate = compare(old, new).gate(max_cost_ratio=1.1, max_latency_ratio=2)
    assert [check.outcome for check in gate.checks] == ["pass", "undecided", "fail"]
    assert gate.summary.startswith("Gate failed: latency is 3.00 times")
    assert "Undecided: the change in cost is unknown." in repr(gate)


def test_the_assertion_agrees_with_the_gate():
    old, new = pass_fail_runs(0, 0, 71)
    assert_gate(compare(old, new))
    assert_gate(new, floors={"ok": 1})
    with pytest.raises(AssertionError, match="Gate undecided: new may be more than 5 points worse"):
        assert_gate(compare(old, new, margin=0.05))
    old, new = pass_fail_runs(0, 9, 20)
    with pytest.raises(AssertionError, match=r"(?s)Gate failed: new is worse.*c0: pass → fail"):
        assert_gate(compare(old, old, new))


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"floors": {"okay": 0.9}}, "It has: ok"),
        ({"floors": {"ok": 90}}, r"give 0\.9"),
        ({"floors": {"ok": float("nan")}}, r"give 0\.9"),
        ({"max_cost_ratio": 0}, "Give a ratio"),
        ({"max_missing": 5}, r"give 0\.05"),
        ({}, "only be checked against floors"),
    ],
)
def test_a_gate_that_could_not_work_is_refused(limits, message):
    with pytest.raises(CheckreinError, match=message):
        assert_gate(make_run("new", [1, 0]), **limits)
