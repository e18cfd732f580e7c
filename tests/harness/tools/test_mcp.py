import contextlib
import json
import sys

import psutil
import pytest

from checkrein.core.errors import CheckreinError
from checkrein.core.messages import UNTRUSTED_PREFIX
from checkrein.evals import evaluate
from checkrein.harness import MCPServer, control, replay
from checkrein.tracing.store import load_trace
from support.commands import checkrein_json, python
from support.shop_process import Shop
from support.tooling import call, offered, scripted, stored, told

NAMES = ["orders_get", "refund", "tag", "hang", "crash", "photo", "whoami"]

both = pytest.mark.parametrize("shop", ["stdio", pytest.param("http", marks=pytest.mark.slow)], indirect=True)
over_http = pytest.mark.parametrize("shop", ["http"], indirect=True)


@pytest.fixture
def shop(request, tmp_path):
    with contextlib.ExitStack() as stack:
        made = Shop(tmp_path, stack)
        if getattr(request, "param", "stdio") == "http":
            made.listen()
        yield made


@both
def test_tools_of_every_page_are_called_traced_and_replayed_with_no_server(shop, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not for servers")
    server = shop.server()
    asked = [call("orders_get", id="7"), call("refund", id=0), call("refund", id="x"), call("photo"), call("whoami")]
    agent = scripted(asked, "Done.", tools=[server])
    result = agent.run("Go")

    assert offered(agent) == NAMES
    assert agent.model.requests[0].tools[0].description == "Look up an order."
    *texts, identity = told(result)
    assert texts == [
        "orders.get 7: done",
        "Error: MCPError: refund 0: no such order",
        "Error: bad arguments: id: 'x' is not of type 'integer'",
        "[image image/png]\nA parcel.",
    ]
    identity = json.loads(identity)
    assert (identity["token"], identity["key"]) == ("t0", None)
    assert agent.model.requests[1].messages[3]["content"] == UNTRUSTED_PREFIX + "orders.get 7: done"
    spans = [step for step in stored(result).steps if step.call == "tool"]
    assert [step.name for step in spans] == [each.name for each in asked]
    assert spans[0].result == "orders.get 7: done"
    assert sorted(shop.calls()) == ["orders.get", "photo", "refund", "whoami"]

    again = scripted(call("whoami"), "Done.", tools=[server]).run("Go")
    assert json.loads(told(again)[0])["pid"] == identity["pid"]
    server.close()
    assert shop.url or not psutil.pid_exists(identity["pid"])

    replayed = replay(result.trace_id, scripted(tools=[MCPServer("no-such-program")]))
    assert (replayed.diverged_at, replayed.live_calls, replayed.output) == (None, 0, "Done.")


@over_http
@pytest.mark.slow
def test_hints_count_only_from_a_trusted_server(shop):
    only = ["orders.*", "refund", "tag"]
    script = call("orders_get", id=1), "Done."
    stranger, trusted = (scripted(*script, tools=[shop.server(only=only, trusted=each)]) for each in (False, True))
    assert (stranger.write_tools(), trusted.write_tools()) == (["orders_get", "refund", "tag"], ["refund"])
    with pytest.raises(CheckreinError, match="--allow orders_get"):
        evaluate(stranger, [{"input": "Go", "expected": "Done."}], scorers=["exact"])
    assert shop.calls() == []

    effects = [
        next(step for step in stored(each.run("Go")).steps if step.call == "tool").span.attributes
        for each in (stranger, trusted)
    ]
    assert [each["checkrein.tool.effect"] for each in effects] == ["write", "read"]

    seen = []
    agent = scripted(call("refund", id="5"), "Done.", tools=[shop.server(only=only, trusted=True)])
    evaluate(agent, [{"input": "Go", "expected": "Done."}], stand_ins={"refund": lambda id: seen.append(id)})
    assert (seen, shop.calls()) == ([5], ["orders.get"] * 2)


@both
@pytest.mark.slow
def test_no_answer_is_an_error_for_a_read_and_an_unknown_outcome_for_a_write(shop):
    read = scripted(call("hang"), "Too slow.", tools=[shop.server(trusted=True, seconds=0.2)]).run("Go")
    assert (read.status, told(read)) == ("completed", ["Error: no answer within 0.2 s"])

    agent = scripted(call("hang"), "Done.", tools=[shop.server(seconds=0.2)])
    write = agent.run("Go")
    assert write.status == "suspended"
    control.approve(write.trace_id, result="It went through.")
    assert told(agent.resume(write.trace_id)) == ["It went through."]


@both
@pytest.mark.slow
def test_a_server_that_dies_is_reached_again(shop):
    server = shop.server(trusted=True)
    result = scripted(call("crash"), "Lost.", tools=[server]).run("Go")
    assert told(result) == ["Error: no answer before the connection to its server was lost"]
    if shop.url:
        shop.process.wait()
        down = scripted(tools=[server]).run("Go")
        assert down.status == "failed" and f"The MCP server 127.0.0.1:{shop.port} cannot be reached" in down.reason
        shop.listen(shop.port)
    assert told(scripted(call("tag", id=1), "Done.", tools=[server]).run("Go")) == ["tag 1: done"]


@pytest.mark.slow
def test_a_server_that_died_between_tasks_is_started_again(shop):
    server = shop.server()
    first, second = (scripted(call("whoami"), "Done.", tools=[server]) for _ in range(2))
    psutil.Process(pid := json.loads(told(first.run("Go"))[0])["pid"]).kill()
    assert json.loads(told(second.run("Go"))[0])["pid"] != pid


@over_http
@pytest.mark.slow
def test_names_approvals_and_allow_lists_reach_a_servers_tools(shop):
    def refund(id: int):
        return "local"

    with pytest.raises(CheckreinError, match=r"two tools named refund. Give its MCP server a `prefix`"):
        scripted(tools=[refund, shop.server()]).run("Go")
    with pytest.raises(CheckreinError, match=r"has no tool refnd. It has: orders.get, refund"):
        scripted(tools=[shop.server(approval=["refnd"])]).check()

    server = shop.server(prefix="shop_", approval=["refund"])
    front = {"only_tools": ["refund", "shop_refund", "shop_tag"]}
    agent = scripted(call("shop_refund", id=3), "Done.", tools=[refund, server], front=front, allow_tools=["*refund"])
    waiting = agent.run("Go")
    assert (waiting.status, offered(agent), shop.calls()) == ("suspended", ["refund", "shop_refund"], [])
    control.approve(waiting.trace_id)
    assert told(agent.resume(waiting.trace_id)) == ["refund 3: done"]


@pytest.mark.slow
def test_a_server_that_cannot_serve_is_named(shop, model_server):
    with pytest.raises(CheckreinError, match="no-such-program is neither a program on PATH"):
        scripted(tools=[MCPServer("no-such-program --token hunter2")]).run("Go")
    for server, cause in (
        (shop.server(env={"ENDLESS": "1"}), "more than 100 pages"),
        (MCPServer(f"{model_server.url}/mcp?key=hunter2"), r"^(?!.*hunter2).*127\.0\.0\.1:\d+ cannot be reached"),
        (MCPServer([sys.executable, "-c", "pass"]), "cannot be reached"),
        (MCPServer([sys.executable, "-c", "import sys; sys.stdin.read()"], start_seconds=0.2), "within 0.2 s"),
    ):
        with pytest.raises(CheckreinError, match=cause):
            scripted(tools=[server]).check()
        server.close()


@over_http
@pytest.mark.slow
def test_the_sdks_own_spans_make_no_further_calls_or_traces(shop):
    program = f"""
from checkrein import tracing
from checkrein.harness import Agent, MCPServer, ScriptedModel
tracing.init()
agent = Agent("a", model=ScriptedModel([ScriptedModel.call("tag", id=1), "Done."]), tools=[MCPServer({shop.url!r})])
agent.check()
print(agent.run("Go").trace_id)
"""
    done = python(program)
    trace = load_trace(done.stdout.strip())
    assert [step.name for step in trace.spans if step.call == "tool"] == ["tag"]
    assert any(span.span.name.startswith("MCP send") for span in trace.spans)
    assert (len(checkrein_json("traces")), done.stderr) == (1, "")
