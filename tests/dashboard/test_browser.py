"""Journeys through the dashboard in Chromium."""

import json
import time
import uuid
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.dashboard import run_dashboard
from checkrein.dashboard.live import POLL_SECONDS
from checkrein.evals import compare
from checkrein.evals.comparisons import headline
from checkrein.evals.runs import RunLog
from checkrein.harness import Agent, ModelError, ScriptedModel
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing import names
from checkrein.tracing.store import load_trace
from support.browser import browser
from support.commands import checkrein
from support.outside import shared_file
from support.server import eventually
from support.spans import SECOND, call, keep, task, trace_id
from support.traffic import register

pytestmark = pytest.mark.slow
ZONE = "Asia/Tokyo"
SPEND_BARS = ".st-key-timeline-3 .barlayer .point"


def test_from_the_demos_verdict_to_a_trace_and_its_cost(project, monkeypatch):
    checkrein("demo", "--no-dashboard", "--no-traffic")
    monkeypatch.setenv("CHECKREIN_HOME", str(project / ".checkrein" / "demo"))
    old, new = (run.info.name for run in sorted(use(RunLog).runs(), key=lambda run: run.info.version))
    comparison = compare(old, new)
    broken = load_trace(comparison.changes[0].candidate_trial.trace_id)
    tasks = len(comparison.candidate.trials)

    with run_dashboard(0) as dashboard, browser(timezone_id=ZONE) as tab:
        page = tab.page
        tab.open(dashboard.url(page="compare", baseline=old, candidate=new))
        tab.sees(headline(comparison))
        page.wait_for_selector(".js-plotly-plot .scatterlayer .point")

        page.locator(".card").first.get_by_text("Open trace").last.click()
        tab.sees("What happened", within=".cr .question")
        tab.sees("simulated")
        assert broken.trace_id in page.url
        tab.sees(broken.output, within=".cr .talk")
        tab.sees(f"{datetime.fromtimestamp(broken.start_ns // 10**9, ZoneInfo(ZONE)):%H:%M:%S}", within=".cr .sides")

        page.locator("a.chip", has_text=f"run {new}").click()
        tab.sees(f"{tasks} tasks match")
        page.get_by_role("link", name="Cost", exact=True).click()
        tab.sees(f"{tasks} tasks cost")
        page.reload()
        tab.sees(f"{tasks} tasks cost")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        assert "simulated" in download.value.path().read_text()

        page.locator(".js-plotly-plot .barlayer .point").first.click(force=True)
        tab.sees("match")
        assert "where=hour" in page.url
        page.go_back()
        tab.sees(f"{tasks} tasks cost")
    assert tab.hosts == {"127.0.0.1"}


def test_from_a_published_verdict_to_where_a_regressed_case_diverges():
    for name in ("base", "finetuned"):
        checkrein("import", shared_file(f"runs/tau2/telecom-{name}.json.gz"), "--run", name)
    with run_dashboard(0) as dashboard, browser() as tab:
        tab.open(dashboard.url(page="compare", baseline="finetuned", candidate="base"))
        tab.sees("base is worse than finetuned")
        tab.page.get_by_text("Show where they diverge").first.click()
        tab.sees("the first tool call that differs", within=".cr .card")
        marked = tab.page.locator(".turn.selected")
        assert len({turn.locator(".call").first.inner_text() for turn in marked.all()}) == 2
        marked.first.scroll_into_view_if_needed()
        expect(marked.last).to_be_in_viewport()


def test_from_a_cost_spike_to_its_task_and_a_score():
    hour, now = 3600 * SECOND, time.time_ns()
    for number in range(1, 12):
        start, tokens = now - number * hour, (900_000 if number == 5 else 1000, 10)
        keep(task(number, {names.INPUT: f"Question {number}."}, start=start), call(number, tokens=tokens, start=start))

    with run_dashboard(0) as dashboard, browser(timezone_id=ZONE) as tab:
        page = tab.page
        tab.open(dashboard.url())
        tab.sees("11 production tasks ran in the last 24 hours")
        page.wait_for_selector(f"{SPEND_BARS}:visible")
        tallest = max(page.locator(SPEND_BARS).all(), key=lambda bar: (bar.bounding_box() or {"height": 0})["height"])
        tallest.click(force=True)
        tab.sees("1 task matches")
        page.get_by_role("link", name="Question 5.").click()
        tab.sees("for $0.1350")

        page.get_by_label("Value").fill("0")
        page.get_by_role("button", name="Save score").click()
        tab.sees("correct 0", within=".cr .chips")
        page.get_by_role("link", name="SQL").click()
        page.get_by_label("Query").fill("SELECT trace_id, source, '=1+1' AS text FROM scores")
        page.get_by_role("button", name="Run", exact=True).click()
        tab.sees("1 row")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        assert download.value.path().read_text().splitlines()[1] == f'"{trace_id(5)}","person","\'=1+1"'


def test_from_a_failed_trace_through_a_fork_to_a_dataset(failed_task):
    with run_dashboard(0) as dashboard, browser() as tab:
        page = tab.page
        tab.open(dashboard.url(page="traces", status="failed"))
        page.get_by_role("link", name="Where is parcel 7?").click()
        tab.sees("parcels failed")
        page.locator("a.step", has_text="track").click()
        page.get_by_role("link", name="Fork from this step").click()
        tab.sees("Step 2 of 3")
        page.get_by_label("Replace the tool's result").fill("in Leeds")
        page.get_by_role("button", name="Fork", exact=True).click()
        tab.sees("They diverge at step 2. This one failed, and the other completed.")
        page.reload()
        tab.sees("They diverge at step 2.")

        page.get_by_role("link", name="Open trace").last.click()
        tab.sees("parcels completed")
        page.get_by_text("Use its answer").click()
        page.get_by_label("Dataset").fill("parcels")
        page.get_by_role("button", name="Add to dataset").click()
        tab.sees("Added this task to datasets/parcels.jsonl", within=".cr .notice")
    case = json.loads(Path("datasets/parcels.jsonl").read_text())
    assert (case["input"], case["expected"]) == ("Where is parcel 7?", "It is in Leeds.")


def test_a_canary_is_seen_rolling_back():
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan(shares=[0.5], window_seconds=2))
    model = ScriptedModel(lambda sent: ModelError("No.") if sent[0]["content"] == "New." else "Done.")
    agent = Agent("support", prompt="support@production", model=model, retries=0)

    def serve():
        for _ in range(20):
            agent.run("Hello", user=uuid.uuid4().hex)
        tracing.flush()
        return use(Rollouts).check("support").rollout.state == "rolled_back"

    with run_dashboard(0) as dashboard, browser() as tab:
        page = tab.page
        tab.open(dashboard.url(page="rollouts"))
        tab.sees("running at 50%")
        eventually(serve)
        tab.sees("rolled back")
        tab.sees("the share of failed tasks rose from")
        page.wait_for_selector(".st-key-guard-0 .scatterlayer .js-fill", state="attached")
        expect(page.get_by_role("button", name="Promote")).to_have_count(0)
        page.locator("a.tile", has_text="the candidate").first.click()
        tab.sees("failed with an error")

        use(Rollouts).start("support@1.1.0", RolloutPlan())
        page.get_by_role("link", name="Rollouts").click()
        tab.sees("running at 5%")
        page.get_by_role("button", name="Roll back").click()
        page.get_by_label("Reason, for the audit log").fill("It failed before")
        use(Rollouts).check("support")  # the page is drawn again beneath the confirmation, which stays
        page.wait_for_timeout(2000 * POLL_SECONDS)
        page.get_by_role("button", name="Yes, roll back").click()
        tab.sees("rolled it back: It failed before")


def test_markup_in_a_trace_is_shown_and_never_drawn_or_fetched(marked_up_views, markup):
    with run_dashboard(0) as dashboard, browser(color_scheme="dark") as tab:
        for view in marked_up_views:
            tab.open(dashboard.url(**view))
            tab.sees(markup, within="body")
            assert tab.page.locator("img").count() == 0
        tab.sees(markup[:30], within=".js-plotly-plot .legendtext")
    assert tab.hosts == {"127.0.0.1"}
