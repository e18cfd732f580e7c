"""Summary statistics of one run's scores and cost. This module imports SciPy."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from ..statistics.early_stopping import SHARE_OF_ERROR, Sampling, betting_mean, t_sequence
from ..statistics.estimates import ALPHA, mean
from ..statistics.pass_fail import pass_at_k, pass_hat_k, pass_rate_interval
from .trial import CostNote, Trial


@dataclass(frozen=True)
class ScoreSummary:
    """One score's statistics over a run.

    Attributes:
        mean: The mean of the cases' means, so that every case has the same weight. None if no trial has the score.
        low: The lower end of the mean's 95% confidence interval, or None if there is too little data for one.
        high: The upper end of that interval.
        missing: The number of trials that lack the score.
        pass_hat_k: The chance that all k trials of a case pass, for k = 1, 2 and so on. None unless the score is
            pass/fail.
        pass_at_k: The chance that at least one of k trials passes, in the same form.
    """

    mean: float | None
    low: float | None
    high: float | None
    missing: int
    pass_hat_k: list[float] | None = None
    pass_at_k: list[float] | None = None


@dataclass(frozen=True)
class CostSummary:
    total_usd: float | None  # over the trials whose cost is known, except reused ones
    per_trial_usd: float | None  # includes reused trials
    unknown_trials: int
    notes: list[CostNote]
    reused_usd: float = 0.0  # what earlier runs paid for the reused trials


def summarize_score(
    trials_by_case: Mapping[str, list[Trial]],
    name: str,
    declared: tuple[float, float] | None,
    sampling: Sampling = "fixed",
) -> ScoreSummary:
    """Summarize the score `name`, whose declared range, if any, is `declared`."""
    scored = ([v for trial in trials if (v := trial.score(name)) is not None] for trials in trials_by_case.values())
    cases = [values for values in scored if values]
    missing = sum(map(len, trials_by_case.values())) - sum(map(len, cases))
    if not cases:
        return ScoreSummary(None, None, None, missing)
    means = [fmean(values) for values in cases]
    values = [value for values in cases for value in values]
    limits = score_limits(values, declared)
    low, high = mean_interval(means, limits, sampling, is_pass_fail(values, limits))
    if not is_pass_fail(values, limits):
        return ScoreSummary(fmean(means), low, high, missing)
    counts = [(len(values), int(sum(values))) for values in cases]
    sizes = range(1, min(map(len, cases)) + 1)
    always, ever = ([fmean(rate(*case, k) for case in counts) for k in sizes] for rate in (pass_hat_k, pass_at_k))
    return ScoreSummary(fmean(means), low, high, missing, always, ever)


def score_limits(values: Iterable[float], declared: tuple[float, float] | None) -> tuple[float, float] | None:
    """Return a score's `(lowest, highest)` possible values, or None if they are unknown.

    The `declared` range is used if there is one. Otherwise, if all the `values` are 0 or 1, the range is taken to be 0
    to 1.
    """
    return declared or ((0, 1) if set(values) <= {0, 1} else None)


def is_pass_fail(values: Iterable[float], limits: tuple[float, float] | None) -> bool:
    return limits == (0, 1) and set(values) <= {0, 1}


def summarize_cost(trials: list[Trial]) -> CostSummary:
    known = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    notes = sorted({note for trial in trials for note in trial.cost_notes})
    if not known:
        return CostSummary(None, None, len(trials), notes)
    paid, reused = (sum(t.cost_usd or 0 for t in trials if bool(t.reused_from) == old) for old in (False, True))
    return CostSummary(paid, fmean(known), len(trials) - len(known), notes, reused)


def mean_interval(
    means: list[float], limits: tuple[float, float] | None, sampling: Sampling, pass_fail: bool = False
) -> tuple[float | None, float | None]:
    """Return the 95% confidence interval `(low, high)` of a run's mean score. `means` has each case's mean score.

    The interval stays within `limits`, the score's range, if that is known. Return `(None, None)` if the data gives no
    interval.
    """
    alpha = ALPHA if sampling == "fixed" else ALPHA * SHARE_OF_ERROR
    if sampling == "stopped" and limits:
        found = betting_mean(means, limits, alpha)
        return found.low, found.high
    if pass_fail and set(means) <= {0, 1}:  # the t interval could have zero width, so use Clopper-Pearson
        return pass_rate_interval(int(sum(means)), len(means), alpha)
    if len(means) < 2:
        return None, None
    found = t_sequence(mean(means, alpha), len(means), alpha) if sampling == "stopped" else mean(means, alpha)
    if found.low < found.high < math.inf:
        return (max(found.low, limits[0]), min(found.high, limits[1])) if limits else (found.low, found.high)
    if limits is None:
        return None, None
    # All cases have the same score. Bound the share of unseen cases that differ, and allow those any score in range.
    others = pass_rate_interval(0, len(means), alpha)[1]
    return means[0] - others * (means[0] - limits[0]), means[0] + others * (limits[1] - means[0])
