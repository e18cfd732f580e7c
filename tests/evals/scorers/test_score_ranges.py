"""A score carries its range, so the worst grade of 1 to 5 is never shown as 100%."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core import CheckreinError
from checkrein.evals import Scorer, compare, evaluate
from checkrein.tracing.clickhouse import ClickHouseClient as ClickHouse
from checkrein.tracing.store import load_trace
from support.in_process import checkrein, checkrein_json
from support.judging import grade
from support.pages import View
from support.runs import make_run

CASES = [{"input": "apple"}, {"input": "plum"}]


def echo(input):
    return input


def task(rating=None, **named):
    with tracing.task("support", input="Hi") as made:
        made.output = "No."
        if rating is not None:
            tracing.score("rating", rating, **named)
    tracing.flush()
    return made.trace_id


def ranges(trace_id):
    return {score.name: score.range for score in load_trace(trace_id).all_scores}


@pytest.mark.both_engines
def test_a_live_judges_worst_grades_are_shown_as_1(model_server):
    model_server.respond = lambda request: grade(1)
    task(), task()
    flags = ["--rubric", "helpfulness", "--model", "gpt-4o-mini", "--sample", "1", "--daily-usd", "1"]
    checkrein("judge", "live", *flags)
    assert checkrein_json("sql", "SELECT DISTINCT value, low, high FROM scores") == [{"value": 1, "low": 1, "high": 5}]
    text = View(page="overview").text
    assert "helpfulness1" in text and "100.0%" not in text


def test_an_applications_score_keeps_its_range_through_export_and_import(monkeypatch, project):
    trace_id = task(1, range=(1, 5))
    checkrein("export", "all.jsonl")
    monkeypatch.setenv("CHECKREIN_HOME", str(project / "other"))
    checkrein("import", "all.jsonl")
    assert ranges(trace_id) == {"rating": (1, 5)}


def test_a_range_is_sent_over_http(server, monkeypatch):
    server.connect(monkeypatch)
    trace_id = task()
    for value, status in ((6, 400), (1, 200)):
        body = {"trace_id": trace_id, "name": "rating", "value": value, "range": [1, 5]}
        assert server.request("/v1/scores", body).status == status
    assert ranges(trace_id) == {"rating": (1, 5)}


@pytest.mark.parametrize(("given", "words"), [((2, 5), "outside its range"), ((5, 1), "lowest"), (5, "lowest")])
def test_a_wrong_range_is_refused(given, words):
    with pytest.raises(CheckreinError, match=words):
        task(1, range=given)


def test_a_score_that_ever_had_another_value_is_no_pass_rate():
    task(1)
    assert "rating100.0%" in View(page="overview").text
    tracing.score("rating", 4, conversation="of-last-year")
    tracing.flush()
    assert "100.0%" not in View(page="overview").text


def test_a_range_holds_for_each_score_in_a_dict(backend):
    def fails_on_plum(input):
        return {"apple": "ok"}[input]

    run = evaluate(fails_on_plum, CASES, scorers=Scorer("marks", lambda: {"tone": 1, "depth": 1}, range=(1, 5)))
    assert [trial.scores for trial in run.trials] == [{"tone": 1, "depth": 1}] * 2
    assert "100.0%" not in str(run)
    assert ranges(run.trials[0].trace_id) == {"tone": (1, 5), "depth": (1, 5)}


def test_equal_grades_give_no_interval_of_one_point():
    score = make_run("r", [5, 5], limits=(1, 5)).scores["ok"]
    assert (score.low, score.high) == (pytest.approx(1 + 4 * 0.025**0.5), 5)
    assert make_run("r", [5, 5]).scores["ok"].low is None
    change = compare(*(make_run(name, [4] * 12, limits=(1, 5)) for name in "ab")).metrics[0]
    assert (change.difference, change.low, change.high) == (0, None, None)


def test_stored_grades_of_format_1_get_their_range(project):
    shutil.copytree(Path(__file__).parents[2] / "format" / "v1" / "workspace", project / ".checkrein")
    with closing(sqlite3.connect(".checkrein/catalog.sqlite", isolation_level=None)) as db:
        db.execute("""INSERT INTO prompts VALUES ('mood', '1.0.0', '{"template": "Kind?", "scale": [1, 3]}', 0)""")
        info = '{"name": "r", "scores": ["stars"], "created_ns": 0, "ranges": {"stars": [1, 10]}}'
        db.execute("INSERT INTO runs VALUES ('r', 0, ?)", [info])
        for name, source in {
            "helpfulness": "judge",
            "mood@1.0.0": "judge",
            "stars": "scorer",
            "vote": "person",
        }.items():
            db.execute("INSERT INTO scores VALUES (?, ?, 1, NULL, 'old', ?, NULL, 0)", [name, name, source])
    rows = checkrein_json("sql", "SELECT name, high FROM scores WHERE conversation = 'old'")
    assert {row["name"]: row["high"] for row in rows} == {"helpfulness": 5, "mood@1.0.0": 3, "stars": 10, "vote": None}


@pytest.mark.slow
def test_clickhouses_scores_of_format_1_gain_their_range(clickhouse_url, monkeypatch):
    from checkrein.tracing.clickhouse import definitions

    server = ClickHouse(clickhouse_url)
    for statement in definitions(server.database, None):
        server.run(statement)
    server.run(f"ALTER TABLE {server.database}.scores DROP COLUMN low, DROP COLUMN high")
    server.run(
        f"INSERT INTO {server.database}.scores (id, name, value, conversation, source) "
        "VALUES ('a', 'helpfulness', 1, 'old', 'judge')"
    )
    monkeypatch.setenv("CHECKREIN_STORE", clickhouse_url)
    task(2, range=(0, 10))
    assert checkrein_json("sql", "SELECT high FROM scores ORDER BY high") == [{"high": 5}, {"high": 10}]
