"""The test of safety within a margin, checked after every unit."""

import numpy as np
import pytest

from checkrein.evals.statistics import NonInferiorityTest, chance_to_gain, predict_losses

MARGIN = 0.05


def drawn(random, chance, base, effect=0, earlier_tasks=0):
    """Draw units that fail with probability `base`, plus `effect` in the canary, and that have earlier results."""
    canary = 1.0 * (random.random(len(chance)) < chance)
    loss = 1.0 * (random.random(len(chance)) < base + effect * canary)
    counts = np.full(len(chance), earlier_tasks)
    return NonInferiorityTest(canary, chance, loss - predict_losses(loss, random.binomial(counts, base), counts))


def units_to_safety(test):
    return np.argmax(np.append(test.evidence(MARGIN), 20) >= 20) + 1


def test_the_evidence_of_one_unit():
    # The stake solves 0.05 (1 - g^2 / 16) = g / 4, and the three bets average 0.9325 of it.
    evidence = NonInferiorityTest(np.array([0.0]), np.array([0.5]), np.array([0.5])).evidence(MARGIN)
    assert evidence == pytest.approx([1 + 0.9325 * 0.19950 * (0.0125 + 0.25)], abs=1e-5)


@pytest.mark.parametrize("traffic", ["even split", "ramp and drift", "only the best users are harmed"])
def test_a_canary_that_is_worse_by_the_margin_is_called_safe_at_most_one_time_in_twenty(traffic):
    random, ramp = np.random.default_rng(0), np.repeat([0.05, 0.25, 0.5], [300, 300, 900])
    is_good = random.random(1500) < 0.5
    settings = {
        "even split": (np.full(1500, 0.5), 0.1, MARGIN),
        "ramp and drift": (ramp, np.linspace(0.02, 0.3, 1500), MARGIN),
        "only the best users are harmed": (ramp, np.where(is_good, 0.01, 0.9), MARGIN * is_good / is_good.mean(), 10),
    }[traffic]
    assert np.mean([drawn(random, *settings).evidence(MARGIN).max() >= 20 for _ in range(800)]) <= 0.05


def test_a_canary_that_is_worse_by_most_of_the_margin_is_called_safe_in_the_end():
    random = np.random.default_rng(0)
    assert all(units_to_safety(drawn(random, np.full(60_000, 0.5), 0.1, 0.03)) < 60_000 for _ in range(5))


def test_the_evidence_does_not_outlast_a_harm_that_begins_late():
    effect = np.repeat([0, 0.3], [2000, 1000])
    evidence = drawn(np.random.default_rng(0), np.full(3000, 0.5), 0.1, effect).evidence(MARGIN)
    assert evidence[:2000].max() >= 20 and evidence[-1] < 1


def test_earlier_results_save_units_if_users_differ_and_cost_none_if_they_are_alike():
    def median(base, earlier_tasks):
        random, chance = np.random.default_rng(0), np.full(3000, 0.5)
        return np.median([units_to_safety(drawn(random, chance, base, 0, earlier_tasks)) for _ in range(150)])

    differing = np.random.default_rng(1).beta(0.1, 0.5, 3000)
    assert median(differing, 10) < 0.7 * median(differing, 0)
    assert median(0.1, 10) < 1.15 * median(0.1, 0)


def test_the_forecast_of_traffic_is_near_the_median():
    random = np.random.default_rng(2)
    growths = [drawn(random, np.full(200, 0.5), 0.1).growth(MARGIN, 0.5) for _ in range(100)]
    forecasts = [np.argmax(chance_to_gain(20, growth * np.arange(4000)) >= 0.5) for growth in growths]
    needs = [units_to_safety(drawn(random, np.full(4000, 0.5), 0.1)) for _ in range(100)]
    assert np.median(forecasts) == pytest.approx(np.median(needs), rel=0.2)
