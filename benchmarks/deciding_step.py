"""How often the search of `checkrein why` is right, on simulated forks: python benchmarks/deciding_step.py [SEARCHES]

Each scenario gives the true rate of success of a fork at each step of a trace with 16 steps.
"""

import random
import statistics
import sys
from collections import Counter
from collections.abc import Callable

from checkrein.problems.deciding_step import Bisection

STEPS, MAX_FORKS = 16, 100

Scenario = Callable[[int, int], float]  # from the fork's step and the planted step to the rate of success


def drop(high: float, low: float) -> Scenario:
    return lambda step, planted: high if step <= planted else low


SCENARIOS: dict[str, Scenario] = {
    "70% to 5%": drop(0.7, 0.05),
    "90% to 0%": drop(0.9, 0),
    "50% to 5%": drop(0.5, 0.05),
    "80% to 30%": drop(0.8, 0.3),
    "always 0%": drop(0, 0),
    "always 5%": drop(0.05, 0.05),
    "always 30%": drop(0.3, 0.3),
    "always 50%": drop(0.5, 0.5),
    "always 70%": drop(0.7, 0.7),
    "80% to 0%, evenly": lambda step, planted: 0.8 * (STEPS + 1 - step) / STEPS,
}


def measure(name: str, rate: Scenario, searches: int) -> None:
    rng, counts, forks = random.Random(name), Counter[str](), []
    for number in range(searches):
        planted, search, used = number % STEPS + 1, Bisection(STEPS), 0
        while search.verdict is None and used < MAX_FORKS:
            step = search.next_step() if used else STEPS + 1
            # The command searches only if its first fork, which keeps every step, fails.
            search.add(step, "succeeded" if used and rng.random() < rate(step, planted) else "failed")
            used += 1
        forks.append(used)
        is_right = search.step == planted and rate(planted, planted) - rate(planted + 1, planted) > 0.1
        counts["right" if is_right else "wrong" if search.step else search.verdict or "cannot_tell"] += 1
        for each in filter(None, search.rates()):
            counts["intervals"] += 1
            counts["covered"] += each.low <= rate(each.step, planted) <= each.high
    shares = (f"{kind} {counts[kind] / searches:.1%}" for kind in ("right", "wrong", "fails_from_start", "cannot_tell"))
    coverage = counts["covered"] / max(counts["intervals"], 1)
    print(
        f"{name}: {', '.join(shares)}, median forks {statistics.median(forks):g}, coverage {coverage:.1%}", flush=True
    )


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        measure(name, scenario, int(sys.argv[1]) if len(sys.argv) > 1 else 800)
