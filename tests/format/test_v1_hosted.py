"""Format 1's hosted tasks, memories and shadow pairs, with the spans in files and in ClickHouse.

When a test here fails, fix the code and never the files.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from checkrein.tracing.clickhouse import ClickHouseClient as ClickHouse
from support.embedders import by_words
from support.hosting import WorkerProcess
from support.in_process import checkrein, checkrein_json
from support.server import Server

SAMPLE = Path(__file__).with_name("v1_hosted")
CALL_USD = (1000 * 2 + 100 * 10) / 1e6

pytestmark = pytest.mark.both_engines


@pytest.fixture(autouse=True)
def stored(project, engine, request):
    shutil.copytree(SAMPLE, project, dirs_exist_ok=True)
    (project / engine / "workspace").rename(project / ".checkrein")
    if engine == "clickhouse":
        server = ClickHouse(request.getfixturevalue("clickhouse_url"))
        server.run(f"CREATE DATABASE {server.database}")
        for definition in (project / engine).glob("*.sql"):
            server.run(definition.read_text().replace("sample.", f"{server.database}.", 1))
            server.insert(f"{server.database}.{definition.stem}", pq.read_table(definition.with_suffix(".parquet")))


def select(query):
    return [tuple(row.values()) for row in checkrein_json("sql", query)]


def rows_by_table():
    with closing(sqlite3.connect(".checkrein/catalog.sqlite")) as db:
        assert db.execute("PRAGMA foreign_key_check").fetchall() == []
        names = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()]
        return {name: db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in names}


def test_the_upgrade_keeps_every_row():
    before = rows_by_table()
    checkrein("runs")
    after = rows_by_table()
    assert "migrations" in after.keys() - before.keys()
    assert {name: after[name] for name in before if after[name] < before[name]} == {}


def test_spans_and_scores_add_up_before_and_after_compaction():
    for _ in range(2):
        assert select("SELECT purpose, status, count(*) FROM traces GROUP BY 1, 2 ORDER BY 1, 2") == [
            ("production", "completed", 3),
            ("production", "suspended", 1),
            ("shadow", "completed", 3),
        ]
        [chat] = [group for group in checkrein_json("cost")["groups"] if group["key"] == "shop-model"]
        assert (chat["llm_calls"], chat["cost_usd"]) == (16, pytest.approx(16 * CALL_USD))
        assert select("SELECT name, value, comment FROM scores") == [("resolved", 1, "Danke schön")]
        checkrein("compact")


def test_a_user_can_be_pruned():
    checkrein("prune", "--user", "ann", "--yes")
    assert select("SELECT count(*), count(*) FILTER (input LIKE '%peanuts%') FROM traces") == [(5, 0)]
    assert checkrein_json("memory", "list") == []


def test_the_shadow_keeps_its_pairs_and_ends():
    status = checkrein_json("rollout", "status", "support")
    assert (status["state"], status["units"], status["spent_usd"]) == ("running", 3, pytest.approx(7 * CALL_USD, 1e-3))
    checked = checkrein_json("rollout", "check", "support")  # its week is long over
    assert (checked["state"], checked["units"]) == ("finished", 3)


@pytest.mark.slow
def test_hosted_tasks_go_on_with_their_conversation_and_memories(project, model_server):
    def respond(request):
        if "input" in request:
            return by_words(request)
        if request["messages"][0]["content"].startswith("You keep an assistant's"):
            return '{"notes": [], "facts": [], "outdated": []}'
        return " | ".join(message["content"] or "" for message in request["messages"][1:])

    model_server.respond = respond
    with Server(project) as server:
        queued, suspended, *_, first = tasks = server.request("/v1/tasks").json()["tasks"]
        assert [task["status"] for task in tasks] == ["queued", "suspended", "completed", "completed", "completed"]
        assert (queued["priority"], first["output"]) == (7, "It has shipped.")
        assert b"get_order" in server.request(f"/v1/tasks/{first['id']}/events").data

        ann = {"agent": "support", "user": "ann", "conversation": "chat-1"}
        again = ann | {"input": "I am allergic to peanuts. Where is order 1?"}
        assert server.request("/v1/tasks", again, {"Idempotency-Key": "first"}).json()["id"] == first["id"]

        assert server.request(f"/v1/tasks/{suspended['id']}/approve", {}).status == 200
        later = server.request("/v1/tasks", ann | {"input": "Does Ann live in Oslo?"}).json()
        with WorkerProcess(project, env={}):
            outputs = [
                server.request(f"/v1/tasks/{t['id']}?wait=100").json()["output"] for t in (queued, suspended, later)
            ]
    assert outputs[0] == "Where is order 5?"
    assert outputs[1].endswith("Refunded 20 for order 4.")
    for text in ("Ann is allergic to peanuts.", "Ann lives in Oslo", "Where is order 1?", "It has shipped."):
        assert text in outputs[2]
