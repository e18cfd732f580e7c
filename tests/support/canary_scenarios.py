"""Kinds of simulated traffic for a canary with the default plan, shared by the tests and `benchmarks/canary.py`.

`harm` is the share of tasks that only the candidate fails. `batch` is the number of tasks between two checks, and
`limit` is the most tasks that are sent. Measuring an error rate takes hundreds of rollouts, so `through_the_rules`
leaves out the storage. A test checks that it makes the same decisions as `through_the_controller`.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from checkrein.core.backend import use
from checkrein.evals.statistics import TwoArmTest
from checkrein.rollouts import Decision, GuardedScore, RolloutCheck, RolloutPlan, Rollouts, RolloutStatus
from checkrein.rollouts.canary import (
    CALIBRATION_TASKS,
    BaselineProfile,
    CanaryRules,
    SettingsFinding,
    Unit,
    build_guards,
)
from checkrein.tracing.queries import TaskOutcome
from checkrein.versions import Rollout
from support.traffic import SECOND, Simulation

USERS, TASKS_PER_VISIT = 1500, 4


def fast_simulation(monkeypatch):
    """Return a simulation whose checks skip the intervals and the estimate, which are slow and decide nothing."""
    monkeypatch.setattr(TwoArmTest, "interval", lambda _: (-1, 1))
    monkeypatch.setattr(CanaryRules, "_tasks_needed", lambda _: None)
    return Simulation(monkeypatch)


@dataclass(frozen=True)
class SingleTasks:
    """Every task is a unit of its own, and 10% of the baseline's tasks fail."""

    harm: float = 0
    drift: bool = False  # in 6,000 tasks, failures rise from 5% to 35% and latency doubles
    batch: int = 100
    limit: int = 6000
    window_seconds: float = RolloutPlan.window_seconds

    def draw(self, seed):
        """Return a function that gives a task's status, seconds and cost, from the task's number and arm."""
        random, age = np.random.default_rng([seed, 0]), np.arange(self.limit) / 6000 * self.drift
        room = (random.random(self.limit) - (0.05 + 0.3 * age if self.drift else 0.1)).tolist()
        seconds = (random.lognormal(0, 0.5, self.limit) * (1 + age)).tolist()
        costs = random.lognormal(-5, 0.8, self.limit).tolist()
        return lambda n, canary: ("failed" if room[n] < self.harm * canary else "completed", seconds[n], costs[n])


FALL_TO_70_PERCENT = SingleTasks(harm=0.2, batch=40, window_seconds=15)


def through_the_controller(sim, traffic, seed):
    """Run a rollout with the real assignment, storage and controller. Return its last status and each task's arm."""
    outcome, arms = traffic.draw(seed), []

    def behave(canary, _):
        arms.append(canary)
        return dict(zip(("status", "seconds", "cost_usd"), outcome(sim.sent, canary), strict=True)), 0

    sim.start(window_seconds=traffic.window_seconds)
    return _run(sim, behave, traffic.batch, traffic.limit), arms


def through_the_rules(traffic, seed, arms=None, safety_needed=0):
    """Run a rollout on the real guards and rules alone, with nothing stored. Return its last status.

    `arms` fixes each task's arm. With `safety_needed`, a promotion waits until every guard has that much evidence.
    """
    outcome, plan = traffic.draw(seed), RolloutPlan(window_seconds=traffic.window_seconds)
    places = np.random.default_rng([seed, 1]).random(traffic.limit).tolist()
    rollout = Rollout("", "support", "canary", "1.0.0", "1.1.0", None, "running", plan.shares[0], 0, 0, 0)
    check, ledger = RolloutCheck(0, rollout.share, ""), _Ledger(plan)
    status = RolloutStatus(rollout, plan, check, [Decision(0, "started", rollout.share, "", "", check)])
    while rollout.state == "running" and ledger.tasks < traffic.limit:
        for number in range(ledger.tasks, min(ledger.tasks + traffic.batch, traffic.limit)):
            canary = arms[number] if arms else places[number] < rollout.share
            ledger.add(canary, rollout.share, TaskOutcome("", *outcome(number, canary)))
        check, decision = CanaryRules(status, ledger, SettingsFinding(), ledger.tasks * SECOND).apply()
        is_held = check.ready and min(guard.safety for guard in check.guards) < safety_needed
        if decision and not is_held:
            state = "running" if decision.action in ("ramped", "alarm") else decision.action
            rollout = replace(rollout, state=state, share=decision.share, changed_ns=decision.time_ns)
            status.decisions.append(decision)
        status = replace(status, rollout=rollout, latest=check)
    return status


class _Ledger:
    """What the rules read of a canary's ledger."""

    spent_usd, errors = None, ""

    def __init__(self, plan):
        self.units, self.guards, self.tasks, self.candidate_tasks = [], build_guards(plan, None), 0, 0
        self._plan, self._seconds, self._costs = plan, [], []

    @property
    def closed_tasks(self):
        return self.tasks

    def add(self, canary, share, outcome):
        losses = {guard.name: loss for guard in self.guards if (loss := guard.loss(outcome)) is not None}
        self.units.append(Unit(None, canary, share, share, losses))
        self.tasks += 1
        self.candidate_tasks += canary
        if len(self._costs) < CALIBRATION_TASKS and not canary and outcome.status == "completed":
            self._seconds.append(outcome.seconds)
            self._costs.append(outcome.cost_usd)
            if len(self._costs) == CALIBRATION_TASKS:
                self.guards = build_guards(self._plan, BaselineProfile.of(self._seconds, self._costs))


def returning_users(sim, harm=0, batch=300, limit=8000, earlier_tasks=0):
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
    sim.start(metrics=[GuardedScore("resolved")], window_seconds=RolloutPlan.window_seconds)
    return _run(sim, behave, batch, limit, user=lambda: next(visits))


def _run(sim, behave, batch, limit, **traffic):
    status = sim.run(behave, batch, limit, **traffic)
    if status.rollout.state == "running":
        use(Rollouts).rollback("support")  # so that the next rollout can start
    return status
