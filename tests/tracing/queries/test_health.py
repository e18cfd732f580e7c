"""The store's figures over time and by version, and its groups of failures."""

import pytest

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import Filter, ScoreMean, TaskStats, TraceQuery
from checkrein.tracing.scores import Score
from checkrein.tracing.span import STATUS_ERROR
from checkrein.tracing.store import SpanWriter, Store
from support.spans import NOON, SECOND, at, call, keep, span, task, tool_call, trace_id

pytestmark = pytest.mark.both_engines

HOUR = 3600 * SECOND


def on(version, name="support"):
    return {names.PROMPT_NAME: name, names.PROMPT_VERSION: version}


def failing(message):
    return {"status_code": STATUS_ERROR, "status_message": message}


@pytest.mark.parametrize("compacted", [False, True])
def test_a_period_against_the_one_before(compacted, project):
    (project / "checkrein.toml").write_text("[prices.ours]\ninput = 1000\noutput = 0\n")
    earlier, later = NOON - 24 * HOUR, NOON + HOUR
    keep(
        *(task(1, start=earlier), call(1, model="ours", start=earlier), task(2, start=earlier - 1)),
        *(
            task(3, {names.PURPOSE: "production"}, seconds=1),
            call(3, model="ours"),
            call(3, 3, model="ours", more={names.PURPOSE: "judge"}),
        ),
        *(task(4, {names.CONVERSATION: "talk"}, seconds=3, **failing("No")), call(4, model="ours")),
        call(4, 3, model="unknown"),
        task(5, {names.STATUS: "suspended"}, start=later, seconds=500),
    )
    scores = [Score("ok", 0, trace_id(3)), Score("ok", 1, trace_id(3)), Score("ok", 0, conversation="talk")]
    use(SpanWriter).add_scores(scores)
    if compacted:
        use(Store).compact()

    found = use(Store).health(Filter(since_ns=NOON, until_ns=NOON + 24 * HOUR))
    assert found.now == TaskStats(3, 2, 1, 0, 2000, 2900, 2, 1, 1, scores={"ok": ScoreMean(0.5, 2, True)})
    assert found.before == TaskStats(1, 1, 0, 0, 9000, 9000, 1, 1)
    assert [(slot.now.tasks, slot.before.tasks) for slot in found.slots] == [(2, 1), (1, 0), *[(0, 0)] * 22]
    assert (found.slots[1].now.cost_usd, found.slots[1].now.failure_rate) == (None, None)

    always = use(Store).health(Filter())
    assert (always.before, always.now.tasks, sum(slot.now.tasks for slot in always.slots)) == (None, 5, 5)
    assert use(Store).health(Filter(run="absent")).slots == []


def test_days_follow_the_viewers_clock_when_it_changes():
    wanted = Filter(at("2026-10-10T00:00+02:00"), at("2026-11-01T00:00+01:00"), time_zone="Europe/Berlin")
    assert [(s.end_ns - s.start_ns) // HOUR for s in use(Store).health(wanted).slots] == [24] * 15 + [25] + [24] * 6


def test_a_canary_its_promotion_and_a_rollback_are_three_changes():
    served = ["1"] * 40 + ["2", "1"] * 20 + ["2"] * 40 + ["1"] * 40
    keep(*(task(n + 1, on(version), start=NOON + n) for n, version in enumerate(served)), task(999, on("7", "other")))
    changes = [(c.time_ns - NOON, c.version, c.first_task) for c in use(Store).health(Filter()).changes]
    assert changes == [(40, "support@2", True), (80, "support@2", False), (120, "support@1", False)]


def test_a_version_has_the_tasks_that_used_it_at_any_step():
    keep(task(1, on("1")), call(1, more=on("5", "helper")), task(2, on("1")), task(3))
    assert {name: f.tasks for name, f in use(Store).by_version(Filter()).items()} == {"support@1": 2, "helper@5": 1}


def test_failures_count_where_they_began_and_lead_to_their_traces():
    keep(
        *(
            task(1),
            tool_call(1, 2, "look", **failing("KeyError: 1")),
            tool_call(1, 3, "look", **failing("KeyError: 2")),
        ),
        *(task(2, **failing("Wrapped: KeyError: 3")), span(2, 2, 1, **failing("KeyError: 3"))),
        tool_call(2, 3, "look", parent=2, start=NOON + 1, **failing("KeyError: 3")),
        *(task(3, **failing("")), call(3, more={names.ERROR_TYPE: "timeout"}, **failing("Too slow"))),
        *(task(4, {names.STATUS: "stopped"}), task(5)),
    )
    page = use(Store).failures(TraceQuery())
    assert [(g.failure, g.call, g.spans, g.traces, g.fatal_traces, g.message) for g in page.groups] == [
        ("KeyError in look", "tool", 3, 2, 1, "KeyError: 3"),
        ("stopped in invoke_agent support", None, 1, 1, 1, None),
        ("timeout in chat gpt-4o-mini", "model", 1, 1, 1, "Too slow"),
    ]
    assert (page.total, page.groups[0].trace_id) == (3, trace_id(2))
    for group in page.groups:
        assert use(Store).traces(TraceQuery(Filter(failure=group.failure))).total == group.traces
    assert use(Store).failures(TraceQuery(Filter(status="completed"))).total == 1
