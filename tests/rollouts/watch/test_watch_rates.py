"""Small seeded versions of the simulations in benchmarks/watch.py."""

import runpy

import numpy as np
import pytest

from checkrein.rollouts.watch import completion_evidence
from support.outside import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.one_engine]


def verdicts(scenario, watches):
    benchmark = runpy.run_path(str(CHECKOUT / "benchmarks" / "watch.py"))
    return [benchmark["simulate"](benchmark["SCENARIOS"][scenario], seed)[0] for seed in range(watches)]


@pytest.mark.parametrize("scenario", ["drift", "outages", "users"])
def test_equal_releases_are_rarely_called_worse_while_traffic_drifts_and_the_split_changes(scenario):
    assert verdicts(scenario, 40).count("worse") <= 2


def test_an_equal_release_is_mostly_called_safe():
    assert verdicts("equal", 10).count("safe") >= 8


def is_ever_safe(random, lost, extra_failures=0.0, visit=1, units=20_000):
    """Check the guard on missing traffic after every unit, on a ramp. Each unit has `visit` tasks on average."""
    share = np.repeat([0.25, 0.5], [units // 10, units - units // 10])
    candidate = random.random(units) < share
    arrived = random.binomial(np.minimum(random.geometric(1 / visit, units), 10), 1 - lost * candidate)
    completed = arrived * (random.random(units) >= np.linspace(0.05, 0.15, units) + extra_failures * candidate)
    return completion_evidence(*(1.0 * each[arrived > 0] for each in (candidate, share, completed)), 0.05).max() >= 20


@pytest.mark.parametrize(
    "release", [{"lost": 0.05}, {"lost": 0.05, "visit": 3}, {"lost": 0.025, "extra_failures": 0.025}]
)
def test_a_release_whose_lost_and_failed_tasks_reach_the_margin_is_rarely_safe(release):
    random = np.random.default_rng(0)
    assert np.mean([is_ever_safe(random, **release) for _ in range(300)]) <= 0.05


def test_a_release_that_is_worse_by_the_margin_is_rarely_called_safe():
    assert verdicts("margin", 20).count("safe") <= 1


@pytest.mark.parametrize("scenario", ["fall", "crashes-30%"])
def test_a_clearly_worse_release_is_called_worse(scenario):
    assert verdicts(scenario, 10) == ["worse"] * 10
