import csv
import json

import duckdb
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from checkrein.cli.main import app
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.core.files import read_bytes
from checkrein.tracing import names
from checkrein.tracing.ingest import read_trace_file
from checkrein.tracing.queries import export_pages
from checkrein.tracing.scores import Score
from checkrein.tracing.store import SpanWriter, Store
from support.outside import shared_file
from support.server import Server
from support.spans import NOON, call, keep, select, task, trace_id

pytestmark = pytest.mark.both_engines

SCORES = [
    Score("resolved", 1.0, trace_id(1), source="person", comment="=good", time_ns=NOON),
    Score("liked", 0.5, conversation="chat", time_ns=NOON + 1),
]


def export(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False).stdout


def read(path):
    return read_trace_file(read_bytes(path), path)


def by_id(spans):
    return {(span.trace_id, span.span_id): span for span in reversed(spans)}


@pytest.fixture
def five_traces(monkeypatch):
    """Some compacted, some uncompacted and one both, in pages of two traces and plans of three."""
    monkeypatch.setattr(export_pages, "PAGE_BYTES", 7_000)
    monkeypatch.setattr(export_pages, "PLANNED_TRACES", 3)
    labels = {names.CONVERSATION: "chat", names.INPUT: "=1+1 ☃", "big": 2**63 - 1}
    spans = [span for n in range(1, 6) for span in (task(n, labels | {names.USER: f"u{n % 2}"}), call(n))]
    keep(*spans[:5])
    use(Store).compact()
    keep(*spans[4:])
    use(SpanWriter).add_scores(SCORES)
    return spans


def test_the_shared_traces_come_back_the_same(project):
    (project / "checkrein.toml").write_text("[privacy]\nredact = []")  # one of them shows a password
    spans = [span for path in shared_file("traces").glob("*/*.json*") for span in read(path).spans]
    use(Store).add_new(spans)
    export("all.jsonl.gz")
    back = read(project / "all.jsonl.gz")
    assert len(back.spans) == len(by_id(spans)) > 500
    assert by_id(back.spans) == by_id(spans)


def test_every_span_and_score_is_written_once_wherever_pages_are_split(five_traces, project):
    assert json.loads(export("all.jsonl", "--json"))["traces"] == 5
    back = read(project / "all.jsonl")
    assert (len(back.spans), by_id(back.spans), back.scores) == (10, by_id(five_traces), SCORES)
    assert export() == (project / "all.jsonl").read_text()


def test_a_filter_picks_whole_traces(five_traces, project):
    export("some.jsonl", "--where", "user=u0")
    back = read(project / "some.jsonl")
    assert sorted(span.trace_id for span in back.spans) == [trace_id(2)] * 2 + [trace_id(4)] * 2
    assert back.scores == SCORES[1:]


def test_the_tables_are_the_views(five_traces):
    export("all.duckdb")
    export("rows.parquet", "--table", "traces")
    views = {view: sorted(select(f"FROM {view}"), key=str) for view in ("spans", "traces", "scores")}
    with duckdb.connect("all.duckdb", read_only=True) as db:
        assert {view: sorted(db.table(view).to_arrow_table().to_pylist(), key=str) for view in views} == views
    assert sorted(pyarrow.parquet.read_table("rows.parquet").to_pylist(), key=str) == views["traces"]


def test_csv_keeps_every_digit_and_makes_no_formula(five_traces):
    rows = list(csv.DictReader(export("--format", "csv").splitlines()))
    assert (len(rows), rows[0]["input"], rows[0]["start_ns"]) == (10, "'=1+1 ☃", str(NOON))
    assert json.loads(rows[0]["attributes"])["big"] == 2**63 - 1


def test_no_traces_give_a_table_with_its_columns():
    export("none.parquet")
    assert "input_tokens" in pyarrow.parquet.read_table("none.parquet").column_names


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("a.txt", "cannot tell the format"),
        ("missing/a.csv", "No such file"),
        ("--format duckdb", "needs a file"),
        ("a.jsonl --table traces", "for CSV and Parquet"),
        ("a.csv --where colour=red", "not a key"),
    ],
)
def test_bad_usage_is_explained_and_leaves_no_file(arguments, said, project):
    with pytest.raises(CheckreinError, match=said):
        export(*arguments.split())
    assert not list(project.iterdir())


@pytest.mark.slow
def test_a_server_gives_the_same_export(five_traces, project, monkeypatch):
    local = export("--format", "csv")
    with Server(project) as server:
        server.connect(monkeypatch)
        monkeypatch.setenv("CHECKREIN_HOME", str(project / "none"))
        assert export("--format", "csv") == local
        export("remote.jsonl")
    remote = read(project / "remote.jsonl")
    assert (by_id(remote.spans), remote.scores) == (by_id(five_traces), SCORES)
