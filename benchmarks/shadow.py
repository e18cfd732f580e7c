"""Production latency while every task has a shadow that answers, hangs, crashes or attempts a write.

    python benchmarks/shadow.py [ROUNDS] [MODEL_MS]

A task is two model calls and a tool call, and tasks follow each other with no pause. The settings alternate, so that
other load on the machine affects them equally. The exit status is 1 if a median is more than 5% above the one with no
shadow.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import threading
import time

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.harness import Agent, Prompt, ScriptedModel, tool
from checkrein.harness.models import ModelReply, ModelRequest
from checkrein.harness.shadow import ShadowLog, shadows
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.versions import PromptRegistry

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 3
MODEL_SECONDS = (float(sys.argv[2]) if sys.argv[2:] else 500) / 1000
TASKS = 8  # of each setting in a round
NO_SHADOW = "no shadow"
FIRST_REPLY = {
    NO_SHADOW: ScriptedModel.call("refund", order="7"),
    "answers": ScriptedModel.call("refund", order="7"),
    "hangs": ScriptedModel.call("hang"),
    "crashes": ValueError("broken"),
    "writes": ScriptedModel.call("refund", order="8"),
}
refunded: list[str] = []
released = threading.Event()


@tool
def refund(order: str) -> str:
    refunded.append(order)
    return "paid"


@tool(effect="read")
def hang() -> None:
    released.wait()


class SlowModel(ScriptedModel):
    async def complete(self, request: ModelRequest) -> ModelReply:
        await asyncio.sleep(MODEL_SECONDS)
        return await super().complete(request)


def respond(messages: list[dict]) -> object:
    return FIRST_REPLY[messages[0]["content"]] if len(messages) == 2 else f"Done by {messages[0]['content']}."


def measure(agent: Agent, version: int, setting: str) -> tuple[list[float], int]:
    """Return each task's duration in seconds, and the number of shadows that ran."""
    rollout = version and use(Rollouts).start(f"bench@{version}.0.0", RolloutPlan(mode="shadow", sample=1)).rollout.id
    released.clear()
    seconds = []
    for _ in range(TASKS + 1):
        began = time.perf_counter()
        result = agent.run("Refund order 7")
        seconds.append(time.perf_counter() - began)
        assert result.output == f"Done by {NO_SHADOW}.", setting
    released.set()
    assert shadows.wait(60) and tracing.flush()
    if rollout:
        use(Rollouts).rollback(rollout)
    return seconds[1:], len(use(ShadowLog).pairs(rollout)) if rollout else 0  # no shadow runs beside the first


def main() -> int:
    for version, setting in enumerate(FIRST_REPLY):
        use(PromptRegistry).add(Prompt("bench", f"{version}.0.0", setting))
    use(PromptRegistry).label("bench@0.0.0", "production")
    agent = Agent(
        "bench", prompt="bench@production", model=SlowModel(respond, name="gpt-4o-mini"), tools=[refund, hang]
    )
    measure(agent, 1, "answers")  # loads the prices
    seconds, pairs = {setting: [] for setting in FIRST_REPLY}, dict.fromkeys(FIRST_REPLY, 0)
    for _ in range(ROUNDS):
        for version, setting in enumerate(FIRST_REPLY):
            times, shadowed = measure(agent, version, setting)
            seconds[setting] += times
            pairs[setting] += shadowed
    assert refunded == ["7"] * (TASKS + 1) * (1 + ROUNDS * len(FIRST_REPLY)), "a shadow wrote"
    changes = {name: statistics.median(seconds[name]) / statistics.median(seconds[NO_SHADOW]) - 1 for name in seconds}
    print(f"{'shadow':10} {'pairs':>6} {'median':>10} {'p95':>10} {'change':>8}")
    for name, times in seconds.items():
        median, p95 = statistics.median(times) * 1000, statistics.quantiles(times, n=20)[-1] * 1000
        print(f"{name:10} {pairs[name]:6} {median:7.1f} ms {p95:7.1f} ms {changes[name]:+8.1%}")
    return int(max(changes.values()) > 0.05)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["CHECKREIN_HOME"] = home
        os.environ.pop("CHECKREIN_URL", None)
        sys.exit(main())
