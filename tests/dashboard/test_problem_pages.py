"""The Problems and Problem pages, and the top problems on the Overview."""

import json
import re
import shlex
import time
from html import escape
from urllib.parse import parse_qs

import pytest

from checkrein.core.backend import use
from checkrein.dashboard import run_dashboard
from checkrein.problems import ProblemQuery, Problems
from checkrein.problems.deciding_step import DecidingStep, DecidingSteps, ForkRate
from checkrein.tracing import names
from support.browser import browser
from support.in_process import checkrein
from support.pages import View
from support.planted import Task, plant
from support.spans import NOON, SECOND, call, keep, trace_id
from support.traffic import register

LOOP = "get_order is called again"


def commands(page):
    return {words[1]: words for code in page.app.code for words in map(shlex.split, code.value.splitlines())}


def failing(number, error="KeyError: 7", start=NOON, labels=None):
    return Task(number, start=start, labels=labels).tool("look", {}, error=error).ends("Sorry.")


@pytest.fixture
def searches(monkeypatch):
    """The queries of the searches that have run."""
    queries, find = [], Problems.find
    monkeypatch.setattr(Problems, "find", lambda self, query: queries.append(query) or find(self, query))
    return queries


def test_the_overview_leads_from_the_planted_problems_to_their_traces_and_cost():
    plant()
    overview = View()
    assert "Found 3 problems. The largest affects 22% of the tasks." in overview.text
    assert 'class="answer bad"' in overview.html
    assert re.search(r"invoice.*22%110.*get_order is called again.*12%60.*refund fails.*8%40", overview.text)

    problem = overview.follow(LOOP)
    assert "resolved < 1 in 60 of 60 such tasks" in problem.text
    (bars,) = problem.charts[0]["data"]
    in_first_bar = re.search(r"(\d+) of", bars["hovertext"][0])[1]
    assert f"{in_first_bar} tasks match" in View(**parse_qs(bars["customdata"][0][0][1:])).text
    traces = problem.follow("See all 60")
    assert "60 tasks match" in traces.text
    cost = re.search(r"Cost(\$[\d.]+)of these", problem.text)[1]
    assert f"60 tasks cost {cost}" in traces.follow("Cost").text
    assert "3 problems in 500 production tasks" in traces.follow("Problems").text


def test_a_score_finds_what_no_rule_sees():
    plant(150, unanswered="Your account has more.")
    assert 'resolved < 1 goes with the word "invoice' in View().text
    page = View(page="problems")
    assert "33 tasks match" in page.follow("goes with").follow("See all").text
    page.app.selectbox(key="bad").select("none").run()
    assert "2 problems in 150" in page.text
    assert "give a condition" in View(page="problems", bad="resolved").text
    assert "has a score named 'rating'" in View(page="problems", bad="rating<3").text


@pytest.mark.slow
def test_a_problem_is_dismissed_reopened_and_fixed_and_returns(backend):
    keep(*failing(1))
    page = View(page="problems").follow("look fails")
    assert "It was dismissed by " in page.press("Dismiss").text
    assert "No open problem was found" in View().text
    assert use(Problems).find(ProblemQuery()).closed == 1
    page = View(page="problems").follow("1 dismissed or fixed").follow("look fails").press("Reopen")
    assert "It was marked as fixed" in page.press("Mark as fixed").text

    keep(*failing(2, start=time.time_ns()))
    assert "It has returned" in View().follow("look fails").text


def test_the_deciding_step_is_shown_once_it_is_known():
    keep(*failing(1), *failing(2, start=NOON + SECOND))
    page = View(page="problems").follow("look fails")
    assert commands(page)["why"][2] == trace_id(2)

    rates = ForkRate(1, 7, 10, 0.35, 0.93), ForkRate(2, 0, 9, 0, 0.34)
    use(DecidingSteps).save(DecidingStep(trace_id(2), "found", 1, 2, "ok", *rates, passing_fork=trace_id(1)))
    page = View(**page.app.query_params)
    assert "Step 1 of 2 decided the failure." in page.text
    assert "7 of 10 forks succeeded (95% interval 35% to 93%)" in page.text
    assert "Step 1 of 1: look failed" in page.follow("Open step 1: look").text
    assert commands(page)["why"][2] == trace_id(1)


def test_the_button_and_the_command_write_the_same_dataset(project):
    (project / "checkrein.toml").write_text('[targets]\nsupport = "my app.py:agent"\n')
    register("shop")  # 1.0.0 is in production
    for number, user in enumerate(["ann o'neil", "ann o'neil", "bob"], 1):
        labels = {names.USER: user, names.PROMPT_NAME: "shop", names.PROMPT_VERSION: "1.1.0"}
        keep(*failing(number, start=NOON + number * SECOND, labels=labels))
    page = View(page="problems", where="user=ann o'neil").follow("look fails")
    assert "Added 2 cases to datasets/own.jsonl" in page.fill("Dataset", "own").press("Add to dataset").text

    shown = commands(page)
    checkrein(*shown["dataset"][1:])
    path = shown["dataset"][2]
    assert (project / path).read_text() == (project / "datasets/own.jsonl").read_text()
    assert [json.loads(line)["id"] for line in (project / path).read_text().splitlines()] == [trace_id(1), trace_id(2)]
    assert shown["improve"][2:7] == ["my app.py:agent", "--prompt", "shop@1.0.0", "--dataset", path]
    assert shown["rollout"][2:5] == ["start", "shop@NEW_VERSION", "--canary"]


def test_a_title_stays_text_on_the_page_and_a_name_stays_one_word_in_a_command(markup):
    name = "$(date); `date` 'x"
    labels = {names.PROMPT_NAME: name, names.PROMPT_VERSION: "1", names.USER: markup}
    keep(*Task(1, labels=labels).tool(markup, {}, error="KeyError").ends("Sorry."))
    listing = View(page="problems")
    page = listing.follow("fails")
    for each in (View(), listing, page):
        assert escape("<img src=") in each.html and "<img" not in each.html and not each.app.markdown
    assert commands(page)["improve"][4] == f"{name}@1"
    assert shlex.quote(f"{name}@NEW_VERSION") in page.app.code[-1].value


def test_the_overview_searches_only_the_latest_tasks_and_says_so(monkeypatch):
    monkeypatch.setattr("checkrein.dashboard.pages.overview.SEARCHED_TASKS", 4)
    monkeypatch.setattr("checkrein.dashboard.panels.problem_filters.SEARCHED_TASKS", 6)
    keep(*(span for number in range(1, 10) for span in failing(number, start=NOON + number * 1234567)))
    overview = View()
    assert "Searched the latest 4 of 9 tasks" in overview.text
    assert "4 tasks match" in overview.follow("look fails").follow("See all 4").text
    listing = overview.follow("See all problems")
    assert "6 tasks match" in listing.follow("look fails").follow("See all 6").text
    assert "1 problem in 9 production tasks" in listing.follow("Search all").text


def test_an_inexact_cost_is_marked():
    keep(*failing(1), call(1, 9, tokens=(1000, None)))
    assert "inexact" in View(page="problems").text


def test_a_search_is_reused_until_there_are_more_tasks(searches):
    keep(*failing(1, start=time.time_ns() - SECOND))
    for _ in range(2):
        assert "Found 1 problem." in View(since="24h").text
    assert len(searches) == 1
    keep(*failing(2, "OSError: full", start=time.time_ns() - SECOND))
    assert "Found 2 problems." in View(since="24h").text


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"page": "problem"}, "names no problem"),
        ({"page": "problem", "id": "zz"}, "zz was not found"),
        ({"page": "traces", "problem": "abcdef"}, "No problem has the id abcdef"),
        ({"page": "problems", "status": "stopped"}, "No task that has ended matches"),
    ],
)
def test_an_address_that_finds_nothing_says_why(query, cause):
    keep(*failing(1))
    assert cause in View(**query).text


@pytest.mark.slow
def test_in_a_browser_from_the_overview_to_a_problems_traces_and_its_dismissal():
    plant(100)
    with run_dashboard(0) as dashboard, browser() as tab:
        tab.open(dashboard.url())
        tab.sees("Found 3 problems")
        tab.page.get_by_role("link", name=LOOP).click()
        tab.sees(LOOP)
        tab.page.get_by_role("link", name="See all 12").click()
        tab.sees("12 tasks match")
        tab.page.go_back()
        tab.page.get_by_role("button", name="Dismiss").click()
        tab.sees("It was dismissed")
        tab.page.get_by_role("link", name="Overview").click()
        tab.sees("Found 2 problems")
    assert tab.hosts == {"127.0.0.1"}
