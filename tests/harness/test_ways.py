"""What every strategy and team gets from the seam, with no code of its own for it."""

import asyncio
import itertools
import signal
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.harness import control, replay
from checkrein.harness.strategies import choosing
from checkrein.tracing.store import load_trace
from support import ways
from support.commands import python
from support.shop import happened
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
        assert calls <= made <= calls + (crash is kill)  # a kill may catch an answer before it is noted
        assert done.cost_usd == pytest.approx(whole.cost_usd)
    assert replays_with_no_call(done, WAYS[way]()).output == ANSWER

    for limit in ({"max_usd": whole.cost_usd / 4}, {"max_steps": calls // 2 + 1}):
        stopped = WAYS[way](**limit).run(TASK)
        assert stopped.status == "stopped" and "limit of" in stopped.reason
        assert 0 < spent()[0] < calls
        replays_with_no_call(stopped, WAYS[way](**limit))
        assert load_trace(stopped.trace_id).cost_usd == pytest.approx(stopped.cost_usd)


def test_no_built_in_strategy_is_left_out():
    assert list(choosing._BUILT_IN) == ways.STRATEGIES
