"""Agents in processes that fork: daemons, web servers and pools of workers."""

import os
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import urllib3

from checkrein.harness import control
from support.commands import checkrein, python
from support.server import eventually
from support.spans import select

AGENT = """
from checkrein import tracing
from checkrein.harness import Agent, ScriptedModel, get_prompt, tool

@tool
def refund(order: int) -> str:
    return "done"

def answer(number):
    model = ScriptedModel([ScriptedModel.call("refund", order=number), "Refunded."])
    result = Agent("support", model=model, tools=[refund], durable=True).run(f"Refund {number}")
    tracing.score("resolved", 1, trace_id=result.trace_id)
    return result.status

def task(agent):
    with tracing.task(agent):
        get_prompt("support@1.0.0")
"""


@pytest.fixture(autouse=True)
def agent_file(project):
    Path("agent.py").write_text(AGENT)
    Path("support.md").write_text("---\nname: support\nversion: 1.0.0\n---\nBe brief.\n")
    checkrein("prompts", "add", "support.md")  # in another process: a connection here would keep the log alive


def traces():
    return {row["agent"]: row["n"] for row in select("SELECT agent, count(*) AS n FROM traces GROUP BY agent")}


@pytest.mark.slow
def test_a_daemon_and_another_process_keep_every_trace_that_a_flush_confirmed():
    python("""
        import os, subprocess, sys
        from agent import get_prompt, task, tracing

        get_prompt("support@1.0.0")
        parent_is_gone, held_by_parent = os.pipe()
        child_has_written, held_by_child = os.pipe()
        if os.fork():
            os.close(held_by_child)
            os.read(child_has_written, 1)
            sys.exit()
        os.close(held_by_parent)
        task("daemon")
        assert tracing.flush()
        os.close(held_by_child)
        os.read(parent_is_gone, 1)
        other = "from agent import *\\nfor _ in range(20): task('other'); assert tracing.flush()"
        for _ in range(2):
            subprocess.run([sys.executable, "-c", other], check=True)
            task("daemon")
            assert tracing.flush()
    """)
    assert traces() == {"daemon": 3, "other": 40}


def test_a_parent_that_exits_at_once_after_a_fork_loses_no_span():
    python("""
        import os
        from agent import task

        task("parent")
        os.fork()
        os._exit(0)
    """)
    assert traces() == {"parent": 1}


@pytest.mark.slow
def test_children_that_are_forked_while_a_thread_writes_store_their_spans():
    done = python("""
        import os, signal, threading, warnings
        from agent import task, tracing

        warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of a fork beside threads
        stop, written = threading.Event(), []

        def write():
            while not stop.is_set():
                task("parent")
                written.append(tracing.flush())

        (writer := threading.Thread(target=write)).start()
        for _ in range(20):
            if not (child := os.fork()):
                signal.alarm(120)
                task("child")
                os._exit(0 if tracing.flush() else 1)
            if os.waitpid(child, 0)[1]:
                break
        stop.set()
        writer.join()
        print(len(written))
    """)
    assert (traces(), done.stderr) == ({"parent": int(done.stdout), "child": 20}, "")


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_pool_that_ends_its_workers_loses_nothing_without_init(start):
    python(f"""
        import multiprocessing
        from agent import answer

        with multiprocessing.get_context("{start}").Pool(2) as pool:
            assert pool.map(answer, range(6)) == ["completed"] * 6
    """)
    assert len(select("FROM traces JOIN scores USING (trace_id) WHERE status = 'completed'")) == 6
    assert [task for task in control.tasks() if task.status != "completed"] == []
    checkrein("audit", "verify")


def test_sigterm_loses_nothing_without_init():
    python("from agent import *; import os, time; answer(1); os.kill(os.getpid(), 15); time.sleep(60)", status=-15)
    assert traces() == {"support": 1}


@pytest.mark.slow
def test_celery_workers_that_are_replaced_after_each_job_lose_nothing():
    source = """
        from pathlib import Path
        from celery import Celery
        import agent

        agent.task("parent")
        folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], "queue")
        app = Celery(broker="filesystem://", broker_transport_options=folders)

        @app.task(name="answer")
        def answer(number):
            Path(f"{number}.{agent.answer(number)}").touch()
    """
    Path("jobs.py").write_text(textwrap.dedent(source))
    Path("queue").mkdir()
    python("import jobs; [jobs.answer.delay(number) for number in range(4)]")
    flags = ["--pool=prefork", "--concurrency=2", "--max-tasks-per-child=1", "--without-mingle", "--without-gossip"]
    command = [sys.executable, "-m", "celery", "-A", "jobs", "worker", *flags]
    with subprocess.Popen(command, env=os.environ | {"C_FORCE_ROOT": "1"}) as worker:
        try:
            eventually(lambda: len(list(Path().glob("*.completed"))) == 4)
        finally:
            worker.terminate()
    assert traces() == {"parent": 2, "support": 4}


@pytest.mark.slow
def test_gunicorn_with_preload_keeps_every_task_as_its_workers_come_and_go():
    source = """
        from agent import task, tracing

        tracing.init()
        task("preload")

        def app(environ, start_response):
            task("request")
            start_response("200 OK", [])
            return [b"ok"]
    """
    Path("web.py").write_text(textwrap.dedent(source))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flags = [
            "--preload",
            "--workers=2",
            "--max-requests=8",
            "--no-control-socket",
            f"--bind=fd://{listener.fileno()}",
        ]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-m", "gunicorn", *flags, "web:app"]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server, ThreadPoolExecutor(2) as clients:
            try:
                for _ in range(2):
                    replies = clients.map(lambda _: urllib3.request("GET", url, timeout=120).data, range(20))
                    assert list(replies) == [b"ok"] * 20
                    python("from agent import *; task('other')")
            finally:
                server.terminate()
    assert traces() == {"preload": 1, "request": 40, "other": 2}
