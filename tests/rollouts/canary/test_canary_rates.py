"""How much traffic a canary takes, and how often it errs. `benchmarks/canary.py` has the long runs."""

import statistics

import pytest

from checkrein.core.backend import use
from checkrein.rollouts import Rollouts
from support.canary_scenarios import drifting, fall_to_70_percent, fast_simulation, plain, returning_users

pytestmark = pytest.mark.slow


@pytest.fixture
def sim(monkeypatch):
    return fast_simulation(monkeypatch)


def count(ends, state):
    return sum(end.rollout.state == state for end in ends)


def at_the_last_share(ends):
    return sum([decision.action for decision in end.decisions].count("ramped") == 2 for end in ends)


def test_equal_versions_are_promoted_after_a_median_of_at_most_2000_units(sim):
    sim.serve(3000, lambda *_: sim.task())
    ends = [plain(sim) for _ in range(40)]
    assert count(ends, "rolled_back") <= 2 and count(ends, "promoted") >= 37
    assert statistics.median(end.latest.units for end in ends) <= 2000
    forecast = use(Rollouts).history(ends[0].rollout.id)[0]
    assert forecast.tasks_needed == pytest.approx(statistics.median(end.latest.tasks for end in ends), rel=0.25)


def test_drift_rolls_equal_versions_back_at_most_one_time_in_twenty(sim):
    ends = [drifting(sim, batch=600) for _ in range(40)]
    assert count(ends, "rolled_back") <= 2 and at_the_last_share(ends) >= 34


def test_returning_users_with_late_scores_promote_half_of_the_equal_versions(sim):
    ends = [returning_users(sim) for _ in range(20)]
    assert count(ends, "rolled_back") <= 1 and at_the_last_share(ends) >= 17
    assert count(ends, "promoted") >= 10


def test_versions_that_are_worse_by_the_margin_are_rarely_promoted(sim):
    ends = [plain(sim, harm=0.05, batch=600) for _ in range(40)]
    assert count(ends, "promoted") <= 5  # a rate of 5% gives more in one sample of 70
    assert count(ends, "rolled_back") >= 32


def test_a_fall_from_90_to_70_percent_is_caught_within_45_canary_tasks(sim):
    ends = [fall_to_70_percent(sim, seed) for seed in range(60)]
    assert {(end.rollout.state, len(end.latest.guards)) for end in ends} == {("rolled_back", 3)}
    assert statistics.median(end.latest.candidate_tasks for end in ends) <= 45
