"""`checkrein diff` on long traces, and the alignment under it."""

import itertools
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkrein.harness.replays import diff_traces, load_source, trace_diff
from checkrein.tracing import Trace, names
from checkrein.tracing.cost import PriceList
from support.in_process import checkrein_json
from support.spans import NOON, call, keep, task, tool_call, trace_id

WORDS = st.text("abc", max_size=12)


def polling(trace, results):
    """An agent that asks for the same tool again and again."""
    asked = [{"role": "assistant", "parts": [{"type": "tool_call", "id": "1", "name": "poll", "arguments": {}}]}]
    yield task(trace)
    for turn, result in enumerate(results, 1):
        yield call(trace, 2 * turn, more={names.OUTPUT_MESSAGES: json.dumps(asked)}, start=NOON + 2 * turn)
        yield tool_call(trace, 2 * turn + 1, "poll", more={names.TOOL_RESULT: result}, start=NOON + 2 * turn + 1)


def lines_run(work):
    count = itertools.count()

    def tracer(*_):
        next(count)
        return tracer

    sys.settrace(tracer)
    try:
        work()
    finally:
        sys.settrace(None)
    return next(count)


def test_four_times_the_steps_take_four_times_the_work():
    def work(turns):
        sides = (["wait"] * turns, ["wait", "busy"] * (turns // 2))
        old, new = (Trace(polling(1, results), PriceList()) for results in sides)
        return lines_run(lambda: diff_traces(load_source(old).recording.trace, new))

    assert work(200) < 4.2 * work(50)


def test_added_steps_are_shown_and_the_rest_stays_aligned():
    keep(*polling(1, ["wait", "wait", "done"]), *polling(2, ["wait", "busy", "wait", "done"]))
    found = checkrein_json("diff", trace_id(1), trace_id(2))
    assert [(step["old"], step["new"]) for step in found["steps"] if not step["same"]] == [(None, 4), (None, 5)]


@given(WORDS, WORDS)
def test_the_match_is_a_longest_one(old, new):
    row = [0] * (len(new) + 1)
    for item in old:
        above, row = row, [0]
        for place, other in enumerate(new):
            row.append(above[place] + 1 if item == other else max(above[place + 1], row[-1]))
    found = list(trace_diff.matches(old, new))
    assert len(found) == row[-1] and all(old[i] == new[j] for i, j in found)
    assert all(a < c and b < d for (a, b), (c, d) in itertools.pairwise(found))


@pytest.mark.parametrize(("removed", "added"), [(0, 4), (4, 0), (30, 30)])
def test_sequences_longer_than_the_window_line_up_again_after_a_change(removed, added, monkeypatch):
    monkeypatch.setattr(trace_diff, "WINDOW", 10)
    old = list(range(100))
    new = [*old[:23], *["other"] * added, *old[23 + removed :]]
    assert [(old[i], new[j]) for i, j in trace_diff.matches(old, new)] == [(n, n) for n in new if n != "other"]
