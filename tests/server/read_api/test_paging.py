"""Cursors, while data arrives between the pages."""

import itertools
import time
from dataclasses import replace

import pytest

from checkrein.core.backend import use
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing import names
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.scores import Score
from checkrein.tracing.store import SpanWriter, Store
from support.planted import Task
from support.runs import make_run, pass_fail_runs, store
from support.spans import NOON, SECOND, call, keep, task, tool_call, trace_id


def column(items, name):
    return [item[name] for item in items]


@pytest.mark.both_engines
def test_traces_are_listed_once_while_others_arrive_and_are_deleted(get):
    keep(*(task(number, start=NOON - number // 3 * SECOND) for number in range(1, 8)))  # some begin together
    changes = iter(
        [
            lambda: keep(task(100, start=NOON + SECOND), task(101, start=NOON + 2 * SECOND)),
            lambda: use(Store).prune(PruneRequest(trace_ids=[trace_id(4), trace_id(1)])),  # the cursor's own trace
            lambda: keep(task(102, start=NOON + SECOND)),
        ]
    )
    listed = get.walk("traces", "traces", lambda: next(changes)(), limit=2)
    assert column(listed, "trace_id") == [trace_id(number) for number in range(1, 8)]


@pytest.mark.both_engines
def test_a_trace_whose_root_arrives_later_is_not_listed_again(get):
    keep(call(1), call(2, start=NOON - SECOND), *(task(number, start=NOON - number * SECOND) for number in (3, 4, 5)))
    roots = [task(1, start=NOON - 10 * SECOND), task(2, start=NOON - 4 * SECOND)]
    listed = get.walk("traces", "traces", lambda: keep(*roots), limit=2)
    assert column(listed, "trace_id") == [trace_id(number) for number in range(1, 6)]
    assert column(get("traces")["traces"], "trace_id") == [trace_id(number) for number in (3, 2, 4, 5, 1)]


def test_a_period_that_is_given_as_an_age_stays_where_the_first_page_had_it(get, monkeypatch):
    now = time.time_ns()
    keep(*(task(number, start=now - number * 1_000 * SECOND) for number in range(1, 6)))
    later = lambda: monkeypatch.setattr(time, "time_ns", lambda: now + 3_000 * SECOND)  # noqa: E731
    assert len(get.walk("traces", "traces", later, limit=1, since="1h")) == 3


def test_the_limit_may_change_between_pages(get):
    keep(*(task(number) for number in range(1, 5)))
    page = get("traces", limit=3, cursor=get("traces", limit=1)["next_cursor"])
    assert (len(page["traces"]), page["next_cursor"]) == (3, None)


@pytest.mark.both_engines
def test_scores_are_listed_once_and_a_replaced_score_comes_at_its_new_time(get):
    scores = [Score("ok", 0, trace_id(1), time_ns=NOON + place // 3, id=id) for place, id in enumerate("ab'?{é")]
    use(SpanWriter).add_scores(scores)
    more = [replace(scores[5], value=1, time_ns=NOON + SECOND), replace(scores[0], id="old", time_ns=NOON - 1)]
    listed = get.walk("scores", "scores", lambda: use(SpanWriter).add_scores(more), limit=2)
    assert (column(listed, "id"), listed[-1]["value"]) == (["'", "a", "b", "?", "{", "é"], 1)


def test_cost_groups_are_listed_once_while_their_costs_change(get):
    def spend(number, user, tokens):
        keep(task(number, {names.USER: user} if user else {}), call(number, tokens=(tokens, 0)))

    for number, user in enumerate([None, "c", "b", "a"], 1):
        spend(number, user, 1_000 * number)
    numbers = itertools.count(10)
    groups = get.walk("cost", "groups", lambda: spend(next(numbers), "c", 100_000), by=["user", "day"], limit=2)
    assert column(groups, "key") == [{"user": user, "day": "2026-09-15"} for user in ("a", "b", "c", None)]


def test_spans_are_listed_once_while_the_task_runs(get):
    keep(*(tool_call(1, number, "look", start=NOON + number * SECOND) for number in (2, 3, 4)))
    spans = get.walk(f"traces/{trace_id(1)}", "spans", lambda: keep(task(1)), limit=2)
    assert [int(each["span_id"], 16) for each in spans] == [2, 3, 4]


def test_runs_trials_and_changed_cases_are_listed_once(get):
    for run in (*pass_fail_runs(gained=2, lost=1, cases=12), make_run("a/b c", [[1, 0], [1, 1]])):
        store(run)
    newer = make_run("newer", [1])
    add = lambda: store(replace(newer, info=replace(newer.info, created_ns=NOON)))  # noqa: E731
    assert column(get.walk("runs", "runs", add, limit=2), "name") == ["a/b c", "new", "old"]
    assert get("runs")["runs"][0]["name"] == "newer"
    trials = get.walk("runs/a/b c", "trials", limit=3)
    assert [(each["case"], each["trial"]) for each in trials] == [("c0", 0), ("c0", 1), ("c1", 0), ("c1", 1)]
    changes = get.walk("comparisons", "changes", baseline="old", candidate="new", limit=2)
    assert [(each["case"], each["difference"]) for each in changes] == [("c0", 1), ("c1", 1), ("c2", -1)]


def test_rollouts_are_listed_once_while_others_start(get):
    agents = iter("abcde")

    def watch():
        use(Rollouts).watch(next(agents), "v1", "v2", RolloutPlan(mode="watch", shares=[]))

    for _ in range(3):
        watch()
    assert sorted(column(get.walk("rollouts", "rollouts", watch, limit=1), "name")) == ["a", "b", "c"]


def test_problems_are_listed_once_while_they_grow(get):
    numbers = itertools.count(1)

    def fail(tool, times):
        for _ in range(times):
            keep(*Task(next(numbers)).tool(tool, {}, error="TimeoutError: slow").ends("Later."))

    for times, tool in enumerate(("track", "refund", "search"), 1):
        fail(tool, times)
    ids = column(get("problems")["problems"], "id")
    assert len(ids) == 3 and column(get.walk("problems", "problems", lambda: fail("track", 4), limit=1), "id") == ids
