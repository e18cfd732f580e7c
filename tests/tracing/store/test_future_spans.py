"""A span that is dated in the future counts in no current period."""

import time

import pytest

from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.tracing.queries import Filter
from checkrein.tracing.store import Store, apply_retention
from support.in_process import checkrein_json
from support.spans import SECOND, call, keep, select, span, task, total, trace_id

pytestmark = pytest.mark.both_engines

DAY = 86_400 * SECOND
PRICES = "[prices.own]\ninput = 1000\noutput = 0"  # a dollar a call


def spend(trace, start):
    keep(task(trace, start=start), call(trace, model="own", start=start))


def test_the_silence_alert_opens_and_todays_spend_leaves_it_out(project):
    (project / "checkrein.toml").write_text(f"[alerts]\nsilence_minutes = 30\ndaily_usd = 0.5\n{PRICES}")
    spend(1, time.time_ns() - 2 * DAY)
    spend(2, time.time_ns() + 365 * DAY)
    (alert,) = checkrein_json("alerts", "check")
    assert (alert["kind"], alert["state"]) == ("silence", "open")
    began, dated = (time.strftime("%Y-%m", time.gmtime(time.time() + days * 86_400)) for days in (-2, 365))
    assert f"The last task began at {began}" in alert["text"] and f"One task is dated {dated}" in alert["text"]


@pytest.mark.parametrize("compacted", [False, True])
def test_a_period_with_no_end_ends_now_and_all_time_has_everything(project, monkeypatch, compacted):
    (project / "checkrein.toml").write_text(PRICES)
    now, store = time.time_ns(), use(Store)
    spend(1, now - 60 * SECOND)
    spend(2, now + 60 * SECOND)  # a clock that is a little ahead
    spend(3, now + 365 * DAY)
    if compacted:
        monkeypatch.setattr("checkrein.tracing.storage.segments.MIN_SUMMED_SPANS", 1)
        store.compact()

    assert checkrein_json("cost", "--since", "24h")["total"]["cost_usd"] == 2
    assert [trace["trace_id"] for trace in checkrein_json("traces", "--since", "24h")] == [trace_id(2), trace_id(1)]
    assert set(store.sample(Filter(since_ns=now - DAY), 1)) == {trace_id(1), trace_id(2)}
    assert [sum(t.value for t in store.daily_sums() if t.figure == figure) for figure in ("task", "cost")] == [2, 2]
    assert (total().cost_usd, total(since_ns=now + DAY).cost_usd) == (3, 1)
    assert total(since_ns=now - DAY, until_ns=now + 400 * DAY).cost_usd == 3


def test_a_step_dated_next_year_neither_slows_its_task_nor_holds_back_its_counters():
    now, store = time.time_ns(), use(Store)
    keep(task(1, start=now - 60 * SECOND, seconds=2), span(1, 2, 1, start=now + 365 * DAY))
    keep(call(2, start=now - DAY), span(2, 3, 1, start=now + 365 * DAY))
    assert store.health(Filter(since_ns=now - 3600 * SECOND)).now.p95_ms == 2000
    daily_sums = store.daily_sums()
    assert [t.value for t in daily_sums if t.figure == "input_tokens"] == [1000]
    assert [t.value for t in daily_sums if t.figure == "task_seconds" and t.labels[0] == "support"] == [2]


def test_retention_counts_its_age_from_when_it_was_first_seen(project, monkeypatch):
    (project / "checkrein.toml").write_text("[retention]\ntraces_days = 30")
    monkeypatch.setattr("checkrein.tracing.store.maintenance.retention_is_due", lambda workspace: False)
    now = time.time_ns()
    keep(task(1, start=now + 365 * DAY), task(2, start=now + 10 * DAY))
    kept = []
    for days in (0, 29, 31):
        monkeypatch.setattr(time, "time_ns", lambda days=days: now + days * DAY)
        apply_retention(current_workspace())
        kept.append(len(select("SELECT trace_id FROM spans")))
    assert kept == [2, 2, 0]
