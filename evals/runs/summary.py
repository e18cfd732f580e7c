"""One run's results in a few numbers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from ..statistics.estimates import mean
from ..statistics.pass_fail import pass_at_k, pass_hat_k, pass_rate_interval
from .trial import CostNote, Trial


@dataclass(frozen=True)
class ScoreSummary:
    mean: float | None  # of the cases' means, so that cases weigh the same
    low: float | None
    high: float | None
    missing: int  # trials
    pass_hat_k: list[float] | None = None  # from k = 1, for a score of 0s and 1s
    pass_at_k: list[float] | None = None


@dataclass(frozen=True)
class CostSummary:
    total_usd: float | None  # of the trials whose cost is known
    per_trial_usd: float | None
    unknown_trials: int
    notes: list[CostNote]


def summarize_score(
    trials_by_case: Mapping[str, list[Trial]], name: str, declared: tuple[float, float] | None
) -> ScoreSummary:
    scored = ([v for trial in trials if (v := trial.score(name)) is not None] for trials in trials_by_case.values())
    cases = [values for values in scored if values]
    missing = sum(map(len, trials_by_case.values())) - sum(map(len, cases))
    if not cases:
        return ScoreSummary(None, None, None, missing)
    means = [fmean(values) for values in cases]
    values = [value for values in cases for value in values]
    limits = score_limits(values, declared)
    if not is_pass_fail(values, limits):
        return ScoreSummary(fmean(means), *_interval(means, limits), missing)
    # Where every case always passes or always fails, repeats add nothing, and the t interval could be a point.
    low, high = pass_rate_interval(int(sum(means)), len(means)) if set(means) <= {0, 1} else _interval(means, limits)
    counts = [(len(values), int(sum(values))) for values in cases]
    sizes = range(1, min(map(len, cases)) + 1)
    always, ever = ([fmean(rate(*case, k) for case in counts) for k in sizes] for rate in (pass_hat_k, pass_at_k))
    return ScoreSummary(fmean(means), low, high, missing, always, ever)


def score_limits(values: Iterable[float], declared: tuple[float, float] | None) -> tuple[float, float] | None:
    """A score's lowest and highest possible value: as declared, or 0 and 1 if it takes no other."""
    return declared or ((0, 1) if set(values) <= {0, 1} else None)


def is_pass_fail(values: Iterable[float], limits: tuple[float, float] | None) -> bool:
    return limits == (0, 1) and set(values) <= {0, 1}


def summarize_cost(trials: list[Trial]) -> CostSummary:
    known = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    notes = sorted({note for trial in trials for note in trial.cost_notes})
    return CostSummary(sum(known) if known else None, fmean(known) if known else None, len(trials) - len(known), notes)


def _interval(means: list[float], limits: tuple[float, float] | None) -> tuple[float | None, float | None]:
    if len(means) < 2:
        return None, None
    found = mean(means)
    if found.low < found.high:
        return (max(found.low, limits[0]), min(found.high, limits[1])) if limits else (found.low, found.high)
    if limits is None:
        return None, None
    # Cases that all agree bound only the share of others that might not, and those may have any score in the range.
    others = pass_rate_interval(0, len(means))[1]
    return means[0] - others * (means[0] - limits[0]), means[0] + others * (limits[1] - means[0])
