"""The pages as Streamlit runs them, with no browser."""

import json
import re
import time
from html import escape
from urllib.parse import parse_qs

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.dashboard.pages.sql import EXAMPLES
from checkrein.evals import Run, compare
from checkrein.evals.comparisons import headline
from checkrein.evals.runs import RunInfo, Trial
from checkrein.harness import Agent, Budget, ScriptedModel
from checkrein.tracing import names
from checkrein.tracing.span import STATUS_ERROR
from checkrein.tracing.store import Store
from checkrein.versions import PromptRegistry
from support.pages import View
from support.runs import pass_fail_runs, store
from support.spans import NOON, SECOND, call, keep, select, task, tool_call, trace_id

DAY = 86_400 * SECOND


@pytest.mark.parametrize(
    ("page", "mend"),
    [
        ("", "tracing.task"),
        ("cost", "tracing.task"),
        ("runs", "eval"),
        ("prompts", "prompts add"),
        ("rollouts", "rollout start"),
        ("review", "approval=True"),
    ],
)
def test_an_empty_workspace_shows_how_to_fill_it_and_stays_empty(page, mend, project):
    assert mend in View(page=page).app.code[0].value
    assert not (project / ".checkrein").exists()


def test_the_first_trace_example_works():
    exec(View().app.code[0].value + "\ntracing.flush()", {})
    assert "On its way." in View(page="traces").follow("Where is my order?").text


def test_a_verdict_leads_to_a_regressed_case_and_its_trace(two_runs):
    page = View(page="compare")
    assert headline(compare("old", "new")) in page.text
    assert re.findall(r"Case (c\d+)", page.text) == ["c3", "c7"]
    assert "Order 3 has shipped." in page.text
    assert "+You are new." in page.text

    diverged = re.findall(r'class="turn [^"]*selected">(.*?)class="turn ', page.follow("where they diverge").html)
    assert [re.search(r"order_id&quot;:(-?\d+)", turn)[1] for turn in diverged] == ["3", "-3"]

    trace = page.follow("Open trace", nth=1)
    assert "2 model calls and 1 tool call" in trace.text
    assert trace.text.count("Where is order 3?") == 1
    assert "The 4 messages sent to the model" in trace.follow("step 3").text
    assert names.TOOL_CALL_ID not in trace.text
    assert names.TOOL_CALL_ID in trace.follow("1 call failed").text


def test_the_forest_plot_draws_the_comparisons_interval():
    metric = compare(*map(store, pass_fail_runs(gained=12, lost=1, cases=40))).metrics[0]
    interval, estimate = View(page="compare", baseline="old", candidate="new").charts[0]["data"]
    assert (interval["x"], estimate["x"]) == ([metric.low, metric.high], [metric.difference])


def test_slices_and_flaky_cases_lead_to_their_cases():
    def run(name, passes):
        trials = [
            Trial(f"c{case}", n, {"ok": float(passes(case, n))}, metadata={"topic": "refund" if case < 6 else "other"})
            for case in range(12)
            for n in range(2)
        ]
        store(Run(RunInfo(name, ["ok"], time.time_ns()), trials))

    run("old", lambda case, n: case != 11 or n)
    run("new", lambda case, n: case not in (1, 2, 3, 7) and (case != 11 or n))
    page = View(page="compare")
    assert "topic refund6100.0%50.0%-50.0 pts" in page.text
    assert re.findall(r"Case (c\d+)", page.follow("topic refund").text) == ["c1", "c2", "c3"]
    assert re.findall(r"Case (c\d+)", page.follow("1 flaky").text) == ["c11"]


def test_a_users_daily_budget_shows_what_is_used():
    agent = Agent("a", model=ScriptedModel(lambda _: "Hi.", name="gpt-4o-mini"), user_budget=Budget(steps=2))
    for user in ("ann", "ann", "bob"):
        agent.run("Hello", user=user)
    tracing.flush()
    page = View(page="cost")
    assert re.search(r"annused up.*2 of 2bob\$.*1 of 2", page.text)
    assert "2 tasks match" in page.follow("ann").text


def test_choices_go_into_the_url_and_filters_carry_across_pages(two_runs):
    page = View(page="traces")
    page.app.selectbox(key="run").select("new").run()
    page.app.text_input(key="added").input("score:ok<1").run()
    assert "2 tasks match" in page.text
    assert "2 tasks match" in View(**page.app.query_params).text
    assert "2 tasks cost" in page.follow("Cost").text
    assert "12 tasks match" in page.follow("score ok<1").text
    assert "24 tasks recorded" in page.follow("Clear filters").text


@pytest.mark.both_engines
def test_search_and_conversations(two_runs):
    assert "2 tasks match" in View(page="traces", q="cannot FIND").text
    assert "No task matches" in View(page="traces", q="100% absent").text
    conversations = View(page="traces", run="old").follow("Conversations")
    assert "4 conversations" in conversations.text
    assert "3 tasks match" in conversations.follow("old-2").text


def test_pages_of_traces_hold_each_trace_once():
    keep(*(task(n, {names.INPUT: f"question {n}."}, start=NOON + n * SECOND) for n in range(1, 31)))
    first = View(page="traces")
    assert re.findall(r"question (\d+)\.", first.text + first.follow("Next").text) == [*map(str, range(30, 0, -1))]


def test_a_long_trace_is_paged_with_its_conversation():
    steps = [tool_call(1, n, "look", more={names.TOOL_RESULT: f"result {n}."}, start=NOON + n) for n in range(2, 400)]
    keep(task(1), *steps)
    first = View(page="trace", id=trace_id(1))
    assert re.findall(r"result (\d+)\.", first.text + first.follow("Next").text) == [*map(str, range(2, 400))]


def test_unpriced_is_never_zero():
    keep(task(1), call(1, model="our-own"))
    pages = [View(page="cost"), View(page="traces"), View(page="trace", id=trace_id(1))]
    for page in pages:
        assert "unpriced" in page.text
        assert "$0" not in page.text
    assert "our-own" in pages[0].app.code[0].value


@pytest.mark.both_engines
def test_cost_is_split_by_any_key_over_time_and_leads_to_traces(project):
    (project / "checkrein.toml").write_text("[prices.ours]\ninput = 1000\noutput = 0\n")
    for number, (tenant, day) in enumerate([("acme", 0), ("acme", 4), ("acme", 4), ("zeta", 4)], 1):
        labels, start = {f"{names.METADATA_PREFIX}tenant": tenant}, NOON + day * DAY
        keep(task(number, labels, start=start), call(number, model="ours", more=labels, start=start))
    page = View(page="cost", by="meta.tenant", what_if="gpt-4o-mini")
    assert "4 tasks cost $4.0000. The meta.tenant acme accounts for 75%" in page.text
    assert "On gpt-4o-mini: $0.000840" in page.text
    bars = {bar["name"]: dict(zip(bar["x"], bar["y"], strict=True)) for bar in page.charts[0]["data"]}
    assert bars == {"acme": {"2026-09-15": 1, "2026-09-19": 2}, "zeta": {"2026-09-19": 1}}
    assert "3 tasks match" in page.follow("acme").text


@pytest.mark.both_engines
def test_the_overview_names_a_clear_rise_in_failures_and_leads_to_them():
    def serve(number, hours_ago, version, failed):
        start = time.time_ns() - int(hours_ago * DAY / 24)
        error = {"status_code": STATUS_ERROR, "status_message": "KeyError: 7"} if failed else {}
        served = {names.PROMPT_NAME: "support", names.PROMPT_VERSION: version}
        return task(number, served, start=start, **error), tool_call(number, 2, "look", start=start, **error)

    keep(*(span for n in range(1, 41) for span in (*serve(n, 30, "1", n == 1), *serve(n + 100, 2, "2", n <= 2))))
    assert "No clear change" in View().text

    keep(*(span for n in range(200, 220) for span in serve(n, 1, "2", True)), task(300, {names.PURPOSE: "eval"}))
    page = View()
    assert (
        "Failures are up. 60 production tasks ran in the last 24 hours, and 36.7% failed with an error, against 2.5%"
        in page.text
    )
    assert "support@2 began" in page.text
    assert "22 tasks match" in page.follow("KeyError", nth=-1).text
    before, now = page.charts[0]["data"]
    assert (sum(before["y"]), sum(now["y"])) == (40, 60)
    assert "40 tasks match" in View(**parse_qs(now["customdata"][now["y"].index(40)][0][1:])).text


def test_a_person_gives_a_score():
    keep(task(1))
    page = View(page="trace", id=trace_id(1))
    assert "needs a value" in page.fill("Comment", "Rude").press("Save score").text
    assert "correct 0" in page.fill("Value", 0).press("Save score").text
    assert select("SELECT name, value, source, comment FROM scores") == [
        {"name": "correct", "value": 0, "source": "person", "comment": "Rude"}
    ]


@pytest.mark.both_engines
def test_a_prompts_versions_show_their_results_offline_and_live(two_runs):
    use(PromptRegistry).label("support@1.0.0", "production")
    keep(*(task(n, {names.PROMPT_NAME: "support", names.PROMPT_VERSION: "1.0.0"}) for n in range(1, 8)))
    page = View(page="prompts")
    assert "support@1.0.0 is in production. 1 later version" in page.text
    assert "-You are old.+You are new." in page.text
    assert "7 tasks match" in page.follow("9.0 s").text
    assert re.findall(r"(c\d+)Where", page.follow("83.3%").text)[:3] == ["c3", "c7", "c0"]
    assert "100.0% to 83.3%" in View(page="runs").follow("Compare", nth=1).text


def test_sql_runs_its_examples_and_leads_to_traces(two_runs):
    for query in EXAMPLES.values():
        assert use(Store).sql(query).column_names
    page = View(page="sql")
    page.app.text_area[0].input("SELECT trace_id, span_id FROM spans WHERE error IS NOT NULL")
    page.app.button[0].click().run()
    assert "2 rows" in page.text
    assert "Raw attributes" in page.follow(select(page.app.query_params["query"])[0]["trace_id"][:12]).text
    assert "first 10,000 rows" in View(page="sql", query="FROM range(2000000)").text


def test_a_version_has_one_colour_on_every_page(two_runs):
    def colours(page):
        return set(re.findall(r'background:(#\w+)"></span>(support@[\d.]+)', page.html))

    on_compare = colours(View(page="compare"))
    assert len({colour for colour, _ in on_compare}) == len(on_compare) == 2
    assert colours(View(page="traces")) == colours(View(page="cost", by="version")) == on_compare


@pytest.mark.both_engines
def test_users_text_stays_text(marked_up_views, markup):
    for query in marked_up_views:
        page = View(**query)
        assert escape(markup) in page.html and 'class="problem"' not in page.html
        drawn = [[mark | {"customdata": None} for mark in chart["data"]] + [chart["layout"]] for chart in page.charts]
        assert "<img" not in page.html + json.dumps(drawn)
        assert not page.app.markdown


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"page": "nowhere"}, "no page named 'nowhere'"),
        ({"page": "trace", "id": "abcdef"}, "abcdef"),
        ({"page": "traces", "where": "colour=red"}, "'colour' is not a key"),
        ({"page": "traces", "since": "soon"}, "'soon' is not a time"),
        ({"page": "cost", "by": "colour"}, "'colour' is not a key"),
        ({"page": "compare", "baseline": "saved.json"}, "no run named 'saved.json'"),
        ({"page": "compare", "margin": "five"}, "'five' is not a number"),
        ({"page": "replay"}, "names no trace"),
        ({"page": "diff", "id": trace_id(1), "other": "saved.json"}, "saved.json"),
        ({"page": "rollouts", "rollout": "nothing"}, "nothing"),
        ({"page": "sql", "query": "DROP VIEW spans"}, "only reads"),
    ],
)
def test_an_error_shows_its_cause(query, cause):
    keep(task(1))
    old, _ = map(store, pass_fail_runs(1, 1, 12))
    old.save("saved.json")
    page = View(**query)
    assert 'class="problem"' in page.html
    assert cause in page.text
