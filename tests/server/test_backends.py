"""Tests that run on both the local and the remote backend."""

import math
from datetime import date
from decimal import Decimal

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError, NotFoundError
from checkrein.core.keys import Keys
from checkrein.evals.runs import RunInfo, RunLog, Trial
from checkrein.harness import Prompt, get_prompt
from checkrein.tracing.queries import CostQuery, Filter, ScoreBound, TraceQuery
from checkrein.tracing.scores import Score
from checkrein.tracing.store import SpanWriter, Store
from checkrein.versions import Example, PromptRegistry
from support.spans import call, keep, select, task, total, trace_id

pytestmark = pytest.mark.usefixtures("backend")


def test_spans_and_scores_round_trip_unchanged():
    odd = {"big": 2**63 - 1, "whole": 1.0, "text": "007 \U0001f40e", "nested": {"list": [1, None, True]}}
    spans = [task(1, odd, events=[{"name": "e", "time_ns": 2**62 + 1, "attributes": {}}]), call(1)]
    score = Score("resolved", 0.5, trace_id(1), comment="fine")
    use(SpanWriter).add_scores([score])
    keep(*spans)
    stored = use(Store).trace(trace_id(1)[:6])
    assert (stored.spans, stored.scores) == (spans, [score])
    assert isinstance(stored.spans[0].attributes["whole"], float)


def test_a_number_that_fits_no_column_breaks_no_query():
    keep(task(1, otel_kind=2**40, status_code=-(2**40)), call(1, start=2**64))
    assert total().llm_calls == 1


def test_reports_use_the_prices_where_the_spans_are(backend):
    (backend / "checkrein.toml").write_text("[prices.own]\ninput = 1000\noutput = 10000\n")
    keep(task(1), call(1, model="own"), task(2), call(2, model="nameless"))
    use(SpanWriter).add_scores([Score("ok", 1, trace_id(1))])
    report = use(Store).cost(CostQuery(by=["agent", "model"], per_task=True))
    assert [(group.key, group.cost_usd) for group in report.groups] == [
        (["support", "own"], 2),
        (["support", "nameless"], None),
    ]
    page = use(Store).traces(TraceQuery(Filter(scores=[ScoreBound("ok", ">=", 1)])))
    assert [trace.trace_id for trace in page.traces] == [trace_id(1)]
    assert use(Store).prices().models["own"].output == 10000
    assert use(Store).compact() == 4


def test_a_table_keeps_its_types():
    rows = select("SELECT 9223372036854775807 AS n, 1.10 AS d, DATE '2026-09-15' AS day, [1, NULL] AS list")
    assert rows == [{"n": 2**63 - 1, "d": Decimal("1.10"), "day": date(2026, 9, 15), "list": [1, None]}]
    assert select("FROM spans") == []


def test_a_task_gets_its_prompt_and_leaves_a_trace():
    prompt = Prompt("support", "1.0.0", "Hi {{ shop }}", params={"top_p": 1.0}, examples=[Example("a", "b")])
    use(PromptRegistry).add(prompt)
    use(PromptRegistry).label(prompt.ref, label="production")
    with tracing.task("support", input="hello"):
        assert get_prompt("support@production") == prompt
        tracing.score("resolved", 1)
    assert tracing.flush()
    assert select("SELECT version, value FROM traces JOIN scores USING (trace_id)") == [
        {"version": "support@1.0.0", "value": 1}
    ]


def test_a_run_keeps_whatever_the_agent_gave():
    info = RunInfo("first", ["exact"], 1, ranges={"exact": (0, 1)})
    outputs = [10**30, date(2026, 9, 15), "half \ud83d", {1: {2}}]
    use(RunLog).create(info)
    use(RunLog).add("first", [Trial("c", n, {"exact": math.nan}, output=output) for n, output in enumerate(outputs)])
    loaded, trials = use(RunLog).load("first")
    assert loaded == info
    assert [trial.output for trial in trials] == [10**30, "2026-09-15", "half \ud83d", {"1": [2]}]
    assert {trial.score("exact") for trial in trials} == {None}


def test_errors_keep_their_class_and_message():
    with pytest.raises(NotFoundError, match="There is no run named 'nöne'"):
        use(RunLog).load("nöne")
    with pytest.raises(CheckreinError, match="is not a trace id") as raised:
        use(Store).trace("xyz")
    assert type(raised.value) is CheckreinError
    with pytest.raises(TypeError):
        use(Store).trace(unknown=1)
    assert total().llm_calls == 0


def test_a_key_is_known_by_its_secret_until_it_is_revoked():
    key, secret = use(Keys).create("ci", ["read", "ingest"])
    assert (use(Keys).find(secret), use(Keys).find(secret[:-1])) == (key, None)
    with pytest.raises(CheckreinError, match="exists already"):
        use(Keys).create("ci", ["read"])
    assert use(Keys).revoke("ci").id == key.id
    assert use(Keys).find(secret) is None
    with pytest.raises(NotFoundError):
        use(Keys).revoke(key.id)
