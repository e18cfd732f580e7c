"""A canary from the agent's side: arms, span attributes, assignments, and outcomes read from real traces."""

import socket
import threading
import time

import pytest

from checkrein import tracing
from checkrein.core.backend import current_backend, use
from checkrein.core.workspace import current_workspace
from checkrein.harness import Agent, ScriptedModel, control, get_prompt, tool
from checkrein.rollouts import GuardedScore, RolloutPlan, Rollouts
from checkrein.rollouts.canary import CanaryRules
from checkrein.tracing import names
from checkrein.tracing.privacy import pseudonym
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.sdk import flush_all, observe
from checkrein.tracing.store import Store
from checkrein.versions import PromptRegistry, Traffic, assign, lookup, resolve, traffic, under_test
from support.commands import python
from support.server import Server, eventually
from support.spans import call, keep, select, span, trace_id
from support.traffic import register

OLD, NEW = "1.0.0", "1.1.0"


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """A slow machine must not look like a silent server, which takes the canary's traffic away."""
    monkeypatch.setattr(traffic, "TRUST_SECONDS", 600)


def start(**plan):
    register()
    return use(Rollouts).start("support@1.1.0", RolloutPlan(**{"shares": [0.5]} | plan)).rollout


def user_in(rollout, canary):
    return next(f"u{n}" for n in range(1000) if assign(rollout, "", f"u{n}", None).canary == canary)


def ask(ref="support", fallback=None, **who):
    with tracing.task("support", **who):
        return get_prompt(ref, fallback=fallback).version


def checked():
    assert tracing.flush()
    return use(Rollouts).check("support")


def test_a_user_keeps_an_arm_then_a_conversation_then_a_task(backend):
    start()
    by_user = [{ask(user=f"u{n}", conversation=f"c{turn}") for turn in range(3)} for n in range(30)]
    by_conversation = [{ask(conversation=f"c{n}") for _ in range(3)} for n in range(30)]
    for versions in (by_user, by_conversation, [{ask()} for _ in range(30)]):
        assert set(map(frozenset, versions)) == {frozenset({OLD}), frozenset({NEW})}
    assert checked().latest.tasks == 210


def test_a_flush_waits_for_an_assignment_that_the_server_has_not_answered(server, monkeypatch):
    server.connect(monkeypatch)
    user = user_in(start(), True)
    get_prompt("support")
    with server.workspace.catalog.write():
        assignment = assign(use(Traffic).route("support").rollout, trace_id(1), user, None)
        lookup._record_assignment(current_backend(), assignment)
        assert not flush_all(0.05)
    assert checked().latest.candidate_tasks == 1


def test_a_check_that_loses_to_an_older_one_still_counts_all_that_came_before_it(monkeypatch):
    start()
    timer, has_read, may_save = threading.Thread(target=checked), threading.Event(), threading.Event()
    apply = CanaryRules.apply

    def with_the_timer_saving_first(rules):
        if threading.current_thread() is timer:
            has_read.set()
            may_save.wait(60)
        else:
            may_save.set()
            timer.join()
        return apply(rules)

    monkeypatch.setattr(CanaryRules, "apply", with_the_timer_saving_first)
    timer.start()
    assert has_read.wait(60)
    ask()
    assert checked().latest.tasks == 1


def test_another_process_and_another_language_pick_the_same_arms(server, monkeypatch):
    server.connect(monkeypatch)
    rollout, users = start(), [f"u{number}" for number in range(30)]
    here = [ask(user=user) for user in users]
    server.connect(monkeypatch, "ingest")
    there = python("""
        from checkrein import tracing
        from checkrein.harness import get_prompt
        for number in range(30):
            with tracing.task("support", user=f"u{number}"):
                print(get_prompt("support").version)
    """)
    assert there.stdout.split() == here
    asked = [{"prompt": "support", "trace_id": trace_id(n + 1), "user": user} for n, user in enumerate(users)]
    answers = [server.request("/v1/prompts", each | {"variables": {}}, scope="ingest").json() for each in asked]
    assert [answer["version"] for answer in answers] == here
    answer = answers[here.index(NEW)]
    assert (answer["text"], answer["arm"], answer["attributes"][names.ROLLOUT]) == ("New.", "canary", rollout.id)
    assert server.request("/v1/prompts", {"prompt": "support"}).json()["arm"] is None
    assert server.request("/v1/prompts", {"prompt": "support", "trace_id": "7"}).status == 400
    assert server.request("/v1/prompts", {"prompt": "sales"}).status == 404
    assert server.request("/v1/prompts", asked[0], scope="read").status == 403
    server.connect(monkeypatch)
    assert checked().latest.tasks == 90


def test_the_arm_and_share_are_on_the_trace_and_a_task_is_recorded_once():
    rollout = start()
    agent = Agent("support", prompt="support@production", model=ScriptedModel(lambda sent: sent[0]["content"]))
    with tracing.task("outer", user=user_in(rollout, True)):
        assert [get_prompt("support").version, agent.run("Hi").output] == [NEW, "New."]
    assert checked().latest.tasks == 1
    recorded = select(f"""SELECT DISTINCT attributes->>'{names.ARM}' arm, attributes->>'{names.SHARE}' s FROM spans""")
    assert recorded == [{"arm": "canary", "s": "0.5"}]


def test_only_production_tasks_of_the_environment_that_ask_for_the_label_get_an_arm(monkeypatch):
    user = user_in(start(env="eu"), True)
    assert ask(user=user) == OLD
    monkeypatch.setenv("CHECKREIN_ENV", "eu")
    assert get_prompt("support").version == OLD
    assert ask("support@1.0.0", user=user) == OLD
    with under_test(resolve("support@1.0.0")):
        assert ask(user=user) == OLD
    for purpose in ("eval", "shadow", "replay", "judge"):
        with observe(purpose):
            assert ask(user=user) == OLD
    assert checked().latest.tasks == 0
    assert ask(user=user) == NEW
    assert checked().latest.candidate_tasks == 1


def test_this_process_sees_its_own_rollback_and_label_move_at_once(backend):
    user = user_in(start(), True)
    assert ask(user=user) == NEW
    use(Rollouts).rollback("support")
    assert ask(user=user) == OLD
    use(PromptRegistry).label("support@1.1.0", "production")
    assert ask(user=user) == NEW


def test_real_failures_and_late_scores_reach_the_controller(backend):
    start(metrics=[GuardedScore("resolved")])
    tasks = []
    for number in range(120):
        with tracing.task("support") as task:
            tasks.append((task.trace_id, get_prompt("support").version))
            task.status = "failed" if number < 12 else "completed"
    assert checked().latest.units == 0
    for scored, version in tasks:
        tracing.score("resolved", version == OLD, trace_id=scored)
    status = eventually(lambda: (status := checked()).rollout.state == "rolled_back" and status)
    failures, resolved, *_ = status.latest.guards
    assert (resolved.baseline, resolved.candidate, resolved.verdict) == (0, 1, "harmful")
    assert failures.baseline + failures.candidate > 0


def test_a_resumed_task_keeps_its_arm_and_the_wait_is_no_part_of_its_time():
    @tool(approval=True)
    def refund() -> str:
        """Refund it."""
        return "Done."

    user = user_in(start(), True)
    model = ScriptedModel([ScriptedModel.call("refund"), "Refunded."])
    agent = Agent("support", prompt="support", model=model, tools=[refund])
    waiting = agent.run("Refund me", user=user).trace_id
    assert use(Store).outcomes([waiting])[0].status == "suspended"
    use(Rollouts).rollback("support")
    time.sleep(0.3)
    control.approve(waiting)
    assert agent.resume(waiting).output == "Refunded."
    assert model.requests[-1].messages[0]["content"] == "New."
    assert tracing.flush()
    (outcome,), ((whole,),) = (
        use(Store).outcomes([waiting]),
        (r.values() for r in select("SELECT duration_ms FROM traces")),
    )
    assert (outcome.status, outcome.seconds < whole / 1000 - 0.3) == ("completed", True)
    tops = select(f"SELECT attributes->>'{names.ARM}' AS arm FROM spans WHERE parent_id IS NULL")
    assert tops == [{"arm": "canary"}] * 2


def test_outcomes_of_traces_from_elsewhere(backend):
    judge = {names.PURPOSE: "judge"}
    keep(span(1, 1, seconds=3), call(1), call(1, 3, more=judge), call(1, 4, model="unheard-of"), call(2), span(3, 1))
    done, killed = sorted(use(Store).outcomes([trace_id(n) for n in (1, 2, 9)]), key=lambda each: each.trace_id)
    assert (done.status, done.seconds, done.cost_usd, done.unpriced_calls) == ("completed", 3, 0.00021, 1)
    assert killed.status == "incomplete"


def test_pruning_a_user_reaches_assignments_that_have_no_trace():
    rollout = start(window_seconds=0.01)
    for user in ("ana@example.com", "bo"):
        use(Traffic).record([assign(rollout, pseudonym(user)[13:29] * 2, user, None)])
    eventually(lambda: checked().latest.units == 2)
    use(Store).prune(PruneRequest(users=["ana@example.com"]))
    stored = current_workspace().catalog.path.read_bytes()
    assert pseudonym("bo").encode() in stored
    assert pseudonym("ana@example.com")[13:29].encode() not in stored
    assert checked().latest.units == 2


@pytest.mark.slow
def test_a_process_that_is_killed_at_once_has_recorded_its_canary_task(backend):
    user = user_in(start(), True)
    python(
        """
        import os, signal, sys
        from checkrein import tracing
        from checkrein.harness import get_prompt
        for _ in range(10):
            if not os.fork():
                with tracing.task("support", user=sys.argv[1]):
                    get_prompt("support")
                    os.kill(os.getpid(), signal.SIGKILL)
            os.wait()
        """,
        user,
    )
    eventually(lambda: checked().latest.candidate_tasks == 10, seconds=30)


@pytest.mark.slow
def test_with_the_server_down_agents_keep_production_and_never_wait(monkeypatch, project, caplog):
    monkeypatch.setattr(traffic, "POLL_SECONDS", 0.05)
    (project / "spare.md").write_text("Spare.")
    with Server(project / "host") as server:
        server.connect(monkeypatch)
        user = user_in(start(), True)
        assert ask(user=user) == NEW
        assert tracing.flush()
        server.stop()
        eventually(lambda: ask(user=user) == OLD)
        assert ask("support@production", "spare.md").startswith("draft-")  # as a fresh process, it never saw this one
        model = ScriptedModel(lambda sent: sent[0]["content"])
        assert (
            Agent("a", prompt="support@production", fallback_prompt="spare.md", model=model).run("").output == "Spare."
        )
        with monkeypatch.context() as patch:
            connect, callers = socket.socket.connect, set()
            patch.setattr(socket.socket, "connect", lambda *a: callers.add(threading.current_thread()) or connect(*a))
            assert ask(user=user) == OLD
            assert ask("support@production", "spare.md").startswith("draft-")
        assert threading.current_thread() not in callers
        server.start()
        eventually(lambda: ask(user=user) == ask("support@production", "spare.md", user=user) == NEW)
        assert tracing.flush()
    assert "keeps support@1.0.0" in caplog.text


def test_a_canary_that_the_server_has_not_confirmed_lately_gets_no_traffic(server, monkeypatch):
    server.connect(monkeypatch)
    monkeypatch.setattr(traffic, "POLL_SECONDS", 60)  # as if the server hung
    user = user_in(start(), True)
    assert ask(user=user) == NEW
    monkeypatch.setattr(traffic, "TRUST_SECONDS", 0)
    assert ask(user=user) == OLD
    assert tracing.flush()
