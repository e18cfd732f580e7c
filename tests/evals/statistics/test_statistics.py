import math

import pytest
from scipy import stats

from checkrein.evals.statistics import (
    Estimate,
    geometric_ratio,
    holm,
    mcnemar,
    mean,
    padded_mean,
    pass_at_k,
    pass_hat_k,
    pass_rate_interval,
    power,
    ratio_of_totals,
    t_critical,
)


def near(expected):
    return pytest.approx(expected, abs=0.0005)


@pytest.mark.parametrize(
    ("table", "p_value", "interval"),
    [
        ((0, 0, 20), 1, (-0.1684, 0.1684)),
        ((20, 0, 20), 1.907e-6, (0.6210, 1)),
        ((5, 0, 20), 0.0625, (-0.0111, 0.4910)),
        ((6, 0, 20), 0.03125, (0.0196, 0.5428)),
        ((15, 5, 100), 0.04139, (0.0034, 0.1974)),
        ((2, 12, 50), 0.01294, (-0.3550, -0.0362)),
        ((15, 9, 104), 0.3075, (-0.0447, 0.1599)),
    ],
)
def test_mcnemar(table, p_value, interval):
    found = mcnemar(*table)
    assert found.p_value == pytest.approx(p_value, rel=0.001)
    assert (found.low, found.high) == near(interval)


def test_the_melded_interval_never_contradicts_the_test():
    for gained in range(21):
        for lost in range(21 - gained):
            found = mcnemar(gained, lost, 20)
            assert (found.low > 0 or found.high < 0) == (found.p_value < 0.05)
            assert found.low <= found.value <= found.high


def test_one_pass_rate():
    assert pass_rate_interval(18, 20) == near((0.6830, 0.9877))


def test_paired_means():
    differences = [0.1, 0.2, 0, 0.3, -0.1, 0.2]
    found, padded = mean(differences), padded_mean(differences, 1)
    assert (found.value, found.low, found.high, found.p_value) == near((0.1167, -0.0378, 0.2711, 0.1099))
    assert (padded.low, padded.high) == near((-0.3735, 0.5485))


def test_differences_with_no_spread():
    assert mean([0] * 10) == Estimate(0, 0, 0, 1)
    assert mean([0.5] * 10) == Estimate(0.5, 0.5, 0.5, 2**-9)
    assert mean([0.3 - 0.2, 0.2 - 0.1] * 5).p_value == 2**-9


def test_ratios():
    sides = [1, 2, 4, 8, 10], [1.5, 2, 5, 12, 11]
    typical, total = geometric_ratio(*sides), ratio_of_totals(*sides)
    assert (typical.value, typical.low, typical.high) == near((1.2534, 0.9998, 1.5713))
    assert (total.value, total.low, total.high) == near((1.26, 0.9221, 1.7217))
    assert math.log(total.high / total.value) / t_critical(5) == near(0.1124)
    assert ratio_of_totals([0, 0, 3], [1, 2, 3]) is None


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == near([0.03, 0.06, 0.06, 0.02])


def test_cases_needed():
    assert power.pass_fail_cases(0.2, 0.1) == 168
    assert power.pass_fail_cases(0.1, 0.05) == 337
    assert power.score_cases(0.15, 0.05) == 73
    assert power.pass_fail_power(100, 0.2, 0.1) == near(0.5444)
    assert power.pass_fail_gate_cases(0.1, 0.05) == 354


def test_smallest_detectable_effect():
    assert [power.pass_fail_detectable(n, 0.2) for n in (50, 100, 200, 500)] == near([0.176, 0.128, 0.091, 0.057])
    assert power.pass_fail_detectable(10, 0.2) is None
    assert power.score_detectable(100, 0.15) == near(0.042)


def test_the_planned_cases_pass_a_padded_gate_four_times_in_five():
    n = power.score_gate_cases(0.15, 0.05, 1)
    samples = stats.norm.rvs(0, 0.15, size=(1000, n), random_state=1)
    assert 0.8 <= sum(padded_mean(sample, 1).low > -0.05 for sample in samples) / 1000 <= 0.92


def test_pass_at_k_and_pass_hat_k():
    assert (pass_at_k(10, 7, 3), pass_hat_k(10, 7, 3)) == near((0.9917, 0.2917))
