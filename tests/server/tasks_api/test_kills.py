"""Real workers and a real server, killed while they work."""

import contextlib
import json
import random
import signal
import subprocess
from collections import Counter

import pytest
import urllib3

from checkrein.core.keys import Keys
from checkrein.harness.workers import TaskQueue, TaskSearch
from checkrein.tracing.store import Store
from support.commands import CHECKREIN
from support.hosting import WorkerProcess, name_targets
from support.server import Server, eventually

pytestmark = pytest.mark.slow

AGENTS = '''
import logging, os, time
from pathlib import Path
from checkrein.harness import Agent, ScriptedModel, tool

@tool(effect="read")
def look(order: str) -> str:
    """Look an order up."""
    logging.getLogger("shop").warning("Looking.")
    if order == "poison":
        os._exit(1)
    while order == "held" and not Path("let").exists():
        Path("holding").touch()
        time.sleep(0.02)
    time.sleep(0.05)
    return order

def pay(order: str) -> str:
    """Pay for an order."""
    with open("paid", "a") as paid:
        paid.write(order + "\\n")
    time.sleep(0.03)
    return order

def reply(messages):
    order, done = messages[1]["content"], sum(message["role"] == "tool" for message in messages)
    return ScriptedModel.call(["look", "pay"][done], order=order) if done < 2 else f"Paid {order}."

support = Agent("support", instructions="Help.", model=ScriptedModel(reply, name="gpt-4o-mini"), tools=[look, pay])
'''


class Site:
    """A server with keys, and the workers that this test has started."""

    def __init__(self, server, stack):
        self.server, self.folder, self.queue, self._stack = server, server.folder, TaskQueue(server.workspace), stack
        self._key = Keys(server.workspace).create("workers", ["ingest", "work"])[1]
        (self.folder / "agents.py").write_text(AGENTS)
        name_targets(self.folder, "support")

    def worker(self, remote=True):
        env = {"CHECKREIN_HOME": str(self.folder / "unused" if remote else self.server.workspace.home)}
        env |= {"CHECKREIN_URL": self.server.url, "CHECKREIN_API_KEY": self._key} if remote else {}
        return self._stack.enter_context(WorkerProcess(self.folder, env=env))

    def submit(self, order):
        reply = self.server.request(
            "/v1/tasks", {"agent": "support", "input": order}, {"Idempotency-Key": order}, "run"
        )
        return reply.json()["id"]

    def unfinished(self):
        (figures,) = self.queue.stats()
        return figures.tasks["queued"] + figures.tasks["running"]

    def busy(self, workers):
        """Return the indexes of the workers that hold a task."""
        with self.server.workspace.catalog.read() as db:
            pids = {
                json.loads(holder)["pid"] for (holder,) in db.execute("SELECT holder FROM tasks WHERE token NOT NULL")
            }
        return [number for number, worker in enumerate(workers) if worker.process.pid in pids]

    def paid(self):
        return Counter((self.folder / "paid").read_text().split())


@pytest.fixture
def site(project):
    with Server(project / "host", keys=True) as server, contextlib.ExitStack() as stack:
        yield Site(server, stack)
        assert not (server.folder / "unused").exists()


def test_500_tasks_end_and_no_write_runs_twice_while_workers_are_killed_and_the_server_restarts(site):
    kills, chance = 6, random.Random(7)
    name_targets(site.folder, "support", attempts=100)  # these kills are no task's fault
    ids = {order: site.submit(order) for order in map(str, range(500))}
    workers = [site.worker(remote=number > 0) for number in range(3)]
    for kill, left in enumerate(sorted(chance.sample(range(100, 490), kills), reverse=True)):
        eventually(lambda left=left: site.unfinished() <= left, 600)
        number = chance.choice(site.busy(workers) or range(3))
        workers[number].kill()
        workers[number] = site.worker(remote=number > 0)
        if kill == 2:
            site.server.stop()
            site.server.start()
    eventually(lambda: not site.unfinished(), 600)

    assert {order: site.submit(order) for order in list(ids)[::50]}.items() <= ids.items()
    tasks, paid = {task.id: task for task in site.queue.tasks(TaskSearch(limit=500))}, site.paid()
    assert set(paid.values()) == {1}
    for order, id in ids.items():
        task, (events, _) = tasks[id], site.queue.events(id, 0)
        if task.status == "completed":
            assert (task.output, paid[order]) == (f"Paid {order}.", 1)
            assert sum('"completed"' in event.data for event in events) == 1
            assert sum(event.kind == "step" for event in events) == 5
        else:
            assert (task.status, [(each.kind, each.tool) for each in task.waiting]) == (
                "suspended",
                [("outcome", "pay")],
            )
    assert site.queue.stats()[0].counts["dead"] > 0
    stored = Store(site.server.workspace).sql("SELECT trace_id, status FROM traces").to_pylist()
    assert {row["trace_id"]: row["status"] for row in stored} == {id: task.status for id, task in tasks.items()}


def test_a_task_that_kills_its_worker_fails_and_the_logs_carry_its_id(site):
    name_targets(site.folder, "support", attempts=2)
    id = site.submit("poison")
    for _ in range(2):
        assert (worker := site.worker()).process.wait(300) == 1
    eventually(lambda: site.queue.task(id).status == "failed")
    assert [line["message"] for line in worker.log() if line.get("trace_id") == id] == ["A task resumes.", "Looking."]
    assert (
        "given up after 2 attempts" in [line for line in site.server.log() if line.get("trace_id") == id][-1]["message"]
    )
    assert 'given_up_tasks_total{agent="support"} 1.0' in site.server.request("/metrics").data.decode()


def test_sigterm_ends_a_stream_at_once_and_a_worker_hands_its_task_back_after_the_outage(site):
    id, worker = site.submit("held"), site.worker()
    eventually((site.folder / "holding").exists)
    url, headers = f"{site.server.url}/v1/tasks/{id}/events", {"Authorization": f"Bearer {site.server.keys['run']}"}
    with urllib3.request("GET", url, headers=headers, preload_content=False, timeout=300) as reply:
        chunks = reply.read_chunked()
        assert any(b"queued" in chunk for chunk in chunks)
        site.server.process.terminate()
        list(chunks)  # a stream that was cut would raise
    assert site.server.process.wait() == 0
    site.server.start()
    worker.process.send_signal(signal.SIGTERM)
    eventually(lambda: site.queue.agents()[0].workers == 0)
    (site.folder / "let").touch()
    assert worker.process.wait(300) == 0
    assert site.queue.task(id).status == "queued"
    site.worker(remote=False)
    eventually(lambda: site.queue.task(id).status == "completed")
    assert site.paid() == {"held": 1}


@pytest.mark.parametrize(("scope", "lacks"), [("ingest", "work"), ("work", "ingest")])
def test_a_worker_whose_key_lacks_a_scope_says_so_and_takes_nothing(site, monkeypatch, scope, lacks):
    id = site.submit("1")
    site.server.connect(monkeypatch, scope)
    done = subprocess.run([CHECKREIN, "worker"], cwd=site.folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 2 and f"needs a key with the scope {lacks}" in done.stderr
    assert site.queue.task(id).status == "queued"


def test_serve_says_to_start_a_worker(project):
    name_targets(project, "support")
    command = [CHECKREIN, "serve", "--port=0", "--grpc-port=0", "--no-dashboard"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        first = server.stdout.readline()
        server.terminate()
        assert "start `checkrein worker`" in first + server.stdout.read()
