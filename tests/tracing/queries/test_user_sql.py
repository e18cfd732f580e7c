"""The forms of SQL that users may write, and the limits that hold for them."""

import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.tracing.store import Store
from support.in_process import checkrein, checkrein_json
from support.spans import call, keep, select, task, trace_id

COPY = "WITH d AS (COPY (SELECT 1) TO '{segment}' (USE_TMP_FILE false))"


@pytest.fixture
def calls():
    keep(task(1), call(1, model="a"), call(1, 3, model="a"), call(1, 4, model="é"))


@pytest.mark.both_engines
@pytest.mark.parametrize("ending", [" -- all", "; -- all", ";\n/* all; */ ;\n-- é\n"])
def test_a_query_may_end_with_a_comment(ending, calls):
    assert select(f"SELECT count(*) AS n, 'é; --' AS text FROM spans{ending}") == [{"n": 4, "text": "é; --"}]


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("query", "row"),
    [
        ("PIVOT spans ON model USING count(*) GROUP BY agent; -- by model", {"a": 2, "é": 1}),
        ("pivot (SELECT 'é' AS x, model FROM spans) on model -- é", {"a": 2, "é": 1}),
        ("PIVOT spans ON model = 'é', kind IN ('llm' AS m) USING count(*) GROUP BY agent", {"true_m": 1}),
        ("PIVOT spans ON model IN (SELECT 'a') USING count(*) GROUP BY agent", {"a": 2}),
        ("PIVOT spans s JOIN traces t ON s.trace_id = t.trace_id ON model USING count(*) GROUP BY status", {"a": 2}),
        ("WITH c AS (SELECT model FROM spans) SELECT A + 1 AS n FROM (PIVOT c ON concat(model, ''))", {"n": 3}),
    ],
)
def test_pivot_finds_its_columns(query, row, calls):
    (found,) = select(query)
    assert found.items() >= row.items()


@pytest.mark.one_engine
def test_the_command_takes_pivot_and_a_comment(backend, calls):
    query = "PIVOT (SELECT model FROM spans) ON model; -- calls"
    assert checkrein_json("sql", query) == [{"a": 2, "é": 1}]


@pytest.mark.both_engines
def test_a_pivot_is_right_or_refused_on_either_engine(calls):
    try:
        assert select("PIVOT (SELECT model FROM spans) ON model") == [{"a": 2, "é": 1}]
    except CheckreinError as error:
        assert "ClickHouse" in str(error)


@pytest.mark.one_engine
def test_the_command_prints_ids_whole_in_a_wide_table(calls):
    assert trace_id(1) in checkrein("sql", "FROM traces").stdout


@pytest.mark.one_engine
@pytest.mark.parametrize(
    "query",
    [
        "COPY (PIVOT spans ON model) TO '{segment}' (USE_TMP_FILE false)",
        "CREATE TABLE made AS PIVOT spans ON model",
        "PIVOT spans ON model; COPY (SELECT 1) TO '{segment}'",
        f"{COPY} PIVOT spans ON model",
        f"PIVOT ({COPY} SELECT 1 AS n) ON n",
        f"PIVOT spans ON model IN ({COPY} SELECT 'a')",
        f"PIVOT spans ON model USING max(({COPY} SELECT 1))",
        "PIVOT (FROM query('SELECT 1 AS n')) ON n",
        "PIVOT spans ON model IN (FROM query('SELECT 1'))",
        "EXPLAIN ANALYZE PIVOT spans ON model",
        "ALTER TABLE spans ADD COLUMN n INTEGER DEFAULT random()",  # DuckDB expands this too
        "; -- nothing",
    ],
)
def test_a_pivot_only_reads(query, calls, project):
    use(Store).compact()
    (segment,) = project.rglob("*.parquet")
    before = segment.read_bytes()
    with pytest.raises(CheckreinError, match="only reads"):
        select(query.format(segment=segment))
    assert segment.read_bytes() == before


@pytest.mark.one_engine
def test_a_pivot_keeps_the_limits_on_files_rows_and_columns(project):
    (project / "private.csv").write_text("a\n1\n")
    with pytest.raises(CheckreinError, match="cannot touch files"):
        select(f"PIVOT '{project}/private.csv' ON a")
    with pytest.raises(CheckreinError, match="1000"):
        select("PIVOT range(2000) ON range")
    query = "PIVOT (SELECT range AS n, range % 2 AS odd FROM range(5000)) ON odd ORDER BY n DESC"
    assert use(Store).sql(query, 2)["n"].to_pylist() == [4999, 4998]
