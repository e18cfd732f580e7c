"""Breakdowns of the primary score: by case, over k trials (pass@k and pass^k), and by the cases' metadata."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from statistics import fmean, variance

from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ..runs.run import Run
from ..runs.trial import Trial
from ..statistics.pass_fail import pass_at_k, pass_hat_k
from .pairing import Pairing
from .results import CaseChange, Metric, Slice
from .verdicts import PairedSample, Values, compute_metrics

EVERY_K_UP_TO = 5  # above this, only the largest k is reported
# A metadata key is sliced by default only if it has few values, with enough cases for each on average.
MAX_SLICE_VALUES = 20
MIN_CASES_PER_VALUE = 4
FLAKY_BELOW = 2.1  # in standard errors: a fall from 5/5 passes to 1/5 is a real change, but 4/4 to 1/4 is flaky


def case_changes(pairing: Pairing, sample: PairedSample) -> list[CaseChange]:
    """Return the cases whose mean score differs between the two runs, largest loss first.

    A case that passes only some of its repeated trials is also included, even if its mean is unchanged. It is marked as
    `flaky`.
    """

    def ranked(run: Run, case: str) -> list[Trial]:
        scored = [trial for trial in run.cases[case] if trial.score(sample.name) is not None]
        return sorted(scored, key=lambda trial: trial.score(sample.name) or 0)

    changes = []
    for (case, means), difference in zip(sample.means.items(), sample.differences, strict=True):
        if difference or (sample.pass_fail and 0 < means[0] < 1):
            before, after = ranked(pairing.baseline, case), ranked(pairing.candidate, case)
            flaky = _is_noise(*([trial.score(sample.name) or 0 for trial in side] for side in (before, after)))
            shown = (before[-1], after[0]) if difference <= 0 else (before[0], after[-1])
            changes.append(CaseChange(case, *means, float(difference), flaky, *shown))
    return sorted(changes, key=lambda change: change.difference)


def _is_noise(before: Sequence[float], after: Sequence[float]) -> bool:
    """Return whether the change in one case's score may be only random variation between its repeated trials.

    `before` and `after` are the case's scores in the two runs. The change counts as noise if their ranges overlap, and
    their means differ by less than `FLAKY_BELOW` standard errors.
    """
    if max(before) < min(after) or max(after) < min(before):
        return False
    spread = math.sqrt(variance([*before, *after]) * (1 / len(before) + 1 / len(after)))
    return abs(fmean(after) - fmean(before)) < FLAKY_BELOW * spread


def tries(sample: PairedSample) -> list[Metric]:
    """Compare the two runs on pass@k (at least one of k trials passes) and pass^k (all k trials pass).

    k goes from 2 up to the smallest number of scored trials that any compared case has in either run. Above
    `EVERY_K_UP_TO`, only the largest k is included. The list is empty unless the score is pass/fail.
    """
    scored = {case: [[v for v in side if v is not None] for side in sample.trials[case]] for case in sample.means}
    most = min((len(side) for sides in scored.values() for side in sides), default=0) if sample.pass_fail else 0

    def over(name: str, rate: Callable[[int, int, int], float], k: int) -> PairedSample:
        def chance(values: list[float]) -> Values:
            return [rate(len(values), int(sum(values)), k)]

        return replace(sample, name=name, trials={case: (chance(a), chance(b)) for case, (a, b) in scored.items()})

    sizes = [k for k in range(2, most + 1) if k <= EVERY_K_UP_TO or k == most]
    samples = [over(f"pass{sign}{k}", rate, k) for k in sizes for sign, rate in (("@", pass_at_k), ("^", pass_hat_k))]
    return [metric for metric, _ in compute_metrics(samples)]


def slices(pairing: Pairing, sample: PairedSample, keys: Sequence[str]) -> list[Slice]:
    """Group the cases by their value of each metadata key in `keys`, and compare the runs within each group.

    Return one `Slice` per group. Within each key, the largest loss comes first. If `keys` is empty, use every metadata
    key that most cases have and that has only a few distinct values.
    """
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for case in sample.means:
        # An imported run's metadata may describe a trial or the run. Use only values that all the case's trials share.
        first, *others = [t.metadata for run in (pairing.baseline, pairing.candidate) for t in run.cases[case]]
        for key, value in (others[-1] | first).items():
            if value is not None and all(other.get(key, value) == value for other in others):
                groups[key][to_text(value)].append(case)
    asked = slice_keys(keys, groups) if sample.means else []
    chosen = dict.fromkeys(asked) or [
        key for key, values in groups.items() if _is_worth_slicing(values, len(sample.means))
    ]
    found = ([_slice(sample, key, *group) for group in groups[key].items()] for key in chosen)
    return [each for of_key in found for each in sorted(of_key, key=lambda each: (each.difference, each.value))]


def slice_keys(keys: Sequence[str], available: Collection[str]) -> list[str]:
    """Check the metadata `keys` that the user asked to slice by, and return their names as they appear in `available`.

    A key may have the prefix "meta.", so "meta.topic" gives "topic". Raise `CheckreinError` for a key that is not in
    `available`.
    """
    asked = [key if key in available else key.removeprefix("meta.") for key in keys]
    if unknown := [key for key in asked if key not in available]:
        raise CheckreinError(
            f"The cases have no metadata {unknown[0]!r} to slice by. They have: {', '.join(available) or 'none'}."
        )
    return asked


def _is_worth_slicing(values: dict[str, list[str]], cases: int) -> bool:
    covered = sum(map(len, values.values()))
    return 2 <= len(values) <= min(MAX_SLICE_VALUES, covered / MIN_CASES_PER_VALUE) and covered > cases / 2


def _slice(sample: PairedSample, key: str, value: str, cases: list[str]) -> Slice:
    part = replace(sample, trials={case: sample.trials[case] for case in cases})
    estimate = part.estimate() if part.enough else None
    low, high = part.shown_interval(estimate) if estimate and estimate.low < estimate.high else (None, None)
    return Slice(key, value, cases, part.level(0) or 0, part.level(1) or 0, float(part.differences.mean()), low, high)
