"""Tasks that must not get stuck, or lose their result, between two runs."""

import asyncio
from datetime import datetime
from pathlib import Path

import pytest

from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, ScriptedModel, control, replay, tool
from checkrein.tracing.store import load_trace
from support import shop
from support.commands import checkrein_json
from support.server import Server
from support.shop import call, happened

MOMENT = datetime(2026, 1, 2, 3, 4)


def cancelled_once():
    """The first call is cut off, as by Ctrl-C."""
    if "cancelled" not in happened():
        shop.note("cancelled")
        raise asyncio.CancelledError


def test_an_edited_write_that_was_cut_off_asks_for_its_outcome():
    @tool(approval=True)
    async def pay(amount: int) -> None:
        cancelled_once()

    payer = Agent("payer", model=ScriptedModel([call("pay", amount=500), "Done"]), tools=[pay])
    trace_id = payer.run("Pay").trace_id
    control.approve(trace_id, arguments={"amount": 15})
    with pytest.raises(asyncio.CancelledError):
        payer.resume(trace_id)
    assert "may or may not" in payer.resume(trace_id).reason
    assert control.approve(trace_id, result="paid").arguments == '{"amount":15}'
    assert payer.resume(trace_id).status == "completed"


def test_an_instruction_after_a_cut_off_model_call_replays():
    def respond(sent):
        cancelled_once()
        return "Done" if sent[-1]["role"] == "tool" else call("get_policy")

    agent = shop.shop(model=ScriptedModel(respond))
    with pytest.raises(asyncio.CancelledError):
        agent.run("Go")
    trace_id = control.tasks()[0].trace_id
    control.instruct(trace_id, "Hurry.")
    agent.resume(trace_id)
    assert replay(trace_id, agent).differences == []


@pytest.mark.parametrize("input", [MOMENT, b"\xff", Path("café"), {"at": MOMENT, 1: (2, 3)}])
def test_values_that_are_not_json_survive_a_resume_and_a_replay(input):
    agent = shop.shop(instructions="It is {{ now }}.")
    trace_id = agent.run(input, variables={"now": MOMENT}).trace_id
    control.approve(trace_id)
    assert agent.resume(trace_id).status == "completed"
    assert replay(trace_id, agent).differences == []


def test_the_calls_of_an_agent_inside_a_finished_tool_stay_on_the_bill():
    inner = Agent("inner", model=ScriptedModel(["A long answer. " * 500], name="gpt-4o"))
    research = tool(effect="read", name="research")(lambda: inner.run("Go").status)
    script = [call("research"), call("refund", order_id="7", amount=20), "Done"]
    done = shop.completed_task(shop.shop(model=ScriptedModel(script, name="gpt-4o"), tools=[research, shop.refund]))
    assert done.cost_usd == pytest.approx(load_trace(done.trace_id).cost_usd)


def test_a_resume_that_cannot_begin_gives_its_lease_back(monkeypatch):
    def unreachable(refs):
        raise CheckreinError("The registry is out of reach.")

    trace_id = shop.agent.run("Refund order 7").trace_id
    with monkeypatch.context() as patch, pytest.raises(CheckreinError, match="out of reach"):
        patch.setattr("checkrein.harness.run.registered_versions", unreachable)
        shop.agent.resume(trace_id)
    assert shop.agent.resume(trace_id).status == "suspended"


AGENT = """
import os
from checkrein.harness import Agent, ScriptedModel, tool

def respond(sent):
    os.kill(int(os.environ["SERVER_PID"]), 9)
    return ScriptedModel.call("pay")

agent = Agent("a", model=ScriptedModel(respond, name="gpt-4o"), tools=[tool(name="pay")(lambda: 1)], max_usd=1)
"""


@pytest.mark.slow
def test_a_task_whose_server_dies_says_where_it_waits(project, monkeypatch):
    Path("mine.py").write_text(AGENT)
    with Server(project / "server") as server:
        server.connect(monkeypatch)
        monkeypatch.setenv("SERVER_PID", str(server.process.pid))
        waiting = checkrein_json("run", "mine:agent", "Go", status=1)
    assert waiting["status"] == "suspended" and "journal is unreachable" in waiting["reason"]
