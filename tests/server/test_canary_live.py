"""A real server controls canaries on the traffic of two agent processes, which hold only an ingest key."""

import os
import signal
import subprocess
import sys
import time

import pytest

from checkrein.core.backend import use
from checkrein.rollouts import Rollouts
from checkrein.versions import Prompt, PromptRegistry
from support.commands import checkrein, checkrein_json
from support.server import Server, eventually

AGENT = """
import os, signal, sys, time, uuid
from checkrein import tracing
from checkrein.harness import Agent, ScriptedModel, get_prompt

def answer(instructions):
    if instructions == "Die.":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.02)
    return RuntimeError("No.") if instructions == "Fail." else "Done."

def with_the_harness(user):
    def model(messages):
        print(began, messages[0]["content"], flush=True)
        return answer(messages[0]["content"])
    priced = ScriptedModel(model, name="gpt-4o-mini")
    Agent("support", prompt="support@production", model=priced, retries=0).run("Hi", user=user)

def with_another_framework(user):
    with tracing.task("support", user=user) as task:
        instructions = get_prompt("support@production").render()
        print(began, instructions, flush=True)
        task.status = "completed" if answer(instructions) == "Done." else "failed"

while os.fork():  # a supervisor, which starts a worker again when it dies
    os.wait()
while True:
    began = time.time()
    globals()[sys.argv[1]](uuid.uuid4().hex)
"""
VERSIONS = {"1.0.0": "Help.", "1.1.0": "Fail.", "1.2.0": "Die.", "1.3.0": "Work."}


@pytest.fixture
def served(monkeypatch, project):
    """Yield the server, and a function for what each agent has served, as times and instructions."""
    with Server(project / "host", keys=True) as server:
        server.connect(monkeypatch)
        for version, template in VERSIONS.items():
            use(PromptRegistry).add(Prompt("support", version, template))
        use(PromptRegistry).label("support@1.0.0", "production")
        logs, agents = [project / "with_the_harness", project / "with_another_framework"], []
        for log in logs:
            with log.open("w") as output:
                command, env = [sys.executable, "-c", AGENT, log.name], os.environ | server.variables("ingest")
                agents.append(subprocess.Popen(command, env=env, stdout=output, start_new_session=True))

        def since(moment):
            lines = ([line.split(" ", 1) for line in log.read_text().split("\n")[:-1]] for log in logs)
            return [[text for began, text in each if float(began) > moment] for each in lines]

        try:
            eventually(lambda: all(since(0)))
            yield server, since
        finally:
            for agent in agents:
                os.killpg(agent.pid, signal.SIGKILL)
                agent.wait()


@pytest.mark.slow
def test_bad_canaries_are_rolled_back_and_a_good_one_is_promoted(served):
    server, since = served

    def start(version):
        flags = "--canary", "20,50", "--window", "8s", "--ramp-after", "30", "--slo", "4s", "--margin", "0.1"
        checkrein("rollout", "start", f"support@{version}", *flags)

    def end():
        eventually(lambda: use(Rollouts).status("support").rollout.state != "running", seconds=600)
        status = checkrein_json("rollout", "status", "support")
        deadline = status["changed_ns"] / 1e9 + 5
        eventually(lambda: time.time() > deadline and all(len(each) >= 40 for each in since(deadline)))
        return status, {text for each in since(deadline) for text in each}

    for version in ("1.1.0", "1.2.0"):
        start(version)
        status, later = end()
        assert (status["state"], status["share"], later) == ("rolled_back", 0, {"Help."})
        assert "the share of failed tasks rose from" in status["reason"]
        assert all(VERSIONS[version] in each for each in since(0))

    start("1.3.0")
    eventually(lambda: use(Rollouts).status("support").latest.units)
    server.stop()
    server.start()
    status, later = end()
    assert (status["state"], later) == ("promoted", {"Work."}), status["reason"]
    assert [decision["action"] for decision in status["decisions"]] == ["started", "ramped", "promoted"]
    assert "rollout.rolled_back" in checkrein("audit", "list").stdout
