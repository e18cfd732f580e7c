"""Seeded simulations of `until_decided`: through the stopping rule alone, and through the real runner.

Both take the same drawn scores, so their stopping points can be compared.
"""

import asyncio
import functools
import random
from dataclasses import dataclass, replace

import numpy as np

from checkrein.evals import Run, Scorer, StoppingRule, evaluate
from checkrein.evals.comparisons import GateRules, StoppingTest, compare_for_gate
from checkrein.evals.datasets import load_dataset
from checkrein.evals.runs import NOT_RUN, RunInfo, Trial
from checkrein.harness import Prompt, get_prompt

HARD_SHARE = 0.4  # of the cases; every version passes the others
SLOW_SECONDS = 0.03


@dataclass(frozen=True)
class Scenario:
    """The baseline passes half the hard cases. With a `gain` of 0.1, a candidate wins 15% of all cases and loses 5%."""

    gain: float = 0.0
    cases: int = 1000
    repeats: int = 1  # with repeats, each version is also good at different cases
    candidates: int = 1
    drift: bool = False  # the share of hard cases triples while the run goes on
    growing: bool = False  # so does the difference between the versions, whose mean is then `gain`
    missing: float = 0.0  # the share of all scores, at random
    hidden: float = 0.0  # the share of a candidate's failures that have no score
    margin: float | None = None  # of a gate

    @property
    def rule(self):
        return StoppingRule(margin=self.margin, gate=self.margin is not None)

    def draw(self, seed):
        """Return the scores by version, place in the run's order, and repeat. NaN is a missing score."""
        rng, shape = np.random.default_rng(seed), (self.candidates + 1, self.cases, self.repeats)
        hard_share = HARD_SHARE * (np.linspace(0.5, 1.5, self.cases) if self.drift else 1)
        is_hard = rng.random(self.cases) < hard_share
        gains = np.array([0] + [self.gain] * self.candidates)[:, None] / (HARD_SHARE if self.growing else hard_share)
        room = np.clip(0.5 - np.abs(gains), 0, 0.25) * (self.repeats > 1)
        chances = 0.5 + gains + rng.choice([-1, 1], shape[:2]) * room
        scores = (rng.random(shape) < np.where(is_hard, chances, 1)[..., None]).astype(float)
        scores[1:][(scores[1:] == 0) & (rng.random(shape)[1:] < self.hidden)] = np.nan
        scores[rng.random(shape) < self.missing] = np.nan
        return scores

    def findings(self, runs):
        """Return the verdicts or gate outcomes that were reached. Of equal candidates all count, and else the first."""
        candidates = runs[1:2] if self.gain else runs[1:]
        results = [compare_for_gate(runs[0], run, "ok", self.margin, self.candidates, False) for run in candidates]
        found = {GateRules().gate(result).outcome if self.margin else result.verdict for result in results}
        return found - {"inconclusive", "undecided"}


def fixed_runs(scores):
    """Return the runs that an evaluation of every case would make."""
    return [
        Run(
            RunInfo(f"v{version}", ["ok"], 0, ranges={"ok": (0, 1)}),
            [
                _trial(place, number, None if value != value else value)
                for place, row in enumerate(rows)
                for number, value in enumerate(row)
            ],
        )
        for version, rows in enumerate(scores.tolist())
    ]


@functools.cache
def _trial(place, number, value):
    return Trial(f"c{place}", number, {"ok": value})


def through_the_rule(scenario, scores):
    """Feed the scores to the stopping rule one case at a time, and return the runs as far as they got."""
    baseline, *candidates = fixed_runs(scores)
    lengths = []
    for candidate in candidates:
        test = StoppingTest(scenario.rule, baseline.info, candidate.info, "ok", len(candidates))
        for case, trials in candidate.cases.items():
            test.add(baseline.cases[case], trials)
            if test.should_stop():
                break
        lengths.append(test.cases)

    def stopped(run, length):
        ran = run.trials[: length * scenario.repeats]
        unrun = [_not_run(place) for place in range(length, scenario.cases)]
        return Run(replace(run.info, until_decided=True, stopped_early=bool(unrun)), ran + unrun)

    return list(map(stopped, [baseline, *candidates], [max(lengths), *lengths]))


@functools.cache
def _not_run(place):
    return Trial(f"c{place}", 0, {}, "missing", error=NOT_RUN)


def through_the_runner(scenario, scores, concurrency=1, **options):
    """Evaluate a target that earns `scores`. With concurrency, the candidates' failures finish last."""
    data = load_dataset([{"id": f"c{number}", "input": f"c{number}"} for number in range(scenario.cases)])
    places = {case: place for place, case in enumerate(run_order(data))}
    left = {
        (version, case): scores[version, place].tolist()
        for version in range(len(scores))
        for case, place in places.items()
    }

    async def target(case):
        version = int(get_prompt("p").template)
        score = left[version, case].pop()
        if concurrency > 1 and version and score != 1:
            await asyncio.sleep(SLOW_SECONDS)
        return str(score)

    prompts = [Prompt("p", f"{version}.0.0", str(version)) for version in range(len(scores))]
    options = {"repeats": scenario.repeats, "until_decided": scenario.rule} | options
    return evaluate(
        target, data, prompt=prompts, scorers=Scorer("ok", _score, (0, 1)), concurrency=concurrency, **options
    )


def _score(output):
    return None if output == "nan" else float(output)


def run_order(data):
    """Return the ids of the cases in the order in which a run that may stop takes them."""
    order = sorted(case.id for case in data)
    random.Random(data.hash).shuffle(order)
    return order


def cases_run(run):
    return len(run.cases) - len(run.skipped)
