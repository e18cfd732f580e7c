"""Simulated traffic on a simulated clock, which drives a canary's real assignment code and controller.

No agent runs and no span is stored: the simulation supplies each task's outcome in place of the store.
"""

import itertools
import random
import secrets
import time

from checkrein.core.backend import use
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing.queries import RecentTask, RecentTasks, TaskOutcome
from checkrein.tracing.store import Store
from checkrein.versions import Prompt, PromptRegistry, Traffic, assign

SECOND = 10**9


def register(name="support"):
    """Register version 1.0.0 as production, and 1.1.0 as a candidate."""
    for version, template in (("1.0.0", "Old."), ("1.1.0", "New.")):
        use(PromptRegistry).add(Prompt(name, version, template))
    use(PromptRegistry).label(f"{name}@1.0.0", "production")


class Simulation:
    """Traffic in which one task starts each second."""

    def __init__(self, monkeypatch, seed=0):
        self.random, self.now = random.Random(seed), time.time_ns()
        self._numbers, self._tasks = itertools.count(1), {}
        monkeypatch.setattr(time, "time_ns", lambda: self.now)
        monkeypatch.setattr(secrets, "token_hex", lambda size: self.random.randbytes(size).hex())
        monkeypatch.setattr(Store, "outcomes", lambda _, trace_ids: self._outcomes(trace_ids))
        monkeypatch.setattr(Store, "recent_tasks", lambda *_: self._recent_tasks())
        self.history = []
        register()

    def serve(self, count, behave, user=lambda: None):
        """Serve tasks outside a rollout. The next `start` finds them as the last week's traffic."""
        for _ in range(count):
            who = user()
            outcome = TaskOutcome(f"{next(self._numbers):032x}", **behave(False, who)[0])
            self.history.append(RecentTask(self.now, who, None, outcome))
            self.now += SECOND

    def start(self, **plan):
        use(PromptRegistry).label("support@1.0.0", "production")
        self.status = use(Rollouts).start("support@1.1.0", RolloutPlan(**{"window_seconds": 30} | plan))
        self.sent, self._tasks, self.history = 0, {}, []
        return self

    def send(self, count, behave, user=lambda: None, reports=lambda _: True):
        """Send tasks. `behave(canary, user)` returns a task's outcome, made with `task`, or None if the task
        crashes.
        """
        assignments = []
        for _ in range(count):
            who = user()
            assignment = assign(self.status.rollout, f"{next(self._numbers):032x}", who, None)
            self._tasks[assignment.trace_id] = self.now, behave(assignment.canary, who)
            assignments += [assignment] * reports(assignment.canary)
            self.now += SECOND
            self.sent += 1
        use(Traffic).record(assignments)

    def task(self, success=0.9, slower=1, costlier=1, score_after=0, **fields):
        status = "completed" if self.random.random() < success else "failed"
        seconds, cost = slower * self.random.lognormvariate(0, 0.5), costlier * self.random.lognormvariate(-5, 0.8)
        return {"status": status, "seconds": seconds, "cost_usd": cost} | fields, score_after

    def check(self, after=0):
        self.now += after * SECOND + 1
        self.status = use(Rollouts).check("support")
        return self.status

    def run(self, behave, batch=500, limit=20_000, **traffic):
        """Send tasks until the controller ends the rollout, or `limit` tasks have been sent."""
        while self.status.rollout.state == "running" and self.sent < limit:
            self.send(min(batch, limit - self.sent), behave, **traffic)
            self.check()
        return self.status

    def _recent_tasks(self):
        return RecentTasks(self.history, len(self.history), self.history[0].start_ns if self.history else 0)

    def _outcomes(self, trace_ids):
        found = []
        for trace_id in trace_ids:
            began, result = self._tasks[trace_id]
            if result:
                fields, score_after = result
                early = {"scores": {}} if self.now < began + score_after * SECOND else {}
                found.append(TaskOutcome(trace_id, **fields | early))
        return found
