"""Data stored in format 1 opens in every later release. When a test here fails, fix the code and never the files."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from checkrein.evals import compare, evaluate, load_run
from support.in_process import checkrein, checkrein_json

V1 = Path(__file__).with_name("v1")
AGENT = "shop_agent.py:agent"
CALL_USD = (600 * 2 + 400 * 0.5 + 50 * 10) / 1e6  # of each reply to the agent, at the prices in checkrein.toml
TOTAL = {
    "traces": 26,
    "llm_calls": 55,  # 52 replies to the agent, one refusal, and two imported calls
    "input_tokens": 54 * 1000,
    "cache_read_tokens": 52 * 400,
    "output_tokens": 52 * 50 + 2 * 100,
    "cost_usd": pytest.approx(52 * CALL_USD + 26 * 0.001 + 0.003),
    "unpriced_calls": 1,
}

pytestmark = pytest.mark.one_engine


@pytest.fixture(autouse=True)
def stored(project):
    shutil.copytree(V1, project, dirs_exist_ok=True)
    (project / "workspace").rename(project / ".checkrein")


def total(*options):
    figures = checkrein_json("cost", *options)["total"]
    return {name: figures[name] for name in TOTAL}


def select(query):
    return [tuple(row.values()) for row in checkrein_json("sql", query)]


def in_catalog(query, home=".checkrein"):
    with closing(sqlite3.connect(Path(home, "catalog.sqlite"), isolation_level=None)) as db:
        return db.execute(query).fetchall()


def test_spans_in_every_state_add_up_before_and_after_compaction():
    assert in_catalog("SELECT DISTINCT settled, has_sums FROM segments ORDER BY 1") == [(0, 0), (1, 1)]
    assert in_catalog("SELECT id FROM staged")
    assert total() == TOTAL
    days = checkrein_json("cost", "--by", "day")["groups"]
    assert {day["key"]: day["traces"] for day in days} == {"2025-01-14": 1, "2025-01-15": 25}
    checkrein("compact")
    assert total() == TOTAL


def test_traces_keep_their_text_labels_and_scores():
    statuses = select("SELECT status, count(*) FROM traces GROUP BY 1 ORDER BY 1")
    assert statuses == [("completed", 24), ("failed", 1), ("suspended", 1)]
    assert select("""SELECT input, output, version, env FROM traces WHERE "user" = 'u11'""") == [
        ("Where is order 11?", "It has shipped.", "support@1.0.0", "prod")
    ]
    scores = select("SELECT name, count(*), sum(value) FROM scores GROUP BY 1 ORDER BY 1")
    assert scores == [("contains", 14, 8), ("resolved", 9, 5)]
    assert select("SELECT DISTINCT comment FROM scores WHERE name = 'resolved'") == [("Danke schön",)]
    assert total("--where", "meta.tenant=acme")["llm_calls"] == 18


def test_prompts_are_what_their_files_say():
    for file in Path("prompts").iterdir():
        checkrein("prompts", "add", file)  # other content under a used version is refused
    assert in_catalog("SELECT count(*) FROM prompts") == [(3,)]
    assert "version: 1.1.0" in checkrein("prompts", "show", "support@production").stdout


def test_keys_and_the_audit_log_hold():
    assert [(key["name"], key["scopes"]) for key in checkrein_json("keys", "list")] == [("agents", ["ingest"])]
    assert checkrein_json("audit", "verify")["entries"] == in_catalog("SELECT count(*) FROM audit")[0][0] > 0


@pytest.mark.parametrize("baseline", ["old", "run.json"])
def test_runs_compare(baseline):
    found = checkrein_json("compare", baseline, "new")
    assert (found["cases"], found["verdict"], sorted(found["improved"])) == (7, "better", list("123456"))
    assert (found["metrics"][0]["difference"], found["metrics"][0]["p_value"]) == pytest.approx((6 / 7, 2 / 2**6))
    assert load_run(baseline).cost.total_usd == pytest.approx(16 * CALL_USD + 8 * 0.001)


def test_a_new_run_pairs_with_a_stored_one_case_by_case():
    def shipped(question, history):
        return "It has shipped."

    found = compare("old", evaluate(shipped, "cases.jsonl", scorers=["contains"])).to_dict()
    assert (found["cases"], found["improved"], found["regressed"]) == (7, [], [])


def test_rollouts_keep_their_decisions_and_go_on():
    ended = checkrein_json("rollout", "status", "support@1.1.0")
    assert (ended["state"], [each["action"] for each in ended["decisions"]]) == ("promoted", ["started", "promoted"])
    running = checkrein_json("rollout", "status", "support")
    assert [running[name] for name in ("state", "share", "tasks", "units")] == ["running", 0.25, 8, 6]
    checked = checkrein_json("rollout", "check", "support")  # its hour is long over
    assert [checked[name] for name in ("state", "tasks", "units")] == ["finished", 8, 8]


@pytest.mark.parametrize("saved", [False, True])
def test_a_trace_replays_with_no_model(saved):
    [(trace_id,)] = select("""SELECT trace_id FROM traces WHERE "user" = 'u11'""")
    if saved:
        shutil.rmtree(".checkrein")
    done = checkrein_json("replay", "trace.json" if saved else trace_id, "--target", AGENT)
    assert (done["diverged_at"], done["live_calls"], done["output"]) == (None, 0, "It has shipped.")


def test_the_suspended_task_is_approved_and_resumes(model_server):
    [trace_id] = [task["trace_id"] for task in checkrein_json("tasks") if task["status"] == "suspended"]
    checkrein("approve", trace_id)
    model_server.respond = lambda request: request["messages"][-1]["content"]
    model_server.usage = lambda request: {"prompt_tokens": 1000, "completion_tokens": 100}
    done = checkrein_json("resume", trace_id)
    assert (done["status"], done["output"], len(model_server.requests)) == ("completed", "Refunded 20 for order 12.", 1)
    bill = total("--where", f"trace={trace_id}")
    assert (bill["llm_calls"], bill["cost_usd"]) == (3, pytest.approx(2 * CALL_USD + 0.003 + 0.001 + 0.01))
    checkrein("audit", "verify")


def test_a_new_workspace_has_the_tables_of_an_old_one(monkeypatch):
    """This fails if the first migration step changes."""

    def schema(home):
        monkeypatch.setenv("CHECKREIN_HOME", home)
        checkrein("prompts", "add", "prompts/support-1.0.0.md")
        statements = in_catalog("SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name", home)
        return [" ".join(re.sub("--.*", "", sql).split()) for (sql,) in statements]

    assert schema("fresh") == schema(".checkrein")


@pytest.mark.parametrize(("number", "message"), [(3, "has format 3"), (0, "is not checkrein's")])
def test_a_workspace_that_changes_format_is_refused_by_a_process_that_has_it_open(number, message):
    checkrein("runs")
    in_catalog(f"PRAGMA user_version = {number}")
    assert message in checkrein("prompts", "label", "support@1.0.0", "production", status=2).stderr
    assert in_catalog("SELECT version FROM labels") == [("1.1.0",)]


@pytest.mark.parametrize(
    ("name", "key", "command"),
    [("run.json", "checkrein_run", ["compare", "new"]), ("trace.json", "checkreinFormat", ["replay"])],
)
def test_a_file_of_a_newer_format_is_refused(name, key, command):
    document = json.loads(Path(name).read_bytes())
    assert document[key] == 1
    Path(name).write_text(json.dumps(document | {key: 3}))
    assert "of format 3, and this checkrein reads up to format 2" in checkrein(*command, name, status=2).stderr
