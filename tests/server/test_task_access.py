"""The server decides who holds a task, who decided and what is logged, whatever an agent's key tells it."""

import dataclasses
import datetime
import json
import shutil
import time
from pathlib import Path

import pytest
from pydantic import BaseModel

from checkrein import tracing
from checkrein.core.access import login
from checkrein.core.audit import AuditLog, digest
from checkrein.core.backend import use, using_key
from checkrein.core.errors import AccessError, CheckreinError, ConflictError
from checkrein.core.keys import Keys
from checkrein.harness import Agent, Approval, Node, ScriptedModel, Workflow, control, tool
from checkrein.harness.agent import load_task_agent
from checkrein.harness.durable import (
    HumanDecision,
    Journal,
    JournalEntry,
    LeaseRelease,
    Question,
    TaskAdmin,
    TaskStart,
    new_holder,
)
from checkrein.harness.requests import ToolResult
from checkrein.tracing.span import Span
from support import shop
from support.commands import checkrein, checkrein_json
from support.server import Server
from support.shop import ANSWER, agent, call, happened

EDIT = '{"order_id": "7", "amount": 15}'


@pytest.fixture
def waiting(server, monkeypatch):
    """A task that waits for approval of a refund. It was begun with the key `ingest`, which this process still has."""
    server.connect(monkeypatch, "ingest")
    return agent.run("Refund order 7").trace_id


@pytest.fixture
def new_key(server):
    """Create keys, and revoke them after the test."""
    keys, kept = Keys(server.workspace), set(server.keys)
    yield lambda name, *scopes: keys.create(name, list(scopes))[1]
    for key in keys.issued():
        if key.name not in kept and not key.revoked_ns:
            keys.revoke(key.id)


def admin(server):
    return using_key(server.keys["admin"])


def events(server, kind):
    return [event for event in AuditLog(server.workspace).events() if event.kind == kind]


def begin(trace_id="a" * 32, target=None, **holder):
    """A running task of a process on another host."""
    held = dataclasses.replace(new_holder(), **{"host": "elsewhere"} | holder)
    start = TaskStart(trace_id, "shop", target, None, "", json.dumps({"input": "Refund order 7"}))
    use(Journal).begin(start, held, Span(trace_id, "b" * 16, None, "shop", 1, 1, {}))
    return trace_id, held


def test_an_agent_resumes_its_own_task_by_the_id_that_commands_print(server, waiting):
    with admin(server):
        control.approve(waiting[:4])
    assert checkrein_json("resume", waiting[:12], "--target", f"{shop.__file__}:agent")["output"] == ANSWER


def test_an_ingest_key_finds_no_task_by_a_short_prefix(waiting):
    for prefix in (waiting[:1], waiting[:11], "f" if waiting[0] != "f" else "0"):
        for find in (use(TaskAdmin).task, agent.resume):
            with pytest.raises(AccessError, match="at least 12 characters"):
                find(prefix)


@pytest.mark.parametrize("scopes", [["ingest"], ["ingest", "read", "memory", "work", "run", "approve"]])
def test_another_key_cannot_take_a_task(server, waiting, new_key, scopes):
    with using_key(new_key("other", *scopes)):
        with pytest.raises(AccessError, match="not started with this key"):
            use(Journal).claim(waiting, new_holder())
        if "read" not in scopes:
            with pytest.raises(AccessError, match="not started with this key"):
                use(TaskAdmin).task(waiting)
    with admin(server):
        assert agent.resume(waiting).status == "suspended"
    assert agent.resume(waiting).status == "suspended"


def test_no_key_but_an_admins_takes_a_task_that_began_on_the_workspace(server, monkeypatch):
    monkeypatch.setenv("CHECKREIN_HOME", str(server.workspace.home))
    trace_id = agent.run("Refund order 7").trace_id
    server.connect(monkeypatch, "ingest")
    with pytest.raises(AccessError, match="not started with this key"):
        agent.resume(trace_id)


def test_the_task_of_a_revoked_key_goes_to_the_next_key_that_resumes_it(server, monkeypatch, new_key):
    server.connect(monkeypatch, "ingest")
    with using_key(new_key("old", "ingest")):
        trace_id = agent.run("Refund order 7").trace_id
    Keys(server.workspace).revoke("old")
    with using_key(new_key("new", "ingest")):
        assert agent.resume(trace_id).status == "suspended"
    with pytest.raises(AccessError, match="not started with this key"):
        agent.resume(trace_id)


@pytest.mark.slow
def test_a_task_of_format_1_is_resumed_with_an_ingest_key(project, monkeypatch, model_server):
    sample = Path(__file__).parents[1] / "format" / "v1"
    shutil.copytree(sample / "workspace", project / "host" / ".checkrein")
    shutil.copy(sample / "shop_agent.py", project)
    model_server.respond = lambda request: "It is refunded."
    with Server(project / "host", keys=True) as server:
        server.connect(monkeypatch)
        (trace_id,) = [task.trace_id for task in control.tasks() if task.waiting and not task.is_hosted]
        control.approve(trace_id, arguments={"order_id": "1", "amount": 2})
        server.connect(monkeypatch, "ingest")
        assert checkrein_json("resume", trace_id[:12], "--target", "shop_agent.py:agent")["status"] == "completed"
        assert events(server, "tool.called")[-1].detail["arguments"] == digest('{"order_id":"1","amount":2}')


def test_a_holder_is_not_dead_because_a_caller_says_so(server, monkeypatch):
    server.connect(monkeypatch, "ingest")
    trace_id, held = begin()
    asked = {"prefix": trace_id, "holder": vars(new_holder())}
    assert server.request("/api/Journal/claim", asked | {"dead": vars(held.process)}, scope="ingest").status == 400
    assert server.request("/api/Journal/claim", asked, scope="ingest").status == 409
    assert use(Journal).write(trace_id, held.token, []).has_lease


def test_a_resume_waits_for_the_lease_of_a_holder_that_died_on_another_host(server, monkeypatch):
    server.connect(monkeypatch, "ingest")
    monkeypatch.setattr("checkrein.harness.durable.records._host", lambda: "elsewhere")
    trace_id, _ = begin(born=0.0)
    with server.workspace.catalog.write() as db:
        db.execute("UPDATE tasks SET lease_ns = ?", (time.time_ns() + 10**9,))
    assert agent.resume(trace_id).reason == "refund waits for approval."


def test_a_holder_can_neither_decide_nor_change_a_question(server, waiting):
    journal, held = use(Journal), new_holder()
    (asked,) = journal.claim(waiting, held).questions
    with pytest.raises(AccessError, match="Only a person"):
        journal.ask(waiting, held.token, dataclasses.replace(asked, decision=HumanDecision(True, "ann")))
    journal.ask(waiting, held.token, dataclasses.replace(asked, arguments=EDIT))
    journal.reopen(waiting, held.token, asked.id)
    journal.release([LeaseRelease(waiting, held.token, "suspended")])
    assert use(TaskAdmin).task(waiting).waiting == [asked]
    assert agent.resume(waiting).status == "suspended" and "refund 20" not in happened()
    assert len(events(server, "approval.asked")) == 1


def test_a_holder_cannot_undo_a_rejection_or_log_the_call_as_made(server, waiting):
    with admin(server):
        asked = control.reject(waiting)
    journal, held = use(Journal), new_holder()
    journal.claim(waiting, held)
    journal.ask(waiting, held.token, asked)
    journal.reopen(waiting, held.token, asked.id)
    made = JournalEntry(asked.path, "refund", {"arguments": digest(asked.arguments)}, "", result=ToolResult("paid"))
    with pytest.raises(ConflictError, match="not approved"):
        journal.write(waiting, held.token, [made])
    journal.release([LeaseRelease(waiting, held.token, "suspended")])
    assert "rejected" in agent.resume(waiting).output


def test_a_questions_times_are_the_servers(server, monkeypatch):
    server.connect(monkeypatch, "ingest")
    before, (trace_id, held) = time.time_ns(), begin()
    use(Journal).ask(trace_id, held.token, Question("2", "approval", "refund", "{}", 5, 5 + 3600 * 10**9))
    (asked,) = use(TaskAdmin).task(trace_id).waiting
    assert asked.asked_ns > before and asked.expires_ns == asked.asked_ns + 3600 * 10**9


def test_a_made_up_step_does_not_open_a_workflows_gate(server, monkeypatch):
    class Order(BaseModel):
        text: str

    def pay():
        shop.note("paid")

    server.connect(monkeypatch, "ingest")
    flow = Workflow("shop", Order, [Approval("check", then="pay"), Node("pay", pay)])
    (asked,) = use(TaskAdmin).task(flow.run("Pay").trace_id).waiting
    trace_id, held = begin()
    passed = JournalEntry(
        asked.path, "check", {"tool": "check", "arguments": digest("{}")}, "", result=ToolResult("{}")
    )
    use(Journal).release([LeaseRelease(trace_id, held.token, "suspended", entries=[passed])])
    assert (flow.resume(trace_id).status, happened()) == ("suspended", [])


@pytest.mark.parametrize("trace_id", ["support", "a" * 33, "A" * 32])
def test_a_task_has_a_whole_trace_id(server, monkeypatch, trace_id):
    server.connect(monkeypatch, "ingest")
    with pytest.raises(CheckreinError, match="32 hex digits"):
        begin(trace_id)


def test_the_servers_host_loads_no_code_that_a_key_has_named(server, monkeypatch, tmp_path_factory):
    (other := tmp_path_factory.mktemp("other") / "script.py").write_text("open('ran.txt', 'w').close()")
    server.connect(monkeypatch, "ingest")
    trace_id, _ = begin(target=f"{other}:agent")
    monkeypatch.delenv("CHECKREIN_URL")
    monkeypatch.setenv("CHECKREIN_HOME", str(server.workspace.home))
    with pytest.raises(CheckreinError, match="Specify where the agent shop is defined"):
        load_task_agent(trace_id, None)
    assert not Path("ran.txt").exists()


def test_an_agent_can_log_only_tool_calls_and_they_record_its_key(server, monkeypatch):
    forged = {"kind": "approval.approved", "subject": "a" * 32, "actor": "ann"}
    assert server.request("/api/AuditLog/append", {"events": [forged]}, scope="ingest").status == 404
    late = {"trace_id": "a" * 32, "agent": "ann", "tool": "refund", "arguments": digest("{}"), "time_ns": 0}
    before = time.time_ns()
    assert server.request("/api/AuditLog/add_calls", {"calls": [late | forged]}, scope="ingest").status == 200
    assert server.request("/api/AuditLog/add_calls", {"calls": [late | {"trace_id": "x"}]}).status == 400
    (logged,) = AuditLog(server.workspace).events()
    assert (logged.kind, logged.detail["key"]) == ("tool.called", "ingest")
    assert logged.time_ns > before and logged.detail["reported_time"].startswith("1970-01-01")


def test_a_decision_records_the_name_of_its_key(server, monkeypatch, new_key):
    server.connect(monkeypatch, "ingest")
    first, second, third = (agent.run("Refund order 7").trace_id for _ in range(3))
    monkeypatch.setenv("CHECKREIN_API_KEY", new_key("ann", "admin"))
    checkrein("approve", first)
    control.reject(second, by="bob")
    use(TaskAdmin).decide(third, HumanDecision(True, "", time_ns=1))
    control.instruct(third, "Hurry.")
    control.stop(first)
    people = [event.actor for event in use(AuditLog).events() if event.actor != "shop"]
    assert people == ["ann", "ann (for bob)", "ann", "ann", "ann"]
    assert use(TaskAdmin).task(third).decided[0].decision.time_ns > 1


def test_where_no_key_is_needed_a_decision_records_the_login_or_the_key_that_was_sent(project, monkeypatch):
    control.approve(agent.run("Refund order 7").trace_id)
    assert use(AuditLog).events()[-1].actor == login()
    with Server(project / "host") as server:
        server.connect(monkeypatch)
        control.approve(agent.run("Refund order 7").trace_id)
        monkeypatch.setenv("CHECKREIN_API_KEY", use(Keys).create("ann", ["admin"])[1])
        control.approve(agent.run("Refund order 7").trace_id)
        assert [event.actor for event in events(server, "approval.approved")] == [login(), "ann"]


def test_a_read_key_sees_waiting_calls_under_the_privacy_rules(server, monkeypatch):
    (server.folder / "checkrein.toml").write_text('[privacy]\nredact = ["emails"]')
    server.connect(monkeypatch, "ingest")
    mailing = shop.shop(model=ScriptedModel([call("refund", order_id="kim@example.com", amount=20)]))
    trace_id = mailing.run("Refund", user="kim@example.com").trace_id
    for scope, is_shown in (("read", False), ("ingest", True), ("admin", True)):
        with using_key(server.keys[scope]):
            seen = [use(TaskAdmin).task(trace_id), *(control.tasks() if scope != "ingest" else ())]
        assert all(("kim@example.com" in repr(task)) == is_shown and task.waiting for task in seen)


def test_the_log_has_the_digest_of_the_arguments_that_ran(backend):
    trace_id = agent.run("Refund order 7").trace_id
    asked = control.approve(trace_id, arguments=EDIT)
    agent.resume(trace_id)
    tracing.flush()
    logged = {each.kind: each.detail["arguments"] for each in use(AuditLog).events() if each.detail["tool"] == "refund"}
    ran = dict.fromkeys(["approval.edited", "tool.started", "tool.called"], digest(EDIT))
    assert logged == {"approval.asked": digest(asked.arguments)} | ran


def test_a_second_decision_is_refused_with_the_first(backend):
    both = [call("refund", order_id="1", amount=11), call("refund", order_id="2", amount=12)]
    trace_id = shop.shop(model=ScriptedModel([both])).run("Refund both").trace_id
    first, second = sorted(use(TaskAdmin).task(trace_id).waiting, key=lambda question: question.path)
    control.approve(trace_id, call=first.id, by="ann")
    for named in (first.id, first.path):
        with pytest.raises(ConflictError, match=r"ann\)? has already approved refund .*11"):
            control.reject(trace_id, call=named)
    with pytest.raises(ConflictError, match="no longer open"):
        control.approve(trace_id, call=dataclasses.replace(second, asked_ns=1).id)
    assert use(TaskAdmin).task(trace_id).waiting == [second]
    control.reject(trace_id, by="bob")
    assert "has already rejected refund" in checkrein("approve", trace_id, status=2).stderr


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"order_id": "7", "amount": "lots"}, "amount: 'lots' is not of type 'number'"),
        ({"order_id": "7"}, "'amount' is a required property"),
        ({"order_id": "7", "amount": 5, "amout": 5}, "'amout' was unexpected"),
    ],
)
def test_an_edit_that_does_not_fit_the_tool_is_refused(backend, edit, words):
    trace_id = agent.run("Refund order 7").trace_id
    with pytest.raises(CheckreinError, match=words):
        control.approve(trace_id, arguments=edit)
    control.approve(trace_id, arguments={"order_id": 7, "amount": "15"})
    agent.resume(trace_id)
    assert "refund 15" in happened()


def test_an_edit_that_only_the_tools_own_code_refuses_is_asked_again(backend):
    @tool(approval=True)
    def book(day: datetime.date) -> str:
        return f"Booked {day}."

    booking = Agent("a", model=ScriptedModel([call("book", day="2030-01-01"), "Done."]), tools=[book])
    trace_id = booking.run("Book it").trace_id
    first = control.approve(trace_id, arguments={"day": "tomorrow"})
    again = booking.resume(trace_id)
    assert again.status == "suspended" and "cannot take the edited arguments (day:" in again.reason
    assert control.approve(trace_id, arguments={"day": "2030-01-02"}).id != first.id
    assert "Booked 2030-01-02." in booking.resume(trace_id).messages[-2]["content"]
