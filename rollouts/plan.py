"""A rollout's plan, and the thresholds that all rollouts share.

The plan is fixed before the first result is seen, which the statistical tests require.
"""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..core.errors import CheckreinError
from ..harness.replays.firewall import parse_host
from ..versions.arms import Mode

FAILURES, LATENCY, COST = "failures", "latency", "cost"  # the names of the built-in guards
MAX_SECONDS = 366 * 86_400

# Thresholds that are the same in every rollout.
EVIDENCE_NEEDED = 20  # the e-value that decides a test, for a 5% chance of a false finding
MAX_UNKNOWN_SHARE = 0.05  # a guard is "unknown" if more of an arm's units than this cannot be measured
TASKS_TO_INSPECT = 25  # per arm, to see which settings are used; an agent may use them in only some of its tasks
SLOW_TOLERANCE, SLOW_MARGIN = 0.025, 0.05  # as shares of tasks
COST_TOLERANCE, COST_MARGIN = 0.10, 0.25  # as shares of the baseline's mean cost
FREE_MARGIN = 0.05  # the share of tasks that may have a cost, where the baseline's tasks are free


@dataclass(frozen=True)
class GuardedScore:
    """A score that a rollout monitors for harm, with its worst and best possible values.

    For a score where lower is better, `worst` is greater than `best`.
    """

    name: str
    worst: float = 0
    best: float = 1

    def __post_init__(self) -> None:
        if self.name in ("", FAILURES, LATENCY, COST):
            raise CheckreinError(
                f"--metric {self.name!r} cannot be a score's name. Failures, latency and cost have built-in guards."
            )
        if not 0 < abs(self.best - self.worst) < math.inf:
            raise CheckreinError(
                f"The score {self.name} needs a range with two different ends, such as {self.name}=1..5."
            )

    @property
    def measure(self) -> str:
        """The description of the score's loss, as stored in `GuardEvidence.measure`."""
        return f"{self.name} below its best"

    @property
    def out_of_range_advice(self) -> str:
        """The advice to show when scores fall outside the declared range.

        It is the end of a sentence. The caller adds the subject, such as "12 of 40 pairs".
        """
        return (
            f"have a score outside {self.worst:g}..{self.best:g}. "
            f"Start again and give its range: --metric {self.name}=WORST..BEST"
        )

    def loss(self, scores: Mapping[str, float | None]) -> float | None:
        """Look this score up in `scores`, and convert it to a loss: 0 for the best value, and 1 for the worst.

        Return None if the score is missing.
        """
        value = scores.get(self.name)
        return None if value is None else min(max((self.best - value) / (self.best - self.worst), 0), 1)

    def is_out_of_range(self, scores: Mapping[str, float | None]) -> bool:
        value = scores.get(self.name)
        return value is not None and not min(self.worst, self.best) <= value <= max(self.worst, self.best)

    @classmethod
    def parse(cls, text: str) -> "GuardedScore":
        """Parse a `--metric` value: `resolved`, or `rating=1..5` with the worst value first."""
        name, has_range, ends = text.partition("=")
        if not has_range:
            return cls(name.strip())
        if not (numbers := re.fullmatch(r"(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)", ends.strip())):
            raise CheckreinError(f"--metric {text!r} has no range. Write NAME=WORST..BEST, such as rating=1..5.")
        return cls(name.strip(), float(numbers[1]), float(numbers[2]))


@dataclass(frozen=True)
class RolloutPlan:
    """The settings of one rollout. Validation errors name the flags of `checkrein rollout start`.

    Attributes:
        mode: Whether the candidate answers users ("canary") or only repeats their tasks ("shadow"), or whether
            something else splits the traffic ("watch").
        shares: The shares of users that a canary ramps through. For a watch, this holds only the candidate's share at
            the start, and is empty if no share was given.
        sample: The share of tasks that a shadow repeats.
        pairs: The number of pairs at which a shadow ends.
        env: If set, only tasks of this environment take part.
        metrics: The scores to guard, besides failures, latency and cost.
        margin: The most harm that is accepted, as a share of tasks or of a score's range.
        window_seconds: How long to wait for a user's tasks and scores. Also the minimum time at each share.
        ramp_after: How many of the candidate's units must be tested before the first share rises. At each later share,
            three times this number are needed. If None, a share rises once gross harm is ruled out.
        slo_seconds: The duration above which a task is slow. By default, about the baseline's 95th percentile.
        skip: The built-in guards to leave out.
        max_usd: The rollout ends once the candidate's tasks have cost this many dollars.
        max_seconds: The time after which an undecided rollout ends.
        manual: Whether promotion waits for a person.
        allow_hosts: The hosts that a shadow may connect to.
    """

    mode: Mode = "canary"
    shares: list[float] = field(default_factory=lambda: [0.05, 0.25, 0.5])
    sample: float = 0.1
    pairs: int = 1000
    env: str | None = None
    metrics: list[GuardedScore] = field(default_factory=list)
    margin: float = 0.05
    window_seconds: float = 600
    ramp_after: int | None = None
    slo_seconds: float | None = None
    skip: list[str] = field(default_factory=list)
    max_usd: float | None = None
    max_seconds: float = 7 * 86_400
    manual: bool = False
    allow_hosts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for host in self.allow_hosts:
            parse_host(host)
        names = [metric.name for metric in self.metrics]
        rules = {
            "--canary takes rising percentages above 0 and below 100, such as 5,25,50. Promotion makes it 100.": (
                (bool(self.shares) or self.mode == "watch")
                and all(a < b for a, b in itertools.pairwise([0, *self.shares, 1]))
            ),
            "--sample is a share above 0 and up to 1, such as 0.1.": 0 < self.sample <= 1,
            "--pairs is a count from 1 to 10,000.": 1 <= self.pairs <= 10_000,
            "--margin is a share above 0 and below 1, such as 0.05.": 0 < self.margin < 1,
            "--window must be above 0 and shorter than --max-time.": 0 < self.window_seconds < self.max_seconds,
            "--max-time is at most a year.": self.max_seconds <= MAX_SECONDS,
            "--ramp-after is a count of at least 1.": self.ramp_after is None or self.ramp_after >= 1,
            "--slo is a time above 0, such as 8s.": self.slo_seconds is None or self.slo_seconds > 0,
            f"--skip takes {LATENCY} or {COST}.": set(self.skip) <= {LATENCY, COST},
            "--max-usd is an amount above 0.": self.max_usd is None or 0 < self.max_usd < math.inf,
            "--metric names a score twice. Name each once.": len(set(names)) == len(names),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise CheckreinError(broken[0])
