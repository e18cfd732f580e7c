"""Spans that format 1 stored with wrong figures get the right ones, with nothing to run.

When a test here fails, fix the code and never the files.
"""

import errno
import itertools
import json
import shutil
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from checkrein.core.backend import use
from checkrein.core.errors import warn_once
from checkrein.core.workspace import current_workspace
from checkrein.tracing.clickhouse import ClickHouseClient as ClickHouse
from checkrein.tracing.clickhouse import storage as clickhouse_storage
from checkrein.tracing.queries import CostQuery, PruneRequest
from checkrein.tracing.storage import compaction, list_segments, segments
from checkrein.tracing.storage.manifest import Outdated
from checkrein.tracing.store import BackgroundMaintenance, Store, maintenance_lock, remapping, storage_of
from support.in_process import checkrein, checkrein_json
from support.pages import View
from support.spans import call, keep, select, trace_id

SAMPLE = Path(__file__).with_name("v1_reported")
EXPECTED = json.loads((SAMPLE / "expected.json").read_text())
STATES = {"0": "settled", "1": "raw", "2": "staged", "3": "split"}
SPANS = len(STATES) * sum(trace["spans"] for trace in EXPECTED.values()) + 5
CALLS = len(STATES) * len(EXPECTED) + 3
NOTICE = "from an earlier version of checkrein"

pytestmark = pytest.mark.both_engines


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def stored(project, engine, request):
    warn_once.cache_clear()
    shutil.copytree(SAMPLE / engine / "workspace", project / ".checkrein")
    if engine == "clickhouse":
        load_tables(request.getfixturevalue("clickhouse_url"))


def load_tables(url):
    server = ClickHouse(url)
    server.run(f"CREATE DATABASE {server.database}")
    for definition in (SAMPLE / "clickhouse").glob("*.sql"):
        server.run(definition.read_text().replace("sample.", f"{server.database}.", 1))
        server.insert(f"{server.database}.{definition.stem}", pq.read_table(definition.with_suffix(".parquet")))


@pytest.fixture
def large(monkeypatch):
    """The store counts as too large to remap before a report."""
    monkeypatch.setattr(remapping, "SMALL", Outdated(0, 0))


@pytest.fixture
def no_background(monkeypatch):
    monkeypatch.setattr(BackgroundMaintenance, "start_if_idle", lambda self: None)


def report():
    return use(Store).cost(CostQuery())


def assert_each_span_is_there_once():
    query = "SELECT count(*) AS spans, count(DISTINCT trace_id || span_id) AS ids FROM spans"
    assert select(query) == [{"spans": SPANS, "ids": SPANS}]


def assert_right():
    calls = select("""
        SELECT trace_id, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_usd, cost_source
        FROM spans WHERE call = 'model'
    """)
    by_trace = {each["trace_id"]: each for each in calls}
    for (rest, wanted), state in itertools.product(EXPECTED.items(), STATES):
        found = by_trace[state + rest]
        if not (wanted.get("unpriced_is_right_too") and found["cost_source"] in ("unpriced", "inexact")):
            figures = {name: found[name] for name in wanted["calls"]}
            assert figures == pytest.approx(wanted["calls"], abs=1e-6), (wanted["file"], STATES[state])
    summed = report()
    assert (len(calls), summed.total.llm_calls, summed.outdated_spans) == (CALLS, CALLS, 0)
    assert summed.total.cost_usd == pytest.approx(sum(each["cost_usd"] or 0 for each in calls))
    assert_each_span_is_there_once()


def test_the_first_report_is_right(monkeypatch):
    monkeypatch.setattr(segments, "MIN_SUMMED_SPANS", 1)  # so that the report reads sums
    first = checkrein_json("cost")
    assert_right()
    assert (first["outdated_spans"], first["total"]["cost_usd"]) == (0, report().total.cost_usd)
    checkrein("compact")
    assert_right()


def test_what_settling_filled_in_or_cleared_is_worked_out_again():
    rows = select(f"""
        SELECT call, model, "user", output_tokens, cost_usd FROM spans
        WHERE trace_id = '{trace_id(10)}' ORDER BY span_id
    """)
    assert [tuple(row.values()) for row in rows] == [
        (None, None, "ann", None, None),
        (None, "grok-4", "ann", None, None),
        ("model", "grok-4", "ann", 2100, pytest.approx(0.0345)),
    ]


def test_removed_and_redacted_content_stays_so():
    removed, redacted = (select(f"FROM spans WHERE trace_id = '{trace_id(number)}'")[0] for number in (11, 12))
    assert (removed["input"], removed["input_tokens"], removed["cost_source"]) == (None, 1000, "inexact")
    assert redacted["cost_source"] == "list"
    assert redacted["input"].endswith("base64," + "QUJD" * 5000)
    assert "ann@example.com" not in redacted["input"]


@pytest.mark.usefixtures("large", "no_background")
def test_content_that_is_removed_before_the_remapping_keeps_its_usage():
    use(Store).prune(PruneRequest(before_ns=2**62, content_only=True))
    checkrein("compact")
    assert_right()
    assert select("SELECT count(input) AS inputs FROM spans") == [{"inputs": 0}]


@pytest.mark.usefixtures("large", "no_background")
def test_reports_say_so_until_a_large_store_is_remapped(caplog):
    assert NOTICE in " ".join(checkrein("cost").stdout.split())
    assert NOTICE in " ".join(checkrein("cost", "--csv").stderr.split())
    assert NOTICE not in caplog.text
    assert_each_span_is_there_once()
    assert NOTICE in caplog.text
    checkrein("compact")
    assert NOTICE not in " ".join(checkrein("cost").stdout.split())
    assert_right()


@pytest.mark.one_engine
@pytest.mark.usefixtures("large", "no_background")
def test_the_dashboard_and_the_metrics_say_so_too():
    assert NOTICE in View(since="all").text
    assert NOTICE in View(page="cost", since="all").text
    assert use(Store).uncompacted_spans() == report().outdated_spans == SPANS + 10  # with the second copies


@pytest.mark.slow
@pytest.mark.usefixtures("large")
def test_a_report_starts_the_remapping_in_the_background():
    assert report().outdated_spans > 0
    deadline = time.monotonic() + 120
    while report().outdated_spans and time.monotonic() < deadline:
        assert_each_span_is_there_once()
        time.sleep(0.2)
    assert_right()


@pytest.mark.usefixtures("large", "no_background")
def test_a_kill_before_or_after_any_commit_loses_nothing(engine, monkeypatch):
    owner, name = (compaction, "replace_segments") if engine == "files" else (clickhouse_storage.RoundLog, "commit")
    monkeypatch.setattr(compaction, "STEP_BYTES", 1)
    monkeypatch.setattr(compaction, "SMALL_BYTES", 1)
    monkeypatch.setattr(clickhouse_storage, "_TRACES_AT_A_TIME", 15)
    commit, turns, left = getattr(owner, name), itertools.cycle([False, True]), [report().outdated_spans]

    def killed(*arguments):
        if next(turns):
            commit(*arguments)
        raise Killed

    monkeypatch.setattr(owner, name, killed)
    while left[-1]:
        with pytest.raises(Killed):
            remapping.remap(storage_of(current_workspace()))
        assert_each_span_is_there_once()
        left.append(report().outdated_spans)
        assert len(left) < 30, left
    assert len(set(left)) > 3
    assert_right()


@pytest.mark.usefixtures("large", "no_background")
def test_a_late_span_joins_a_trace_that_is_not_remapped_yet():
    keep(call(10, 4))
    query = f"SELECT output_tokens FROM spans WHERE trace_id = '{trace_id(10)}' AND call = 'model' ORDER BY span_id"
    for _ in range(2):
        assert select(query) == [{"output_tokens": 2100}, {"output_tokens": 100}]
        checkrein("compact")


def test_a_report_does_not_wait_for_ever_for_the_upkeep_lock(monkeypatch):
    monkeypatch.setattr(remapping, "LOCK_WAIT_SECONDS", 0)
    with maintenance_lock(current_workspace()):
        assert report().outdated_spans > 0
    assert_right()


@pytest.mark.one_engine
@pytest.mark.usefixtures("no_background")
def test_a_full_disk_gives_the_old_figures_and_says_so(monkeypatch, caplog):
    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(segments, "write_file", full)
        assert report().outdated_spans > 0
    assert "could not be updated" in caplog.text
    assert_right()


@pytest.mark.one_engine
@pytest.mark.usefixtures("no_background")
def test_a_damaged_segment_is_not_written_anew_under_a_good_checksum():
    use(Store).prune(PruneRequest(before_ns=1))  # which settles the fresh spans
    outdated = [segment for segment in list_segments(current_workspace()) if segment.dialect_version == 1]
    content = outdated[0].path.read_bytes()
    outdated[0].path.write_bytes(content[:100] + bytes(50) + content[150:])
    assert "is damaged" in checkrein("cost", status=2).stderr
    outdated[0].path.write_bytes(content)
    checkrein("doctor")
    assert_right()


@pytest.mark.slow
@pytest.mark.one_engine
def test_only_the_workspace_that_owns_a_clickhouse_store_remaps_it(clickhouse_url, monkeypatch, project):
    load_tables(clickhouse_url)
    monkeypatch.setenv("CHECKREIN_STORE", clickhouse_url)
    assert report().outdated_spans > 0
    shutil.copytree(SAMPLE / "clickhouse" / "workspace", project / "owner")
    monkeypatch.setenv("CHECKREIN_HOME", str(project / "owner"))
    assert_right()


@pytest.mark.slow
@pytest.mark.one_engine
def test_a_copy_to_clickhouse_is_right(clickhouse_url, monkeypatch):
    monkeypatch.setenv("CHECKREIN_STORE", clickhouse_url)
    checkrein("copy")
    assert_right()
