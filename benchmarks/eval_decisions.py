"""How many cases `eval --until-decided` takes, and how often it is wrong: python benchmarks/eval_decisions.py

Each scenario goes many times through the stopping rule on drawn scores, and fewer times through the real runner. The
same scores also go through the fixed-size test on every case.
"""

import argparse
import contextlib
import io
import math
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import NormalDist, median

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.decisions import Scenario, cases_run, fixed_runs, through_the_rule, through_the_runner

MIXED = {"repeats": 3, "candidates": 3, "drift": True, "missing": 0.01}
SCENARIOS = {
    "10 points better": Scenario(0.1),
    "5 points better": Scenario(0.05),
    "equal": Scenario(),
    "10 points better, mixed": Scenario(0.1, **MIXED),
    "equal, mixed": Scenario(cases=400, **MIXED),
    "equal, gate": Scenario(margin=0.05),
    "5 points worse, gate, drift": Scenario(-0.05, margin=0.05, drift=True),
    "2.5 to 7.5 points worse, gate": Scenario(-0.05, margin=0.05, drift=True, growing=True),
    "5 points worse, gate, hidden failures": Scenario(-0.05, margin=0.05, hidden=0.1),
}
MOST_POWER = 0.999
FIXED_SIZE_RUNS = 500


def fixed_size(scenario: Scenario, power: float) -> str:
    """Return the cases that a fixed-size test needs for this power, if it is told the true difference."""
    if (effect := scenario.gain + (scenario.margin or 0)) <= 0 or not power:
        return ""
    draws = (scenario.draw(seed) for seed in range(50))
    deviation = np.nanstd([scores[1].mean(axis=1) - scores[0].mean(axis=1) for scores in draws])
    z = NormalDist().inv_cdf
    needed = ((z(1 - 0.025 / scenario.candidates) + z(min(power, MOST_POWER))) * deviation / effect) ** 2
    return f"; for the same power it needs {math.ceil(needed)} cases"


def shares(counts: Counter[str], runs: int) -> str:
    return ", ".join(f"{name} {count / runs:.1%}" for name, count in sorted(counts.items())) or "nothing"


def simulate_rule(scenario: Scenario, runs: int) -> None:
    lengths, early, fixed, fixed_count = [], Counter[str](), Counter[str](), min(runs, FIXED_SIZE_RUNS)
    for seed in range(runs):
        stopped = through_the_rule(scenario, scores := scenario.draw(seed))
        lengths.append(cases_run(stopped[1]))
        early.update(scenario.findings(stopped))
        fixed.update(scenario.findings(fixed_runs(scores)) if seed < fixed_count else ())
    power, most = (early["better"] + early["pass"]) / runs, np.quantile(lengths, 0.9)
    print(f"  rule, {runs} runs: median {median(lengths)} cases, 90% by {most:.0f}; {shares(early, runs)}")
    print(f"  fixed size, {fixed_count} runs: {shares(fixed, fixed_count)}{fixed_size(scenario, power)}", flush=True)


def simulate_runner(scenario: Scenario, runs: int) -> None:
    lengths, later, found = [], [], Counter[str]()
    for seed in range(runs):
        scores = scenario.draw(seed)
        with tempfile.TemporaryDirectory() as home, contextlib.chdir(home), contextlib.redirect_stderr(io.StringIO()):
            os.environ["CHECKREIN_HOME"] = home
            stopped = through_the_runner(scenario, scores, concurrency=8)
        lengths.append(cases_run(stopped[1]))
        later.append(lengths[-1] - cases_run(through_the_rule(scenario, scores)[1]))
        found.update(scenario.findings(stopped))
    print(f"  runner, {runs} runs: median {median(lengths)} cases; {shares(found, runs)}")
    print(f"  cases after the rule's stop: least {min(later)}, median {median(later)}, most {max(later)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="of the rule")
    parser.add_argument("--runner-runs", type=int, default=5)
    parser.add_argument("--only", action="append", choices=list(SCENARIOS))
    options = parser.parse_args()
    for name in options.only or SCENARIOS:
        print(name, flush=True)
        if options.runs:
            simulate_rule(SCENARIOS[name], options.runs)
        if options.runner_runs:
            simulate_runner(SCENARIOS[name], options.runner_runs)


if __name__ == "__main__":
    main()
