"""How much traffic a canary takes and how often it errs, beside the fixed-size test with the same error rates.

    python benchmarks/canary.py [SCALE] [WORD]

Seeded simulated traffic drives the real assignment and controller. SCALE multiplies the number of rollouts, and WORD
selects the rows whose name has it. "worse" means worse by the margin. The exit status is 1 if a row misses its target.
"""

import functools
import gc
import itertools
import math
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pytest

from checkrein.rollouts import RolloutStatus

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.canary_scenarios import drifting, fall_to_70_percent, fast_simulation, plain, returning_users
from support.traffic import Simulation

Ends = list[RolloutStatus]
NORMAL = statistics.NormalDist()
MARGIN = 0.05


def ended(ends: Ends, state: str) -> float:
    return sum(end.rollout.state == state for end in ends) / len(ends)


def median_units(ends: Ends) -> float:
    """Return the median number of units until promotion. A rollout that was not promoted counts as endless."""
    return statistics.median(end.latest.units if end.rollout.state == "promoted" else math.inf for end in ends)


def median_canary_tasks(ends: Ends) -> float:
    return statistics.median(end.latest.candidate_tasks for end in ends)


def rarely(state: str) -> Callable[[Ends], bool]:
    return lambda ends: ended(ends, state) <= 0.05


def half_promoted(ends: Ends) -> bool:
    return ended(ends, "promoted") >= 0.5 and rarely("rolled_back")(ends)


def always(state: str) -> Callable[[Ends], bool]:
    return lambda ends: ended(ends, state) == 1


def falling(**plan: object) -> Callable[[Simulation], RolloutStatus]:
    seeds = itertools.count()
    return lambda sim: fall_to_70_percent(sim, next(seeds), **plan)


WORSE = {"harm": MARGIN, "batch": 600}
FALL, FALL_WITH_NO_RAMP = "fall to 70%", "fall to 70%, with no ramp"
ROWS: dict[str, tuple[Callable[[Simulation], RolloutStatus], int, Callable[[Ends], bool]]] = {
    "equal, steady": (plain, 200, lambda ends: median_units(ends) <= 2000 and rarely("rolled_back")(ends)),
    "equal, drift": (functools.partial(drifting, batch=600), 60, rarely("rolled_back")),
    "equal, returning users": (returning_users, 60, half_promoted),
    "equal, known users": (functools.partial(returning_users, earlier_tasks=12_000), 20, half_promoted),
    "worse, steady": (functools.partial(plain, **WORSE), 200, rarely("promoted")),
    "worse, drift": (functools.partial(drifting, **WORSE), 60, rarely("promoted")),
    "worse, known users": (functools.partial(returning_users, earlier_tasks=12_000, **WORSE), 20, rarely("promoted")),
    FALL: (falling(), 100, always("rolled_back")),
    FALL_WITH_NO_RAMP: (falling(shares=[0.05]), 100, always("rolled_back")),
}


def print_fixed_size_limits() -> None:
    """Print what a one-sided z-test needs if it looks once, on the one guard that varies most."""
    for power in (0.5, 0.95):
        units = 4 * 0.1 * 0.9 * ((NORMAL.inv_cdf(0.95) + NORMAL.inv_cdf(power)) / MARGIN) ** 2
        spread = NORMAL.inv_cdf(1 - 0.05 / 3) * math.sqrt(0.09 / 0.95) + NORMAL.inv_cdf(power) * math.sqrt(
            0.21 + 0.09 / 19
        )
        print(
            f"Fixed size, {power:.0%} power: {units:,.0f} units at a share of 50% show an equal version safe, and "
            f"{(spread / 0.2) ** 2:.0f} canary tasks at a share of 5% show the fall to 70%."
        )
    # 1,850 visits close their window within 8,000 tasks. The variance is that of a first visit's mean score.
    users, variance = 1500 * (1 - math.exp(-1850 / 1500)), 0.075
    power = NORMAL.cdf(MARGIN / math.sqrt(4 * variance / users) - NORMAL.inv_cdf(0.95))
    print(f"Fixed size: {users:,.0f} returning users, at a share of 50% from the start, give a power of {power:.0%}.")


def main(scale: float, word: str) -> int:
    gc.set_threshold(100_000)  # each check loads thousands of rows, which would start many collections
    print_fixed_size_limits()
    missed, canary_tasks = [], {}
    for name, (scenario, count, holds) in ROWS.items():
        if word not in name:
            continue
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
            patch.setenv("CHECKREIN_HOME", folder)
            sim = fast_simulation(patch)
            ends = [scenario(sim) for _ in range(math.ceil(count * scale))]
        promoted, rolled_back = (round(ended(ends, state) * len(ends)) for state in ("promoted", "rolled_back"))
        print(
            f"{name}: of {len(ends)}, {promoted} promoted and {rolled_back} rolled back. The medians are "
            f"{median_units(ends):,.0f} units to promotion, and {median_canary_tasks(ends):,g} canary tasks.",
            flush=True,
        )
        missed += [] if holds(ends) else [name]
        canary_tasks[name] = median_canary_tasks(ends)
    if canary_tasks.get(FALL, 0) > canary_tasks.get(FALL_WITH_NO_RAMP, math.inf):  # both rows have the same traffic
        missed.append(FALL)
    if missed:
        print(f"These missed their target: {'; '.join(missed)}.", file=sys.stderr)
    return bool(missed)


if __name__ == "__main__":
    os.environ.pop("CHECKREIN_URL", None)
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 1, sys.argv[2] if sys.argv[2:] else ""))
