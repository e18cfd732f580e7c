"""Alerts about problems that are new, or that return after a fix."""

import itertools
import time
from pathlib import Path

import pytest

from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.rollouts.alerts import Alerts
from checkrein.tracing import names
from support.in_process import checkrein, checkrein_json
from support.model_server import ModelServer, Raw
from support.planted import Task, plant
from support.server import Server, eventually
from support.spans import SECOND, keep

HOUR = 3_600 * SECOND
numbers = itertools.count(1)


def fail(count, tool="refund", ago=0, labels=None, also=None):
    tasks = [Task(next(numbers), start=time.time_ns() - ago, labels=labels) for _ in range(count)]
    for task in tasks:
        for name in filter(None, (tool, also)):
            task.tool(name, {}, error=f"card {task.number} was declined")
    keep(*(span for task in tasks for span in task.ends("It went wrong.")))
    return tasks


def news():
    """Return the texts of the alerts that one more check raises."""
    before = len(use(Alerts).recent(limit=-1))
    checkrein("alerts", "check")
    return [alert.text for alert in sorted(use(Alerts).recent(limit=-1), key=lambda each: each.opened_ns)[before:]]


def has_searched(workspace):
    with workspace.catalog.read() as db:
        return db.execute("SELECT 1 FROM problem_search").fetchone()


def start_watching():
    keep(*Task(next(numbers)).ends("Fine."))
    assert news() == []


def problem_id(title, *arguments):
    return next(each["id"] for each in checkrein_json("problems", *arguments)["problems"] if title in each["title"])


@pytest.fixture
def wait(monkeypatch):
    """Move the clock on by some nanoseconds."""
    real, ahead = time.time_ns, []
    monkeypatch.setattr(time, "time_ns", lambda: real() + sum(ahead))
    return ahead.append


def test_a_problem_raises_one_alert_when_new_and_one_when_it_returns(backend):
    start_watching()
    fail(2)
    assert news() == []
    fail(1)
    refund = problem_id("refund")  # listing it must not take the alert's place
    (text,) = news()
    assert text.startswith(f"New problem {refund}: refund fails: card <number> was declined. It was seen in 3 tasks")
    fail(3)
    assert news() == []
    assert [(each["kind"], each["key"]) for each in checkrein_json("alerts", "--open")] == [
        ("problem", f"problem {refund}")
    ]
    checkrein("problems", "fixed", refund)
    assert (news(), checkrein_json("alerts", "--open")) == ([], [])
    fail(1)
    (text,) = news()
    assert text.startswith(f"The fixed problem {refund} has returned") and "in 1 task since" in text
    fail(1)
    assert news() == []


def test_old_dismissed_and_other_purposes_problems_raise_no_alert():
    fail(3, "recent", ago=HOUR)
    fail(3, "last_week", ago=100 * HOUR)
    assert news() == []
    fail(1, "dismissed")
    checkrein("problems", "dismiss", problem_id("dismissed"))
    for tool in ("recent", "last_week", "dismissed"):
        fail(3, tool)
    fail(3, "evaluated", labels={names.PURPOSE: "eval"})
    fail(3, "imported", ago=30 * HOUR)
    assert news() == []


def test_a_problem_whose_first_finding_changes_raises_no_second_alert():
    start_watching()
    fail(3, "charge", also="refund")
    assert len(news()) == 1
    fail(1, "refund")
    assert news() == []


def test_many_new_problems_raise_five_alerts_an_hour_and_quiet_ones_resolve(wait):
    start_watching()
    for size, tool in enumerate("abcdefg", 3):
        fail(size, tool)
    assert sorted(text.split()[3] for text in news()) == list("cdefg")
    assert news() == []
    wait(2 * HOUR)
    fail(1, "a")
    assert len(news()) == 2
    wait(23 * HOUR)
    assert [each["text"].split()[3] for each in checkrein_json("alerts", "check")] == ["a"]


def test_a_fixed_problem_that_a_score_defines_raises_an_alert_when_it_returns(wait):
    options = {"tasks": 100, "unanswered": "Have a look at our website."}
    plant(start=time.time_ns() - HOUR, first=10**6, **options)
    checkrein("problems", "fixed", topic := problem_id("invoice", "--score", "resolved<1"))
    assert news() == []
    plant(start=time.time_ns(), first=2 * 10**6, **options)
    wait(HOUR)
    (text,) = news()
    assert text.startswith(f'The fixed problem {topic} has returned: resolved < 1 goes with the word "invoice"')


@pytest.mark.both_engines
def test_a_search_reads_only_the_latest_tasks(monkeypatch):
    monkeypatch.setattr("checkrein.problems.alerting.MAX_TASKS", 4)
    start_watching()
    fail(3, "earlier")
    fail(5, "later")
    (text,) = news()
    assert "later fails" in text and "in 4 tasks" in text


def test_the_settings_narrow_the_search_or_turn_it_off():
    start_watching()
    Path("checkrein.toml").write_text('[alerts]\nagents = ["billing"]')
    fail(3, "elsewhere")
    fail(3, labels={names.AGENT: "billing"})
    assert ["refund fails" in text for text in news()] == [True]
    Path("checkrein.toml").write_text("[alerts]\nproblems = false")
    fail(3, "meanwhile")
    assert (news(), checkrein_json("alerts", "--open")) == ([], [])
    Path("checkrein.toml").write_text("")
    assert news() == []


def test_a_webhook_gets_the_alert_and_pruning_erases_its_stored_text():
    with ModelServer() as webhook:
        webhook.respond = lambda request: Raw(200, {})
        Path("checkrein.toml").write_text(f'[alerts]\nwebhook = "{webhook.url}"')
        start_watching()
        tasks = fail(3)
        checkrein("alerts", "check")
    assert [(body["kind"], "was declined" in body["text"]) for body in webhook.requests] == [("problem", True)]
    checkrein("prune", "--yes", *(f"--trace={task.trace_id}" for task in tasks))
    assert "was pruned" in checkrein("alerts").stdout
    assert b"was declined" not in current_workspace().catalog.path.read_bytes()


@pytest.mark.slow
def test_a_server_raises_the_alert_without_loading_the_query_engine(project, monkeypatch):
    with Server(project / "host", env={"CHECKREIN_ALERTS__PROBLEMS_MINUTES": "0.01"}) as server:
        server.connect(monkeypatch)
        fail(3, "old", ago=HOUR)
        eventually(lambda: has_searched(server.workspace))
        fail(3)
        eventually(use(Alerts).recent)
        assert ["refund fails" in alert.text for alert in use(Alerts).recent()] == [True]
        if (maps := Path(f"/proc/{server.process.pid}/maps")).exists():
            assert "duckdb" not in maps.read_text()
