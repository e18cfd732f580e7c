"""`rollout start` says how long a decision should take, from the stored traffic of the last week."""

import re
import time

import pytest

from checkrein.core.workspace import current_workspace
from checkrein.tracing import names
from support.in_process import checkrein, checkrein_json
from support.spans import SECOND, call, keep, task
from support.traffic import Simulation, register

DAY = 86_400
PROMPT = {names.PROMPT_NAME: "support", names.PROMPT_VERSION: "1.0.0"}


def serve(count, days, first=0, more=PROMPT, users=None, model="gpt-4o-mini", ago=0):
    """Store `count` tasks, spread evenly over `days` days that ended `ago` days ago. Every tenth task fails."""
    now, spans = time.time_ns(), []
    for number in range(first, first + count):
        start = now - round((ago + days * (number - first + 1) / count) * DAY * SECOND)
        attributes = more | ({names.USER: f"u{number % users}"} if users else {})
        spans.append(task(number + 1, attributes, start=start, seconds=2, status_code=2 * (number % 10 == 0)))
        spans.append(call(number + 1, model=model, more=attributes, start=start))
    keep(*spans)


def start(*flags):
    """Start a canary and roll it back. Return its forecast."""
    status = checkrein_json("rollout", "start", "support@1.1.0", "--canary", "5,25,50", *flags)
    checkrein("rollout", "rollback", "support")
    return status


def suggestions(status):
    return [flags.split() for flags in re.findall("`(--[^`]+)`", status["reason"])]


@pytest.mark.both_engines
def test_start_prints_how_long_a_decision_should_take(backend):
    register()
    serve(600, days=0.5)
    printed = " ".join(checkrein("rollout", "start", "support@1.1.0", "--canary", "5,25,50").stdout.split())
    assert "In the last 12 hours, 600 tasks used support." in printed
    assert re.search(r"should take about \d\d hours \(1,\d00 tasks\)", printed) and "--max-time" not in printed
    status = checkrein_json("rollout", "status", "support")
    assert status["seconds_needed"] == pytest.approx(status["tasks_needed"] * 72, rel=0.05)


def test_only_the_prompts_production_tasks_of_the_last_week_and_the_environment_count():
    register()
    serve(50, days=5, more=PROMPT | {names.ENV: "eu"})
    serve(20, days=5, first=100)
    serve(30, days=1, first=200, ago=8)
    serve(30, days=5, first=300, more=PROMPT | {names.PURPOSE: "eval"})
    serve(30, days=5, first=400, more=PROMPT | {names.PROMPT_NAME: "sales"})
    assert "In the last 5 days, 70 tasks used support." in start()["reason"]
    assert "50 tasks used support in the environment eu." in start("--env", "eu")["reason"]
    none = start("--env", "us")
    assert "too few to estimate" in none["reason"] and none["tasks_needed"] is none["seconds_needed"] is None


@pytest.mark.parametrize(("tasks", "flags"), [(1000, ["--canary", "--margin", "--max-time"]), (250, ["--max-time"])])
def test_a_canary_that_cannot_end_in_time_names_settings_that_would(tasks, flags):
    register()
    serve(tasks, days=6)
    status = start()
    assert "That is more than the --max-time of 7 days" in status["reason"]
    assert len(suggestions(status)) > 1 and set(flags) <= {each for some in suggestions(status) for each in some}
    for some in suggestions(status):
        assert "--max-time" not in start(*some)["reason"]


def test_tasks_from_a_handful_of_users_can_never_decide():
    register()
    serve(400, days=1, users=5)
    status = start()
    assert "too few users" in status["reason"] and "No share or margin would do" in status["reason"]
    assert status["tasks_needed"] is None
    checkrein("rollout", "start", "support@1.1.0", "--canary", "50")
    with current_workspace().catalog.read() as db:
        assert tuple(db.execute("SELECT count(DISTINCT unit), count(*) FROM rollout_earlier_results").fetchone()) == (
            5,
            100,
        )


def test_guards_that_would_block_promotion_are_named():
    register()
    serve(100, days=0.1, model="our-own-model")
    reason = start("--metric", "resolved")["reason"]
    assert "should take about" in reason
    assert "because resolved is unknown: no task was given that score" in reason and "--skip cost" in reason


def test_a_sampled_score_and_a_fixed_count_lengthen_the_forecast(monkeypatch):
    sim = Simulation(monkeypatch)
    sim.serve(
        2000, lambda *_: sim.task(scores={"resolved": sim.random.random() < 0.9} if sim.random.random() < 0.1 else {})
    )
    usual = start()["tasks_needed"]
    assert 1400 <= usual <= 2300
    assert 3200 <= start("--ramp-after", "100")["tasks_needed"] <= 4000
    assert start("--metric", "resolved")["tasks_needed"] > 4 * usual
