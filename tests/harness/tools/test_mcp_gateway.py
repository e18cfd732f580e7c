"""A real MCP server behind a gateway that fails."""

import contextlib
import json

import pytest

from checkrein.harness import Agent, MCPServer, ScriptedModel, control
from support.gateway import Gateway
from support.shop_process import Shop
from support.tooling import call, scripted, stored, told

pytestmark = pytest.mark.slow

TIMED_OUT = json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": -32001, "message": "Request timed out"}})
NO_SESSION = json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No valid session ID"}})
with_sessions = pytest.mark.parametrize("gateway", ["sessions"], indirect=True)


@pytest.fixture(scope="module")
def running_shop(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        made = Shop(tmp_path_factory.mktemp("shop"), stack)
        made.listen()
        yield made


@pytest.fixture
def shop(running_shop):
    running_shop.log.write_text("")
    return running_shop


@pytest.fixture(params=["stateless", "sessions"])
def gateway(request, shop):
    with Gateway(shop.port, sessions=request.param == "sessions") as made:
        yield made


@pytest.fixture
def server(gateway):
    with contextlib.closing(MCPServer(gateway.url, trusted=True)) as made:
        yield made


def after(action, *calls, server):
    """An agent that makes these calls at once, after something has happened since it listed the tools."""

    def reply(messages):
        if messages[-1]["role"] == "tool":
            return "Done."
        action()
        return list(calls)

    return Agent("helper", model=ScriptedModel(reply), tools=[server])


@pytest.mark.parametrize(
    ("status", "body"),
    [
        *((status, "<h1>Gateway</h1>") for status in (504, 502, 503, 500, 408, 200)),
        (200, '{"jsonrpc": "2.0", "res'),
        (200, TIMED_OUT),
        (202, ""),
        (None, ""),
    ],
)
def test_a_write_whose_answer_is_lost_waits_for_a_person_and_runs_once(shop, gateway, server, status, body):
    gateway.faults = [(status, body, True)]
    agent = scripted(call("refund", id=7), call("refund", id=7), "Done.", tools=[server])
    result = agent.run("Refund")
    assert (result.status, shop.calls()) == ("suspended", ["refund"])
    assert "may or may not have taken effect" in result.reason


def test_a_person_decides_the_outcome_and_a_read_is_only_an_error(shop, gateway, server):
    gateway.faults = [(504, "", True)] * 2
    agent = scripted(call("orders_get", id=7), call("refund", id=7), "Done.", tools=[server])
    waiting = agent.run("Refund")
    control.approve(waiting.trace_id, result="It went through.")
    read, write = told(agent.resume(waiting.trace_id))
    assert ("HTTP 504" in read, write, shop.calls()) == (True, "It went through.", ["orders.get", "refund"])


def test_a_write_that_nobody_could_confirm_is_not_repeated_by_the_model(shop, gateway, server):
    gateway.faults = [(504, "", True)]
    agent = scripted(call("refund", id=7), call("refund", id=7), "Done.", tools=[server])
    control.reject(trace_id := agent.run("Refund").trace_id, "Nobody knows.")
    assert (agent.resume(trace_id).status, shop.calls()) == ("suspended", ["refund"])


@pytest.mark.parametrize("status", [401, 413, 429])
def test_a_write_that_the_gateway_rejected_is_an_error(shop, gateway, server, status):
    gateway.faults = [(status, "No.", False)]
    result = scripted(call("refund", id=7), call("refund", id=7), "Done.", tools=[server]).run("Refund")
    assert (result.status, shop.calls()) == ("completed", ["refund"]) and f"HTTP {status}" in told(result)[0]


def test_a_write_that_was_never_sent_is_an_error(shop, gateway, server):
    result = after(gateway.stop, call("refund", id=7), server=server).run("Refund")
    assert (result.status, shop.calls()) == ("completed", []) and "cannot be reached" in told(result)[0]


def test_a_large_result_arrives_whole(gateway, server):
    result = scripted(call("orders_get", id=3_000_000), "Done.", tools=[server]).run("Go")
    assert [len(step.result) for step in stored(result).tool_calls] == [3_000_000]


@with_sessions
def test_an_expired_session_is_renewed_and_each_write_runs_once(shop, gateway, server):
    result = after(gateway.expire_session, *(call("refund", id=n) for n in (1, 2, 3, 4)), server=server).run("Refund")
    assert told(result) == [f"refund {n}: done" for n in (1, 2, 3, 4)]
    assert (shop.calls(), len(gateway.sessions_seen)) == (["refund"] * 4, 2)


@with_sessions
def test_a_session_is_renewed_once_for_a_call(shop, gateway, server):
    gateway.faults = [(400, NO_SESSION, False), None, (404, "", False), (404, "", False)]
    first, second = told(scripted(call("refund", id=1), call("refund", id=2), "Done.", tools=[server]).run("Refund"))
    assert (first, "HTTP 404" in second, shop.calls()) == ("refund 1: done", True, ["refund"])


def test_one_lost_call_does_not_cut_off_the_others(shop, gateway, server):
    gateway.faults = [(None, "", False)]
    result = scripted([call("tag", id=n) for n in range(1, 9)], "Done.", tools=[server]).run("Go")
    assert sum(text.endswith("done") for text in told(result)) == len(shop.calls()) == 7
