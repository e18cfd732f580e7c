"""The demo's history: two simulated weeks of a shop, with evaluations, rollouts, releases and incidents.

The outcomes of the rollouts are not scripted. This module only starts each rollout and has it checked. checkrein's real
rollout controller decides how the rollout ends.
"""

import io
import os
import random
from contextlib import AbstractContextManager, redirect_stderr

from ... import tracing
from ...core.access import Caller, called_by
from ...core.backend import use
from ...core.terminal import print_note
from ...core.workspace import current_workspace
from ...evals import Case, Comparison
from ...harness import Result, control, replay
from ...rollouts import GuardedScore, RolloutPlan, Rollouts, RolloutStatus
from ...rollouts.alerts import Alerts
from ...rollouts.shadow.worker import PairGrader, ShadowWorker
from ...tracing.sdk.release import RELEASE_VARIABLE
from ...tracing.store import Store
from ...tracing.store.maintenance import maintenance_lock
from ...tracing.traces.trace import Trace
from ...versions.controller_launch import control_lock
from . import advisor, clock, faults, live, shop
from .evaluation import compare_support, judge_advisor, register
from .span_buffer import hold_spans, store_spans
from .visits import CustomerVisit, arrival_times, visits

MINUTE_NS, DAY_NS = 60 * 10**9, 86_400 * 10**9
CLOSING_MINUTES = 30  # the last visit comes at least this long before the end, which leaves time for the last events
APPROVALS = 4
OVERLOADED_SHARE = 0.01  # of the model calls, outside the outage
SHADOW = RolloutPlan(mode="shadow", sample=1, pairs=20, metrics=[GuardedScore("resolved")])
# The shop has about 85 visits a day. The shares and the margin are wide enough for a few days to decide a canary.
CANARY = RolloutPlan(
    shares=[0.25, 0.5], metrics=[GuardedScore("resolved")], margin=0.1, window_seconds=300, slo_seconds=10
)
_ACTIONS = {"refund": "refund", "cancel_order": "cancel", "escalate": "escalate"}


class ShopHistory:
    """Simulates the shop from `start_ns` to `end_ns`, in the current workspace. Call `clock.install` first.

    Each event, such as a release, happens after a fixed number of customer visits, and not at a fixed time. The results
    therefore do not depend on the hour at which the demo is run.
    """

    def __init__(self, start_ns: int, end_ns: int) -> None:
        self._end_ns, self._days = end_ns, (end_ns - start_ns) / DAY_NS
        refunds = [each for each in visits() if each.case and each.case.metadata["topic"] == "damaged"]
        self._approvals = refunds[-APPROVALS:]
        self._visits = [each for each in visits() if each not in self._approvals]
        self._times = arrival_times(len(self._visits), start_ns + 60 * MINUTE_NS, end_ns - CLOSING_MINUTES * MINUTE_NS)
        self._served: list[Result] = []

    def simulate(self) -> tuple[Comparison, list[RolloutStatus]]:
        """Simulate the two weeks, and return `(comparison, statuses)`.

        `comparison` compares two versions of the support agent's prompt. `statuses` has the final status of each of
        that agent's rollouts.
        """
        workspace = current_workspace()
        hold_spans()
        # While these locks are held, no background process starts. Such a process would run on the real clock.
        with maintenance_lock(workspace), control_lock(workspace), called_by(Caller("demo")):
            results = self._two_weeks()
        use(Store).compact()
        return results

    def _two_weeks(self) -> tuple[Comparison, list[RolloutStatus]]:
        _release("2.3.0")
        old = register(shop.PROMPT_FILES[0], in_production=True)
        old_advisor = register(advisor.PROMPT_FILES[0], in_production=True)
        new_advisor = register(advisor.PROMPT_FILES[1])
        self._tell(f"A judge grades {old_advisor} and {new_advisor}, two prompts of a product advisor.")
        with _quietly():
            judge_advisor(old_advisor, new_advisor)
        self._serve_until(day=1.5)

        new = register(shop.PROMPT_FILES[1])
        self._tell(f"{new}, a new prompt for the support agent, is compared with {old}.")
        faults.rates.clear()
        with _quietly():
            comparison = compare_support(old, new, repeats=2, concurrency=1)  # the clock times one trial at a time
        self._serve_until(day=2)
        self._tell(f"{new} runs as a shadow, and then as a canary.")
        rollouts = [self._shadow(new), self._canary(new, visits_per_check=40)]

        self._serve_until(day=9)
        self._tell("Release 2.4.0 sends the whole catalogue to the advisor's model, until 2.4.1 fixes that.")
        _release("2.4.0")
        self._serve_until(day=10, whole_catalogue=1)
        _release("2.4.1")

        self._serve_until(day=10.5)
        careless = register(shop.PROMPT_FILES[2])
        self._tell(f"{careless}, a careless prompt, starts as a canary without an evaluation.")
        rollouts.append(self._canary(careless, visits_per_check=15))

        self._serve_until(day=12)
        self._tell("The model provider has an outage. Only the support agent has a fallback model.")
        self._serve_until(day=12.25, overloaded=0.6)

        self._tell(f"{new_advisor} starts as a canary.")
        running = _start(new_advisor, CANARY)
        for day in (12.9, 13.7):
            self._serve_until(day)
            _check(running)
        self._tell("The order service begins to time out, and refunds to new accounts wait for approval.")
        self._serve_until(self._days, order_timeout=0.4)
        _check(running)
        faults.rates.clear()
        self._fork_a_timeout()
        self._ask_for_approvals()
        store_spans()
        clock.wait_until(self._end_ns)
        use(Alerts).watch_limits()
        return comparison, rollouts

    def _tell(self, event: str) -> None:
        print_note(f"Day {int(len(self._served) / len(self._visits) * self._days) + 1}: {event}")

    def _serve_until(self, day: float, **rates: float) -> None:
        """Serve the remaining visits that come before `day`, which is counted in days from the start.

        `rates` gives the share of calls that suffer each fault, by the fault's name.
        """
        self._serve(round(len(self._visits) * day / self._days) - len(self._served), **rates)

    def _serve(self, count: int, **rates: float) -> list[CustomerVisit]:
        """Serve the next `count` visits, and return those visits.

        `rates` gives the share of calls that suffer each fault, by the fault's name.
        """
        faults.rates = {"overloaded": OVERLOADED_SHARE} | rates
        coming = self._visits[len(self._served) :][: max(count, 0)]
        for visit in coming:
            clock.wait_until(self._times[len(self._served)])
            self._served.append(live.serve(visit))
            if len(visit.turns) > 1:  # a canary must get the turns' assignments before the clock leaves their window
                tracing.flush()
        return coming

    def _shadow(self, ref: str) -> RolloutStatus:
        status, cases, tasks = _start(ref, SHADOW), dict[str, Case](), 0

        def resolved(input: str, output: str, trace: Trace) -> tuple[bool, str | None]:
            done = [(_ACTIONS[c.name], c.arguments["order_id"]) for c in trace.tool_calls if c.name in _ACTIONS]
            return shop.as_policy_asks(done, output, cases[input])

        while tasks < SHADOW.pairs:
            (visit,) = self._serve(1)
            if visit.case:
                cases |= visit.right_results
                tasks += len(visit.turns)
        store_spans()
        with _quietly():
            return ShadowWorker(use(Rollouts), status.rollout.id, None, PairGrader([resolved])).run()

    def _canary(self, ref: str, visits_per_check: int) -> RolloutStatus:
        status = _start(ref, CANARY)
        while status.rollout.state == "running" and self._serve(visits_per_check):
            status = _check(status)
        return status

    def _fork_a_timeout(self) -> None:
        """Make a fork for the demo to show.

        The forked task is the latest one in which a customer asked to track an order and the order lookup timed out.
        The fork runs live from that lookup.
        """
        trace_id = next(
            result.trace_id
            for visit, result in reversed(list(zip(self._visits, self._served, strict=True)))
            if visit.case and visit.case.metadata["topic"] == "tracking" and "went wrong" in (result.output or "")
        )
        store_spans()
        replay(trace_id, live.support, fork=2)

    def _ask_for_approvals(self) -> None:
        """Serve refunds that need an approval. One is approved, one is rejected, and the others keep waiting."""
        for place, visit in enumerate(self._approvals):
            assert visit.case
            clock.wait_until(self._end_ns - (APPROVALS - place) * 3 * MINUTE_NS)
            result = live.support.run(
                visit.case.input, user=visit.user, conversation=visit.conversation, metadata=shop.NEW_ACCOUNT
            )
            if place < 2 and result.status == "suspended":
                clock.spend(8)
                if place:
                    control.reject(result.trace_id, "Ask for a photo of the damage first.")
                else:
                    control.approve(result.trace_id)
                live.support.resume(result.trace_id)


def _quietly() -> AbstractContextManager[object]:
    """Return a context manager that hides progress messages, because their time estimates would use simulated time."""
    return redirect_stderr(io.StringIO())


def _release(name: str) -> None:
    os.environ[RELEASE_VARIABLE] = name


def _start(ref: str, plan: RolloutPlan) -> RolloutStatus:
    store_spans()
    random.seed(f"{ref} {plan.mode}")  # for the rollout's id
    return use(Rollouts).start(ref, plan)


def _check(status: RolloutStatus) -> RolloutStatus:
    """Have the controller check the canary in `status`, and return the canary's new status.

    A canary waits `window_seconds` for a task's result. So the clock is first moved forward by that long, to make the
    latest task count.
    """
    store_spans()  # first, because a window begins when its assignment is stored
    clock.spend(status.plan.window_seconds, spread=0)
    return use(Rollouts).check(status.rollout.id)
