"""Internal steps, side calls and branches: what middleware or a strategy can do besides a turn of the conversation."""

import asyncio
import itertools

import pytest

from checkrein import tracing
from checkrein.harness import Agent, ScriptedModel, control, pipeline, replay, tool
from checkrein.harness.requests import ChoreError
from checkrein.tracing.store import load_trace


@tool(approval=True)
def refund() -> str:
    """Refund the order."""
    return "done"


def respond(messages):
    if messages[-1]["content"].startswith("aside"):
        return messages[-1]["content"].upper()
    return "Refunded." if messages[-1]["role"] == "tool" else ScriptedModel.call("refund")


@pytest.fixture
def seen(monkeypatch):
    numbers, seen = itertools.count(), []

    async def drawing(scope, request, ask):
        drawn = await scope.recorded("draw", lambda above: above + next(numbers), above=10)
        with pytest.raises(ChoreError, match="divide: ZeroDivisionError"):
            await scope.recorded("divide", lambda: 1 / 0)
        asides = [scope.branch().ask([{"role": "user", "content": f"aside {drawn} {n}"}]) for n in range(2)]
        seen.append([message["content"] for message in await asyncio.gather(*asides)])
        return await ask(request)

    pipeline.TURN_MIDDLEWARE.insert(0, drawing)
    yield seen
    pipeline.TURN_MIDDLEWARE.remove(drawing)


def test_internal_steps_side_calls_and_branches_resume_and_replay_without_running_again(seen):
    agent = Agent("shop", model=ScriptedModel(respond), tools=[refund], max_steps=7)
    trace_id = agent.run("Refund it").trace_id
    control.approve(trace_id)
    assert agent.resume(trace_id).output == "Refunded."
    assert tracing.flush()
    replayed = replay(trace_id, agent)

    first, second = ["ASIDE 10 0", "ASIDE 10 1"], ["ASIDE 11 0", "ASIDE 11 1"]
    assert seen == [first, first, second, first, second]
    assert (replayed.diverged_at, replayed.live_calls) == (None, 0)
    trace = load_trace(trace_id)
    assert [call.name for call in trace.tool_calls] == ["refund"]
    assert len(trace.model_calls) == 6
