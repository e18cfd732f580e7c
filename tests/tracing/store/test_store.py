import sqlite3
import time
from contextlib import closing

import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError, NotFoundError
from checkrein.tracing import names
from checkrein.tracing.queries import Filter, PruneRequest, ScoreBound, TraceQuery
from checkrein.tracing.scores import Score
from checkrein.tracing.storage import COMPACTION_THRESHOLD
from checkrein.tracing.storage import engine as store_engine
from checkrein.tracing.store import SpanWriter, Store, load_trace
from support.commands import checkrein
from support.spans import NOON, SECOND, call, keep, select, span, task, total, trace_id

pytestmark = pytest.mark.both_engines


def test_a_span_comes_back_as_it_was_sent():
    attributes = {"big": 2**63 - 1, names.INPUT: "héllo\x00", "list": [1.5, None]}
    sent = span(1, 1, None, attributes, events=[{"name": "e", "time_ns": NOON + 1, "attributes": {}}])
    keep(sent)
    use(Store).compact()
    assert load_trace("10").top.span == sent


def test_a_prefix_must_name_one_trace():
    keep(task(0x11), task(0x21))
    assert load_trace("12").trace_id == trace_id(0x21)
    with pytest.raises(CheckreinError, match="more digits"):
        load_trace("1")
    with pytest.raises(NotFoundError):
        load_trace("f")


@pytest.mark.one_engine
def test_reading_makes_no_workspace(project):
    assert (total().cost_usd, select("FROM traces"), use(Store).compact()) == (None, [], 0)
    assert not list(project.iterdir())


@pytest.mark.one_engine
def test_a_newer_catalog_format_is_refused(project):
    keep(call(1))
    with closing(sqlite3.connect(project / ".checkrein" / "catalog.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "format 99" in checkrein("traces", status=2).stderr


@pytest.mark.parametrize("folder", ["""my "best" o'clock [v1]""", "a*b?", "run=x/{y} é"])
@pytest.mark.one_engine
def test_any_folder_can_hold_a_workspace(folder, project, monkeypatch):
    monkeypatch.setenv("CHECKREIN_HOME", str(project / folder))
    keep(call(1))
    use(Store).compact()
    keep(task(1))
    assert select("SELECT spans, run FROM traces") == [{"spans": 2, "run": None}]
    assert len(load_trace("1").spans) == 2


@pytest.mark.parametrize(
    "query",
    [
        "FROM read_text('{folder}/private.csv')",
        "FROM '{folder}/private.csv'",
        "FROM read_blob('{folder}/.checkrein/catalog.sqlite')",
        "FROM glob('{folder}/*')",
        "COPY spans TO '{folder}/out.csv'",
        "COPY (SELECT 1) TO '{segment}'",
        "SELECT 1; COPY (SELECT 1) TO '{segment}'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{segment}'",
        "WITH done AS (COPY (SELECT 1) TO '{segment}' (USE_TMP_FILE false)) SELECT 1",
        "FROM query('WITH d AS (COPY (SELECT 1) TO ''{segment}'' (USE_TMP_FILE false)) SELECT 1')",
        "FROM json_execute_serialized_sql(json_serialize_sql("
        "'WITH d AS (COPY (SELECT 1) TO ''{segment}'' (USE_TMP_FILE false)) SELECT 1'))",
        "FROM query('COPY (SELECT 1) TO ''{segment}''')",
        "FROM enable_logging(storage = 'file', storage_path = '{folder}/log.csv')",
        "ATTACH '{folder}/new.duckdb'",
        "SET enable_external_access = true",
        "DROP VIEW spans",
        "DELETE FROM scores",
    ],
)
@pytest.mark.one_engine
def test_sql_touches_no_other_file_and_changes_nothing(query, project):
    keep(call(1))
    use(Store).compact()
    (project / "private.csv").write_text("a\n1\n")
    (segment,) = project.rglob("*.parquet")
    before = sorted(project.rglob("*")), segment.read_bytes()
    with pytest.raises(CheckreinError):
        select(query.format(folder=project, segment=segment))
    assert (sorted(project.rglob("*")), segment.read_bytes()) == before


def test_compaction_runs_by_itself():
    keep(*(call(trace) for trace in range(1, COMPACTION_THRESHOLD.spans + 1)))
    deadline = time.monotonic() + 240  # it gives way to whatever else the machine does
    while use(Store).uncompacted_spans() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert (use(Store).uncompacted_spans(), total().llm_calls) == (0, COMPACTION_THRESHOLD.spans)


@pytest.fixture
def three_traces():
    chat = {names.CONVERSATION: "c1", names.PROMPT_NAME: "support"}
    keep(task(1, chat | {names.USER: "ann", names.PROMPT_VERSION: "1.0.0"}), call(1))
    keep(task(2, chat | {names.PROMPT_VERSION: "2.0.0"}, start=NOON + SECOND, status_code=2))
    keep(call(2, model="gpt-4o", start=NOON + SECOND, more={names.OUTPUT_MESSAGES: '["Caf\\u00e9 \\"closed\\""]'}))
    use(Store).compact()
    keep(task(3, agent="sales", start=NOON + 2 * SECOND))
    keep(call(3, model="gpt-4o", start=NOON + 2 * SECOND, more={names.PURPOSE: "judge"}))
    keep(span(3, 3, 1, {names.PURPOSE: "production", names.AGENT: "helper"}, start=NOON + 2 * SECOND))
    scores = [("ok", 0, trace_id(1)), ("ok", 1, trace_id(1)), ("ok", 0, trace_id(2)), ("stars", 5, None, "c1")]
    use(SpanWriter).add_scores([Score(*score, time_ns=1) for score in scores])


def test_traces_are_filtered(three_traces):
    for wanted, numbers in [
        ({}, [3, 2, 1]),
        ({"since_ns": NOON + SECOND, "until_ns": NOON + 2 * SECOND}, [2]),
        ({"where": {"agent": ["sales"]}}, [3]),
        ({"where": {"agent": ["helper"]}}, [3]),
        ({"where": {"version": ["support@1.0.0"]}}, [1]),
        ({"where": {"version": ["support"], "user": [None]}}, [2]),
        ({"where": {"model": ["gpt-4o-mini", "' OR true --"]}}, [1]),
        ({"status": "failed"}, [2]),
        ({"scores": [ScoreBound.parse("ok<1")]}, [2]),
        ({"scores": [ScoreBound.parse("ok"), ScoreBound.parse("stars >= 4.5")]}, [1]),
        ({"min_cost_usd": 0.001}, [2]),
        ({"text": 'CAFÉ "closed'}, [2]),
    ]:
        page = use(Store).traces(TraceQuery(Filter(**wanted)))
        assert [trace.trace_id for trace in page.traces] == [trace_id(n) for n in numbers], wanted


def test_traces_are_grouped_by_conversation(three_traces):
    page = use(Store).conversations(TraceQuery(order="dearest"))
    (chat,) = page.conversations
    assert (page.total, chat.conversation, chat.traces, chat.failed_traces, chat.user) == (1, "c1", 2, 1, "ann")
    assert (chat.cost_usd, chat.last_trace_id) == (0.00371, trace_id(2))


@pytest.mark.one_engine
def test_a_query_starts_again_when_a_segment_is_deleted_under_it(monkeypatch):
    keep(call(1, parent=None), call(2, parent=None))
    use(Store).compact()

    def confine_after_a_prune(*arguments):
        monkeypatch.setattr(store_engine, "confine", confine)
        use(Store).prune(PruneRequest(trace_ids=[trace_id(1)]))
        confine(*arguments)

    confine = store_engine.confine
    monkeypatch.setattr(store_engine, "confine", confine_after_a_prune)
    assert select("SELECT trace_id FROM spans") == [{"trace_id": trace_id(2)}]
