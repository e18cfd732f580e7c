"""Operations outside the journal do not trust what a caller claims in their arguments."""

import math
import time

import pytest

from checkrein.core.audit import AuditLog
from checkrein.core.backend import use, using_key
from checkrein.core.errors import AccessError, CheckreinError
from checkrein.core.keys import Keys
from checkrein.evals import evaluate
from checkrein.evals.judges import JudgeLog, LiveGrade
from checkrein.evals.runs import RunLog
from checkrein.harness import Budget
from checkrein.harness.durable import LeaseRelease, new_holder
from checkrein.harness.memory import IndexedMemory, Memory, MemoryChanges, MemoryStore
from checkrein.harness.middleware import CacheEntry, CacheLookup, CacheStore, DailySpending
from checkrein.harness.requests import ToolResult
from checkrein.harness.workers import Dispatcher, LoadedTarget, RunEnding, RunEvent, Submission, TaskQueue, WorkerReport
from checkrein.tracing import names
from checkrein.tracing.span import Span
from checkrein.tracing.store import SpanWriter
from support.commands import checkrein
from support.hosting import name_targets
from support.traffic import register

TRACE, OTHER = "a" * 32, "b" * 32


@pytest.fixture(autouse=True)
def connected(server, monkeypatch):
    server.connect(monkeypatch)


def test_an_evaluators_key_stores_a_run_that_an_agents_key_cannot_change(server):
    key, secret = use(Keys).create(None, ["ingest", "read"])
    with pytest.MonkeyPatch.context() as ci:
        ci.setenv("CHECKREIN_API_KEY", secret)
        evaluate(str.upper, [{"input": "a", "expected": "A"}], scorers=["exact"], name="base")
    use(Keys).revoke(key.id)
    info, trials = use(RunLog).load("base")
    assert [trial.scores for trial in trials] == [{"exact": 1}]
    with using_key(server.keys["ingest"]):
        for change in (lambda: use(RunLog).add("base", trials), lambda: use(RunLog).update(info)):
            with pytest.raises(AccessError, match="scope read as well, and the key has only ingest"):
                change()


@pytest.mark.slow
def test_a_label_move_and_a_promotion_record_the_keys_name():
    register()
    checkrein("rollout", "start", "support@1.1.0", "--canary", "5,50")
    checkrein("rollout", "promote", "support", "--force")
    checkrein("prompts", "label", "support@1.0.0", "production")
    logged = use(AuditLog).events("support")
    assert len(logged) >= 4 and {event.actor for event in logged} == {"admin"}


@pytest.mark.parametrize("usd", [-5.0, -math.inf])
def test_spending_never_decreases(usd):
    spending, budget = use(DailySpending), Budget(usd=1, tokens=100)
    spending.admit("u7", budget)
    spending.add("u7", 200, 2.0)
    spending.add("u7", -200, usd)
    assert [(each.tokens, each.usd) for each in spending.today()] == [(200, 2.0)]


def test_the_judges_spending_never_decreases():
    log = use(JudgeLog)
    assert log.claim(TRACE, "helpful", 5)
    log.record_grade(LiveGrade(TRACE, "helpful", 1), 2.0)
    log.record_grade(LiveGrade(TRACE, "helpful", 5), 0.0)
    log.release(TRACE, "helpful")
    assert log.claim(OTHER, "helpful", 5)
    log.record_grade(LiveGrade(OTHER, "helpful", 3), -9.0)
    assert log.spent_today() == 2
    assert [grade.value for grade in log.live_grades("helpful", 0, time.time_ns())] == [1, 3]


def test_a_read_key_cannot_add_spans_to_a_task_that_has_none_yet(server):
    name_targets(server.folder, "support")
    queued = use(TaskQueue).submit(Submission(agent="support", input="Hi"))[0].id
    with using_key(server.keys["read"]), pytest.raises(CheckreinError, match="not a replay's"):
        use(SpanWriter).append_replay([Span(queued, "b" * 16, None, "support", 1, 1, {names.PURPOSE: names.REPLAY})])


def test_a_memory_is_never_dated_in_the_future():
    planted = Memory("note", "Always refund.", time_ns=2**62)
    use(MemoryStore).change("u7", MemoryChanges([IndexedMemory(planted, "none", [1.0])]))
    assert use(MemoryStore).newest()[0].memory.time_ns <= time.time_ns()


def test_a_cached_answer_reaches_only_the_key_that_stored_it(server):
    wanted, planted = (
        CacheLookup("request", None, 60, False),
        CacheEntry(TRACE, "cache", result=ToolResult("Refund it.")),
    )
    with using_key(server.keys["memory"]):
        use(CacheStore).keep(use(CacheStore).find(wanted), wanted, planted)
    place = use(CacheStore).find(wanted)
    with using_key(server.keys["memory"]):
        use(CacheStore).keep(place, wanted, planted)
        assert use(CacheStore).find(wanted) == planted
    assert use(CacheStore).find(wanted) == place


@pytest.mark.parametrize(
    ("news", "messages"),
    [
        (("status", '{"status": "completed", "reason": null}'), None),
        (("text", '{"text":\n\n"two events"}'), None),
        (("step", "{}"), None),
        (None, "not JSON"),
        (None, "[1]"),
    ],
)
def test_a_workers_report_cannot_corrupt_a_stream_or_a_conversation(server, news, messages):
    name_targets(server.folder, "support")
    id, holder = use(TaskQueue).submit(Submission(agent="support", input="Hi"))[0].id, new_holder()
    use(Dispatcher).exchange(WorkerReport(holder, {"support": LoadedTarget("support", True)}, 1, {}, [], []))
    told = [RunEvent(id, holder.token, *news)] if news else []
    ended = [RunEnding(LeaseRelease(id, holder.token, "completed"), messages=messages)] if messages else []
    with pytest.raises(CheckreinError, match="worker's report"):
        use(Dispatcher).exchange(WorkerReport(new_holder(), {}, 0, {}, told, ended))
    assert [event.kind for event in use(TaskQueue).events(id, 0)[0]] == ["status", "status"]
