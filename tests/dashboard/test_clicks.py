"""In Chromium: a click acts once, on what the person saw and with what they typed, and old state is not shown."""

import json
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import urllib3

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.keys import Keys
from checkrein.dashboard import run_dashboard
from checkrein.evals import Run
from checkrein.evals.judges import SampleLog, draw_sample
from checkrein.evals.runs import RunInfo, Trial
from checkrein.harness import control
from checkrein.rollouts import RolloutPlan, Rollouts
from support.browser import browser
from support.runs import store
from support.server import Server, eventually
from support.shop import happened, shop
from support.spans import call, keep, task
from support.traffic import register

pytestmark = pytest.mark.slow
SLOW_TO_LOAD = """
import pathlib, time
with open("forks.txt", "a") as log:
    log.write("fork\\n")
while not pathlib.Path("go").exists():
    time.sleep(0.05)
"""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


@contextmanager
def clicked_twice(page, target):
    """Click before the block, and at the same spot after it. Animations stand still, however long the block takes."""
    target.click(trial=True)
    box, devtools = target.bounding_box(), page.context.new_cdp_session(page)
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    devtools.send("Animation.setPlaybackRate", {"playbackRate": 0})
    page.mouse.click(*spot)
    yield
    page.mouse.click(*spot)
    devtools.send("Animation.setPlaybackRate", {"playbackRate": 1})


def test_a_second_click_decides_no_other_call_and_a_colleagues_decision_moves_nothing():
    agent = shop()
    first, second, third = (agent.run(f"Refund order 7, {place}").trace_id for place in ("first", "second", "third"))
    tracing.flush()
    with run_dashboard(0) as dashboard, browser(height=1200) as tab:
        page = tab.page
        tab.open(dashboard.url(page="review"))
        with clicked_twice(page, button(page, "Approve").first):
            tab.sees("2 tool calls wait")

        card = page.locator(f".st-key-task-{third}")
        card.get_by_label("Arguments").fill('{"order_id": "7", "amount": 5}')
        place = button(card, "Approve").bounding_box()
        control.reject(second, by="bob")
        tab.sees("bob rejected", within=f".st-key-task-{second}")
        assert button(card, "Approve").bounding_box() == place
        button(card, "Approve").click()
        tab.sees("No tool call waits")
    for trace_id in (first, second, third):
        agent.resume(trace_id)
    assert [event for event in happened() if event.startswith("refund")] == ["refund 20", "refund 5"]


def test_a_second_click_labels_no_other_item():
    trials = [Trial(f"c{n}", 0, {"accuracy": 1}, input=f"Q{n}?", output=f"A{n}.") for n in range(3)]
    store(Run(RunInfo("run", ["accuracy"], time.time_ns()), trials))
    draw_sample("check", ["run"])
    with run_dashboard(0) as dashboard, browser() as tab:
        tab.open(dashboard.url(page="label"))
        with clicked_twice(tab.page, button(tab.page, "Pass")):
            tab.sees("1 of 3 items")
        button(tab.page, "Fail").click()
        tab.sees("Saved: fail", within=".st-key-notice")
    assert [slot.label for slot in use(SampleLog).load("check")[1]] == [1, 0, None]


def test_a_fork_runs_once_and_a_case_goes_to_the_name_as_typed(failed_task):
    Path("parcels.py").write_text(SLOW_TO_LOAD + Path("parcels.py").read_text())
    with run_dashboard(0) as dashboard, browser() as tab:
        page = tab.page
        tab.open(dashboard.url(page="replay", id=failed_task, step="2"))
        page.get_by_label("Replace the tool's result").fill("in Leeds")
        try:
            with clicked_twice(page, button(page, "Fork")):
                eventually(Path("forks.txt").exists)
        finally:
            Path("go").touch()
        tab.sees("This one failed, and the other completed.")
        assert Path("forks.txt").read_text() == "fork\n"

        page.get_by_role("link", name="Open trace").last.click()
        page.get_by_label("Dataset").fill("parcels")
        button(page, "Add to dataset").click()
        tab.sees("Added this task", within=".st-key-notice")
    assert json.loads(Path("datasets/parcels.jsonl").read_text())["input"] == "Where is parcel 7?"


def test_a_remote_dashboard_shows_nothing_while_its_server_is_down_and_acts_under_its_keys_name(project, monkeypatch):
    with Server(project / "host", keys=True) as server:
        server.keys["ann"] = Keys(server.workspace).create("ann", ["admin"])[1]
        server.connect(monkeypatch, "ann")
        register()
        use(Rollouts).start("support@1.1.0", RolloutPlan())
        keep(task(1, start=time.time_ns()), call(1, start=time.time_ns()))
        with run_dashboard(0) as dashboard, browser() as tab:
            page = tab.page
            canary = page.get_by_text("running at 5%").first
            for name in ("overview", "rollouts"):
                tab.open(dashboard.url(page=name))
                canary.wait_for()
                server.stop()
                page.get_by_text("cannot be reached").wait_for()
                assert not canary.is_visible()
                server.start()
                canary.wait_for()

            button(page, "Promote").click()
            button(page, "Promote without evidence").click()
            tab.sees("ann promoted it")

            tab.open(dashboard.url(page="cost"))
            with page.expect_download() as download:
                button(page, "Download CSV").click()
            Keys(server.workspace).revoke("ann")
            eventually(lambda: page.get_by_text("revoked").count())
            assert urllib3.request("GET", download.value.url).status == 403
