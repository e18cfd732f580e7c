"""The search for the deciding step, on simulated forks. benchmarks/deciding_step.py runs more searches."""

import random
import statistics

import pytest

from checkrein.problems.deciding_step import Bisection

STEPS = 16


def searched(outcome, steps=STEPS, max_forks=100):
    """Return a finished search and its number of forks. The first fork keeps every step, and fails."""
    search, forks = Bisection(steps), 1
    search.add(steps + 1, "failed")
    while search.verdict is None and forks < max_forks:
        step, forks = search.next_step(), forks + 1
        search.add(step, outcome(step))
    return search, forks


def dropping(rng, planted, high, low):
    return lambda step: "succeeded" if rng.random() < (high if step <= planted else low) else "failed"


def test_a_planted_step_among_16_is_named_with_few_forks_and_intervals_that_hold():
    rng, planted = random.Random(0), [*range(1, STEPS + 1)] * 10
    searches, forks = zip(*(searched(dropping(rng, step, 0.7, 0.05)) for step in planted), strict=True)
    right = [search for search, step in zip(searches, planted, strict=True) if search.step == step]

    assert len(right) >= 0.9 * len(planted) and statistics.median(forks) <= 30
    for rates, true_rate in zip(zip(*(search.rates() for search in right), strict=True), (0.7, 0.05), strict=True):
        assert statistics.mean(rate.low <= true_rate <= rate.high for rate in rates) >= 0.95
        assert statistics.median(rate.high - rate.low for rate in rates) < 0.75


@pytest.mark.parametrize(("rate", "verdict"), [(0.05, "fails_from_start"), (0.6, "cannot_tell")])
def test_no_step_is_named_where_the_rate_is_the_same_at_every_step(rate, verdict):
    rng = random.Random(1)
    verdicts = [searched(dropping(rng, 1, rate, rate))[0].verdict for _ in range(80)]

    assert verdicts.count("found") <= 4 and verdicts.count(verdict) >= 68


def test_the_forks_that_chose_the_step_are_not_in_its_rates():
    search, _ = searched(lambda step: "succeeded" if step <= 9 else "failed")
    before, after = search.rates()
    counts = {each.step: each for each in search.counts()}

    assert (before.step, before.successes, before.forks, after.step, after.successes) == (9, 5, 5, 10, 0)
    assert counts[9].succeeded > before.forks and counts[10].failed > after.forks


def test_blocked_forks_never_support_a_verdict():
    rng = random.Random(2)
    might_succeed, _ = searched(lambda step: "blocked" if rng.random() < 0.4 else "failed")
    assert might_succeed.verdict is None and might_succeed.rates()[0].high > 0.4

    after_the_step = {True: "blocked", False: "failed"}
    search, _ = searched(lambda step: "succeeded" if step <= 9 else after_the_step[rng.random() < 0.9])
    assert search.verdict is None


@pytest.mark.parametrize(("steps", "planted"), [(1, 1), (2, 2), (1000, 613)])
def test_short_and_long_traces(steps, planted):
    search, forks = searched(lambda step: "succeeded" if step <= planted else "failed", steps)

    assert search.step == planted and forks <= 40


def test_a_search_that_stops_early_points_to_steps_only_once_they_are_few():
    def outcome(step):
        return "succeeded" if step <= 9 else "failed"

    assert searched(outcome, max_forks=3)[0].likely_steps() == []
    assert searched(outcome, max_forks=16)[0].likely_steps() == [9]
