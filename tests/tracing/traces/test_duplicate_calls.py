"""Two reports of one call, and the agent that a call is billed to."""

import pytest

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import CostQuery
from checkrein.tracing.store import Store
from support.spans import NOON, SECOND, call, keep, select, span, task, total

OURS = {"name": names.SCOPE}
ANTHROPIC = {"name": "com.anthropic.sdk.python"}
OPENLLMETRY = {"name": "opentelemetry.instrumentation.anthropic"}
OTHER = {"name": "other"}
ID = {names.RESPONSE_ID: "msg_1"}
UNREAD = {"gen_ai.usage.video_frames": 70}
ARRANGEMENTS = pytest.mark.parametrize("parent", [1, 2], ids=["side by side", "nested"])


def counted():
    return select("SELECT output_tokens, inexact FROM spans WHERE call = 'model' ORDER BY start_time, output_tokens")


@ARRANGEMENTS
@pytest.mark.parametrize("marks", [{"gen_ai.is_streaming": True}, {}])
@pytest.mark.parametrize("is_outer", [True, False])
def test_openllmetrys_count_of_a_stream_is_replaced_by_the_correct_report(parent, marks, is_outer):
    reports = [
        {"tokens": (1000, 104), "more": ID | marks, "scope": OPENLLMETRY},
        {"tokens": (1000, 100), "more": ID, "scope": ANTHROPIC},
    ]
    outer, inner = reports if is_outer else reversed(reports)
    keep(task(1), call(1, 2, 1, seconds=2, **outer), call(1, 3, parent, **inner))
    assert counted() == [{"output_tokens": 100, "inexact": None}]


@ARRANGEMENTS
@pytest.mark.parametrize(("outer", "inner"), [(UNREAD, {}), ({}, UNREAD)])
def test_a_count_that_was_not_read_keeps_the_call_inexact(parent, outer, inner):
    keep(task(1), call(1, 2, 1, more=outer, seconds=2), call(1, 3, parent, more=inner, scope=OTHER))
    assert counted() == [{"output_tokens": 100, "inexact": "gen_ai.usage.video_frames"}]


@ARRANGEMENTS
def test_reports_that_differ_for_no_known_reason_are_one_inexact_call(parent):
    keep(task(1), call(1, 2, 1, more=ID, seconds=2), call(1, 3, parent, tokens=(1000, 40), more=ID, scope=OTHER))
    assert counted() == [{"output_tokens": 40, "inexact": "two reports differ"}]


def test_one_id_at_two_times_is_two_calls():
    keep(task(1), call(1, more=ID), call(1, 3, tokens=(2000, 50), more=ID, scope=OTHER, start=NOON + 2 * SECOND))
    assert (total().llm_calls, total().input_tokens) == (2, 3000)


def test_parallel_calls_with_one_prompt_each_count_once():
    doubtful = [call(1, 10 + n, tokens=(1000, 101 + 20 * n), scope=OPENLLMETRY, seconds=2) for n in range(3)]
    keep(task(1), *doubtful, *(call(1, 20 + n, tokens=(1000, 100 + 20 * n), scope=OTHER) for n in range(3)))
    assert (total().llm_calls, total().output_tokens) == (3, 360)


@pytest.mark.parametrize(("silent", "calls"), [({}, 1), ({"model": "gpt-4o"}, 2), ({"start": NOON + 2 * SECOND}, 2)])
def test_a_span_without_usage_repeats_a_call_of_its_model_and_time(silent, calls):
    keep(task(1), call(1), call(1, 3, tokens=(), scope=OTHER, seconds=3, **silent))
    assert (total().llm_calls, total().unpriced_calls, total().input_tokens) == (calls, calls - 1, 1000)


@pytest.mark.parametrize(
    ("scope", "agents", "billed"),
    [
        (OURS, ["agent"], {"support": 1}),
        (OURS, ["bot", "bot"], {"support": 2}),
        (OURS, ["Strands Agents", "researcher"], {"support": 1, "researcher": 1}),
        (OURS, ["researcher", "writer"], {"researcher": 1, "writer": 1}),
        (OTHER, ["LangGraph"], {"support": 1}),
        (OTHER, ["researcher"], {"researcher": 1}),
    ],
)
def test_the_tasks_name_replaces_a_frameworks_agent_name(scope, agents, billed):
    keep(task(1, scope=scope))
    for n, name in enumerate(agents):
        keep(span(1, 10 + n, 1, {names.OPERATION: "invoke_agent", names.AGENT: name}), call(1, 20 + n, 10 + n))
    groups = use(Store).cost(CostQuery(by=["agent"])).groups
    assert {group.key: group.llm_calls for group in groups if group.llm_calls} == billed
