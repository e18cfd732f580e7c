"""A task survives being killed at any write to its journal."""

import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.harness import control
from checkrein.tracing.store import load_trace
from support import shop
from support.shop import ANSWER, agent, happened

# Runs the whole task, and dies just before or just after its Nth write to the journal.
DOOMED = """
import itertools, os, signal, sys
from checkrein.harness.durable.journal import Journal
from support import shop

moments, last = itertools.count(1), int(sys.argv[1])

def deadly(write):
    def around(*args):
        next(moments) == last and os.kill(os.getpid(), signal.SIGKILL)
        result = write(*args)
        next(moments) == last and os.kill(os.getpid(), signal.SIGKILL)
        return result
    return around

for name in ("begin", "write", "ask", "claim", "release"):
    setattr(Journal, name, deadly(getattr(Journal, name)))
shop.completed_task()
"""


def finish(task):
    """Act as a person who checks the shop's own records when a write's outcome is unknown."""
    while (result := agent.resume(task.trace_id)).status == "suspended":
        if control.tasks()[0].waiting[0].kind == "approval":
            control.approve(task.trace_id)
        elif "refund 20" in happened():
            control.approve(task.trace_id, result="paid")
        else:
            control.approve(task.trace_id, again=True)
    return result


@pytest.mark.slow
def test_a_task_killed_at_every_journal_write_ends_the_same(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(shop.__file__).parents[1]))
    repeated = Counter()
    for moment in range(2, 100):  # before the first write, there is no task
        shutil.rmtree(".checkrein", ignore_errors=True)
        Path("happened.txt").unlink(missing_ok=True)
        died = subprocess.run([sys.executable, "-c", DOOMED, str(moment)], timeout=120).returncode
        if died == 0:
            break
        assert died == -signal.SIGKILL
        (task,) = control.tasks()
        if task.status != "completed":
            assert finish(task).output == ANSWER, moment
        assert tracing.flush()

        trace, ran = load_trace(task.trace_id), Counter(happened())
        assert (trace.status, trace.output, ran["refund 20"], len(trace.steps)) == ("completed", ANSWER, 1, 7), moment
        # A call is repeated only if the kill came before its answer was recorded.
        again = sum(ran.values()) - len(ran)
        assert again <= (2 if moment % 2 else 1), moment
        repeated.update(name for name, times in ran.items() if times > 1)
        billed = [span for span in trace.model_calls if not span.error]
        assert 3 <= len(billed) <= sum(ran[f"model {n}"] for n in (0, 2, 3)), moment
        assert all(span.input_messages and span.output_message and span.cost_usd for span in billed), moment
        assert sum(span.name == "refund" for span in trace.tool_calls) == 1, moment
    assert moment > 22
    assert [repeated[f"model {n}"] for n in (0, 2, 3)] == [1, 1, 1]
