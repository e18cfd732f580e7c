import json
import math
from dataclasses import replace

import numpy as np
import pytest

from checkrein.core.errors import CheckreinError
from checkrein.core.files import read_text
from checkrein.evals import Run, compare
from support.outside import expected, shared_file
from support.runs import make_run, pass_fail_runs


def sentence(comparison):
    return comparison.to_dict()["summary"]


@pytest.mark.parametrize(
    ("table", "low", "verdict", "gate"),
    [
        ((0, 0, 71), -0.05063, "inconclusive", "undecided"),
        ((0, 0, 72), -0.04994, "equivalent", "pass"),
        ((3, 3, 200), -0.0320, "equivalent", "pass"),
        ((15, 5, 100), 0.0034, "better", "pass"),
        ((2, 12, 50), -0.3550, "worse", "fail"),
    ],
)
def test_verdict_and_gate_under_a_margin(table, low, verdict, gate):
    result = compare(*pass_fail_runs(*table), margin=0.05)
    assert result.metrics[0].low == pytest.approx(low, abs=0.00005)
    assert (result.verdict, result.gate().outcome) == (verdict, gate)
    assert (len(result.improved), len(result.regressed), result.cases) == table


def test_with_no_margin_nothing_is_equivalent():
    result = compare(*pass_fail_runs(3, 3, 200))
    assert (result.verdict, result.gate().outcome) == ("inconclusive", "pass")


def test_missing_results_that_could_change_the_verdict_make_it_fragile():
    old = make_run("old", [0] * 15 + [1] * 89)
    new = make_run("new", [1] * 15 + [0] * 5 + [1] * 80 + [None] * 4)
    result = compare(old, new)
    assert (result.verdict, result.metrics[0].fragile, result.cases) == ("better", True, 100)
    assert result.left_out.unscored_candidate == ["c100", "c101", "c102", "c103"]
    assert "missing results could change that" in sentence(result)
    assert compare(old, new, margin=0.05).gate().outcome == "pass"
    assert compare(old, new, margin=0.04).gate().reason == "fragile"


def test_an_outage_never_passes():
    old = make_run("old", [0] * 100)
    assert compare(old, make_run("new", [1] * 95 + [None] * 5)).gate().outcome == "pass"
    partial = compare(old, make_run("new", [1] * 94))
    assert (partial.gate().reason, partial.gate(max_missing=0.1).outcome) == ("missing", "pass")
    nothing = compare(old, make_run("new", [None] * 100))
    assert (nothing.verdict, nothing.gate(max_missing=1).outcome) == ("inconclusive", "undecided")
    assert "cannot be compared" in repr(nothing)


def test_only_the_same_cases_are_paired():
    old = make_run("old", [1, 1, 1, 1], case_hash=["a", "b", "c", "d"])
    result = compare(old, make_run("new", [0, 0, 0], case_hash=["a", "edited", None]))
    assert (result.regressed, result.left_out.changed, result.left_out.only_baseline) == (["c0", "c2"], ["c1"], ["c3"])
    assert "Left out 1 case whose content differs between the runs: c1" in repr(result)


def test_a_small_suite_can_be_better_and_still_not_rule_out_rare_failures():
    old, new = (
        make_run(name, [base + i / 1000 for i in range(12)], limits=(0, 1)) for name, base in [("a", 0.5), ("b", 0.6)]
    )
    result = compare(old, new, margin=0.05)
    assert (result.verdict, result.gate().reason) == ("better", "rare_failures")
    assert result.plan.cases > 12


@pytest.mark.parametrize("cases", [1, 2, 9])
def test_scores_need_ten_cases(cases):
    result = compare(make_run("old", [0.2] * cases), make_run("new", [0.9] * cases))
    assert (result.verdict, result.metrics[0].difference) == ("inconclusive", pytest.approx(0.7))
    assert "needs at least 10 cases" in repr(result)


def test_an_inconclusive_result_says_how_many_cases_are_needed():
    result = compare(*pass_fail_runs(5, 4, 98))
    assert (result.plan.cases, result.plan.effect) == (337, 0.05)
    assert "about 337 new cases" in repr(result)


def test_less_cost_and_latency_is_better():
    costs, times = np.linspace(0.01, 0.05, 30), np.linspace(100, 900, 30)
    old = make_run("old", [1] * 30, cost_usd=costs, latency_ms=times)
    new = make_run("new", [1] * 30, cost_usd=costs / 2, latency_ms=times * 3, cost_notes=[["simulated"]] * 30)
    result = compare(old, new)
    _, cost, latency = result.to_dict()["metrics"]
    assert (cost["difference"], cost["ratio"], cost["verdict"]) == (pytest.approx(-0.015), pytest.approx(0.5), "better")
    assert (latency["ratio"], latency["verdict"]) == (pytest.approx(3), "worse")
    assert sentence(result).endswith("and cost (simulated) is down 50.0%.")
    assert list(result.to_pandas()["name"]) == ["ok", "cost", "latency"]


def test_a_free_baseline_gives_a_difference_in_cost():
    result = compare(make_run("old", [1] * 12, cost_usd=[0] * 12), make_run("new", [1] * 12, cost_usd=[0.25] * 12))
    cost = result.metrics[1]
    assert (cost.scale, cost.difference, cost.verdict) == ("difference", 0.25, "worse")


def test_an_unpriced_run_is_never_free():
    old = make_run("old", [1] * 12, cost_usd=[0.5] * 12)
    result = compare(old, make_run("new", [1] * 12, cost_notes=[["unpriced"]] * 12))
    cost = result.metrics[1]
    assert (cost.baseline, cost.candidate, cost.difference, cost.verdict) == (0.5, None, None, "inconclusive")
    assert "unknown because new is unpriced" in sentence(result)


def test_several_candidates_share_the_error_rate():
    old, new = pass_fail_runs(15, 5, 100)
    first, _ = compare(old, new, old)
    assert (first.verdict, first.metrics[0].adjusted_p_value) == ("inconclusive", pytest.approx(0.0828, abs=0.0005))
    old, new = pass_fail_runs(0, 0, 72)
    assert [result.verdict for result in compare(old, new, new, margin=0.05)] == ["inconclusive"] * 2


def test_the_report_shows_what_broke_and_keeps_text_as_text():
    old = make_run("old", [1], input=["[red]Where?"], output=["Here"], trace_id=["a" * 32])
    result = compare(old, make_run("new", [0], output=["<script>\x1b[2J"], trace_id=["b" * 32]))
    for text in ("c0: pass → fail", "[red]Where?", "Here", "<script>", "aaaaaaaaaaaa → bbbbbbbbbbbb"):
        assert text in repr(result)
    assert "\x1b" not in repr(result)
    assert "<script>" not in result._repr_html_()
    assert "&lt;script&gt;" in result._repr_html_()


@pytest.mark.parametrize("margin", [0, -0.1, 5, math.nan])
def test_a_margin_outside_the_range_is_refused(margin):
    with pytest.raises(CheckreinError, match=r"five points of a pass rate, give 0\.05"):
        compare(*pass_fail_runs(1, 1, 20), margin=margin)


def test_the_primary_score_must_be_in_both_runs():
    old, new = pass_fail_runs(8, 0, 20)
    old = Run(replace(old.info, scores=["tone", "ok"]), old.trials)
    with pytest.raises(CheckreinError, match=r"'tone' is not in both runs.*--score"):
        compare(old, new)
    assert compare(old, new, score="ok").verdict == "better"


@pytest.mark.parametrize(("repeats", "candidates", "rounds"), [(1, 1, 400), (5, 1, 400), (1, 5, 200), (3, 5, 200)])
@pytest.mark.slow
def test_equal_systems_get_a_false_verdict_at_most_one_time_in_twenty(repeats, candidates, rounds):
    rng = np.random.default_rng(7)

    def system(ease):
        # Each system suits some cases more than others, so that repeats of a case are not independent.
        chances = np.clip(ease + rng.uniform(-0.4, 0.4, ease.size), 0, 1)
        return make_run("run", (rng.random((ease.size, repeats)) < chances[:, None]).astype(int).tolist())

    false = 0
    for _ in range(rounds):
        ease = rng.uniform(0.2, 0.9, 30)
        results = compare(*(system(ease) for _ in range(candidates + 1)))
        false += any(result.verdict != "inconclusive" for result in (results if candidates > 1 else [results]))
    assert false / rounds <= 0.05 + 3 * math.sqrt(0.05 * 0.95 / rounds)


def test_published_solutions_give_the_known_counts_and_p_values():
    name = "runs/gsm8k/example_model_solutions.jsonl.gz"
    problems = [json.loads(line) for line in read_text(shared_file(name)).splitlines()]
    for pair in expected(name)["pairs"]:
        result = compare(*(make_run(side, [row[pair[side]]["is_correct"] for row in problems]) for side in "ab"))
        assert (len(result.regressed), len(result.improved)) == (pair["only_a"], pair["only_b"])
        assert result.metrics[0].p_value == pytest.approx(pair["mcnemar_exact_p"], rel=1e-6, abs=0)


def test_flaky_cases_are_told_apart_from_regressed_ones():
    sides = {
        "regressed": [([1, 1, 1], [0, 0, 0]), ([1] * 5, [1, 0, 0, 0, 0]), ([1], [0])],
        "improved": [([0, 0, 0], [1, 1, 1])],
        "flaky": [([1] * 4, [1, 0, 0, 0]), ([1, 1, 1], [1, 1, 0]), ([1, 0], [0, 1]), ([0, 0], [0, 1])],
        "same": [([1, 1], [1, 1]), ([0, 0], [0, 0])],
    }
    cases = [case for group in sides.values() for case in group]
    result = compare(*(make_run("run", [case[side] for case in cases]) for side in (0, 1)))
    assert (result.regressed, result.improved) == (["c0", "c2", "c1"], ["c3"])
    assert result.to_dict()["flaky"] == ["c4", "c5", "c6", "c7"]
    assert "3 cases got worse, 1 got better, 4 are flaky and 2 stayed the same." in repr(result)


def test_a_version_with_the_same_mean_can_be_less_reliable():
    old, new = make_run("old", [[1] * 10] * 28 + [[0] * 10] * 12), make_run("new", [[1] * 7 + [0] * 3] * 40)
    result = compare(old, new)
    tries = {metric.name: metric for metric in result.tries}
    assert list(tries) == [f"pass{sign}{k}" for k in (2, 3, 4, 5, 10) for sign in "@^"]
    assert (tries["pass@3"].candidate, tries["pass^3"].candidate) == pytest.approx((0.9917, 0.2917), abs=0.0005)
    assert (result.verdict, tries["pass@3"].verdict, tries["pass^3"].verdict) == ("inconclusive", "better", "worse")
    assert (tries["pass^3"].method, tries["pass^10"].method) == ("paired_t", "mcnemar")
    assert compare(*pass_fail_runs(1, 1, 20)).tries == []


def test_slices_show_where_a_change_lies_and_claim_nothing():
    metadata = [{"topic": "refund" if case < 10 else "other", "serial": case, "shop": "a"} for case in range(40)]
    old, new = make_run("old", [1] * 40, metadata=metadata), make_run("new", [0] * 6 + [1] * 34)
    result = compare(old, new)
    refund, other = result.slices
    assert (refund.value, len(refund.cases), refund.difference, other.difference) == ("refund", 10, -0.6, 0)
    assert refund.low < -0.6 < refund.high
    assert "Slices are exploratory" in repr(result)
    assert result.to_dict()["slices"][0]["exploratory"]
    assert len(compare(old, new, slices="meta.serial").slices) == 40
    with pytest.raises(CheckreinError, match="They have: topic, serial, shop"):
        compare(old, new, slices="topics")


def test_two_runs_that_only_crashed_say_so_and_get_advice():
    crashed = make_run("run", [[0, 0]] * 20, outcome=["failed"] * 20, error=["KeyError: 'id'"] * 20)
    said = repr(compare(crashed, crashed))
    assert "40 of 40 trials of run failed. Most common error: KeyError: 'id'" in said
    assert "For a clear answer" in said
