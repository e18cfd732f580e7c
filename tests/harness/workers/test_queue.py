"""Workers, the watchdog and pruning, on a workspace. A lost worker is simulated by sending no more reports."""

import dataclasses
import threading
import time

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError, NotFoundError
from checkrein.harness import Agent, ScriptedModel, control, tool
from checkrein.harness.durable import Journal, JournalEntry, LeaseRelease, new_holder
from checkrein.harness.shadow import ShadowLog, shadows
from checkrein.harness.teams import Handoff
from checkrein.harness.workers import (
    Dispatcher,
    LoadedTarget,
    RunEnding,
    RunEvent,
    Submission,
    TaskQueue,
    TaskSearch,
    WorkerReport,
    load_targets,
    run_watchdog,
)
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing.store import load_trace
from support.disk import files_holding
from support.hosting import name_targets, obedient, working
from support.in_process import checkrein
from support.server import eventually
from support.traffic import register


@pytest.fixture(autouse=True)
def _targets(project):
    name_targets(project, "support")


def submit(input="hello", **fields):
    return use(TaskQueue).submit(Submission(agent="support", input=input, **fields))[0].id


def task(id):
    return use(TaskQueue).task(id)


def at_rest(id):
    return eventually(lambda: (seen := task(id)).status not in ("queued", "running") and seen)


def counts():
    return use(TaskQueue).stats()[0].counts


def report(free_slots=9, durable=True, running=None, events=(), endings=(), **holder):
    """Return a worker's report, by default from a process on this host that has died."""
    holder = dataclasses.replace(new_holder(), **{"born": 0.0} | holder)
    return WorkerReport(
        holder, {"support": LoadedTarget("support", durable)}, free_slots, running or {}, list(events), list(endings)
    )


def taken(sent):
    return [saved.record.trace_id for _, saved in use(Dispatcher).exchange(sent).start]


def test_a_dead_workers_task_goes_to_another_and_its_late_report_is_ignored():
    id, dead = submit(), report()
    assert taken(dead) == [id] and taken(report()) == []
    run_watchdog()
    assert (task(id).status, counts()["dead"]) == ("queued", 1)
    token = dead.holder.token
    late = report(0, running={id: token}, endings=[RunEnding(LeaseRelease(id, token, "completed"), output='"late"')])
    assert use(Dispatcher).exchange(late).drop == [id]
    assert not use(Journal).write(id, token, []).has_lease
    with working(support=obedient()):
        assert at_rest(id).output == "hello"


def test_a_worker_on_another_host_is_dead_once_its_lease_lapses_while_the_server_is_up(monkeypatch):
    id = submit()
    monkeypatch.setattr("checkrein.harness.durable.journal.LEASE_SECONDS", -1)
    monkeypatch.setattr("checkrein.harness.workers.watchdog.LEASE_SECONDS", 3600)
    taken(sent := report(host="elsewhere"))
    run_watchdog()  # the server has only just started
    monkeypatch.setattr("checkrein.harness.workers.watchdog.LEASE_SECONDS", 0)
    with monkeypatch.context() as renewed:
        renewed.setattr("checkrein.harness.durable.journal.LEASE_SECONDS", 3600)
        use(Journal).renew({id: sent.holder.token})
    run_watchdog()
    assert task(id).status == "running"
    use(Journal).renew({id: sent.holder.token})
    run_watchdog()
    assert task(id).status == "queued"


def test_a_report_whose_answer_was_lost_gives_the_same_tasks_and_repeats_no_event():
    first, second, third = submit(), submit(), submit()
    taken(earlier := report(1))
    sent = report(1, events=[RunEvent(first, earlier.holder.token, "text", '{"text":"once"}')])
    assert taken(sent) == taken(sent) == [second]
    assert task(third).status == "queued"
    assert [event.kind for event in use(TaskQueue).events(first, 0)[0]] == ["status", "status", "text"]


def test_a_task_that_keeps_killing_its_worker_is_given_up_and_takes_no_other_with_it():
    killer, bystander = submit(), submit()
    for expected in ([killer, bystander], [killer, bystander], [killer]):
        assert taken(report()) == expected
        run_watchdog()
    assert task(killer).status == load_trace(killer).status == "failed"
    assert task(killer).reason == "Its worker died. It was given up after 3 attempts without progress."
    assert counts()["given up"] == 1
    with working(support=obedient()):
        assert at_rest(bystander).status == "completed"


def test_a_task_that_gets_further_each_time_is_never_given_up():
    id = submit()
    for step in range(5):
        sent = report()
        assert taken(sent) == [id]
        use(Journal).write(id, sent.holder.token, [JournalEntry(str(step), None, {}, "")])
        run_watchdog()
    assert task(id).status == "queued"


@pytest.mark.parametrize(("signal", "status"), [(control.pause, "suspended"), (control.stop, "stopped")])
def test_a_signal_outlives_the_worker_that_never_heard_it(project, signal, status):
    id = submit()
    taken(report(host="elsewhere"))
    signal(id)
    name_targets(project, "support", stuck_seconds=1e-9)
    eventually(lambda: run_watchdog() or task(id).status == status)


def test_a_target_with_no_journal_is_not_run_again_unless_a_person_says_so():
    id = submit()
    taken(report(durable=False))
    run_watchdog(), run_watchdog()
    assert task(id).status == "suspended" and "keeps no journal" in task(id).reason
    use(TaskQueue).resume(id)
    with working(support=str.upper):
        assert at_rest(id).output == "HELLO"


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_stuck_task_is_taken_from_its_worker_and_a_stuck_write_goes_to_a_person(project, effect):
    calls, let = [], threading.Event()

    @tool(effect=effect)
    def hang() -> str:
        """Hang the first time."""
        calls.append(1)
        return "done" if len(calls) > 1 else str(let.wait(100))

    id = submit("hang")
    with working(1, support=obedient(hang)):  # its only slot must become free
        eventually(lambda: calls)
        name_targets(project, "support", stuck_seconds=1e-9)
        eventually(lambda: run_watchdog() or "stuck" in counts())
        seen = at_rest(id)
        let.set()
        if effect == "write":
            assert (seen.status, seen.waiting[0].kind, calls) == ("suspended", "outcome", [1])
            control.approve(id, result="done")
            use(TaskQueue).requeue_if_answered(id)
        assert at_rest(id).output == "hang | done"
    assert load_trace(id).status == "completed"


def test_an_approval_whose_time_runs_out_lets_its_task_resume():
    @tool(approval=True, approval_seconds=0.3)
    def refund() -> str:
        """Refund."""

    id = submit("refund")
    with working(support=obedient(refund)):
        assert "Nobody approved it in time" in eventually(lambda: run_watchdog() or task(id).output)


def test_a_worker_that_shuts_down_ends_its_step_and_hands_the_task_back():
    paid, let = [], threading.Event()

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return str(let.wait(100))

    id, agent = submit("pay"), obedient(pay)
    with working(support=agent) as leave:
        eventually(lambda: paid)
        leave()
        eventually(lambda: use(TaskQueue).agents()[0].workers == 0)
        let.set()
    assert task(id).status == "queued"
    with working(support=agent):
        assert at_rest(id).output == "pay | True"
    assert (len(paid), len(agent.model.requests)) == (1, 2)
    assert task(id).cost_usd == pytest.approx(load_trace(id).cost_usd)


def test_a_task_waits_where_the_code_has_changed_under_it():
    @tool(approval=True)
    def refund() -> str:
        """Refund."""
        return "paid"

    id, agent, changed = submit("refund"), obedient(refund), obedient(refund)
    changed.instructions = "Be brief."
    with working(support=agent):
        at_rest(id)
    control.approve(id), run_watchdog()
    with working(support=changed):
        assert "differs from its first run" in at_rest(id).reason
    use(TaskQueue).resume(id)
    with working(support=agent):
        assert at_rest(id).output == "refund | paid"


@pytest.mark.parametrize("durable", [True, False])
def test_a_hosted_task_is_shadowed_like_any_other(durable):
    register()
    rollout = use(Rollouts).start("support@1.1.0", RolloutPlan(mode="shadow", sample=1)).rollout.id
    model = ScriptedModel(lambda messages: messages[0]["content"])
    id = submit()
    with working(support=Agent("support", prompt="support@production", model=model, durable=durable)):
        assert at_rest(id).output == "Old."
    assert shadows.wait(120) and tracing.flush()
    (pair,) = use(ShadowLog).pairs(rollout)
    assert (pair.trace_id, load_trace(id).top.facts["version"]) == (id, "support@1.0.0")
    assert [request.messages[0]["content"] for request in model.requests] == ["Old.", "New."]


def test_a_team_is_hosted_and_its_conversation_stays_with_the_agent_that_took_it():
    desk = Agent("desk", instructions="", model=ScriptedModel([ScriptedModel.call("transfer_to_billing")]))
    billing = Agent("billing", instructions="", model=ScriptedModel(["Billing here.", "Still billing."]))
    turns = [submit(conversation="c"), submit(conversation="c")]
    with working(support=Handoff("shop", [desk, billing])):
        assert [at_rest(id).output for id in turns] == ["Billing here.", "Still billing."]


@pytest.mark.parametrize("by", ["--user", "--trace", "--before"])
@pytest.mark.parametrize("flags", [[], pytest.param(["--content-only"], marks=pytest.mark.slow)])
def test_prune_reaches_queued_inputs_answers_and_conversations(project, by, flags):
    ended = submit("first secret", user="u7", conversation="c")
    with working(support=obedient()):
        at_rest(ended)
    queued = submit("second secret", user="u7", conversation="c")
    chosen = {"--user": ["u7"], "--trace": [ended, "--trace", queued], "--before": ["0s"]}[by]
    kept = None if by == "--before" else submit("other", user="u8")
    assert files_holding(project, "first secret") and files_holding(project, "second secret")
    checkrein("prune", by, *chosen, *flags, "--yes")
    assert files_holding(project, " secret") == []
    assert [each.id for each in use(TaskQueue).tasks(TaskSearch())] == ([kept] if kept else [])


def test_an_old_task_is_deleted_but_not_while_its_conversation_is_active(project):
    alone, turn = submit(), submit(conversation="c")
    with working(support=obedient()):
        at_rest(alone), at_rest(turn)
    run_watchdog()
    assert task(alone).status == "completed"
    waiting = submit(conversation="c")
    name_targets(project, "support", keep_days=1e-12)
    time.sleep(0.01)
    run_watchdog()
    assert [each.id for each in use(TaskQueue).tasks(TaskSearch())] == [waiting, turn]
    with pytest.raises(NotFoundError):
        task(alone)


def test_a_worker_says_what_is_wrong_before_it_takes_a_task(project, monkeypatch):
    (project / "hosted_app.py").write_text(
        "from checkrein.harness import Agent\n"
        "keyless, text, fine = Agent('a', instructions='', model='openai:gpt-4o'), 'text', len"
    )
    lines = (f'{name} = "hosted_app.py:{name}"' for name in ("keyless", "text", "fine"))
    (project / "checkrein.toml").write_text("\n".join(["[targets]", *lines]))
    (project / "below").mkdir()
    monkeypatch.chdir(project / "below")
    assert load_targets(["fine"]) == {"fine": len}
    for name, words in (("keyless", "OPENAI_API_KEY"), ("text", "is a str"), ("other", "names no target other")):
        with pytest.raises(CheckreinError, match=words):
            load_targets([name])
    (project / "checkrein.toml").write_text("")
    assert "under [targets]" in checkrein("worker", status=2).stderr


def test_only_a_worker_can_write_a_hosted_tasks_journal(server, monkeypatch):
    name_targets(server.folder, "support")
    server.connect(monkeypatch)
    id, sent = submit(), report(host="elsewhere")
    assert taken(sent) == [id]
    control.stop(id)
    for route, body in (("task", {"prefix": id}), ("tasks", {})):
        shown = server.request(f"/api/TaskAdmin/{route}", body, scope="read").data.decode()
        assert "elsewhere" in shown and sent.holder.token not in shown

    with pytest.raises(CheckreinError, match="only a worker"):
        use(Journal).claim(id, new_holder())
    server.connect(monkeypatch, "ingest")
    with pytest.raises(CheckreinError, match="not started with this key"):
        use(Journal).claim(id, new_holder())
    with pytest.raises(CheckreinError, match="admin"):
        use(Journal).claim_to_end(id, new_holder())
    assert use(Journal).write(id, sent.holder.token, []).has_lease
