"""Simulated production traffic for the demo: the shop's agent runs real tasks under real rollouts."""

import itertools
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress

from filelock import Timeout

from ... import tracing
from ...core.backend import current_backend, use
from ...core.terminal import print_note
from ...evals.datasets.dataset import Case, load_dataset
from ...harness.shadow.live import shadows
from ...rollouts import GuardedScore, RolloutPlan, Rollouts, RolloutStatus
from ...rollouts.shadow.worker import PairGrader, ShadowWorker
from ...tracing.traces.trace import Trace
from ...versions import resolve
from ...versions.controller_launch import control_lock
from . import shop

BY = "demo"
BATCH = 40  # tasks between two checks of the rollout
MAX_SECONDS = 900
SHADOW = RolloutPlan(
    max_seconds=MAX_SECONDS, mode="shadow", sample=1, pairs=2 * BATCH, metrics=[GuardedScore("resolved")]
)
# The traffic shares and the margin are chosen so that about a minute of simulated traffic decides the canary.
CANARY = RolloutPlan(
    shares=[0.25, 0.5],
    metrics=[GuardedScore("resolved")],
    margin=0.1,
    window_seconds=2,
    ramp_after=30,
    max_seconds=MAX_SECONDS,
)
_ACTIONS = {"refund": "refund", "cancel_order": "cancel", "escalate": "escalate"}


def can_start(old: str) -> bool:
    """Return whether the demo may start its rollouts.

    It may if the version `old` is in production and the user has no running rollout of the demo's prompt. If an
    interrupted demo left a rollout running, that rollout is rolled back first.
    """
    for status in use(Rollouts).statuses(only_running=True):
        if status.rollout.name == shop.agent.name:
            if status.decisions[0].by != BY:
                return False
            use(Rollouts).rollback(status.rollout.id, BY, "it was interrupted.")
    return resolve(f"{shop.agent.name}@production").ref == old


def roll_out(good: str, bad: str) -> Iterator[RolloutStatus]:
    """Run a shadow and a canary of the version `good`, then a canary of the version `bad`.

    Yield the status of each rollout when it ends. The simulated tasks have no user id, so the statistical tests count
    each task as an independent observation.
    """
    cases = [case for case in load_dataset(shop.CASES).cases if case.metadata["topic"] != "not-theirs"]
    by_input, order = {case.input: case for case in cases}, random.Random(0)
    arriving = itertools.chain.from_iterable(order.sample(cases, len(cases)) for _ in itertools.count())

    def resolved(input: str, output: str, trace: Trace) -> tuple[bool, str | None]:
        done = [call for call in trace.tool_calls if call.name in _ACTIONS and not call.error]
        return shop.as_policy_asks([(_ACTIONS[c.name], c.arguments["order_id"]) for c in done], output, by_input[input])

    for ref, plan in ((good, SHADOW), (good, CANARY), (bad, CANARY)):
        print_note(f"Sending simulated live traffic, with {ref} as a {plan.mode}.")
        status = use(Rollouts).start(ref, plan, BY)
        with _in_control():
            while status.rollout.state == "running":
                for case in itertools.islice(arriving, BATCH):
                    _serve(case)
                shadows.wait(MAX_SECONDS)
                tracing.flush()
                if plan.mode == "shadow":
                    status = ShadowWorker(use(Rollouts), status.rollout.id, None, PairGrader([resolved])).run()
                else:
                    status = use(Rollouts).check(status.rollout.id)
        yield status


def _in_control() -> AbstractContextManager[object]:
    """Take the rollout controller's lock, if it is free, and return a context manager that releases it.

    The demo checks its rollouts itself. While the lock is held, the demo's tasks do not start a background controller.
    """
    with suppress(Timeout):
        if lock := current_backend().maintain(control_lock):
            return lock.acquire()
    return nullcontext()


def _serve(case: Case) -> None:
    with closing(shop.new_database()) as db:
        result = shop.agent.run(case.input, deps=db, metadata={"topic": case.metadata["topic"]})
        is_resolved, why = shop.resolved(result.output or "", case, db)
    tracing.score("resolved", is_resolved, trace_id=result.trace_id, comment=why)
