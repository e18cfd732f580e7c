"""The Cost, Rollouts and SQL pages: splits, bad values, tiles that open lists, and ids."""

import re
import time
from html import unescape
from urllib.parse import parse_qs

import pytest
import streamlit as st
from playwright.sync_api import expect

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.dashboard import run_dashboard
from checkrein.harness import Agent, ScriptedModel
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing import names
from checkrein.tracing.span import STATUS_ERROR
from support.browser import PATIENCE_MS, browser
from support.in_process import checkrein
from support.pages import View
from support.spans import NOON, SECOND, call, keep, task, tool_call, trace_id
from support.traffic import register

DAY = 86_400 * SECOND
WATCH = ("rollout", "watch", "support", "--baseline=v1", "--candidate=v2", "--since=3h")


@pytest.fixture
def spend(project):
    """Four tasks at $1 each: one of ann's on 15 September, and on 19 September two of ann's and one of bob's."""
    (project / "checkrein.toml").write_text("[prices.ours]\ninput = 1000\noutput = 0\n")
    for number, (user, day) in enumerate([("ann", 0), ("ann", 4), ("ann", 4), ("bob", 4)], 1):
        labels, start = {names.USER: user}, NOON + day * DAY
        keep(task(number, labels, start=start), call(number, model="ours", more=labels, start=start))


def series(page):
    return {bars["name"]: dict(zip(bars["x"], bars["y"], strict=True)) for bars in page.charts[0]["data"]}


def error_beside(page, label):
    """Return the text of the errors in the column that holds the box `label`."""
    holding = [c for c in page.app.columns if any(box.label.startswith(label) for box in (*c.text_input, *c.selectbox))]
    return unescape("".join(each.proto.body for each in holding[-1].get("html") if "problem" in each.proto.body))


def tiles(page, *texts):
    """Return the text of each tile that opens a list of traces, and the number of tasks in that list.

    If `texts` are given, only the tiles that contain one of them are opened.
    """
    found = {}
    for address, inner in re.findall(r'<a class="tile" href="\?(page=traces[^"]*)">(.*?)</a>', page.html):
        text = " ".join(unescape(re.sub("<[^>]+>", " ", inner)).split())
        if not texts or any(wanted in text for wanted in texts):
            total = re.search(r"<h1>(\d+) task", View(**parse_qs(unescape(address))).html)
            found[text] = int(total[1]) if total else 0
    return found


def deploy(count, agent="support", model=None, first=1):
    """Store tasks from two hours ago, which alternate between the releases v1 and v2."""
    spans, began = [], time.time_ns() - 7200 * SECOND
    for number in range(first, first + count):
        resource = {"service.name": "support", "service.version": f"v{number % 2 + 1}"}
        fields = {"start": began + number * SECOND, "seconds": 1, "resource": resource}
        spans.append(task(number, agent=agent, **fields) if agent else call(number, 1, None, **fields))
        spans += [call(number, model=model, start=began + number * SECOND)] * bool(model)
    keep(*spans)


@pytest.mark.parametrize(
    ("by", "amounts"),
    [
        ("hour", {"2026-09-15 12:00": 1, "2026-09-19 12:00": 3}),
        ("day", {"2026-09-15": 1, "2026-09-19": 3}),
        ("month", {"2026-09": 4}),
    ],
)
def test_split_by_offers_hour_day_and_month(by, amounts, spend):
    page = View(page="cost")
    assert by in page.app.selectbox(key="by").options
    page.fill("Split by", by).app.run()
    assert series(page) == {"spend": amounts}
    last, tasks = [*amounts.items()][-1]
    assert f"{tasks} tasks match" in page.follow(last).text


@pytest.mark.both_engines
def test_cost_is_split_by_two_keys_at_once(spend):
    page = View(page="cost", by="user")
    page.fill("Then by", "day").app.run()
    assert "The user ann with the day 2026-09-19 accounts for 50%" in page.text
    assert series(page) == {"ann": {"2026-09-15": 1, "2026-09-19": 2}, "bob": {"2026-09-19": 1}}
    assert "2 tasks match" in page.follow("ann", nth=1).text

    page = View(page="cost", by="user", then_by="env")
    assert series(page) == {"ann · no env": {"2026-09-15": 1, "2026-09-19": 2}, "bob · no env": {"2026-09-19": 1}}
    assert page.charts[0]["data"][1]["customdata"] == [["day=2026-09-19", "user=bob", "env="]]


@pytest.mark.parametrize(
    ("query", "label", "cause", "goes_on"),
    [
        ({"by": "colour"}, "Split by", "'colour' is not a key", True),
        ({"then_by": "colour"}, "Then by", "'colour' is not a key", True),
        ({"success": "ok>high"}, "What counts", "is not a bound", True),
        ({"success": "resolvd"}, "What counts", "has the score 'resolvd'", True),
        ({"what_if": "no-such-model"}, "Model", "no-such-model", True),
        ({"since": "soon"}, "From", "'soon' is not a time", False),
        ({"until": "2026-02-30"}, "To", "is not a time", False),
        ({"since": "2026-09-19", "until": "2026-09-15"}, "To", "earlier than From", False),
        ({"tz": "Mars"}, "Time", "is not a time zone", False),
        ({"status": "fine"}, "Status", "is not a status", False),
        ({"where": "colour=red"}, "Add a filter", "'colour' is not a key", False),
        ({"score": "ok<high"}, "Add a filter", "is not a bound", False),
        ({"page": "problems", "bad": "ok"}, "Which tasks", "give a condition", False),
        ({"page": "problems", "bad": "nope<1"}, "Which tasks", "nope", False),
    ],
)
def test_a_bad_value_is_an_error_beside_its_box(query, label, cause, goes_on, spend):
    page = View(**{"page": "cost"} | query)
    assert cause in error_beside(page, label)
    assert page.html.count('role="alert"') == 1
    assert ("4 tasks cost" in page.text) == goes_on


def test_the_spend_on_tools_is_named_for_them(project):
    (project / "checkrein.toml").write_text("[tool_prices]\nsearch = 0.5\n")
    keep(task(1), call(1), tool_call(1, 3, "search"))
    page = View(page="cost")
    assert set(series(page)) == {"gpt-4o-mini", "tool calls"}
    assert "no model" not in page.text


def test_a_bad_filter_stays_in_its_box_until_it_is_corrected(spend):
    page = View(page="cost")
    page.fill("Add a filter", "usr=ann").app.run()
    assert "'usr' is not a key" in error_beside(page, "Add a filter")
    assert page.app.text_input(key="added").value == "usr=ann"
    assert "4 tasks cost" in page.text
    page.fill("Add a filter", "user = ann").app.run()
    assert "3 tasks cost" in page.text
    assert not error_beside(page, "Add a filter")


def test_a_csvs_name_has_its_period_and_zone(spend, monkeypatch):
    files = []
    monkeypatch.setattr(st, "download_button", lambda label, data, name, *_, **__: files.append(name))
    View(page="cost", by="meta.a/b", then_by="day", since="2026-09-15", until="2026-09-19", tz="Asia/Tokyo")
    View(page="cost", until="2026-09-19T13:30")
    View(page="sql", query="SELECT 1")
    assert files[:2] == [
        "cost-by-meta.a-b-day_2026-09-15T0000_to_2026-09-20T0000_Asia-Tokyo.csv",
        "cost-by-model_all-time_to_2026-09-19T1330_UTC.csv",
    ]
    assert re.fullmatch(r"query_[\d-]+T\d{4}_UTC\.csv", files[2])


def test_a_new_rollout_is_announced_until_it_is_shown():
    register()
    register("till")
    use(Rollouts).start("support@1.1.0", RolloutPlan())
    page = View(page="rollouts")
    assert "A new rollout" not in page.text
    new = use(Rollouts).start("till@1.1.0", RolloutPlan()).rollout
    page.app.run()
    assert "support@1.1.0, a canary against" in page.text
    assert "A new rollout: till@1.1.0, a canary" in page.text
    assert "till@1.1.0, a canary against" in page.follow("Show it").text
    page.fill("Rollout", new.id).app.run()
    assert "A new rollout" not in page.text


@pytest.mark.slow
def test_a_canarys_tiles_equal_their_lists(backend):
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan(shares=[0.5]))

    def serve(prompt, count):
        agent = Agent("support", prompt=prompt, model=ScriptedModel(lambda sent: sent[0]["content"]))
        answers = [agent.run("Hello").output for _ in range(count)]
        assert tracing.flush()
        return answers

    answers = serve("support@production", 6) + serve("support@1.0.0", 2)  # the canary assigns only the first six
    use(Rollouts).check("support")
    serve("support@production", 2)  # the canary has yet to count these
    page = View(page="rollouts")
    lists = tiles(page)
    assert [int(re.search(r" (\d+) task", text)[1]) for text in lists] == [*lists.values()]
    assert sum(lists.values()) >= len(answers)
    assert "The canary itself counted" in page.text
    assert page.charts[-1]["layout"]["xaxis"]["range"][1] == page.charts[-1]["data"][0]["x"][-1]


@pytest.mark.parametrize("agent", ["support", None])
def test_a_watchs_tiles_leave_out_other_agents(agent):
    deploy(7, agent)
    deploy(4, "till", first=100)
    checkrein(*WATCH)
    use(Rollouts).check("support")
    page = View(page="rollouts")
    assert tiles(page) == {"support@v1 3 tasks the baseline": 3, "support@v2 4 tasks the candidate": 4}
    assert "itself counted" not in page.text


@pytest.mark.slow
def test_the_tiles_of_overview_and_cost_equal_their_lists(spend):
    keep(task(5), call(5, model="unpriced"), task(6, status_code=STATUS_ERROR), call(6, model="ours"))
    for number in range(1, 6):
        tracing.score("ok", float(number > 2), trace_id=trace_id(number))
    for number in range(1, 4):
        tracing.score("rating", number, trace_id=trace_id(number), range=(1, 5))
    tracing.flush()

    shown = {"Tasks 6 all finished": 6, "Failed 16.7% 1 task": 1, "ok 60.0% 2 of 5 scored 0": 2}
    assert tiles(View(), *shown) == shown
    assert [*tiles(View(score="rating>1", status="completed"), "1 of 2 scored 0", "Failed").values()] == [1]
    assert [*tiles(View(page="cost"), "5 completed; this figure counts 4 of them").values()] == [5]
    assert [*tiles(View(page="cost", success="ok", score="rating>1"), "1 of 2 have ok").values()] == [1]


def test_a_graded_scores_tile_opens_the_tasks_that_it_counts(spend):
    for number in range(1, 4):
        tracing.score("rating", number - 2, trace_id=trace_id(number), range=(-1, 1))
    tracing.flush()
    assert "3 tasks match" in View().follow("3 scored").text


@pytest.mark.parametrize(
    ("model", "verdict", "why"),
    [(None, "no cost data", "No tested task has a cost."), ("unpriced", "unknown", "have a call with no price")],
)
@pytest.mark.slow
def test_a_watch_says_so_when_it_has_no_cost_data(model, verdict, why):
    deploy(400, model=model)
    checkrein(*WATCH)
    use(Rollouts).check("support")
    printed, page = checkrein("rollout", "status", "support").stdout, View(page="rollouts")
    assert re.search(rf"^cost( +-){{4}} +{verdict}", printed, re.MULTILINE)
    assert f"cost{verdict}" in page.text
    assert len(page.charts) == 2
    for text in (printed, page.text):
        assert why in text
        assert "recorded cost" not in text


def test_the_sql_page_takes_a_trailing_comment_and_pivot_and_shows_whole_ids(spend):
    page = View(page="sql", query='PIVOT traces ON "user" USING count(*) GROUP BY status; -- who asks?')
    assert "statusannbobcompleted31" in page.text
    long_id = "call_" + "x" * 300
    page = View(page="sql", query=f"SELECT trace_id, '{long_id}' AS tool_call_id FROM traces")
    assert f"{trace_id(1)}{long_id}" in page.text
    assert trace_id(1) in View(page="cost", by="trace").text


@pytest.mark.slow
def test_from_a_split_of_cost_through_a_new_rollout_to_a_pivot(spend):
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan())
    with run_dashboard(0) as dashboard, browser(timezone_id="Europe/Berlin") as tab:
        page = tab.page
        tab.open(dashboard.url(page="cost", by="user", since="2026-09-14T22:00Z", until="2026-09-20T22:00Z"))
        for key in ("colour", "day"):
            page.get_by_role("combobox", name="Then by").fill(key)
            page.get_by_role("option", name=key).first.click()
            tab.sees(*(("is not a key", ".cr .beside") if key == "colour" else ("The user ann with the day",)))
        with page.expect_download() as download:
            page.get_by_role("button", name="Download CSV").click()
        name = "cost-by-user-day_2026-09-15T0000_to_2026-09-21T0000_Europe-Berlin.csv"
        assert download.value.suggested_filename == name
        assert len(download.value.path().read_text().splitlines()) == 4

        page.get_by_role("link", name="Rollouts").click()
        tab.sees("support@1.1.0, a canary")
        deploy(5, "till", first=100)
        checkrein("rollout", "watch", "till", *WATCH[3:])
        use(Rollouts).check("till")
        page.get_by_role("link", name="Show it").click()
        tab.sees("till@v2, a watch")
        page.locator("a.tile", has_text="3 tasks").click()
        tab.sees("3 tasks match")

        page.get_by_role("link", name="SQL").click()
        page.get_by_label("Query").fill("PIVOT spans ON kind USING count(*) GROUP BY trace_id LIMIT 1; -- one task")
        page.get_by_role("button", name="Run", exact=True).click()
        tab.sees("1 row")
        shown = page.locator(".cr .results td").first
        copied = shown.evaluate("cell => (getSelection().selectAllChildren(cell), getSelection().toString().trim())")
        page.get_by_label("Query").fill(f"SELECT count(*) AS found FROM traces WHERE trace_id = '{copied}'")
        page.get_by_role("button", name="Run", exact=True).click()
        expect(page.locator(".cr .results table")).to_have_text("found1", timeout=PATIENCE_MS)
