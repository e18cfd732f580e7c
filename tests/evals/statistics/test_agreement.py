import numpy as np
import pytest

from checkrein.evals.statistics import corrected_mean, kappa, length_slope, position_p_value


def near(*values, within=0.0005):
    return pytest.approx(values, abs=within)


def test_position_bias():
    assert (position_p_value(18, 6), position_p_value(6, 18), position_p_value(0, 0)) == near(0.02266, 0.02266, 1)


def test_kappa():
    found = kappa([[40, 5], [10, 45]])
    assert found.value == pytest.approx(0.7)
    assert (found.low, found.high) == near(0.54, 0.82, within=0.02)
    perfect = kappa([[15, 0], [0, 15]])
    assert perfect.low < 0.9 < perfect.value == perfect.high == 1
    assert kappa([[30, 0], [0, 0]]) is None


def test_weighted_kappa_gives_partial_credit_for_a_near_miss():
    table = [[2, 1, 0], [0, 2, 1], [0, 0, 2]]  # by hand: 1 - (2 / 8) / (82 / 64), and (48 - 21) / (64 - 21)
    assert (kappa(table, weighted=True).value, kappa(table).value) == near(1 - 16 / 82, 27 / 43)


def test_corrected_mean():
    found = corrected_mean([1, 1, 1, 0, 0, 1, 0, 1], [1, 1, 1, 0, 1, 1, 0, 1], [1] * 30 + [0] * 10)
    error = (found.value - found.low) / 2.364624  # Student's t for 7 degrees of freedom
    assert (found.value, error, found.low, min(found.high, 1)) == near(0.625, 0.1890, 0.1781, 1)


def test_the_judges_weight_matches_the_reference_value():
    """Moving the unlabelled scores moves the estimate by the weight. Their spread stays as in the oracle's example."""
    human, judge = [1, 1, 1, 0, 0, 1, 0, 1], [1, 1, 1, 0, 1, 1, 0, 1]
    moved = corrected_mean(human, judge, np.array([1] * 30 + [0] * 10) + 1e-4)
    assert ((moved.value - 0.625) / 1e-4,) == near(0.7771)


def test_length_slope():
    human, judge = [0.2, 0.4, 0.4, 0.6, 0.6, 0.8, 0.8, 1], [0.2, 0.6, 0.4, 0.5, 0.9, 0.7, 0.9, 1]
    found = length_slope(judge, human, np.log([100, 400, 200, 100, 800, 200, 400, 800]))
    error = (found.high - found.value) / 2.570582  # Student's t for 5 degrees of freedom
    assert (found.value, error, found.p_value) == near(0.1855, 0.0434, 0.0079)
    assert length_slope(judge, human, [5] * 8) is None


def test_the_corrected_interval_covers_the_truth_that_a_lenient_judge_misses():
    draws, runs, covered = np.random.default_rng(1), 1000, 0
    for _ in range(runs):
        truth = draws.random(1050) < 0.7
        judge = draws.random(1050) < np.where(truth, 0.95, 0.25)
        found = corrected_mean(truth[:50], judge[:50], judge[50:])
        covered += found.low <= 0.7 <= found.high
    assert (covered / runs,) == near(0.956, within=0.02)


def test_a_fair_judge_is_seldom_flagged_when_longer_answers_are_better():
    draws, runs, flagged = np.random.default_rng(2), 1000, 0
    for _ in range(runs):
        length = draws.normal(size=100)
        human = 0.5 + 0.1 * length + draws.normal(0, 0.15, 100)
        flagged += length_slope(human + draws.normal(0, 0.15, 100), human, length).p_value < 0.05
    assert (flagged / runs,) == near(0.05, within=0.021)
