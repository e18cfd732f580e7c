"""How much traffic a canary takes and how often it errs, beside the fixed-size test with the same error rates.

    python benchmarks/canary.py [SCALE] [WORD]

Seeded simulated traffic drives the real guards and rules. The rows with users, and the row "worse, stored", also use
the real assignment and storage. SCALE multiplies the number of rollouts, and WORD selects the rows whose name has it.
"worse" means worse by the margin. The exit status is 1 if a row misses its target.
"""

import functools
import gc
import math
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pytest
from scipy.stats import binomtest

from checkrein.rollouts import RolloutStatus

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.canary_scenarios import (
    FALL_TO_70_PERCENT,
    SingleTasks,
    fast_simulation,
    returning_users,
    through_the_controller,
    through_the_rules,
)
from support.traffic import Simulation

Ends = list[RolloutStatus]
Scenario = Callable[[Simulation, int], RolloutStatus]  # runs one rollout, given a seed
NORMAL = statistics.NormalDist()
MARGIN = 0.05
WORSE = SingleTasks(harm=MARGIN, limit=20_000)
STRICT_EVIDENCE = 100  # of safety; this limits wrong promotions to 1%
UNITS_BY_SHARE = {0.05: 800, 0.25: 600, 0.5: 600}  # how an equal version's first 2,000 units are typically spread


def ended(ends: Ends, state: str) -> int:
    return sum(end.rollout.state == state for end in ends)


def median_units(ends: Ends) -> float:
    """Return the median number of units until promotion. A rollout that was not promoted counts as endless."""
    return statistics.median(end.latest.units if end.rollout.state == "promoted" else math.inf for end in ends)


def median_canary_tasks(ends: Ends) -> float:
    return statistics.median(end.latest.candidate_tasks for end in ends)


def rarely(state: str) -> Callable[[Ends], bool]:
    return lambda ends: ended(ends, state) <= 0.05 * len(ends)


def soon_promoted(ends: Ends) -> bool:
    return median_units(ends) <= 2000 and rarely("rolled_back")(ends)


def half_promoted(ends: Ends) -> bool:
    return ended(ends, "promoted") >= len(ends) / 2 and rarely("rolled_back")(ends)


def soon_rolled_back(ends: Ends) -> bool:
    return ended(ends, "rolled_back") == len(ends) and median_canary_tasks(ends) <= 38.5


by_default = functools.cache(through_the_rules)


def rules(traffic: SingleTasks) -> Scenario:
    return lambda _, seed: by_default(traffic, seed)


def strict_rules(traffic: SingleTasks) -> Scenario:
    """Require `STRICT_EVIDENCE` for a promotion. That changes only the rollouts that the default rules promote."""

    def run(_: Simulation, seed: int) -> RolloutStatus:
        if (end := by_default(traffic, seed)).rollout.state != "promoted":
            return end
        return through_the_rules(traffic, seed, safety_needed=STRICT_EVIDENCE)

    return run


def users(**traffic: float) -> Scenario:
    return lambda sim, _: returning_users(sim, **traffic)


def stored(sim: Simulation, seed: int) -> RolloutStatus:
    """Run a rollout through the controller, and check that the rules alone end it in the same way."""
    traffic = SingleTasks(harm=MARGIN, batch=600)
    end, arms = through_the_controller(sim, traffic, seed)
    alone = through_the_rules(traffic, seed, arms)
    assert (end.rollout.state, end.latest.guards) == (alone.rollout.state, alone.latest.guards), seed
    return end


ROWS: dict[str, tuple[Scenario, int, Callable[[Ends], bool]]] = {
    "equal, steady": (rules(SingleTasks()), 400, soon_promoted),
    "equal, strict": (strict_rules(SingleTasks()), 100, rarely("rolled_back")),
    "equal, drift": (rules(SingleTasks(drift=True, batch=600)), 200, rarely("rolled_back")),
    "equal, returning users": (users(), 60, half_promoted),
    "equal, known users": (users(earlier_tasks=12_000), 20, half_promoted),
    "worse, steady": (rules(WORSE), 1000, rarely("promoted")),
    "worse, strict": (strict_rules(WORSE), 1000, rarely("promoted")),
    "worse, stored": (stored, 60, rarely("promoted")),
    "worse, drift": (rules(SingleTasks(harm=MARGIN, drift=True, batch=600)), 400, rarely("promoted")),
    "worse, returning users": (users(harm=MARGIN, batch=600), 40, rarely("promoted")),
    "fall to 70%": (rules(FALL_TO_70_PERCENT), 1000, soon_rolled_back),
}


def fixed_size_power(units: float, error_rate: float) -> float:
    """Return the chance that one-sided z-tests on `units` at a share of 50% show an equal version safe.

    The version must pass the guards on failures and on latency. The guard on cost nearly always passes sooner.
    """

    def power(rate: float) -> float:
        equal, worse = (math.sqrt(2 * (rate * (1 - rate) + p * (1 - p)) / units) for p in (rate, rate + MARGIN))
        return NORMAL.cdf((MARGIN - NORMAL.inv_cdf(1 - error_rate) * worse) / equal)

    return power(0.1) * power(0.05)


def print_fixed_size_limits() -> None:
    """Print what one-sided z-tests can do if they look at the data only once."""
    worth = sum(units * 4 * share * (1 - share) for share, units in UNITS_BY_SHARE.items())
    for error_rate in (0.05, 0.01):
        half, most = (
            next(units for units in range(10, 10_000, 10) if fixed_size_power(units, error_rate) >= power)
            for power in (0.5, 0.98)
        )
        print(
            f"Fixed size, error rate {error_rate:.0%}: at a share of 50%, {half:,} units promote half of the equal "
            f"versions, and {most:,} promote 98%. On the ramp, 2,000 units are worth {worth:,.0f} of those, and "
            f"promote {fixed_size_power(worth, error_rate):.0%}."
        )
    for power in (0.5, 0.95):
        spread = NORMAL.inv_cdf(1 - 0.05 / 3) * math.sqrt(0.09 / 0.95)
        spread += NORMAL.inv_cdf(power) * math.sqrt(0.21 + 0.09 / 19)
        print(f"Fixed size, {power:.0%} power: {(spread / 0.2) ** 2:.0f} canary tasks at 5% show the fall to 70%.")
    # 1,850 visits close their window within 8,000 tasks. The variance is that of a first visit's mean score.
    seen, variance = 1500 * (1 - math.exp(-1850 / 1500)), 0.075
    power = NORMAL.cdf(MARGIN / math.sqrt(4 * variance / seen) - NORMAL.inv_cdf(0.95))
    print(f"Fixed size: {seen:,.0f} returning users, at a share of 50% from the start, give a power of {power:.0%}.")


def describe_rate(ends: Ends, state: str) -> str:
    low, high = binomtest(count := ended(ends, state), len(ends)).proportion_ci()
    return f"{count} {state.replace('_', ' ')} ({count / len(ends):.1%}, 95% interval {low:.1%} to {high:.1%})"


def main(scale: float, word: str) -> int:
    gc.set_threshold(100_000)  # each check loads thousands of rows, which would start many collections
    print_fixed_size_limits()
    missed = []
    for name, (scenario, count, holds) in ROWS.items():
        if word not in name:
            continue
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            patch.setenv("CHECKREIN_HOME", folder)
            sim = fast_simulation(patch)
            ends = [scenario(sim, seed) for seed in range(math.ceil(count * scale))]
        print(
            f"{name}: of {len(ends)}, {describe_rate(ends, 'promoted')} and {describe_rate(ends, 'rolled_back')}. The "
            f"medians are {median_units(ends):,.0f} units to promotion, and {median_canary_tasks(ends):,g} canary "
            "tasks.",
            flush=True,
        )
        missed += [] if holds(ends) else [name]
    if missed:
        print(f"These missed their target: {'; '.join(missed)}.", file=sys.stderr)
    return bool(missed)


if __name__ == "__main__":
    os.environ.pop("CHECKREIN_URL", None)
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 1, sys.argv[2] if sys.argv[2:] else ""))
