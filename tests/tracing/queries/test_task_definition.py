"""A task is a `tracing.task`, or a trace with an agent, model or tool span. Other traces count nowhere as tasks."""

import json
import time

import pytest

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import CostQuery, Filter, TraceQuery
from checkrein.tracing.store import Store, load_trace
from checkrein.tracing.traces import finalize
from support.commands import python
from support.in_process import checkrein, checkrein_json
from support.judging import grade
from support.spans import NOON, SECOND, call, keep, select, span, task, tool_call, trace_id

WEB_APP = """
    from fastapi import FastAPI
    from fastapi.testclient import TestClient
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from checkrein import tracing

    tracing.init()
    app = FastAPI()
    FastAPIInstrumentor.instrument_app(app)

    @app.get("/healthz")
    def health():
        return "ok"

    @app.get("/ask")
    @tracing.task("support")
    def ask(question: str):
        raise KeyError(question)

    with TestClient(app, raise_server_exceptions=False) as client:
        assert {client.get("/healthz").status_code for _ in range(500)} == {200}
        assert {client.get("/ask", params={"question": f"q{n}"}).status_code for n in range(25)} == {500}
"""


def test_health_checks_beside_failing_tasks_hide_nothing_and_are_not_judged(project, model_server):
    (project / "checkrein.toml").write_text("[alerts]\nerror_rate = 0.1\n[prices.judge]\ninput = 1\noutput = 1")
    model_server.respond = lambda request: grade(1)
    python(WEB_APP)

    seen = use(Store).health(Filter(since_ns=time.time_ns() - 3600 * SECOND)).now
    assert (seen.tasks, seen.failed) == (25, 25)
    (alert,) = checkrein_json("alerts", "check")
    assert alert["text"].startswith("100% of 25 tasks")
    assert [group.failure for group in use(Store).failures(TraceQuery()).groups] == ["KeyError in invoke_agent support"]
    assert checkrein_json("cost")["total"]["traces"] == 25
    assert [len(checkrein_json("traces", "--limit", 1000, *flags)) for flags in ([], ["--all"])] == [25, 550]
    made = checkrein_json("dataset", "cases.jsonl")
    assert (len(made["added"]), made["without_input"]) == (25, [])
    judged = checkrein_json("judge", "live", "--rubric=safety", "--model=judge", "--sample=1", "--daily-usd=1")
    assert (judged["sampled"], judged["graded"], judged["missing"]) == (25, 25, 0)
    assert checkrein_json("export", "all.jsonl")["traces"] == 550


@pytest.fixture(params=["uncompacted", "compacted", "format 1"])
def store_as(request, monkeypatch):
    """Gives a function that stores spans in one of the states that a store can hold them in."""

    def finalize_unmarked(rows):
        nodes = finalize.finalize_trace(rows)
        for row in rows:
            row.pop("is_task", None)
        return nodes

    def store(*spans):
        keep(*spans)
        with monkeypatch.context() as patch:
            patch.setattr("checkrein.tracing.storage.segments.MIN_SUMMED_SPANS", 1)
            if request.param == "format 1":
                patch.setattr("checkrein.tracing.storage.finalize.finalize_trace", finalize_unmarked)
                patch.setattr(
                    "checkrein.tracing.storage.finalize.finalize_simple_traces", lambda rows: (rows[:0], rows)
                )
            if request.param != "uncompacted":
                use(Store).compact()

    return store


@pytest.mark.both_engines
def test_every_query_has_the_same_tasks(store_as):
    labels = {names.CONVERSATION: "talk", names.PROMPT_NAME: "support", names.PROMPT_VERSION: "1"}

    def request(trace, **fields):
        return span(trace, 1, None, labels, "GET /", seconds=5, **fields)

    store_as(
        task(1, labels),
        *(request(2), span(2, 2, 1), call(2, 3, parent=2), call(2, 4)),
        *(request(3), tool_call(3, 2, "look")),
        *(request(4, status_code=2), span(4, 2, 1, {names.OPERATION: "invoke_agent"}, status_code=2)),
        span(5, 2, 1, labels | {names.PURPOSE: "production"}),  # a step of a task that is still running
        *(request(6, start=NOON + 60 * SECOND), span(6, 2, 1, start=NOON + 60 * SECOND)),
        request(7, status_code=2),
        span(8, 2, 1, labels, "GET /"),  # called by another service
    )
    store, tasks, ended = use(Store), {*map(trace_id, range(1, 6))}, {*map(trace_id, range(1, 5))}
    wanted = Filter(since_ns=NOON)
    assert {trace.trace_id for trace in store.traces(TraceQuery(wanted)).traces} == tasks
    assert set(store.sample(wanted, 1)) == ended
    assert store.time_range(wanted) == (NOON, NOON)
    figures = store.health(wanted).now
    assert (figures.tasks, figures.finished, figures.failed) == (5, 4, 1)
    assert store.by_version(wanted)["support@1"].tasks == 5
    assert [talk.traces for talk in store.conversations(TraceQuery(wanted)).conversations] == [5]
    assert [group.trace_id for group in store.failures(TraceQuery(wanted)).groups] == [trace_id(4)]
    report = store.cost(CostQuery(["conversation"], wanted))
    assert (report.total.traces, report.groups[0].traces, report.total.llm_calls) == (5, 5, 2)
    assert {row["trace_id"] for row in select("SELECT trace_id FROM traces")} == tasks
    assert sum(tally.value for tally in store.daily_sums() if tally.figure == "task") == 4

    assert store.traces(TraceQuery(Filter(all_traces=True))).total == 8
    assert select("SELECT count(DISTINCT trace_id) AS n FROM spans") == [{"n": 8}]
    assert len(load_trace(trace_id(6)).spans) == 2

    keep(call(7))
    assert store.health(Filter()).now.failed == 2


def test_a_workspace_with_no_task_says_what_it_has():
    keep(span(1, 1, name="GET /healthz"))
    assert "only 1 trace with no agent, model or tool span" in checkrein("traces").stderr
    assert [trace["name"] for trace in json.loads(checkrein("traces", "--all", "--json").stdout)] == ["GET /healthz"]
