"""How much traffic a canary takes, and how often it errs. `benchmarks/canary.py` has the long runs."""

import statistics

import pytest

from checkrein.core.backend import use
from checkrein.rollouts import Rollouts
from support.canary_scenarios import (
    FALL_TO_70_PERCENT,
    SingleTasks,
    fast_simulation,
    returning_users,
    through_the_controller,
    through_the_rules,
)

pytestmark = [pytest.mark.slow, pytest.mark.one_engine]


@pytest.fixture(autouse=True)
def sim(monkeypatch):
    return fast_simulation(monkeypatch)


def rollouts(traffic, number):
    return [through_the_rules(traffic, seed) for seed in range(number)]


def count(ends, state):
    return sum(end.rollout.state == state for end in ends)


def at_the_last_share(ends):
    return sum([decision.action for decision in end.decisions].count("ramped") == 2 for end in ends)


@pytest.mark.parametrize(
    "traffic", [SingleTasks(batch=200), SingleTasks(harm=0.05, drift=True, batch=600), FALL_TO_70_PERCENT]
)
def test_the_controller_decides_as_its_rules_do_alone(sim, traffic):
    def record(end):
        return [(each.action, each.evidence.units, each.evidence.guards) for each in end.decisions]

    for seed in range(2):
        end, arms = through_the_controller(sim, traffic, seed)
        assert record(end) == record(through_the_rules(traffic, seed, arms))


def test_equal_versions_are_promoted_after_a_median_of_at_most_2000_units(sim):
    ends = rollouts(SingleTasks(), 80)
    assert count(ends, "rolled_back") <= 4 and count(ends, "promoted") >= 76
    assert (units := statistics.median(end.latest.units for end in ends)) <= 2000
    sim.serve(3000, lambda *_: sim.task())
    sim.start(window_seconds=SingleTasks.window_seconds)
    assert use(Rollouts).status("support").latest.tasks_needed == pytest.approx(units, rel=0.25)


def test_drift_rolls_equal_versions_back_at_most_one_time_in_twenty():
    ends = rollouts(SingleTasks(drift=True, batch=600), 60)
    assert count(ends, "rolled_back") <= 3 and at_the_last_share(ends) >= 51


def test_returning_users_with_late_scores_promote_half_of_the_equal_versions(sim):
    ends = [returning_users(sim) for _ in range(20)]
    assert count(ends, "rolled_back") <= 1 and at_the_last_share(ends) >= 17
    assert count(ends, "promoted") >= 10


def test_at_most_one_in_twenty_versions_that_are_worse_by_the_margin_is_promoted():
    ends = rollouts(SingleTasks(harm=0.05, batch=600), 300)  # a true rate of 8% would pass one time in 30
    assert count(ends, "promoted") <= 15 and count(ends, "rolled_back") >= 270


def test_a_fall_from_90_to_70_percent_is_caught_after_a_median_of_at_most_42_canary_tasks():
    ends = rollouts(FALL_TO_70_PERCENT, 150)
    assert {(end.rollout.state, len(end.latest.guards)) for end in ends} == {("rolled_back", 3)}
    assert statistics.median(end.latest.candidate_tasks for end in ends) <= 42  # 36, plus twice a sample's error
