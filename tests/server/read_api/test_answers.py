"""The figures in the read API's responses."""

import pytest

from checkrein.core.backend import use
from checkrein.evals import compare
from checkrein.problems import Problems
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.rollouts.plan import GuardedScore
from checkrein.tracing import names
from checkrein.tracing.scores import Score
from checkrein.tracing.store import SpanWriter
from support.planted import Task, failed, plant
from support.runs import make_run, pass_fail_runs, store
from support.spans import NOON, SECOND, call, keep, span, task, trace_id
from support.traffic import Simulation, register

CALL_USD = (1_000 * 0.15 + 100 * 0.6) / 1e6


def picked(item, fields):
    return [item[name] for name in fields.split()]


@pytest.mark.both_engines
@pytest.mark.parametrize("external", [False, True])
def test_a_trace_has_its_whole_texts_its_steps_and_the_figures_of_the_list(get, external):
    question = "Where is my order? " * 30
    steps = Task(1, question, external, NOON + 123_456_789, {names.USER: "ann"}).model("", "tool_calls")
    keep(*steps.tool("refund", {"id": 7}, error="PaymentError: declined").model("Sorry.").ends("Sorry."))
    use(SpanWriter).add_scores([Score("resolved", 0, trace_id(1))])

    [listed], trace = get("traces")["traces"], get(f"traces/{trace_id(1)[:6]}")
    assert trace | listed == trace
    assert picked(trace, "start_time user status scores") == [
        *("2026-09-15T12:00:00.123456Z", "ann", "completed"),
        {"resolved": 0},
    ]
    assert picked(trace, "input output span_count llm_calls input_tokens") == [question, "Sorry.", 4, 2, 2_000]
    assert question.startswith(trace["input_preview"]) and trace["input_preview"] != question
    root, first, tool, last = trace["spans"]
    assert picked(root, "parent_id call input_tokens cost_usd") == [None] * 4
    assert picked(first, "parent_id step call model") == [root["span_id"], 1, "model", "gpt-4o-mini"]
    assert first["input"][-1] == {"role": "user", "content": question} and last["output"]["content"] == "Sorry."
    assert picked(tool, "name input error") == ["refund", {"id": 7}, "PaymentError: declined"]
    assert trace["cost_usd"] == pytest.approx(first["cost_usd"] + last["cost_usd"])


def test_a_call_that_two_spans_report_counts_once_and_events_and_documents_are_shown(get):
    found = {"openinference.span.kind": "RETRIEVER", names.INPUT: "returns"}
    found |= {"retrieval.documents.0.document.id": "d1", "retrieval.documents.0.document.content": "30 days."}
    events = [{"name": "retry", "time_ns": time_ns, "attributes": {"n": 1}} for time_ns in (NOON, 0)]
    keep(task(1), call(1), call(1, 3, parent=2), span(1, 4, 1, found, events=events))
    trace = get(f"traces/{trace_id(1)}")
    assert [each["input_tokens"] for each in trace["spans"] if each["input_tokens"]] == [trace["input_tokens"]]
    search = trace["spans"][-1]
    assert search["output"] == [{"id": "d1", "text": "30 days.", "score": None, "metadata": {}}]
    assert [each["time"] for each in search["events"]] == ["2026-09-15T12:00:00.000000Z", None]


@pytest.mark.both_engines
def test_each_filter_selects_its_traces(get):
    keep(task(1, {names.USER: "ann", names.INPUT: "O'Brien's 100%"}), call(1), task(2, **failed("ValueError: no")))
    keep(task(3, start=NOON + 11 * 3_600 * SECOND), span(4, 1, name="GET /healthz"))
    use(SpanWriter).add_scores([Score("resolved", 0, trace_id(3)), Score("resolved", 1, trace_id(1))])
    for parameters, numbers in [
        ({}, [3, 1, 2]),
        ({"all_traces": True}, [3, 1, 2, 4]),
        ({"where": ["user=ann", "agent=support"]}, [1]),
        ({"where": "user="}, [3, 2]),
        ({"status": "failed"}, [2]),
        ({"text": "o'brien's 100%"}, [1]),
        ({"min_cost_usd": 1e-6}, [1]),
        ({"scores": "resolved<1"}, [3]),
        ({"until": "2026-09-15", "time_zone": "Europe/Berlin"}, [1, 2]),
        ({"since": "2026-09-16T01:00:00+02:00"}, [3]),
    ]:
        assert [each["trace_id"] for each in get("traces", **parameters)["traces"]] == list(map(trace_id, numbers))


@pytest.mark.both_engines
def test_each_filter_selects_its_scores(get):
    rating = Score("rating", 4, trace_id(10), source="person", comment="Good.", time_ns=NOON, id="a").within((1, 5))
    use(SpanWriter).add_scores([rating, Score("resolved", 1, conversation="c'1", time_ns=NOON + SECOND, id="b")])
    first, second = get("scores")["scores"]
    assert picked(first, "value range comment time") == [4, [1, 5], "Good.", "2026-09-15T12:00:00.000000Z"]
    assert picked(second, "trace_id range") == [None, None]
    for parameters in ({"name": "rating"}, {"trace_id": trace_id(10).upper()}, {"until": second["time"]}):
        assert get("scores", **parameters)["scores"] == [first]
    for parameters in ({"conversation": "c'1"}, {"source": "application"}, {"since": second["time"]}):
        assert get("scores", **parameters)["scores"] == [second]


@pytest.mark.both_engines
def test_a_cost_with_an_unpriced_call_is_null_and_the_priced_part_is_given_apart(get):
    keep(task(1), call(1), task(2), call(2), call(2, 3, model="home-made"), task(3), call(3, tokens=()))
    fields = "cost_usd priced_usd unpriced_calls input_tokens"
    assert [picked(each, fields) for each in get("traces")["traces"]] == [
        [pytest.approx(CALL_USD), pytest.approx(CALL_USD), 0, 1_000],
        [None, pytest.approx(CALL_USD), 1, 2_000],
        [None, None, 1, None],
    ]
    report = get("cost")
    assert picked(report["total"], f"{fields} trace_count") == [None, pytest.approx(2 * CALL_USD), 2, 3_000, 3]
    assert picked(report["groups"][1], f"key {fields}") == [{"model": "home-made"}, None, None, 1, 1_000]
    assert {"model": "home-made", "calls": 1} in report["unpriced_models"]
    assert picked(report["per_task"], "tasks unpriced_tasks mean_usd") == [1, 2, pytest.approx(CALL_USD)]
    assert get("cost", by="hour", time_zone="Asia/Tokyo")["groups"][0]["key"] == {"hour": "2026-09-15 21:00"}


def test_a_run_has_intervals_and_no_total_while_a_trials_cost_is_unknown(get):
    run = store(make_run("old", [1, 0, 1, None], cost_usd=[0.5, 0.25, None, None]))
    [listed], found = get("runs")["runs"], get("runs/old")
    assert found | listed == found and picked(listed, "case_count score_names commit") == [4, ["ok"], None]
    ok = run.scores["ok"]
    assert found["scores"] == {"ok": {"mean": ok.mean, "low": ok.low, "high": ok.high, "missing": 1}}
    assert picked(found, "cost_usd priced_usd unpriced_trials") == [None, 0.75, 2]
    assert picked(found["trials"][3], "scores cost_usd latency_ms") == [{"ok": None}, None, None]


def test_a_comparison_has_the_verdict_and_the_interval_of_compare(get):
    expected = compare(*map(store, pass_fail_runs(gained=14, lost=1, cases=30))).metrics[0]
    found = get("comparisons", baseline="old", candidate="new")
    assert picked(found["primary"], "verdict low high ratio") == ["better", expected.low, expected.high, None]
    assert picked(found, "improved_count regressed_count tries") == [14, 1, []]


def test_cost_is_compared_in_dollars_and_as_a_ratio_and_repeats_give_pass_at_k(get):
    for name, factor in (("old", 1), ("new", 2)):
        store(make_run(name, [[1, 0]] * 20, cost_usd=[factor + case % 2 / 10 for case in range(20)]))
    found = get("comparisons", baseline="old", candidate="new", margin=0.5)
    [cost] = (each for each in found["secondary"] if each["kind"] == "cost")
    assert picked(cost, "verdict difference ratio") == ["worse", pytest.approx(1), pytest.approx(2.05 / 1.05)]
    assert cost["low"] < 1 < cost["high"] and cost["ratio_low"] < cost["ratio"] < cost["ratio_high"]
    assert found["margin"] == 0.5 and len(found["tries"]) == 2


def test_a_guard_is_on_the_scale_of_its_score_and_has_an_interval(get, monkeypatch):
    traffic = Simulation(monkeypatch).start(shares=[0.5], metrics=[GuardedScore("rating", 1, 5)])
    traffic.run(lambda canary, _: traffic.task(1, scores={"rating": 2 if canary else 5}), batch=200)
    [listed] = get("rollouts")["rollouts"]
    found = get(f"rollouts/{listed['id']}")
    assert found | listed == found == get("rollouts/support")
    [guard] = (each for each in found["guards"] if each["name"] == "rating")
    assert picked(guard, "verdict unit baseline candidate lower_is_better") == ["harmful", "score", 5, 2, False]
    assert guard["low"] < -3 < guard["high"] < 0 and guard["low"] <= guard["difference"] <= guard["high"]
    assert [picked(each, "action share") for each in found["decisions"]] == [["started", 0.5], ["rolled_back", 0]]


def test_a_rollout_without_evidence_has_nulls(get):
    register()
    use(Rollouts).start("support@1.1.0", RolloutPlan(mode="shadow"))
    use(Rollouts).watch("clerk", "v1", "v2", RolloutPlan(mode="watch", shares=[]))
    assert picked(get("rollouts/support"), "share spent_usd shadow_metrics") == [0, None, []]
    watch = get("rollouts/clerk")
    assert picked(watch, "share spent_usd shadow_metrics") == [None] * 3 and watch["decisions"][0]["share"] is None


def test_a_problem_leads_to_its_traces_and_their_cost(get):
    planted = plant(100, external=True)
    found = get("problems", bad_score="resolved<1")
    largest = max(found["problems"], key=lambda problem: problem["tasks"])
    finding = largest["findings"][0]
    assert (found["tasks"], largest["tasks"], finding["contrast"]["bad"]) == (100, 22, finding["tasks"])
    assert {each["trace_id"] for each in get("traces", problem=largest["id"])["traces"]} == planted["invoice"]
    assert get("cost", problem=largest["id"])["total"]["cost_usd"] == pytest.approx(largest["cost_usd"])
    use(Problems).decide(largest["id"], "dismissed", "ann")
    assert largest["id"] not in [each["id"] for each in get("problems", bad_score="resolved<1")["problems"]]
    closed = get("problems", bad_score="resolved<1", include_closed=True)["problems"]
    assert largest | {"state": "dismissed", "decided_by": "ann"} in closed
