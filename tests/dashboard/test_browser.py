"""Journeys through the dashboard in Chromium."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from checkrein.core.backend import use
from checkrein.dashboard.launch import running
from checkrein.evals import compare
from checkrein.evals.comparison_words import headline
from checkrein.evals.run_log import RunLog
from checkrein.tracing.store import load_trace
from support.browser import browser
from support.commands import checkrein

pytestmark = pytest.mark.slow
ZONE = "Asia/Tokyo"


def test_from_the_demos_verdict_to_a_trace_and_its_cost():
    checkrein("demo", "--no-dashboard")
    old, new = (run.info.name for run in sorted(use(RunLog).runs(), key=lambda run: run.info.version))
    comparison = compare(old, new)
    broken = load_trace(comparison.changes[0].candidate_trial.trace_id)
    tasks = len(comparison.candidate.trials)

    with running(0) as dashboard, browser(timezone_id=ZONE) as tab:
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


def test_markup_in_a_trace_is_shown_and_never_drawn_or_fetched(marked_up_views, markup):
    with running(0) as dashboard, browser(color_scheme="dark") as tab:
        for view in marked_up_views:
            tab.open(dashboard.url(**view))
            tab.sees(markup, within="body")
            assert tab.page.locator("img").count() == 0
        tab.sees(markup[:30], within=".js-plotly-plot .legendtext")
    assert tab.hosts == {"127.0.0.1"}
