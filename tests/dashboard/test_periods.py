"""Periods: the boxes From and To, links that are opened in other time zones, and the charts' axes."""

import re
import time
from datetime import datetime, timedelta
from urllib.parse import parse_qs

import pytest
import streamlit as st
from playwright.sync_api import expect

from checkrein.core.backend import use
from checkrein.dashboard import run_dashboard
from checkrein.problems import ProblemQuery, Problems
from checkrein.tracing import names
from checkrein.tracing.span import STATUS_ERROR
from support.browser import browser
from support.pages import View
from support.spans import SECOND, at, call, keep, task, tool_call
from support.traffic import register

BERLIN, NEW_YORK = "Europe/Berlin", "America/New_York"
HOUR = 3600 * SECOND
SERVED = {names.PROMPT_NAME: "support", names.PROMPT_VERSION: "1.0.0"}


@pytest.fixture
def visit(monkeypatch):
    """Return a function that opens a view in a browser whose time zone is `zone`."""

    def open_view(zone, **query):
        monkeypatch.setattr(type(st.context), "timezone", zone)
        return View(**query)

    return open_view


def keep_tasks(*moments):
    """Store a failed task at each of these times. Its input is "Task N.", counting from 1."""
    for number, moment in enumerate(moments, 1):
        start, error = at(moment), {"status_code": STATUS_ERROR, "status_message": "KeyError: 7"}
        keep(
            task(number, SERVED | {names.INPUT: f"Task {number}."}, start=start, **error),
            call(number, start=start),
            tool_call(number, 3, "look", start=start, **error),
        )


def listed(page):
    return sorted(map(int, re.findall(r"Task (\d+)\.", page.text)))


def enter(page, label, text):
    assert not page.fill(label, text).app.run().exception
    return page


def boxes(page):
    return tuple(page.app.text_input(key=name).value for name in ("since", "until"))


def axis(chart):
    return [datetime.fromisoformat(end) for end in chart["layout"]["xaxis"]["range"]]


def bars(marks):
    """Return the left and the right edge of each of the Cost page's bars."""
    lefts = [
        datetime.fromisoformat(x + "-01" * (len(x) == 7)) + timedelta(milliseconds=offset)
        for x, offset in zip(marks["x"], marks["offset"], strict=True)
    ]
    return [(left, left + timedelta(milliseconds=width)) for left, width in zip(lefts, marks["width"], strict=True)]


@pytest.mark.parametrize(
    ("name", "two_tasks"),
    [
        ("overview", "2 production tasks ran,"),
        ("problems", "in 2 production tasks"),
        ("problem", "Searched 2 tasks"),
        ("traces", "2 tasks match"),
        ("cost", "2 tasks cost"),
        ("prompts", ">2</a>"),
    ],
)
def test_every_page_with_a_period_has_from_and_to(name, two_tasks, visit):
    register()
    keep_tasks("2026-09-15T07:30Z", "2026-09-15T08:30Z", "2026-09-15T09:30Z", "2026-09-15T10:30Z")
    page = visit(BERLIN, page=name, id="0", since="2030-01-01")
    enter(page.fill("From", "2026-09-15 10:00"), "To", "2026-09-15 12:00")
    assert two_tasks in page.html
    assert boxes(page) == ("2026-09-15 10:00", "2026-09-15 12:00")

    elsewhere = visit(NEW_YORK, **page.app.query_params)
    assert two_tasks in elsewhere.html
    assert boxes(elsewhere) == ("2026-09-15 04:00", "2026-09-15 06:00")


@pytest.mark.parametrize(
    ("query", "tasks"),
    [
        ({"since": "2026-09-15T04:00"}, [2, 3]),
        ({"until": "2026-09-14"}, []),
        ({"until": "2026-09-15"}, [1, 2, 3]),
        ({"since": "2026-09-15T05:00", "tz": BERLIN}, [1, 2, 3]),
        ({"since": "2026-09-15T06:00:00+02:00", "until": "2026-09-15T07:00:00+02:00"}, [2]),  # as 0.1.0 wrote them
        ({"since": "2026-09-15T06:00 02:00"}, [2, 3]),  # the + was not escaped
        ({"where": "day=2026-09-14", "tz": NEW_YORK}, [1]),
        ({"since": "0001-01-01", "until": "9999-01-01"}, [1, 2, 3]),
    ],
)
def test_a_link_shows_the_same_tasks_in_any_time_zone(query, tasks, visit):
    keep_tasks("2026-09-15T03:30Z", "2026-09-15T04:30Z", "2026-09-15T23:30Z")
    assert [listed(visit(zone, page="traces", **query)) for zone in (BERLIN, NEW_YORK)] == [tasks, tasks]


def test_a_link_to_a_day_or_an_hour_gets_its_zone(visit):
    keep_tasks("2026-09-15T03:30Z", "2026-09-15T23:30Z")
    bookmarked = visit(BERLIN, page="traces", where="day=2026-09-15")  # as 0.1.0 wrote it
    assert listed(bookmarked) == [1]
    copied = visit(NEW_YORK, **bookmarked.app.query_params)
    assert listed(copied) == [1]
    assert f"Times in {BERLIN}" in copied.follow("Cost").text
    assert listed(copied.follow(f"Use {NEW_YORK}")) == [2]


def test_a_recent_period_keeps_its_start_when_it_gets_an_end(visit):
    now = time.time_ns()
    keep(*(task(n, {names.INPUT: f"Task {n}."}, start=now - n * HOUR) for n in (1, 5, 30, 60)))
    page = visit(BERLIN, page="traces", since="24h")
    assert listed(enter(page, "To", "3h")) == [5]
    assert page.app.selectbox(key="period").value == "custom"
    assert listed(enter(page, "Time", "24h")) == [1, 5]
    assert listed(enter(page, "To", "40h")) == [60]
    assert listed(enter(page, "To", "")) == [1, 5, 30, 60]
    assert "2 production tasks ran," in visit(BERLIN, until="25h").text  # whatever the Overview's default period


def test_the_hour_that_the_clocks_repeat_can_be_chosen_and_is_drawn_twice(visit):
    keep_tasks("2025-10-26T00:30Z", "2025-10-26T01:30Z")  # both at 02:30 in Berlin
    page = enter(visit(BERLIN, page="traces"), "From", "2025-10-26 02:15")
    assert (listed(page), boxes(page)[0]) == ([1, 2], "2025-10-26 02:15+02:00")
    assert listed(enter(page, "From", "2025-10-26 02:15+01:00")) == [2]

    chart = visit(BERLIN, since="2025-10-25T23:00Z", until="2025-10-26T03:00Z").charts[0]
    (marks,), (start, end) = chart["data"], axis(chart)
    assert end - start == timedelta(hours=4)
    assert set(marks["width"]) == {0.8 * 5 * 60_000}
    first, second = (place for place, tasks in enumerate(marks["y"]) if tasks)
    assert datetime.fromisoformat(marks["x"][second]) - datetime.fromisoformat(marks["x"][first]) == timedelta(hours=1)
    assert [text[:5] for text in chart["layout"]["xaxis"]["ticktext"]] == ["01:00", "02:00", "02:00", "03:00", "04:00"]
    assert listed(visit(NEW_YORK, **parse_qs(marks["customdata"][second][0][1:]))) == [2]


@pytest.mark.parametrize(("day", "hours"), [("2025-03-30", 23), ("2025-10-26", 25)])
def test_a_day_on_which_the_clocks_change_is_whole(day, hours, visit):
    keep_tasks(f"{day}T00:30Z", f"{day}T21:30Z")
    page = enter(enter(visit(BERLIN, page="cost"), "From", day), "To", day)
    (start, end), (early, late) = axis(page.charts[0]), bars(page.charts[0]["data"][0])
    assert "2 tasks cost" in page.text
    assert end - start == timedelta(hours=hours)
    assert start < early[0] < late[1] < end


@pytest.mark.slow
def test_each_charts_axis_is_the_period(visit):
    keep_tasks(*(f"2026-09-15T08:{minute}Z" for minute in range(30, 42)))
    period = {"since": "2026-09-15T08:20Z", "until": "2026-09-15T10:45Z"}
    ends = [datetime(2026, 9, 15, 10, 20), datetime(2026, 9, 15, 12, 45)]
    problem = use(Problems).find(ProblemQuery()).problems[0]
    for name in ("overview", "cost", "problem"):
        charts = visit(BERLIN, page=name, id=problem.id, **period).charts
        assert charts and all(axis(chart) == ends for chart in charts), name
    for by in ("hour", "day", "month"):
        ((left, right),) = bars(visit(BERLIN, page="cost", by=by, **period).charts[0]["data"][0])
        assert ends[0] < left < right < ends[1]
    for name in ("overview", "cost"):
        assert axis(visit(BERLIN, page=name, until=period["until"]).charts[0])[1] == ends[1]


def test_the_axis_of_a_recent_period_is_as_long_as_that_period():
    keep(task(1, start=(start := time.time_ns() - 2 * HOUR)), call(1, start=start))
    for name in ("overview", "cost"):
        first, last = axis(View(page=name, since="7d").charts[0])
        assert round((last - first) / timedelta(hours=1)) == 7 * 24


@pytest.mark.slow
def test_a_link_that_is_copied_in_berlin_shows_the_same_tasks_in_new_york():
    keep_tasks("2026-09-15T01:30Z", "2026-09-15T03:30Z", "2026-09-15T04:30Z", "2026-09-15T23:30Z")
    with run_dashboard(0) as dashboard:
        with browser(timezone_id=BERLIN) as tab:
            page = tab.page
            tab.open(dashboard.url(page="traces"))
            for label, text, tasks in (("From", "2026-09-15 04:00", 3), ("To", "2026-09-15", 2)):
                page.get_by_label(label, exact=True).fill(text)
                page.keyboard.press("Enter")
                tab.sees(f"{tasks} tasks match")
            period = page.url
            page.get_by_role("link", name="Cost", exact=True).click()
            tab.sees("2 tasks cost")
            page.wait_for_selector(".js-plotly-plot .barlayer .point:visible")
            page.locator(".js-plotly-plot .barlayer .point").first.click(force=True)
            tab.sees("1 task matches")
            tab.sees("Task 2.", within=".cr table")
            hour = page.url
            tab.open(dashboard.url(page="traces", since="2026-09-15T04:00"))
            tab.sees("2 tasks match")

        with browser(timezone_id=NEW_YORK) as tab:
            tab.open(period)
            expect(tab.page.locator(".cr .preview a")).to_have_text(["Task 3.", "Task 2."])
            expect(tab.page.get_by_label("From", exact=True)).to_have_value("2026-09-14 22:00")
            tab.open(hour)
            expect(tab.page.locator(".cr .preview a")).to_have_text(["Task 2."])
            tab.open(dashboard.url(page="traces", since="2026-09-15T04:00"))
            tab.sees("2 tasks match")
