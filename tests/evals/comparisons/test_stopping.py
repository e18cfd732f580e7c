"""Small seeded versions of the simulations in benchmarks/eval_decisions.py."""

from statistics import median

import numpy as np
import pytest

from checkrein.evals.statistics import EProcess, betting_mean, mean, t_sequence
from support.decisions import Scenario, cases_run, through_the_rule


def test_the_betting_interval_ends_where_the_running_evidence_does():
    values = [1] * 30 + [-1] * 8 + [0] * 60 + [0.5] * 2
    found, at_zero, at_low = betting_mean(values, (-1, 1)), EProcess(), EProcess()
    for value in values:
        at_zero.add(value, 1)
        at_low.add(value - found.low, 1 + found.low)
    assert (found.value, found.p_value, at_low.evidence) == pytest.approx((0.23, 2 / at_zero.evidence, 40))
    assert betting_mean(np.array(values) * 2 + 3, (1, 5)).high == pytest.approx(found.high * 2 + 3)


def test_the_t_sequence_holds_at_every_size_where_the_t_interval_does_not():
    rng, sizes, missed = np.random.default_rng(0), (10, 15, 25, 40, 60, 100, 160, 250, 400), np.zeros(2)
    for _ in range(300):
        values = rng.lognormal(0, 0.8, 400) - rng.lognormal(0, 0.8, 400)
        fixed = [mean(values[:size]) for size in sizes]
        for kind, found in enumerate((fixed, list(map(t_sequence, fixed, sizes)))):
            missed[kind] += any(not each.low < 0 < each.high for each in found)
            assert all((each.p_value < 0.05) == (not each.low < 0 < each.high) for each in found)
    assert missed[0] > 45 and missed[1] <= 15
    assert t_sequence(mean([1, 2, 3]), 3).high == np.inf


@pytest.mark.slow
def test_ten_points_take_a_median_of_at_most_250_of_1000_cases():
    scenario = Scenario(0.1)
    stopped = [through_the_rule(scenario, scenario.draw(seed)) for seed in range(60)]
    assert median(cases_run(runs[1]) for runs in stopped) <= 250
    assert all(scenario.findings(runs) == {"better"} for runs in stopped)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "wrong"),
    [
        (Scenario(cases=200, repeats=2, candidates=2, drift=True, missing=0.01), {"better", "worse"}),
        (Scenario(-0.1, cases=200, margin=0.1, hidden=0.1), {"pass"}),
    ],
)
def test_at_most_one_finding_in_twenty_is_false(scenario, wrong):
    found = [scenario.findings(through_the_rule(scenario, scenario.draw(seed))) for seed in range(100)]
    assert sum(bool(each & wrong) for each in found) <= 5
