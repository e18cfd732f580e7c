"""What only a store in ClickHouse has. The store's other tests run on it too, among the slow tests."""

import re

import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError, UnavailableError
from checkrein.core.workspace import current_workspace
from checkrein.tracing import names
from checkrein.tracing.clickhouse import ClickHouseClient, definitions, literal
from checkrein.tracing.queries import CostQuery, Filter, PruneRequest, ScoreBound, TraceQuery
from checkrein.tracing.scores import Score
from checkrein.tracing.store import SpanWriter, Store, load_trace, storage_of
from support.disk import files_holding
from support.in_process import checkrein, checkrein_json
from support.spans import NOON, SECOND, call, keep, select, task, tool_call, total, trace_id

pytestmark = pytest.mark.one_engine

ODD = "it's \\' `odd` {x} ? é\n"
WRAPPER = {names.INPUT_TOKENS: 1000, names.OUTPUT_TOKENS: 100}  # a root that repeats its call's usage


@pytest.fixture
def server(clickhouse_url, monkeypatch):
    monkeypatch.setenv("CHECKREIN_STORE", clickhouse_url)
    return ClickHouseClient(clickhouse_url)


def rows_in(server, table):
    return server.read(f"SELECT trace_id FROM {server.database}.{table}").num_rows


def fill():
    """Compacted traces, one with a late span, an uncompacted one, and a duplicate."""
    chat = {names.CONVERSATION: "c", names.PROMPT_NAME: "support", names.PROMPT_VERSION: "1.0.0", names.USER: ODD}
    keep(task(1, chat | {names.INPUT: "Café"}), call(1), call(2, model="gpt-4o"), task(4), call(4, model="mine"))
    keep(tool_call(1, 3, "search", status_code=2, status_message="Timeout: slow"))
    use(Store).compact()
    keep(task(2, chat | WRAPPER, status_code=2), task(3, start=NOON + 90_000 * SECOND), call(3), call(1))
    scores = [Score("ok", 0, trace_id(1), id="a"), Score("ok", 1, trace_id(1), id="a"), Score("stars", 4, None, "c")]
    use(SpanWriter).add_scores([Score(**vars(score) | {"time_ns": 1, "id": score.name}) for score in scores])


def exported(store):
    (page,) = store.export_pages(Filter(), (0, ""))
    return store.export_content(page), [store.export_table(page, view) for view in ("spans", "traces", "scores")]


NARROW = Filter(text="CAFÉ", where={"user": [ODD]}, min_cost_usd=1e-9, scores=[ScoreBound.parse("stars>3")])
QUESTIONS = {
    "cost": lambda store: store.cost(CostQuery(by=["model", "day"], per_task=True, what_if="gpt-4o")),
    "traces": lambda store: store.traces(TraceQuery(order="dearest")),
    "filters": lambda store: store.traces(TraceQuery(NARROW)),
    "conversations": lambda store: store.conversations(TraceQuery()),
    "failures": lambda store: store.failures(TraceQuery(Filter(failure="Timeout in search"))),
    "health": lambda store: (store.health(Filter()), store.by_version(Filter())),
    "sample": lambda store: store.sample(Filter(), 0.7),
    "outcomes": lambda store: sorted(store.outcomes([trace_id(1), trace_id(2)]), key=str),
    "daily_sums": lambda store: sorted(store.daily_sums(), key=str),
    "export": exported,
    "prune": lambda store: store.prune(PruneRequest(trace_ids=["1"]), dry_run=True),
    "sql": lambda store: store.sql(
        "SELECT agent, date_trunc('day', start_time) AS day, metadata->>'x', median(duration_ms), avg(value), "
        "(sum(input_tokens) / 7)::INT FROM traces LEFT JOIN scores USING (trace_id) GROUP BY ALL ORDER BY ALL"
    ),
    "names": lambda store: store.sql(
        "SELECT model, sum(input_tokens) AS input_tokens, count(*) AS n, n * 2 AS twice FROM spans "
        "WHERE start_time > TIMESTAMP '2026-09-16' - INTERVAL 1 DAY AND name ILIKE 'CHAT%' "
        "GROUP BY 1 HAVING sum(input_tokens) > 0 AND n > 0 ORDER BY input_tokens DESC, model"
    ),
}


@pytest.mark.parametrize("cluster", ["", pytest.param("?cluster=alone", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_both_engines_give_the_same_answers(clickhouse_url, monkeypatch, cluster):
    def without_keeper(self, statement, run=ClickHouseClient.run, **settings):
        statement = re.sub(r"Replicated(\w+)\('[^']*', '{replica}',?", r"\1(", statement)
        run(self, statement.replace(" ON CLUSTER 'alone'", ""), **settings)

    monkeypatch.setattr(ClickHouseClient, "run", without_keeper)
    fill()
    on_files = {name: with_snapshot(use(Store)) for name, with_snapshot in QUESTIONS.items()}
    monkeypatch.setenv("CHECKREIN_STORE", clickhouse_url + cluster)
    fill()
    for name, with_snapshot in QUESTIONS.items():
        assert with_snapshot(use(Store)) == on_files[name], name
    use(Store).prune(PruneRequest(trace_ids=["1"]))
    assert (total().traces, use(Store).uncompacted_spans()) == (3, 0)


def test_a_round_that_is_killed_counts_for_nothing(server, monkeypatch):
    late = []

    def killed(self, statement, run=ClickHouseClient.run, **settings):
        if ".rounds VALUES" in statement:
            late.append(statement)
            raise UnavailableError("killed")
        run(self, statement, **settings)

    keep(task(1, WRAPPER))
    use(Store).compact()
    keep(call(1))
    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(ClickHouseClient, "run", killed)
        use(Store).compact()
    assert (rows_in(server, "settled"), use(Store).uncompacted_spans(), total().input_tokens) == (3, 1, 1000)
    assert (use(Store).compact(), total().input_tokens) == (1, 1000)
    server.run(*late)
    assert total().input_tokens == 1000
    storage_of(current_workspace()).round_log.sweep(grace_seconds=0)
    assert (rows_in(server, "settled"), rows_in(server, "arrivals"), total().input_tokens) == (2, 0, 1000)


def test_a_batch_counts_only_when_all_of_it_has_reached_the_shards(server, monkeypatch):
    rest = []

    def piecemeal(self, table, rows, insert=ClickHouseClient.insert):
        insert(self, table, rows[:1])
        rest.append((table, rows[1:]))

    with monkeypatch.context() as patch:
        patch.setattr(ClickHouseClient, "insert", piecemeal)
        keep(task(1), call(1))
    assert use(Store).compact() == 0
    server.insert(*rest[0])
    assert (use(Store).compact(), len(load_trace("1").spans)) == (2, 2)


def test_a_reader_whose_rows_are_swept_starts_again(server):
    keep(call(1))
    storage, counts = storage_of(current_workspace()), []

    def count(snapshot):
        if not counts:
            use(Store).compact()
            storage.round_log.sweep(grace_seconds=0)
        counts.append(snapshot.rows("SELECT count(*) AS n FROM stored")[0]["n"])

    storage.reader.with_snapshot(use(Store).prices(), count)
    assert counts == [0, 1]


def test_pruning_leaves_no_copy_in_any_table(server, project):
    keep(task(1, {names.USER: "ann", names.INPUT: "a-secret"}), task(2))
    use(Store).compact()
    keep(call(1))
    use(SpanWriter).add_scores([Score("ok", 1, trace_id(1), comment="a-secret")])
    assert sorted(files_holding(project, "a-secret")) == ["arrivals", "scores", "settled"]
    use(Store).prune(PruneRequest(users=["ann"], content_only=True))
    assert (files_holding(project, "a-secret"), rows_in(server, "settled")) == ([], 3)


def test_sql_reaches_nothing_but_the_store(server, project):
    keep(call(1))
    (project / "private.csv").write_text("a\n1\n")
    for query in (
        f"FROM spans, '{project}/private.csv'",
        f"FROM spans, read_csv('{project}/private.csv')",
        f"SELECT file('{project}/private.csv') FROM spans",
        "FROM spans, url('http://127.0.0.1:9/', 'CSV', 'a String')",
        "FROM spans, system.tables",
        f"FROM spans, {server.database}.owner",
        "FROM spans WHERE name IN system.tables",
        "SELECT version() FROM spans",
        "FROM spans SETTINGS readonly = 0",
        "FROM query_table('spans')",
        "SUMMARIZE spans",
        "DELETE FROM scores",
        "DROP VIEW spans",
    ):
        with pytest.raises(CheckreinError):
            select(query)
    text = ODD.replace("'", "''")
    assert select(f"""SELECT '{text}' AS "a`\\" FROM spans""") == [{"a`\\": ODD}]


def test_only_one_workspace_compacts_a_store(server, project, monkeypatch):
    use(Store).compact()
    monkeypatch.setenv("CHECKREIN_HOME", str(project / "another"))
    with pytest.raises(CheckreinError, match="belongs to a workspace other than") as refusal:
        use(Store).compact()
    server.run(str(refusal.value).rpartition(": ")[2])
    assert use(Store).compact() == 0


def test_a_copy_resumes_where_it_stopped(clickhouse_url, monkeypatch):
    fill()
    bill = total()
    monkeypatch.setenv("CHECKREIN_STORE", clickhouse_url)
    keep(call(3))  # as if it had been sent to both

    def lost(*_):
        raise UnavailableError("The line broke.")

    with monkeypatch.context() as patch:
        patch.setattr("checkrein.tracing.clickhouse.round_log.RoundLog.append", lost)
        assert "The line broke" in checkrein("copy", status=2).stderr
    copied = checkrein_json("copy", "--move")
    assert [copied[name] for name in ("traces", "spans", "scores", "sent_spans")] == [4, 9, 2, 1]
    assert (total(), load_trace("1").all_scores[0].value) == (bill, 1)
    monkeypatch.delenv("CHECKREIN_STORE")
    assert (total().traces, select("FROM scores")) == (0, [])


def test_a_copy_that_differs_is_refused(clickhouse_url, monkeypatch):
    keep(call(1))
    monkeypatch.setenv("CHECKREIN_STORE", clickhouse_url)
    keep(call(1, tokens=(999, 100)))
    assert "input_tokens 1,000 locally, 999 in ClickHouse" in checkrein("copy", "--move", status=2).stderr
    monkeypatch.delenv("CHECKREIN_STORE")
    assert total().input_tokens == 1000


def test_a_cluster_has_replicated_tables_sharded_by_trace(server):
    """No Keeper runs here, so ClickHouse only parses them."""
    parsed = [
        server.read(f"SELECT formatQuerySingleLine({literal(each)})")[0][0].as_py() for each in definitions("d", "c")
    ]
    assert all(" ON CLUSTER c" in each for each in parsed)
    local, spread = (each for each in parsed if "settled" in each)
    assert "ReplicatedMergeTree('/clickhouse/tables/{shard}/d/settled', '{replica}')" in local
    assert "Distributed('c', 'd', settled_local, cityHash64(trace_id))" in spread


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgres://ann:hush@127.0.0.1/db", "not the address of a store"),
        ("clickhouse://ann:hush@127.0.0.1:port/db", "not the address of a store"),
        ("clickhouse://ann:hush@127.0.0.1:9/db?clutser=a", "not the address of a store"),
        ("clickhouse://ann:hush@127.0.0.1:9/db", "127.0.0.1:9/db did not answer in full"),
    ],
)
def test_a_bad_address_is_explained_without_its_password(url, words, monkeypatch):
    monkeypatch.setenv("CHECKREIN_STORE", url)
    said = checkrein("traces", status=2).stderr
    assert words in said and "hush" not in said


def test_tables_of_an_earlier_format_gain_the_columns_that_they_lack(clickhouse_url, monkeypatch):
    server = ClickHouseClient(clickhouse_url)
    for statement in definitions(server.database, None):
        server.run(statement)
    for table in ("arrivals", "settled"):
        server.run(f"ALTER TABLE {server.database}.{table} DROP COLUMN is_task")
    monkeypatch.setenv("CHECKREIN_STORE", clickhouse_url)
    keep(task(1), call(1))
    assert (use(Store).compact(), total().llm_calls) == (2, 1)


@pytest.mark.slow
def test_a_large_delete_sends_no_long_list_and_spares_the_newer_rows(server, monkeypatch):
    deletes = []

    def noted(self, statement, run=ClickHouseClient.run, **settings):
        deletes.extend([statement] if statement.startswith("DELETE") and ".settled" in statement else [])
        run(self, statement, **settings)

    for spans in (map(task, range(1, 1001)), [*map(call, range(1, 501)), *map(task, range(1001, 1501))]):
        keep(*spans)
        use(Store).compact()
    monkeypatch.setattr(ClickHouseClient, "run", noted)
    use(Store).prune(PruneRequest(trace_ids=[trace_id(number) for number in range(401, 1401)]))
    assert (total().traces, total().llm_calls, rows_in(server, "settled")) == (500, 400, 900)
    assert deletes and max(statement.count(",") for statement in deletes) < 10
