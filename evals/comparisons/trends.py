"""Detecting clear changes in production's failure rate and pass rates from one period to the next."""

from dataclasses import dataclass

from ...tracing.queries.records import TaskStats
from ..statistics.pass_fail import pass_rate_interval


@dataclass(frozen=True)
class RateChange:
    """A rate that changed between two periods."""

    score: str | None  # None stands for the share of tasks that failed
    before: float
    now: float

    @property
    def worse(self) -> bool:
        return (self.now > self.before) == (self.score is None)


def clear_trends(now: TaskStats, before: TaskStats) -> list[RateChange]:
    """Return the rates that clearly changed from the period `before` to the period `now`.

    The rates are the share of tasks that failed, and the pass rate of each pass/fail score. A change is clear if the
    two periods' 95% Clopper-Pearson intervals do not overlap. That is stricter than a significance test on purpose:
    people look at the dashboard often, and each look is another chance of a false alarm.
    """
    counts: dict[str | None, list[tuple[int, int]]] = {None: [(f.failed, f.finished) for f in (before, now)]}
    for name, score in now.scores.items():
        if (earlier := before.scores.get(name)) and earlier.pass_fail and score.pass_fail:
            counts[name] = [(round(s.mean * s.tasks), s.tasks) for s in (earlier, score)]
    return [
        RateChange(name, *(hits / n for hits, n in pair))
        for name, pair in counts.items()
        if _intervals_are_disjoint(pair)
    ]


def _intervals_are_disjoint(counts: list[tuple[int, int]]) -> bool:
    lows, highs = zip(*(pass_rate_interval(hits, n) for hits, n in counts), strict=True)
    return bool(max(lows) > min(highs))
