"""Durable tasks: approvals, signals, resumes and the audit log."""

import asyncio
import sqlite3
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.audit import AuditLog
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, ScriptedModel, control, tool
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.store import Store, load_trace
from checkrein.versions import Prompt, PromptRegistry
from support import shop
from support.commands import checkrein, checkrein_json
from support.shop import ANSWER, agent, call, completed_task, happened


def statuses():
    tracing.flush()
    return [task.status for task in control.tasks()]


def workspace_bytes():
    return b"".join(path.read_bytes() for path in Path(".checkrein").rglob("*") if path.is_file())


@pytest.mark.both_engines
def test_a_task_waits_for_approval_and_resumes_where_it_was(backend):
    waiting = agent.run("Refund order 7")
    assert (waiting.status, statuses()) == ("suspended", ["suspended"])
    assert agent.resume(waiting.trace_id).status == "suspended"
    assert control.approve(waiting.trace_id[:8]).tool == "refund"
    done = agent.resume(waiting.trace_id[:8])

    assert (done.status, done.output, done.trace_id, statuses()) == (
        "completed",
        ANSWER,
        waiting.trace_id,
        ["completed"],
    )
    assert sorted(happened()) == ["get_order", "get_policy", "model 0", "model 2", "model 3", "outage", "refund 20"]
    trace = load_trace(done.trace_id)
    assert (trace.status, trace.cost_usd) == ("completed", pytest.approx(done.cost_usd))
    assert [step.name for step in trace.steps][4:6] == ["approval refund: approved", "refund"]
    with pytest.raises(CheckreinError, match="has already ended, with the status completed"):
        agent.resume(done.trace_id)


def test_arguments_can_be_edited_and_the_model_is_told():
    waiting = agent.run("Refund order 7")
    with pytest.raises(CheckreinError, match="JSON object"):
        control.approve(waiting.trace_id, arguments="five")
    control.approve(waiting.trace_id, arguments={"order_id": "7", "amount": 15})
    assert "changed the arguments" in agent.resume(waiting.trace_id).output
    assert "refund 15" in happened() and "refund 20" not in happened()


def test_a_rejection_reaches_the_model_and_costs_nothing():
    waiting = agent.run("Refund order 7")
    control.reject(waiting.trace_id, "Too late for that.")
    done = agent.resume(waiting.trace_id)
    assert "rejected" in done.output and "Too late for that." in done.output
    assert "refund 20" not in happened() and done.cost_usd < 0.002


def test_a_rule_lets_small_calls_through():
    small = shop.shop(model=ScriptedModel([call("refund", order_id="7", amount=5), "Done"]))
    assert (small.run("Refund").status, happened()) == ("completed", ["refund 5"])


def test_an_approval_that_is_too_late_is_a_rejection():
    launch = tool(approval=True, approval_seconds=0, name="launch")(lambda: shop.note("launched"))
    impatient = Agent("a", model=ScriptedModel([call("launch"), "Oh well"]), tools=[launch])
    waiting = impatient.run("Go")
    with pytest.raises(CheckreinError, match="time ran out"):
        control.approve(waiting.trace_id)
    assert "in time" in impatient.resume(waiting.trace_id).messages[-2]["content"]
    assert happened() == []


def test_two_waiting_calls_are_decided_one_by_one():
    both = [call("refund", order_id="1", amount=11), call("refund", order_id="2", amount=12)]
    twice = shop.shop(model=ScriptedModel([both, "Done"]))
    trace_id = twice.run("Refund both").trace_id
    with pytest.raises(CheckreinError, match=r"--call 2 for refund.*--call 3 for refund"):
        control.approve(trace_id)
    control.approve(trace_id, call="3")
    assert twice.resume(trace_id).status == "suspended"
    control.reject(trace_id)
    assert (twice.resume(trace_id).status, happened()) == ("completed", ["refund 12"])


def test_an_approval_in_a_sub_agent_suspends_the_whole_task():
    boss = Agent("boss", model=ScriptedModel([call("shop", input="Refund order 7"), "It is done."]), tools=[agent])
    assert completed_task(boss).output == "It is done."
    assert happened().count("refund 20") == happened().count("model 0") == 1


def test_a_task_that_cannot_wait_never_runs_the_tool():
    with pytest.raises(CheckreinError, match="needs approval and did not run"):
        shop.shop(durable=False).run("Refund order 7")
    assert "refund 20" not in happened()


def test_a_moved_label_does_not_change_a_waiting_task():
    registry = use(PromptRegistry)
    for version in ("1.0.0", "2.0.0"):
        registry.add(Prompt("shop", version, f"Rules of {version}."))
    registry.label("shop@1.0.0", "production")
    labelled = shop.shop(prompt="shop@production")
    trace_id = labelled.run("Refund order 7").trace_id
    registry.label("shop@2.0.0", "production")
    control.approve(trace_id)
    assert labelled.resume(trace_id).status == "completed"
    assert labelled.model.requests[-1].messages[0]["content"] == "Rules of 1.0.0."


@pytest.mark.parametrize(
    ("change", "words"),
    [({"instructions": "Be rude."}, "step 1 .* prompt or messages"), ({"tools": [shop.refund]}, "step 1 .* tools")],
)
def test_changed_code_is_named_and_the_task_can_still_be_resumed(change, words):
    trace_id = agent.run("Refund order 7").trace_id
    control.approve(trace_id)
    before = happened()
    with pytest.raises(CheckreinError, match=words):
        shop.shop(**change).resume(trace_id)
    assert happened() == before
    assert agent.resume(trace_id).output == ANSWER


def stepping_in(action):
    """An agent during whose first tool call a person acts."""

    @tool(effect="read")
    def work() -> str:
        action(control.tasks()[0].trace_id)
        return "worked"

    model = ScriptedModel(lambda sent: call("work") if len(sent) == 1 else f"I heard: {sent[-1]['content']}")
    return Agent("worker", model=model, tools=[work])


def test_pause_instruct_and_resume(backend):
    worker = stepping_in(control.pause)
    paused = worker.run("Go")
    assert (paused.status, len(worker.model.requests)) == ("suspended", 1)
    control.instruct(paused.trace_id, "Answer in French.")
    assert worker.resume(paused.trace_id).output == "I heard: Answer in French."


def test_an_instruction_reaches_a_running_task():
    assert stepping_in(lambda task: control.instruct(task, "Hurry.")).run("Go").output == "I heard: Hurry."


def test_stop_ends_a_running_task_and_a_waiting_one():
    assert stepping_in(control.stop).run("Go").reason == "A person stopped it."
    trace_id = agent.run("Refund order 7", user="u7").trace_id
    control.stop(trace_id)
    assert statuses() == ["stopped", "stopped"]
    trace = load_trace(trace_id)
    assert (trace.status, trace.input, trace.top.facts["user"]) == ("stopped", "Refund order 7", "u7")


def test_only_one_process_runs_a_task():
    worker = stepping_in(lambda task: shop.note(checkrein("resume", task, "--target", "copy_:agent", status=2).stderr))
    Path("copy_.py").write_text("from checkrein.harness import Agent\nagent = Agent('worker')")
    assert worker.run("Go").status == "completed"
    assert "is running in process" in happened()[0]


def test_a_cancelled_task_can_be_resumed():
    async def cancel_it():
        running = asyncio.create_task(worker.arun("Go"))
        loop = asyncio.get_running_loop()
        cancels.append(lambda: loop.call_soon_threadsafe(running.cancel))
        await asyncio.wait([running])

    cancels = []
    worker = stepping_in(lambda _: cancels and cancels.pop()())
    asyncio.run(cancel_it())
    (task,) = control.tasks()
    assert task.status == "interrupted"
    assert worker.resume(task.trace_id).status == "completed"


def test_a_task_runs_on_while_the_server_is_down(monkeypatch, server):
    server.connect(monkeypatch, "read")  # which may write nothing
    assert Agent("a", model=ScriptedModel(["Still here."])).run("Hi").output == "Still here."
    assert not tracing.flush()


def test_an_ended_task_leaves_no_content_in_the_journal():
    Path("checkrein.toml").write_text('[privacy]\nredact = ["emails"]')
    trace_id = agent.run("Refund order 7 for kim@example.com").trace_id
    assert b"kim@example.com" in workspace_bytes()
    control.approve(trace_id)
    agent.resume(trace_id)
    assert b"kim@example.com" not in workspace_bytes()


def test_pruning_takes_waiting_tasks_and_leaves_the_audit_log_valid():
    completed_task(user="user-9041")
    agent.run("Refund order 7, it is urgent", user="user-9041")
    use(Store).prune(PruneRequest(users=["user-9041"]))
    assert statuses() == []
    assert b"urgent" not in workspace_bytes() and b"user-9041" not in workspace_bytes()
    kinds = [event.kind for event in use(AuditLog).events()]
    assert kinds[2:6] == ["approval.asked", "approval.approved", "tool.started", "tool.called"]
    assert use(AuditLog).verify().fault is None


@pytest.mark.parametrize(
    ("tampering", "words"),
    [
        ("UPDATE audit SET actor = 'someone else' WHERE number = 4", "Entry 4"),
        ("DELETE FROM audit WHERE number = 2", "Entry 2"),
        ("DELETE FROM audit WHERE number > 4", "after 4 were removed"),
        ("DELETE FROM audit; DELETE FROM sqlite_sequence", "No entry has the hash"),
    ],
)
def test_the_audit_log_shows_tampering(tampering, words):
    completed_task()
    head = use(AuditLog).verify().head
    with sqlite3.connect(".checkrein/catalog.sqlite") as db:
        db.executescript(tampering)
    assert words in use(AuditLog).verify(head).fault


def test_another_frameworks_tool_calls_are_audited_and_traced():
    with tracing.task("foreign") as task:
        assert shop.get_policy() == "Refunds are allowed."
        with pytest.raises(CheckreinError, match="needs approval"):
            shop.refund(None, "7", 50)
    shop.get_policy()  # outside a task it is a plain function
    tracing.flush()
    assert [step.name for step in load_trace(task.trace_id).steps] == ["get_policy"]
    assert [event.detail["tool"] for event in use(AuditLog).events()] == ["get_policy"]


def test_the_commands():
    waiting = checkrein_json("run", f"{shop.__file__}:agent", "Refund order 7", status=1)
    short = waiting["trace_id"][:8]
    assert (waiting["status"], waiting["waiting"][0]["tool"]) == ("suspended", "refund")
    assert [(task["trace_id"], task["status"]) for task in checkrein_json("tasks")] == [
        (waiting["trace_id"], "suspended")
    ]
    assert "resume" in checkrein("approve", short).stdout
    done = checkrein_json("resume", short)
    assert (done["status"], done["output"]) == ("completed", ANSWER) and done["cost_usd"] > 0.002
    assert checkrein_json("audit", "verify")["entries"] == 6
