"""The dashboard on a phone's screen, in Chromium."""

import contextlib
import json
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.dashboard import run_dashboard
from checkrein.dashboard.app import PAGES
from checkrein.evals.judges import draw_sample
from checkrein.problems import ProblemQuery, Problems
from checkrein.rollouts import RolloutPlan, Rollouts
from support.browser import PATIENCE_MS, browser
from support.server import eventually
from support.shop import shop
from support.traffic import register

pytestmark = pytest.mark.slow
WIDTH = 390
# Only a table, a chart or a block of code may be wider than the screen, inside a box that scrolls or cuts it.
TOO_WIDE = """() => [...document.querySelectorAll('[data-testid="stMain"] *, [data-testid="stPopoverBody"] *')]
    .filter((each) => !each.parentElement.closest(".table, .js-plotly-plot, pre, [data-baseweb]"))
    .filter((each) => {
        const box = each.getBoundingClientRect();
        return box.width > 1 && (box.left < -1 || box.right > WIDTH + 1);
    })
    .map((each) => `${each.tagName}.${each.className}: ${each.textContent.slice(0, 40)}`)
""".replace("WIDTH", str(WIDTH))


def assert_fits(page):
    with contextlib.suppress(AssertionError):  # a chart or a popover takes its size a moment after it appears
        eventually(lambda: not page.evaluate(TOO_WIDE), seconds=60)
    assert page.evaluate(TOO_WIDE) == [], page.url


def measure(page, selector, size):
    """Return the smallest `size` of the matching elements. One script finds and measures them, so no redraw comes
    between.
    """
    sizes = f"[...document.querySelectorAll({selector!r})].map((each) => {size})"
    return min(eventually(lambda: page.evaluate(sizes)))


def assert_readable(page, selector, min_width):
    assert measure(page, selector, "each.clientWidth - each.scrollWidth") >= -1, f"{selector} is cut off"
    assert measure(page, selector, "each.clientWidth") >= min_width


def test_a_phone_reaches_every_page_reads_a_trace_and_rolls_a_canary_back(project, two_runs, failed_task):
    shop().run("Please refund order 7.")
    tracing.flush()
    (project / "datasets").mkdir()
    (project / "datasets/orders.jsonl").write_text(json.dumps({"id": "c3", "input": "https://" + "long" * 40}) + "\n")
    draw_sample("answers", ["new"])
    register("till")
    use(Rollouts).start("till@1.1.0", RolloutPlan(max_usd=5))
    old, new = (run.trials[3].trace_id for run in two_runs)
    views = {
        "problem": {"id": use(Problems).find(ProblemQuery()).problems[0].id},
        "trace": {"id": failed_task},
        "replay": {"id": failed_task},
        "diff": {"id": old, "other": new},
        "case": {"dataset": "orders.jsonl", "id": "c3"},
        "run": {"name": "new"},
    }

    with run_dashboard(0) as dashboard, browser(844, WIDTH, is_mobile=True, has_touch=True) as tab:
        page = tab.page

        def visit(name):
            if PAGES[name].under:  # as a link does, without loading Streamlit again
                follow = "(to) => { history.pushState({}, '', to); dispatchEvent(new PopStateEvent('popstate')); }"
                page.evaluate(follow, "?" + urlencode({"page": name} | views.get(name, {})))
            else:
                page.locator(".cr nav").get_by_role("link", name=PAGES[name].title, exact=True).tap()
            page.wait_for_selector(f".st-key-page-{name} .cr h1")
            tab.settle()

        tab.open(dashboard.url(page="sql"))
        assert measure(page, ".cr nav > a", "Math.min(each.offsetWidth, each.offsetHeight)") >= 32
        for name in PAGES:
            visit(name)
            expect(page.locator(".cr .problem")).to_have_count(0, timeout=PATIENCE_MS)
            assert_fits(page)

        visit("trace")
        assert_readable(page, "a.step .name", 300)
        assert_readable(page, "a.step .number", 50)
        page.locator("a.step", has_text="track").tap()
        tab.sees("parcel", within=".cr .detail")
        assert_fits(page)

        visit("rollouts")
        assert_readable(page, ".st-key-page-rollouts .tile", 150)
        page.get_by_role("button", name="Roll back").tap()
        page.get_by_label("Reason, for the audit log").fill("From the train")
        assert_fits(page)
        page.get_by_role("button", name="Yes, roll back").tap()
        tab.sees("rolled it back: From the train")
        assert_fits(page)
    assert use(Rollouts).status("till").rollout.state == "rolled_back"
