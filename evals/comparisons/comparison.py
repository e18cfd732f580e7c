"""`compare` and `assert_gate`: compare runs case by case, and check the result against a gate."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from ...core.errors import CheckreinError
from ..reports.blocks import Report
from ..reports.reported import Reported
from ..runs.run import Run, RunRef, load_run
from .fairness import (
    explain_scoring_mismatch,
    is_scored_alike,
    score_command,
    scorer_ref,
    unlike_users,
    untested_change,
    with_scorer_versions,
)
from .gates import Gate, GateRules
from .pairing import Pairing
from .report import PAGE, comparison_report, headline
from .results import MAX_MISSING, ComparisonResult, Metric

if TYPE_CHECKING:
    import pandas as pd

    from .verdicts import PairedSample


@dataclass(frozen=True, repr=False)
class Comparison(ComparisonResult, Reported):
    """The result of comparing a candidate run with a baseline. Printing it shows the report.

    Attributes:
        verdict: "better", "worse", "equivalent" or "inconclusive", for the candidate on the primary score.
        cases: The number of cases that have the primary score in both runs.
        metrics: A `Metric` for the primary score, then for each other shared score, cost and latency.
        tries: A `Metric` for pass@k and for pass^k, if the primary score is pass/fail and has repeats.
        slices: The primary score broken down by the cases' metadata.
        improved: The ids of the cases whose primary score rose, excluding flaky cases.
        regressed: The ids of the cases whose primary score fell, excluding flaky cases.
        flaky: The ids of the cases whose score varies so much between repeats that the change may be noise.
        skipped: The ids of the cases that did not run because a run stopped early. They do not count as missing.
    """

    _sample: PairedSample

    @property
    def paired(self) -> Mapping[str, tuple[float, float]]:
        """The mean primary score of each compared case, as `(baseline, candidate)`."""
        return self._sample.means

    @cached_property
    def tries(self) -> list[Metric]:
        """The comparison of the two runs on pass@k (at least one of k trials passes) and pass^k (all k pass).

        There is a `Metric` for each, starting at k = 2. The list is empty unless the primary score is pass/fail and
        every case has repeated trials.
        """
        from .breakdowns import tries

        return tries(self._sample)

    def gate(
        self,
        max_missing: float = MAX_MISSING,
        *,
        floors: Mapping[str, float] | None = None,
        max_cost_ratio: float | None = None,
        max_latency_ratio: float | None = None,
    ) -> Gate:
        """Decide whether the candidate may be released.

        Args:
            max_missing: The largest share of results that may be missing. Above it, the gate is undecided.
            floors: The lowest acceptable mean of the candidate's scores, by score name.
            max_cost_ratio: The highest acceptable ratio of the candidate's cost to the baseline's, such as 1.1.
            max_latency_ratio: The highest acceptable ratio of the candidate's latency to the baseline's.

        Returns:
            A `Gate`, whose `outcome` is "pass", "fail" or "undecided".

        Raises:
            CheckreinError: If a limit is out of range, or a floor names a score that the candidate lacks.
        """
        return GateRules(max_missing, floors or {}, max_cost_ratio, max_latency_ratio).gate(self)

    def to_dict(self) -> dict[str, Any]:
        """Convert the comparison to plain data.

        Returns:
            The object that `checkrein compare --json` prints.
        """
        return {
            "baseline": self.baseline.name,
            "candidate": self.candidate.name,
            "summary": headline(self),
            "verdict": self.verdict,
            "fragile": self.metrics[0].fragile,
            "cases": self.cases,
            "improved": self.improved,
            "regressed": self.regressed,
            "flaky": self.flaky,
            "metrics": [metric.to_dict() for metric in self.metrics],
            "tries": [metric.to_dict() for metric in self.tries],
            "slices": [vars(each) | {"exploratory": True} for each in self.slices],
            "cost_notes": {"baseline": self.baseline.cost.notes, "candidate": self.candidate.cost.notes},
            "left_out": dict(vars(self.left_out)),
            "scored_differently": self.scored_differently,
            "missing_share": self.missing_share,
            "sampling": self.sampling,
            "skipped_cases": len(self.skipped),
            "reused": {"baseline": _reused(self.baseline), "candidate": _reused(self.candidate)},
            "margin": self.margin,
            "plan": dict(vars(self.plan)) if self.plan else None,
        }

    def to_pandas(self) -> pd.DataFrame:
        """Convert the metrics to a table.

        Returns:
            A DataFrame with one row per metric.
        """
        import pandas as pd

        return pd.DataFrame([metric.to_dict() for metric in self.metrics])

    def report(self) -> Report:
        return comparison_report(self, self.tries)

    def full_report(self) -> Report:
        return comparison_report(self, self.tries, PAGE)


@overload
def compare(
    baseline: RunRef,
    candidate: RunRef,
    /,
    *,
    margin: float | None = None,
    score: str | None = None,
    slices: str | Sequence[str] = (),
) -> Comparison: ...
@overload
def compare(
    baseline: RunRef,
    first: RunRef,
    second: RunRef,
    /,
    *more: RunRef,
    margin: float | None = None,
    score: str | None = None,
    slices: str | Sequence[str] = (),
) -> list[Comparison]: ...
def compare(
    baseline: RunRef,
    /,
    *candidates: RunRef,
    margin: float | None = None,
    score: str | None = None,
    slices: str | Sequence[str] = (),
) -> Comparison | list[Comparison]:
    """Compare one or more candidate runs with a baseline, on the cases that they share.

    Args:
        baseline: The run to compare against: a `Run`, a run's name, or the path of a saved run.
        *candidates: The runs to compare with the baseline, in the same forms.
        margin: The largest loss in the primary score that is acceptable, such as 0.05 for five points of a pass rate.
            The verdict can be "equivalent" only if this is given.
        score: The primary score, which decides the verdict. Defaults to the baseline's first score.
        slices: The metadata keys to break the primary score down by. Defaults to every key that sorts most cases into a
            few groups.

    Returns:
        A `Comparison` for one candidate, or a list of them for several. With several, the p-values are adjusted for
            multiple comparisons.

    Raises:
        CheckreinError: If a run is not found, the primary score is absent from a run or was scored differently, a
            version's model or parameters reached no model call, or `margin` or `slices` is invalid.
    """
    comparisons = compare_each(
        baseline, list(candidates), margin, score, [slices] if isinstance(slices, str) else slices
    )
    return comparisons if len(comparisons) > 1 else comparisons[0]


def compare_each(
    baseline: RunRef,
    candidates: list[RunRef],
    margin: float | None = None,
    score: str | None = None,
    keys: Sequence[str] = (),
) -> list[Comparison]:
    """Compare each candidate with the baseline, as `compare` does, and always return a list.

    Holm's correction for multiple tests is applied twice: once across the primary scores of all candidates, and
    separately across all their other metrics.
    """
    if not candidates:
        raise CheckreinError("There is no candidate to compare with the baseline. Give at least two runs.")
    base, runs = load_run(baseline), list(map(load_run, candidates))
    for run in runs:
        base = with_scorer_versions(base, run.info)
    pairings = [Pairing(base, with_scorer_versions(run, base.info)) for run in runs]
    for other in (pairing.candidate.info for pairing in pairings):
        untested = untested_change(other, base.info) or untested_change(base.info, other)
        if reason := untested or unlike_users(base.info.simulated_user, other.simulated_user):
            raise CheckreinError(f"{other.name} cannot be compared with {base.name}. {reason}")
    primary = score or next(iter(base.info.scores), "")
    others = [[name for name in _shared_scores(pairing, primary) if name != primary] for pairing in pairings]

    from .breakdowns import case_changes, slices
    from .verdicts import compute_metrics, cost_and_latency_samples, plan_sample_size, score_sample

    samples = [score_sample(pairing, primary) for pairing in pairings]
    check_margin(margin, primary, samples[0].limits)
    secondary = [
        [*(score_sample(pairing, name) for name in names), *cost_and_latency_samples(pairing)]
        for pairing, names in zip(pairings, others, strict=True)
    ]
    secondary_metrics = (metric for metric, _ in compute_metrics([sample for group in secondary for sample in group]))
    comparisons = []
    for index, (metric, gate) in enumerate(compute_metrics(samples, margin)):
        pairing, sample = pairings[index], samples[index]
        is_inconclusive = metric.verdict == "inconclusive" or gate in ("margin_open", "rare_failures")
        changes = case_changes(pairing, sample)
        comparisons.append(
            Comparison(
                baseline=base,
                candidate=pairing.candidate,
                metrics=[metric, *(next(secondary_metrics) for _ in secondary[index])],
                changes=[change for change in changes if not change.flaky],
                flaky_changes=[change for change in changes if change.flaky],
                slices=slices(pairing, sample, keys),
                left_out=pairing.left_out(primary),
                missing_share=pairing.missing_share(primary),
                margin=margin,
                plan=plan_sample_size(sample, margin, len(candidates)) if is_inconclusive else None,
                gate_reason=gate,
                sampling=pairing.sampling,
                skipped=pairing.skipped,
                _sample=sample,
            )
        )
    return comparisons


def compare_for_gate(
    baseline: Run, candidate: Run, score: str, margin: float | None, candidates: int, with_ratios: bool
) -> ComparisonResult:
    """Compare two runs quickly, computing only what a verdict or a gate needs.

    `candidates` is the number of candidates that are compared with this baseline, and the test is corrected for that
    number. With `with_ratios`, cost and latency are compared too.
    """
    from .verdicts import compute_metrics, cost_and_latency_samples, score_sample

    pairing = Pairing(baseline, candidate)
    [(metric, reason)] = compute_metrics([score_sample(pairing, score)], margin, others=candidates - 1)
    ratios = compute_metrics(cost_and_latency_samples(pairing)) if with_ratios else []
    return ComparisonResult(
        baseline=baseline,
        candidate=candidate,
        metrics=[metric, *(ratio for ratio, _ in ratios)],
        changes=[],
        flaky_changes=[],
        slices=[],
        left_out=pairing.left_out(score),
        missing_share=pairing.missing_share(score),
        margin=margin,
        plan=None,
        gate_reason=reason,
        sampling=pairing.sampling,
        skipped=pairing.skipped,
    )


def _reused(run: Run) -> dict[str, Any] | None:
    """Describe the run's reused trials for JSON output, or return None if it has none."""
    if not (reused := [trial for trial in run.trials if trial.reused_from]):
        return None
    sources = list(dict.fromkeys(trial.reused_from for trial in reused))
    return {"trials": len(reused), "runs": sources, "oldest_ns": min(trial.reused_ns or 0 for trial in reused)}


def _shared_scores(pairing: Pairing, primary: str) -> list[str]:
    """Return the names of the scores that both runs have, and that the same scorer produced in both.

    Raise `CheckreinError` if the primary score, `primary`, is not one of them.
    """
    old, new = runs = pairing.baseline, pairing.candidate
    shared = [name for name in old.info.scores if name in new.info.scores]
    if primary not in shared:
        available = " and ".join(f"{run.name!r} has {', '.join(map(repr, run.info.scores)) or 'none'}" for run in runs)
        cause = f"The score {primary!r} is not in both runs" if shared else "The runs have no score in common"
        newest = next(iter(new.info.scores), "")
        command = score_command(old, scorer_ref(new.info, newest))
        advice = "Choose one that both have with --score." if shared else f"Run `{command}`, and add --score {newest}."
        raise CheckreinError(f"{cause}: {available}. {advice}")
    if not is_scored_alike(primary, old.info, new.info):
        raise CheckreinError(f"There is no verdict. {explain_scoring_mismatch(primary, old, new)}")
    return [name for name in shared if is_scored_alike(name, old.info, new.info)]


def check_margin(margin: float | None, score: str, limits: tuple[float, float] | None) -> None:
    """Raise `CheckreinError` unless the margin is positive and smaller than the score's range."""
    width = limits[1] - limits[0] if limits else math.inf
    if margin is not None and not 1e-6 <= margin < width:
        allowed = f"between 0 and {width:g}, the range of {score!r}" if limits else "a number above 0"
        raise CheckreinError(f"The margin {margin:g} must be {allowed}. For five points of a pass rate, give 0.05.")


def assert_gate(
    result: Comparison | Run | Sequence[Comparison | Run],
    *,
    max_missing: float = MAX_MISSING,
    floors: Mapping[str, float] | None = None,
    max_cost_ratio: float | None = None,
    max_latency_ratio: float | None = None,
) -> None:
    """Fail a test unless the result passes the gate, as `--gate` does on the command line.

    Args:
        result: A `Comparison`, a `Run`, or a list of them. A `Run` can only be checked against `floors`.
        max_missing: The largest share of results that may be missing.
        floors: The lowest acceptable mean of the candidate's scores, by score name.
        max_cost_ratio: The highest acceptable ratio of the candidate's cost to the baseline's, such as 1.1.
        max_latency_ratio: The highest acceptable ratio of the candidate's latency to the baseline's.

    Raises:
        AssertionError: If a gate fails or is undecided. The message contains the report.
        CheckreinError: If `result` is empty, a limit or floor is invalid, or a `Run` is given with no floor or with a
            ratio.
    """
    __tracebackhide__ = True
    rules = GateRules(max_missing, floors or {}, max_cost_ratio, max_latency_ratio)
    gated = [(each, rules.gate(each)) for each in (result if isinstance(result, Sequence) else [result])]
    if not gated:
        raise CheckreinError("There is nothing for the gate to check. Give a comparison or a run.")
    if reports := [f"{gate!r}\n\n{each!r}" for each, gate in gated if gate.outcome != "pass"]:
        raise AssertionError("\n\n".join(reports))
