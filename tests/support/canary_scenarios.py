"""Kinds of simulated traffic for a canary with the default plan, shared by the tests and `benchmarks/canary.py`.

Each function runs one rollout on a `Simulation`, and returns its last status. `harm` is the share of tasks that only
the candidate fails. `batch` is the number of tasks between two checks. Any other argument changes the plan.
"""

import itertools

from checkrein.core.backend import use
from checkrein.evals.statistics import TwoArmTest
from checkrein.rollouts import GuardedScore, RolloutPlan, Rollouts
from support.traffic import Simulation

DEFAULT_WINDOW = {"window_seconds": RolloutPlan().window_seconds}
USERS, TASKS_PER_VISIT = 1500, 4


def fast_simulation(monkeypatch):
    """Return a simulation that skips the displayed intervals, which are slow to compute and decide nothing."""
    monkeypatch.setattr(TwoArmTest, "interval", lambda _: (-1, 1))
    return Simulation(monkeypatch)


def plain(sim, harm=0, batch=100, limit=6000, **plan):
    """Every task is a unit of its own, and 10% fail."""
    sim.start(**DEFAULT_WINDOW | plan)
    return _run(sim, lambda canary, _: sim.task(0.9 - harm * canary), batch, limit)


def drifting(sim, harm=0, batch=100, limit=6000, **plan):
    """In 6,000 tasks, failures rise from 5% to 35% and latency doubles."""
    sim.start(**DEFAULT_WINDOW | plan)
    return _run(
        sim, lambda canary, _: sim.task(0.95 - sim.sent / 20_000 - harm * canary, 1 + sim.sent / 6000), batch, limit
    )


def returning_users(sim, harm=0, batch=300, limit=8000, earlier_tasks=0, **plan):
    """Users come in visits of several tasks, and each has a success rate of their own, which drifts down by a fifth.

    A guarded score takes 1 to 15 minutes, so about a third of the scores miss the window. `harm` lowers that score
    alone, and mostly for the users who do best. `earlier_tasks` are served before the rollout.
    """
    rates = {f"u{number}": sim.random.betavariate(1.8, 0.2) for number in range(USERS)}
    mean_rate = sum(rates.values()) / USERS
    visits = (user for _ in itertools.count() for user in [f"u{sim.random.randrange(USERS)}"] * TASKS_PER_VISIT)

    def behave(canary, user):
        rate = rates[user] * (1 - sim.sent / 40_000)
        resolved = float(sim.random.random() < rate - canary * harm * rates[user] / mean_rate)
        return sim.task(rate, scores={"resolved": resolved}, score_after=sim.random.uniform(60, 900))

    sim.sent = 0
    sim.serve(earlier_tasks, behave, lambda: next(visits))
    sim.start(metrics=[GuardedScore("resolved")], **DEFAULT_WINDOW | plan)
    return _run(sim, behave, batch, limit, user=lambda: next(visits))


def fall_to_70_percent(sim, seed, batch=40, **plan):
    """Success falls from 90% to 70%, and every user has one task. A short window keeps the wait out of the count.

    The same `seed` gives two plans the same traffic.
    """
    sim.random.seed(seed)
    users = (f"u{number}" for number in itertools.count())
    sim.start(window_seconds=15, **plan)
    while sim.status.rollout.state == "running":
        sim.send(batch, lambda canary, _: sim.task(0.7 if canary else 0.9), lambda: next(users))
        sim.check(after=15)
    return sim.status


def _run(sim, behave, batch, limit, **traffic):
    status = sim.run(behave, batch, limit, **traffic)
    if status.rollout.state == "running":
        use(Rollouts).rollback("support")  # so that the next rollout can start
    return status
