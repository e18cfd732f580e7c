"""Alerts, as a real webhook on loopback gets them."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.rollouts import Decision, RolloutPlan, Rollouts, tables
from checkrein.rollouts.alerts import Alerts
from checkrein.tracing import names
from support.in_process import checkrein, checkrein_json
from support.server import Server, eventually
from support.spans import SECOND, call, keep, task
from support.traffic import register

NOON = 1_790_078_400 * SECOND
numbers = itertools.count(1)


class Webhook(HTTPServer):
    """Answers with `statuses` in turn, and then with 200."""

    def __init__(self):
        self.statuses, self.got = [], []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(handler):
                body = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
                self.got.append(body | {"path": handler.path, "header": handler.headers["Idempotency-Key"]})
                handler.send_response(status := self.statuses.pop(0) if self.statuses else 200)
                handler.send_header("Retry-After", "100" if status == 429 else "0")
                handler.send_header("Location", "/elsewhere")
                handler.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/secret"

    def settings(self, more="", folder=Path()):
        (folder / "checkrein.toml").write_text(f'[alerts]\nwebhook = "{self.url}"\n{more}')

    def news(self):
        """What one more check sends."""
        before = len(self.got)
        checkrein("alerts", "check")
        return [(message["kind"], message["subject"], message["state"]) for message in self.got[before:]]


@pytest.fixture
def webhook():
    with Webhook() as hook:
        threading.Thread(target=hook.serve_forever, args=(0.01,), daemon=True).start()
        yield hook
        hook.shutdown()


@pytest.fixture
def wait(monkeypatch):
    """The clock stands at noon, until this moves it on by some seconds."""
    now = [NOON]
    monkeypatch.setattr(time, "time_ns", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds * SECOND)


def tasks(count, attributes=None, **options):
    keep(*(task(next(numbers), attributes, start=time.time_ns() - 60 * SECOND, **options) for _ in range(count)))


def roll_back(why="it is rude"):
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan())
    use(Rollouts).rollback("support", "ann", why)


def test_each_decision_is_sent_once_in_both_shapes_however_many_check(webhook):
    webhook.settings(f'slack = "{webhook.url}/slack"')
    roll_back("<!channel> & <http://a|b>")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: use(Alerts).announce(), range(4)))
    assert webhook.news() == []
    plain, slack = ([m for m in webhook.got if m["path"] == path] for path in ("/secret", "/secret/slack"))
    assert [(m["kind"], m["subject"], m["state"]) for m in plain] == [("rollout", "support@1.1.0", "event")] * 2
    assert (len(slack), plain[1]["id"]) == (2, plain[1]["header"])
    assert slack[1]["text"].endswith("Rolled back. ann rolled it back: &lt;!channel&gt; &amp; &lt;http://a|b&gt;")
    assert [alert["delivery"] for alert in checkrein_json("alerts")] == ["sent"] * 2


def test_a_candidate_that_waits_for_a_person_is_open_until_the_next_decision():
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan())
    status = use(Rollouts).status("support")
    with current_workspace().catalog.write() as db:
        tables.apply_decision(
            db, status.rollout, Decision(time.time_ns(), "ready", 0.5, "It is safe.", "test", status.latest)
        )
    assert [(a["text"], a["delivery"]) for a in checkrein_json("alerts", "check")] == [("Ready. It is safe.", None)]
    use(Rollouts).promote("support", force=True)
    assert checkrein_json("alerts", "check") == []
    assert [alert.state for alert in use(Alerts).recent()] == ["event", "resolved", "event"]


def test_a_message_is_retried_in_order_under_one_id(webhook, wait):
    webhook.settings()
    webhook.statuses = [503, 429]
    roll_back()
    sent = []
    for seconds in (0, 1, 2, 99, 2, 1000):
        wait(seconds)
        sent.append(len(webhook.news()))
    assert sent == [1, 0, 1, 0, 2, 0]
    assert [message["id"] == webhook.got[0]["id"] for message in webhook.got] == [True, True, True, False]


@pytest.mark.parametrize(("statuses", "seconds"), [([404], 0), ([302], 0), ([500, 500], 90_000)])
def test_a_message_that_cannot_arrive_is_given_up_and_its_address_is_not_shown(webhook, wait, statuses, seconds):
    webhook.settings()
    webhook.statuses = list(statuses)
    roll_back()
    webhook.news()
    wait(seconds)
    webhook.news()
    shown = checkrein("alerts").stdout
    assert [alert.delivery for alert in use(Alerts).recent()] == ["sent", "failed"]
    assert str(statuses[0]) in shown and "secret" not in shown


def test_the_error_rate_opens_one_alert_until_it_has_clearly_recovered(webhook, wait):
    webhook.settings("error_rate = 0.2")
    tasks(5, status_code=2)
    tasks(30, {names.PURPOSE: "shadow"}, status_code=2)
    assert webhook.news() == []
    tasks(15)
    assert (webhook.news(), webhook.news()) == ([("error_rate", "production", "open")], [])
    assert "25% of 20 tasks in the last 15 minutes failed" in webhook.got[0]["text"]
    tasks(7)
    assert (webhook.news(), len(use(Alerts).recent(only_open=True))) == ([], 1)
    tasks(10)
    assert (webhook.news(), checkrein_json("alerts", "--open")) == ([("error_rate", "production", "resolved")], [])
    tasks(10, status_code=2)
    assert webhook.news() == [("error_rate", "production", "open")]


def test_each_named_agent_is_watched_for_latency_and_silence(webhook, wait):
    webhook.settings('p95_seconds = 10\nsilence_minutes = 5\nmin_tasks = 2\nagents = ["slow", "quick"]')
    tasks(2, agent="slow", seconds=30)
    tasks(2, agent="quick", seconds=1)
    assert webhook.news() == [("latency", "slow", "open")]
    wait(600)
    tasks(1, agent="slow", seconds=30)
    assert webhook.news() == [("silence", "quick", "open")]
    tasks(1, agent="quick", seconds=1)
    assert webhook.news() == [("silence", "quick", "resolved")]
    webhook.settings()
    assert (webhook.news(), use(Alerts).recent(only_open=True)) == ([], [])


def test_one_release_can_be_checked_alone(webhook, wait):
    webhook.settings('p95_seconds = 10\nmin_tasks = 2\nrelease = "1.5"')
    tasks(2, seconds=30, resource={"service.version": "1.4"})
    assert webhook.news() == []
    tasks(2, seconds=30, resource={"service.version": "1.5"})
    assert webhook.news() == [("latency", "production", "open")]


def test_spend_is_by_the_day_and_an_unpriced_call_is_not_free(webhook, wait):
    webhook.settings("daily_usd = 1.5\nsilence_minutes = 10000\n[prices.own]\ninput = 1000\noutput = 0")
    assert webhook.news() == []
    news = []
    for model in ("own", "own", "own", "nameless"):
        keep(call(next(numbers), model=model, start=NOON - SECOND))
        news.append(len(webhook.news()))
    assert news == [0, 1, 0, 1]
    assert "is $2.0000." in webhook.got[0]["text"] and "1 unpriced" in webhook.got[1]["text"]
    wait(86_400)
    assert (webhook.news(), use(Alerts).recent(only_open=True)) == ([], [])


def test_an_inexact_spend_is_not_taken_to_be_within_the_limit(webhook, wait):
    webhook.settings("daily_usd = 1.5\nsilence_minutes = 10000")
    keep(call(1, tokens=(1000, None), start=NOON - SECOND))
    assert len(webhook.news()) == 1
    assert "is $0.000150 (inexact)." in webhook.got[0]["text"]


def test_a_webhook_can_be_tested(backend, webhook):
    assert "No webhook is set" in checkrein("alerts", "test", status=2).stderr
    webhook.settings(folder=backend)
    webhook.statuses = [403]
    assert "403" in checkrein("alerts", "test", status=1).stdout
    assert checkrein_json("alerts", "test") == {"webhook": None}
    (backend / "checkrein.toml").write_text('[alerts]\nslack = "hooks.example/abc"')
    assert "alerts.slack" in checkrein("alerts", "test", status=2).stderr


@pytest.mark.slow
def test_a_server_alerts_by_itself_and_repeats_nothing_after_a_kill(project, webhook, monkeypatch):
    with Server(project / "host") as server:
        server.connect(monkeypatch)
        webhook.settings("error_rate = 0.5\nmin_tasks = 1", server.folder)
        tasks(1, status_code=2)
        roll_back()
        eventually(lambda: use(Alerts).counts().messages == {"sent": 3})
        server.stop()
        server.start()
        use(Rollouts).start("support@1.1.0", RolloutPlan())
        eventually(lambda: use(Alerts).counts().messages == {"sent": 4})
    assert sorted(message["kind"] for message in webhook.got) == ["error_rate", *["rollout"] * 3]
