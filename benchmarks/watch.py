"""The error rates and the power of `rollout watch`, in seeded simulations of its real ledger and rules.

    python benchmarks/watch.py [WATCHES] [SCENARIO ...]

Only the store is simulated. The exit status is 1 if the rate of wrong verdicts in a scenario is above 5%.
"""

import bisect
import dataclasses
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from checkrein.evals.statistics import Floats
from checkrein.rollouts import Decision, RolloutCheck, RolloutPlan, RolloutStatus
from checkrein.rollouts.watch import WatchLedger, WatchRules
from checkrein.tracing.queries import ReleaseCount, ReleaseQuery, ReleaseTask, TaskOutcome
from checkrein.versions import Rollout

SECOND = 10**9
START_NS = 1_800_000_000 * SECOND
Curve = Callable[[Floats], Floats | float]  # a function of the time, which runs from 0 to 1


def ramp(time: Floats) -> Floats:
    return np.select([time < 0.3, time < 0.6], [0.05, 0.25], 0.5)


def drift(time: Floats) -> Floats:
    return 0.05 + 0.2 * time


def outages(time: Floats) -> Floats:
    """Fail most tasks for a while, three times. Two outages begin just as `ramp` changes the split."""
    return np.where((abs(time - 0.32) < 0.02) | (abs(time - 0.62) < 0.02) | (abs(time - 0.8) < 0.01), 0.7, 0.05)


@dataclass(frozen=True)
class Scenario:
    """Traffic of one task a second. Latency and cost drift along with the rate of failures."""

    wrong: str  # the verdict that would be a mistake
    split: Curve = lambda _: 0.5
    failures: Curve = lambda _: 0.1
    harm: float = 0  # the candidate's extra rate of failures
    crashes: float = 0  # the part of the candidate's tasks that send no trace
    tells_share: bool = True
    users: int = 0  # if set, tasks come from this many users, who keep their release and differ in their rates
    tasks: int = 6000
    check_seconds: int = 1200


LONG = {"tasks": 18_000, "check_seconds": 2400}  # ruling out missing traffic takes the most units
SCENARIOS = {
    "equal": Scenario("worse", **LONG),
    "equal-ramp": Scenario("worse", ramp, drift, check_seconds=2400),
    # With no share, a watch never ends as safe, and a check finds any harm that an earlier check would have found.
    "drift": Scenario("worse", ramp, drift, tells_share=False, check_seconds=7200),
    "outages": Scenario("worse", ramp, outages, tells_share=False, check_seconds=7200),
    "waves": Scenario(
        "worse",
        lambda time: 0.4 + 0.3 * np.sin(25 * time),
        lambda time: 0.2 + 0.15 * np.sin(25 * time),
        tells_share=False,
        check_seconds=7200,
    ),
    "users": Scenario("worse", ramp, drift, tells_share=False, users=1500, check_seconds=7200),
    "margin": Scenario("safe", harm=0.05, check_seconds=600),
    "margin-drift": Scenario("safe", ramp, lambda time: drift(1 - time), harm=0.05),
    "fall": Scenario("safe", split=lambda _: 0.1, harm=0.2, check_seconds=600),
    "crashes-30%": Scenario("safe", crashes=0.3, check_seconds=600),
    "crashes-5%": Scenario("safe", crashes=0.05, **LONG),
}


class SimulatedStore:
    """The tasks of one watch, offered as the store offers them."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        random, count = np.random.default_rng(seed), scenario.tasks
        time = np.arange(count) / count
        users = random.integers(scenario.users, size=count) if scenario.users else np.arange(count)
        self.split = np.broadcast_to(scenario.split(time), count)
        candidate = random.random(count)[users] < self.split
        usual = scenario.failures(time) * (random.uniform(0, 2, count)[users] if scenario.users else 1)
        failed = random.random(count) < usual + scenario.harm * candidate
        seconds, costs = (random.lognormal(0, [[0.5], [0.8]], (2, count)) * (1 + 2 * usual)).tolist()
        self._picks = random.random(count).tolist()
        self._tasks = [
            ReleaseTask(
                bool(candidate[i]),
                START_NS + i * SECOND,
                f"user {users[i]}" if scenario.users else None,
                None,
                TaskOutcome(f"{i:032x}", "failed" if failed[i] else "completed", seconds[i], costs[i] / 100),
            )
            for i in np.flatnonzero(~candidate | (random.random(count) >= scenario.crashes)).tolist()
        ]

    def release_counts(self, query: ReleaseQuery) -> list[ReleaseCount]:
        tasks = self._within(query)
        old, new = ([task.start_ns for task in tasks if task.is_candidate == side] for side in (False, True))
        return [
            ReleaseCount("v1", "baseline", False, len(old), min(old, default=0)),
            ReleaseCount("v2", "candidate", False, len(new), min(new, default=0)),
        ]

    def release_tasks(self, query: ReleaseQuery, period_ns: int, limit: int) -> list[ReleaseTask]:
        def place(task: ReleaseTask) -> tuple[int, float]:
            return (task.start_ns - query.since_ns) // period_ns, self._picks[int(task.outcome.trace_id, 16)]

        tasks = self._within(query)
        chosen = {task.user or task.start_ns: task for task in sorted(tasks, key=place, reverse=True)}
        visits = Counter((task.user, place(task)[0]) for task in tasks if task.user)
        return [
            dataclasses.replace(task, stands_for=visits[task.user, place(task)[0]]) if task.user else task
            for task in sorted(chosen.values(), key=lambda task: task.start_ns)[:limit]
        ]

    def _within(self, query: ReleaseQuery) -> list[ReleaseTask]:
        first, end = (
            bisect.bisect_left(self._tasks, time_ns, key=lambda task: task.start_ns)
            for time_ns in (query.since_ns, query.until_ns)
        )
        return self._tasks[first:end]


def simulate(scenario: Scenario, seed: int) -> tuple[str, RolloutCheck]:
    """Run one watch with the default settings, and return its verdict and its last check."""
    store = SimulatedStore(scenario, seed)
    share = float(store.split[0]) * scenario.tells_share
    plan = RolloutPlan("watch", [share] if share else [], max_seconds=scenario.tasks + RolloutPlan.window_seconds)
    check = RolloutCheck(START_NS, share, "")
    decisions = [Decision(START_NS, "started", share, "", "", check)]
    for second in np.flatnonzero(np.diff(store.split) * scenario.tells_share) + 1:
        decisions.append(Decision(START_NS + int(second) * SECOND, "ramped", float(store.split[second]), "", "", check))
    rollout = Rollout(str(seed), "support", "watch", "v1", "v2", None, "running", share, 0, START_NS, START_NS)
    status = RolloutStatus(rollout, plan, check, decisions)
    ledger, now_ns, action = WatchLedger(status), START_NS, None
    while action in (None, "alarm"):
        now_ns += scenario.check_seconds * SECOND
        share = [decision.share for decision in decisions if decision.time_ns <= now_ns][-1]
        status = dataclasses.replace(status, rollout=dataclasses.replace(rollout, share=share), latest=check)
        ledger.advance(store, now_ns)
        check, action = WatchRules(status, ledger, now_ns).apply()
    return str(action), check


def main(watches: int, names: list[str]) -> int:
    too_often = False
    for name in names or SCENARIOS:
        results = [simulate(SCENARIOS[name], seed) for seed in range(watches)]
        parts = []
        for verdict in ("worse", "safe"):
            checks = [check for found, check in results if found == verdict]
            parts.append(f"{verdict} {len(checks) / watches:6.1%}")
            if checks:
                units, own = (
                    statistics.median(getattr(c, key) for c in checks) for key in ("units", "candidate_units")
                )
                parts[-1] += f" (median {units:,.0f} units, {own:,.0f} on the candidate)"
            too_often |= verdict == SCENARIOS[name].wrong and len(checks) > 0.05 * watches
        print(f"{name:13}", *parts, sep="  ", flush=True)
    return int(too_often)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:]))
