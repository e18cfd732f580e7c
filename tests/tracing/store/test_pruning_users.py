"""`prune --user` reaches all of a user's text, and nobody else's."""

import base64
import json
import random

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.evals import evaluate, judge, judge_runs, load_run
from checkrein.evals.runs import NOT_RUN
from checkrein.harness import Agent, Budget, ScriptedModel, control, replay, tool
from checkrein.harness.shadow import live
from checkrein.harness.workers import Submission, TaskQueue
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing import names
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.storage import erasure
from checkrein.tracing.store import Store
from support.commands import python
from support.disk import files_holding
from support.hosting import name_targets, obedient, working
from support.in_process import checkrein
from support.remembering import Assistant
from support.runs import make_run, store
from support.server import eventually
from support.spans import NOON, SECOND, call, keep, span, task, trace_id
from support.traffic import register

ANN, BOB = "ann-4711", "bob-4712"
SECRET = "the-secret-of-ann"
IMAGE = base64.b64encode(random.Random(0).randbytes(30_000)).decode()

INTERRUPTED = """
    import contextlib, json, os, signal, sys, threading
    from checkrein.evals import evaluate

    def answer(text):
        if text.endswith("2"):
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait(1)
        return text

    with contextlib.suppress(KeyboardInterrupt):
        evaluate(answer, json.loads(sys.argv[1]), name="cut", concurrency=1)
"""


@tool(effect="read", cache_seconds=600)
def look() -> str:
    return f"Found {SECRET}."


@tool(approval=True)
def refund() -> str:
    return "Paid."


def echo(messages):
    return f"{messages[0]['content']} {messages[-1]['content']}"


def over_http():
    tracing.init()
    app = FastAPI()

    @app.get("/ask")
    def ask(question: str, user: str):
        with tracing.task("support", input=question, user=user, conversation="talk", metadata={"topic": SECRET}):
            tracing.score("liked", 1, comment=SECRET)
            tracing.score("stars", 5, conversation="talk", comment=SECRET)

    FastAPIInstrumentor.instrument_app(app)
    assert TestClient(app).get("/ask", params={"question": SECRET, "user": ANN}).status_code == 200
    with tracing.task("support", input=f"As I said: {SECRET} {IMAGE}", conversation="talk"):
        pass


def in_agents():
    agent = obedient(look, refund, user_budget=Budget(steps=100))
    done = agent.run(f"look {SECRET}", user=ANN)
    assert tracing.flush()
    replay(done.trace_id, agent)
    replay(done.trace_id, agent, fork=1)
    waiting = agent.run(f"refund {SECRET}", user=ANN)
    control.instruct(waiting.trace_id, SECRET)
    control.reject(waiting.trace_id, SECRET)
    Assistant().run("Remember this.", user=ANN, notes=[SECRET], facts=[f"user|keeps|{SECRET}"])


def in_the_queue(project):
    name_targets(project, "support")
    queue, asked = use(TaskQueue), Submission(agent="support", input=SECRET, user=ANN, conversation="hosted")
    with working(support=obedient()):
        ended = queue.submit(asked)[0].id
        eventually(lambda: queue.task(ended).status == "completed")
    queue.submit(asked)


def in_rollouts():
    for name, plan in (("shadowed", RolloutPlan(mode="shadow", sample=1)), ("tried", RolloutPlan())):
        register(name)
        use(Rollouts).start(f"{name}@1.1.0", plan)
        Agent(name, prompt=f"{name}@production", model=ScriptedModel(echo, name="gpt-4o-mini")).run(SECRET, user=ANN)
    assert live.shadows.wait(120)


def in_evaluations(model_server, monkeypatch):
    verdict = {"reason": f"It says {SECRET}.", "grade": 5, "better": "A"}
    model_server.respond = lambda request: json.dumps(verdict)
    monkeypatch.setenv("CHECKREIN_JUDGE__MODEL", "gpt-4o-mini")
    case = {"input": SECRET, "expected": SECRET, "user": ANN, "metadata": {"topic": SECRET}}
    for name in ("old", "new"):
        evaluate(lambda text, name=name: f"{name} {text}", [case], scorers=[judge("helpfulness")], name=name)
        store(make_run(f"imported-{name}", [1], input=[SECRET], output=[f"{name} {SECRET}"], user=[ANN]))
    judge_runs("old", "new")
    judge_runs("imported-old", "imported-new")
    python(INTERRUPTED, json.dumps([case | {"input": f"{SECRET} {number}"} for number in range(10)]))


@pytest.mark.slow
@pytest.mark.one_engine
def test_no_byte_of_the_workspace_holds_a_pruned_users_text(project, model_server, monkeypatch, embedder):
    over_http()
    in_agents()
    in_the_queue(project)
    assert tracing.flush()
    use(Store).compact()
    in_rollouts()
    in_evaluations(model_server, monkeypatch)
    with tracing.task("support", input="bob's own words", user=BOB):
        pass
    assert tracing.flush()
    home, never_ran = project / ".checkrein", [t.case for t in load_run("cut").trials if t.error == NOT_RUN]
    assert never_ran and all(files_holding(home, text) for text in (SECRET, ANN, IMAGE[:99]))

    checkrein("prune", "--user", ANN, "--yes")

    assert [files_holding(home, text) for text in (SECRET, ANN, IMAGE[:99])] == [[], [], []]
    assert files_holding(home, "bob's own words")
    assert [trial.case for trial in load_run("cut").trials if trial.error == NOT_RUN] == never_ran


def linked(trace, request, more=None):
    return task(trace, more, links=[{"trace_id": trace_id(request), "span_id": f"{1:016x}", "attributes": {}}])


def doomed(**pruning):
    return sorted(int(each[0], 16) for each in use(Store).prune(PruneRequest(**pruning), dry_run=True).trace_ids)


@pytest.mark.both_engines
def test_a_request_is_pruned_with_its_task_unless_it_is_also_someone_elses_work():
    ann, bob = {names.USER: ANN}, {names.USER: BOB}
    keep(span(1, 1), linked(2, 1, ann))  # a request and its task
    keep(span(3, 1, None, ann), linked(4, 3))  # the request alone names the user
    keep(span(5, 1, None, bob), linked(6, 5, ann))  # Bob's request
    keep(task(7), call(7), linked(8, 7, ann), linked(9, 7, bob))  # an agent that works for both
    keep(task(10, bob), linked(11, 10, {names.SOURCE: trace_id(10)}))  # a replay links to its source
    assert doomed(users=[ANN]) == [1, 2, 3, 4, 6, 8]
    assert [doomed(trace_ids=[prefix]) for prefix in ("2", "8", "b")] == [[1, 2], [8], [11]]


@pytest.mark.both_engines
def test_a_turn_with_no_user_is_pruned_if_its_conversation_has_no_other():
    own, shared = {names.CONVERSATION: "own"}, {names.CONVERSATION: "shared"}
    keep(task(1, own | {names.USER: ANN}), task(2, own), task(3))
    keep(task(4, shared | {names.USER: ANN}), task(5, shared | {names.USER: BOB}), task(6, shared))
    assert doomed(users=[ANN]) == [1, 2, 4]


@pytest.mark.one_engine
def test_a_prune_that_was_killed_is_finished_though_the_users_own_trace_has_gone(project, monkeypatch):
    def killed(workspace, trace_ids, content_only, erase=erasure.erase_from_files):
        erase(workspace, [trace_id(2)], content_only)
        raise SystemError

    keep(span(1, 1, None, {"url.query": SECRET}), linked(2, 1, {names.USER: ANN}))
    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.setattr(erasure, "erase_from_files", killed)
        use(Store).prune(PruneRequest(users=[ANN]))
    checkrein("prune", "--user", ANN, "--yes")
    assert files_holding(project, SECRET) == []


@pytest.mark.one_engine
def test_old_trials_with_no_trace_lose_their_text_by_age():
    store(make_run("old", [None], input=[SECRET], error=[NOT_RUN]))
    use(Store).prune(PruneRequest(NOON + SECOND, content_only=True))
    assert [(trial.input, trial.error) for trial in load_run("old").trials] == [(None, NOT_RUN)]


@pytest.mark.one_engine
def test_a_user_who_has_only_trials_is_not_skipped():
    store(make_run("cut", [None], input=[SECRET], error=[NOT_RUN], user=[ANN]))
    assert "Add --yes" in checkrein("prune", "--user", ANN, status=2).stderr
    checkrein("prune", "--user", ANN, "--yes")
    assert [(trial.input, trial.user) for trial in load_run("cut").trials] == [(None, None)]


@pytest.mark.slow
@pytest.mark.one_engine
def test_what_was_copied_to_clickhouse_is_pruned_in_the_workspace_too(project, clickhouse_url, monkeypatch):
    keep(task(1, {names.USER: ANN, names.INPUT: SECRET}), task(2, {names.USER: BOB}))
    monkeypatch.setenv("CHECKREIN_STORE", clickhouse_url)
    checkrein("copy")
    checkrein("prune", "--user", ANN, "--yes")
    assert files_holding(project, SECRET) == []
    assert "1 trace " in checkrein("copy").stdout
