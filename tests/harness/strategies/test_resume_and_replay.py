"""What every strategy and team gets from the pipeline: resume, replay and limits."""

import asyncio
import itertools
import signal
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, Budget, Node, ScriptedModel, Workflow, control, replay, tool
from checkrein.harness.strategies import registry
from checkrein.tracing.store import load_trace
from support import shop, ways
from support.commands import python
from support.shop import call, happened
from support.ways import ANSWER, TASK, WAYS

DOOMED = """
import itertools, os, signal, sys
from support import ways

calls, last = itertools.count(1), int(sys.argv[2])
ways.Uneven.before = staticmethod(lambda: next(calls) == last and os.kill(os.getpid(), signal.SIGKILL))
ways.WAYS[sys.argv[1]]().run(ways.TASK)
"""


def cancel(way, at_call, monkeypatch):
    async def run():
        calls, task = itertools.count(1), asyncio.create_task(WAYS[way]().arun(TASK))
        patch.setattr(ways.Uneven, "before", staticmethod(lambda: next(calls) == at_call and task.cancel()))
        await task

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        asyncio.run(run())


def kill(way, at_call, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(ways.__file__).parents[1]))
    python(DOOMED, way, at_call, status=-signal.SIGKILL)


def spent():
    """The model calls and refunds since the last time."""
    events = happened()
    Path("happened.txt").unlink(missing_ok=True)
    return events.count("model"), events.count("refund")


def replays_with_no_call(result, agent):
    assert tracing.flush()
    again = replay(result.trace_id, agent)
    assert (again.diverged_at, again.live_calls, again.status, happened()) == (None, 0, result.status, [])
    return again


@pytest.mark.parametrize(
    ("way", "crash"),
    [
        *(pytest.param(way, kill, marks=pytest.mark.slow) for way in WAYS),
        *((way, cancel) for way in ("vote", "handoff", "workflow")),
    ],
)
def test_every_strategy_and_team_resumes_replays_and_stops_at_its_budget(way, crash, monkeypatch):
    whole = WAYS[way]().run(TASK)
    calls, refunds = spent()
    assert (whole.status, whole.output, refunds) == ("completed", ANSWER, 1)

    for at_call in (calls // 2 + 1, calls) if crash is cancel else [calls * 2 // 3 + 1]:
        crash(way, at_call, monkeypatch)
        (task,) = [task for task in control.tasks() if task.status == "interrupted"]
        done = WAYS[way]().resume(task.trace_id)
        made, refunds = spent()
        assert (done.status, done.output, done.messages, refunds) == ("completed", ANSWER, whole.messages, 1)
        assert calls <= made <= calls + (crash is kill)  # a kill may catch an answer before it is journaled
        assert done.cost_usd == pytest.approx(whole.cost_usd)
    assert replays_with_no_call(done, WAYS[way]()).output == ANSWER

    for limit in ({"max_usd": whole.cost_usd / 4}, {"max_steps": calls // 2 + 1}):
        stopped = WAYS[way](**limit).run(TASK)
        assert stopped.status == "stopped" and "limit of" in stopped.reason
        assert 0 < spent()[0] < calls
        replays_with_no_call(stopped, WAYS[way](**limit))
        assert load_trace(stopped.trace_id).cost_usd == pytest.approx(stopped.cost_usd)


def supervising(child):
    """A supervisor that gets its child's outcome, and then makes a refund that waits for a person."""

    def respond(messages):
        moves = [call("clerk", input=TASK), call("refund", order_id="7", amount=20), ANSWER]
        return moves[sum(message["role"] == "tool" for message in messages)]

    return Agent("manager", model=ScriptedModel(respond, name="gpt-4o-mini"), tools=[child, shop.refund])


def stays_stopped(make, reason, make_later=None):
    waiting = supervising(make()).run(TASK)
    assert waiting.status == "suspended" and reason in waiting.messages[2]["content"]
    spent(), control.approve(waiting.trace_id)
    done = supervising((make_later or make)()).resume(waiting.trace_id)
    assert (done.output, happened()) == (ANSWER, ["refund 20"])
    spent()
    assert replays_with_no_call(done, supervising(make())).output == ANSWER


@pytest.mark.parametrize(
    "make",
    [
        lambda: ways.worker(strategy="vote", max_steps=7),
        lambda: ways.worker(strategy="tree", max_usd=0.00001),
        lambda: Workflow(
            "clerk", ways.Claim, [Node(each, ways.lawyer()) for each in "abc"], start=[*"abc"], max_steps=7
        ),
    ],
    ids=["steps", "dollars", "members"],
)
def test_a_child_that_met_its_own_limit_in_parallel_work_stops_there_on_resume_and_replay(make):
    stays_stopped(make, "limit of")


def test_a_child_out_of_time_or_daily_budget_does_not_continue_when_its_supervisor_resumes():
    class Hanging(ways.Uneven):
        async def complete(self, request):
            await asyncio.Event().wait()

    stays_stopped(lambda: Agent("clerk", model=Hanging([]), max_seconds=0.05), "time limit", ways.worker)
    stays_stopped(lambda: ways.worker(user_budget=Budget(steps=1)), "for today", ways.worker)


def test_parallel_calls_that_pass_a_limit_together_all_replay():
    @tool(effect="read", cost=1)
    def search(page: int) -> int:
        return page

    model = ScriptedModel([[call("search", page=page) for page in range(3)]], name="gpt-4o-mini")
    agent = Agent("a", model=model, tools=[search], max_usd=0.5)
    stopped = agent.run(TASK)
    assert replays_with_no_call(stopped, agent).reason == stopped.reason


def test_a_resume_names_a_step_in_a_branch_as_the_trace_numbers_it():
    def make(**options):
        return supervising(ways.worker(strategy="vote(samples=2)", **options))

    waiting = make().run(TASK)
    assert tracing.flush()
    first = min(span.step for span in load_trace(waiting.trace_id).spans if span.facts.get("step") == "2.1.1")
    with pytest.raises(CheckreinError, match=f"step {first} differs"):
        make(instructions="Be brief.").resume(waiting.trace_id)


def test_no_built_in_strategy_is_left_out():
    assert list(registry._BUILT_IN) == ways.STRATEGIES
