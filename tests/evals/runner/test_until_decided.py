import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from checkrein.core.errors import CheckreinError
from checkrein.evals import Run, Scorer, StoppingRule, compare, evaluate, judge_runs, load_run
from checkrein.harness import Agent, Prompt, get_prompt
from support.decisions import Scenario, cases_run, through_the_rule, through_the_runner
from support.in_process import checkrein_json
from support.judging import choice, parts
from support.pages import View

GOOD, SAME, BAD = Prompt("p", "1.0.0", "yes"), Prompt("p", "1.0.1", "yes"), Prompt("p", "2.0.0", "no")


def cases(count):
    return [{"id": f"c{n}", "input": f"q{n}", "expected": "yes", "topic": "ab"[n % 2]} for n in range(count)]


async def says_its_prompt(question):
    return get_prompt("p").template


def decide(prompts, count=60, rule=True, **options):
    return evaluate(says_its_prompt, cases(count), prompt=prompts, until_decided=rule, concurrency=1, **options)


def as_if_fixed(run):
    return Run(replace(run.info, until_decided=False, stopped_early=False), run.counted_trials)


def width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize(
    ("prompts", "verdict", "gate"), [([BAD, GOOD], "better", "pass"), ([GOOD, BAD], "worse", "fail")]
)
def test_a_run_stops_in_either_direction_and_the_rest_is_not_missing(backend, capsys, prompts, verdict, gate):
    old, new = decide(prompts)

    found = compare(old.name, new.name)
    assert (found.verdict, found.gate().outcome, found.cases, len(found.skipped)) == (verdict, gate, 9, 51)
    assert (found.missing_share, found.metrics[0].fragile, new.scores["exact"].missing) == (0, False, 0)
    assert set(found.paired) != {f"c{number}" for number in range(9)}
    assert "after 9 of 60 cases" in repr(found) and "9 of 60 cases, 9 trials" in repr(new)
    assert "Missing" not in repr(found) and "It has not run" not in repr(new)
    assert "No result yet" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        Scenario(0.2, cases=150),
        Scenario(0.1, cases=150, margin=0.1),
        Scenario(-0.2, cases=150, repeats=2, candidates=2, drift=True, missing=0.01),
    ],
)
def test_the_runner_stops_where_the_rule_does(scenario):
    scores = scenario.draw(2)
    expected = through_the_rule(scenario, scores)
    runs = through_the_runner(scenario, scores)
    assert list(map(cases_run, runs)) == list(map(cases_run, expected))
    assert cases_run(runs[0]) < 150 and scenario.findings(runs) == scenario.findings(expected) != set()


def test_slow_failures_are_waited_for_and_a_lead_that_they_undo_does_not_stop_the_run():
    scores = np.ones((2, 60, 1))
    scores[0, :10], scores[1, 10:20] = 0, 0  # ten wins settle it, but by then the slow losses have begun
    scores[1, 8] = 0
    runs = through_the_runner(Scenario(cases=60), scores, concurrency=40)
    assert [cases_run(run) for run in runs] == [60, 60] and compare(*runs).verdict == "inconclusive"

    scores = np.ones((2, 60, 1))
    scores[0, ::2], scores[1, 1::2] = 0, 0  # equal, and the candidate's wins all finish before its losses
    runs = through_the_runner(Scenario(cases=60), scores, concurrency=40)
    assert [cases_run(run) for run in runs] == [60, 60]


def test_a_verdict_that_missing_results_could_change_is_not_settled():
    scores = np.zeros((2, 60, 1))
    scores[1], scores[1, 3] = 1, np.nan
    found = compare(*through_the_runner(Scenario(cases=60), scores))
    assert (found.verdict, found.metrics[0].fragile, found.cases) == ("better", False, 9)

    scores[0, 3] = 1
    found = compare(*through_the_runner(Scenario(cases=60), scores))
    assert (found.verdict, found.metrics[0].fragile, found.cases) == ("better", False, 12)


def test_each_candidate_stops_by_itself_and_must_meet_a_higher_bar():
    base, bad, same = decide([GOOD, BAD, SAME], 30)
    assert [cases_run(run) for run in (base, bad, same)] == [30, 11, 30]
    assert [each.verdict for each in compare(base, bad, same)] == ["worse", "inconclusive"]
    assert compare(base, same).gate().outcome == "pass"
    assert compare(same, bad).missing_share == 0


def test_a_stopped_run_can_be_continued_and_keeps_its_wider_intervals(capsys):
    decide([BAD, GOOD], 30)
    assert [cases_run(run) for run in decide([BAD, GOOD], 30, resume=True)] == [9, 9]

    old, new = decide([BAD, GOOD], 30, rule=False, resume=True)

    found, fixed = compare(old, new), compare(as_if_fixed(old), as_if_fixed(new))
    assert (found.cases, found.skipped, found.sampling, found.verdict) == (30, [], "complete", "better")
    assert found.metrics[0].p_value == pytest.approx(2 * fixed.metrics[0].p_value)
    assert all(width(a) > width(b) for a, b in zip(found.metrics, fixed.metrics, strict=True))
    assert width(new.scores["exact"]) > width(as_if_fixed(new).scores["exact"])


def test_a_margin_settles_equal_versions_and_a_tighter_one_continues_the_run():
    first = compare(*decide([GOOD, SAME], 80, StoppingRule(margin=0.3)), margin=0.3)
    assert (first.verdict, first.cases) == ("equivalent", 21)
    assert compare(first.baseline, first.candidate).gate().reason == "stopped_early"

    second = compare(*decide([GOOD, SAME], 80, StoppingRule(margin=0.15, gate=True), resume=True), margin=0.15)
    assert second.gate().outcome == "pass" and 21 < second.cases < 50


def test_a_floor_is_settled_by_its_interval_and_not_by_the_mean_so_far():
    stopped = decide([BAD, GOOD])
    assert stopped[1].scores["exact"].mean == 1
    assert compare(*stopped).gate(floors={"exact": 0.8}).reason == "stopped_early"

    found = compare(*decide([BAD, GOOD], rule=StoppingRule(floors={"exact": 0.8})))
    assert found.gate(floors={"exact": 0.8}).outcome == "pass" and 9 < found.cases < 30
    assert cases_run(decide(BAD, rule=StoppingRule(floors={"exact": 0.8}))) < 9


@pytest.mark.slow
def test_a_cost_limit_is_settled_with_the_costs_that_the_report_has(model_server):
    model_server.respond = lambda request: "yes"
    model_server.usage = lambda request: {
        "prompt_tokens": len(request["messages"][0]["content"]),
        "completion_tokens": 1,
    }
    prompts = [Prompt("p", f"{size}.0.0", "x" * size, "gpt-4o-mini") for size in (100, 200)]
    runs = evaluate(
        Agent("a", prompt=prompts[0]), cases(150), prompt=prompts, until_decided=StoppingRule(max_cost_ratio=1.1)
    )
    found = compare(*runs)
    assert found.gate(max_cost_ratio=1.1).reason == "past_limit" and 100 <= found.cases < 130


def test_every_interval_of_a_stopped_run_allows_for_the_stop(model_server):
    async def target(question):
        return f"{get_prompt('p').template} {question[1:]}"

    def graded(output):
        answer, number = output.split()
        return {"ok": answer == "yes" or int(number) % 3 == 0, "size": int(number) + int(number) % 7 * len(answer)}

    old, new = evaluate(target, cases(90), prompt=[BAD, GOOD], scorers=graded, repeats=2, until_decided=True)

    found, fixed = (compare(*runs, slices="topic") for runs in ((old, new), (as_if_fixed(old), as_if_fixed(new))))
    assert [metric.name for metric in found.metrics] == ["ok", "size", "latency"] and found.skipped
    for pair in zip(*([*each.metrics, *each.tries] for each in (found, fixed)), strict=True):
        assert width(pair[0]) > 1.3 * width(pair[1])
    assert all(b.low is None or width(a) > width(b) for a, b in zip(found.slices, fixed.slices, strict=True))
    assert all(width(new.scores[name]) > 1.3 * width(as_if_fixed(new).scores[name]) for name in ("ok", "size"))
    assert found.gate(max_latency_ratio=50).reason == "stopped_early"

    model_server.respond = lambda request: choice("A" if parts(request)["answer_A"].startswith("yes") else "B")
    judged = judge_runs(old.name, new.name, model="gpt-4o-mini")
    assert (judged.missing, judged.wins) == (0, found.cases) and judged.p_value > 10 * 2 ** (1 - judged.wins)


def test_a_stopped_baseline_limits_a_later_candidate_to_its_cases(capsys):
    old, _ = decide([GOOD, BAD])
    later = decide(SAME, baseline=old)
    assert later.skipped == old.skipped and "no results for the other cases" in capsys.readouterr().err
    assert compare(old, later).gate().outcome == "undecided"


@pytest.mark.slow
def test_the_command_its_files_and_the_pages_agree():
    Path("agent.py").write_text(
        "from checkrein.harness import get_prompt\ndef answer(q): return get_prompt('p').template"
    )
    Path("cases.json").write_text(json.dumps(cases(300)))
    for name in ("yes", "no"):
        Path(f"{name}.md").write_text(f"---\nname: p\n---\n{name}")
    command = ["eval", "agent.py:answer", "--dataset", "cases.json", "--prompt", "yes.md", "--prompt", "no.md"]
    command += ["--run", "old", "--run", "new", "--out", "old.json", "--out", "new.json", "--concurrency", 1]

    found = checkrein_json(*command, "--until-decided", "--gate", "--junit", "gate.xml", status=1)

    assert (found["verdict"], found["sampling"], found["skipped_cases"]) == ("worse", "stopped", 300 - found["cases"])
    assert checkrein_json("compare", "old.json", "new.json", "--gate", status=1) == found
    totals = ElementTree.parse("gate.xml").getroot().attrib
    assert (int(totals["skipped"]), totals["errors"]) == (found["skipped_cases"], "0")
    assert load_run("new.json").skipped == load_run("new").skipped
    for page in (View(page="compare", baseline="old", candidate="new"), View(page="run", name="new")):
        assert f"after {found['cases']} of 300 cases" in page.text and "It has not run" not in page.text


def test_a_large_comparison_suggests_the_flag_with_its_estimate(capsys):
    evaluate(says_its_prompt, cases(300), prompt=[GOOD, BAD], confirm=lambda estimate: False)
    assert "With --until-decided" in capsys.readouterr().err.partition("Based on the first")[2]
    evaluate(says_its_prompt, cases(300), prompt=GOOD, confirm=lambda estimate: False)
    assert "--until-decided" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompts": GOOD}, "something to decide"),
        ({"stop_on_harm": True}, "Leave out --stop-on-harm"),
        ({"rule": StoppingRule(margin=5)}, "between 0 and 1"),
        ({"rule": StoppingRule(floors={"other": 1})}, "no scorer gives"),
        ({"scorers": Scorer("size", lambda output: len(output))}, "range of the score size"),
    ],
)
def test_bad_usage_says_how_to_fix_it(options, message):
    with pytest.raises(CheckreinError, match=message):
        decide(**{"prompts": [GOOD, BAD]} | options)
