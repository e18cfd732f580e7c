import csv
import io

import pytest

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.scores import Score
from checkrein.tracing.store import SpanWriter, Store
from support.in_process import checkrein, checkrein_json
from support.spans import NOON, SECOND, at, call, keep, task, tool_call, trace_id


@pytest.fixture
def mixed_trace():
    keep(
        task(1, {names.INPUT: "Where is [bold]1042?\x1b[2J", names.OUTPUT: "On its way", names.USER: "=1+1"}),
        call(1, model="stand-in", more={names.PROVIDER: "simulated"}),
        tool_call(1, 3, "get_order", start=NOON + SECOND, status_code=2, status_message="No such order"),
        call(1, 4, model="mine", start=NOON + 2 * SECOND, more={names.USAGE_ESTIMATED: True}),
    )
    use(SpanWriter).add_scores([Score("resolved", 0, trace_id(1))])


def test_a_trace_is_a_tree_with_everything_marked(mixed_trace):
    shown = checkrein("trace", "10").stdout
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    assert "1 ├─ chat stand-in 1.0 s 1,000 - 100 $0.001400 (simulated)" in lines
    assert "3 └─ chat mine 1.0 s 1,000 - 100 unpriced (estimated)" in lines
    assert {"│ error: No such order", "Output: On its way", "Score: resolved = 0"} < set(lines)
    assert "Where is [bold]1042?" in shown and "\x1b" not in shown
    assert [span["step"] for span in checkrein_json("trace", "10")["spans"]] == [None, 1, 2, 3]


def test_a_traceback_in_an_error_shows_only_in_full():
    error = "ValueError('#1')Traceback (most recent call last):\n  File pregel.py"
    keep(task(1), tool_call(1, 2, "get_order", status_code=2, status_message=error))
    shown = checkrein("trace", "10").stdout
    assert "ValueError('#1')" in shown and "pregel.py" not in shown
    assert "pregel.py" in checkrein("trace", "10", "--full").stdout


def test_traces_are_listed(mixed_trace):
    keep(task(2, {names.CONVERSATION: "chat-9"}))
    assert "$0.001400 + 1 unpriced (estimated, simulated)" in checkrein("traces").stdout
    assert [t["trace_id"] for t in checkrein_json("traces", "--score", "resolved<1", "--model", "mine")] == [
        trace_id(1)
    ]
    assert "chat-9" in checkrein("traces", "--conversations").stdout


def test_the_cost_report_says_what_it_does_not_know(mixed_trace):
    shown = checkrein("cost", "--what-if", "gpt-4o").stdout
    assert "Total: $0.001400 + 1 unpriced (estimated, simulated)" in shown
    assert '# [prices."mine"]' in shown and "only prices the same tokens" in shown
    assert checkrein_json("cost", "--where", "model=mine")["total"]["cost_usd"] is None


def test_no_cell_of_the_csv_is_a_formula(mixed_trace):
    rows = list(csv.DictReader(io.StringIO(checkrein("cost", "--by", "user", "--by", "model", "--csv").stdout)))
    assert [(row["user"], row["cost_usd"]) for row in rows] == [("'=1+1", "0.0014"), ("'=1+1", "")]


@pytest.mark.parametrize(
    ("options", "days"),
    [
        (["--since", "2026-09-30", "--until", "2026-09-30"], {"2026-09-30": 2}),
        (["--month", "2026-09", "--tz", "Asia/Kathmandu"], {"2026-09-30": 2}),
        (["--month", "2026-10", "--tz", "Asia/Kathmandu"], {"2026-10-01": 2}),
    ],
)
def test_dates_are_whole_days_in_the_time_zone(options, days):
    moments = ["2026-09-29T23:59Z", "2026-09-30T18:14Z", "2026-09-30T18:15Z", "2026-10-01T00:00Z"]
    keep(*(call(number, start=at(moment)) for number, moment in enumerate(moments, 1)))
    groups = checkrein_json("cost", "--by", "day", *options)["groups"]
    assert {group["key"]: group["llm_calls"] for group in groups} == days


def test_sql_keeps_every_digit():
    keep(call(1, start=NOON + 1))
    query = "SELECT start_ns, start_ns::HUGEINT * 1000 AS huge, 1.25 AS x, ['nan'::DOUBLE] AS x, start_time FROM spans"
    assert checkrein_json("sql", query) == [
        {"start_ns": NOON + 1, "huge": (NOON + 1) * 1000, "x": 1.25, "x_1": [None], "start_time": "2026-09-15T12:00:00"}
    ]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["cost", "--run", "nope"], "no run named 'nope'"),
        (["cost", "--by", "colour"], "The keys are"),
        (["cost", "--since", "lately"], "is not a time"),
        (["traces", "--tz", "Mars"], "is not a time zone"),
        (["traces", "--score", "ok<high"], "is not a bound"),
        (["sql", "SELECT nope FROM spans"], "DESCRIBE"),
    ],
)
def test_bad_usage_gets_one_message(arguments, said):
    assert said in checkrein(*arguments, status=2).stderr


def test_an_empty_workspace_says_how_to_get_a_trace():
    assert "checkrein demo" in checkrein("traces").stderr


def test_compact_leaves_no_uncompacted_spans(mixed_trace):
    assert (checkrein_json("compact"), use(Store).uncompacted_spans()) == ({"spans": 4}, 0)
