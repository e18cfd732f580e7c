"""Small seeded versions of the simulations in benchmarks/watch.py."""

import runpy

import pytest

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


def test_a_release_that_is_worse_by_the_margin_is_rarely_called_safe():
    assert verdicts("margin", 20).count("safe") <= 1


@pytest.mark.parametrize("scenario", ["fall", "crashes-30%"])
def test_a_clearly_worse_release_is_called_worse(scenario):
    assert verdicts(scenario, 10) == ["worse"] * 10
