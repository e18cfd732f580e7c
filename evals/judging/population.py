"""All that a judge has scored of what a sample is drawn from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.backend import use
from ...core.errors import CheckreinError
from ..comparing.pairing import Pairing
from ..run import Run
from ..run_log import RunLog
from ..trial import Trial
from .asking import PairVerdict
from .exchange import text_of
from .log import JudgeLog
from .review_log import LabelSample

LIVE = "live"
PAIRS = "pairs"


@dataclass(frozen=True)
class JudgeRating:
    """One answer's grade, or one pair's verdict as the candidate's gain."""

    judge: float
    log_length: float | None = None  # of a pair, the candidate's less the baseline's
    verdict: PairVerdict | None = None
    by_rule: bool = False  # the agent failed, or a pair's answers are the same, so no judge was asked
    reason: str | None = None
    trials: tuple[Trial, ...] = ()
    human: float | None = None
    live_trace: str | None = None

    @property
    def trial(self) -> int:
        return self.trials[0].trial if self.trials else 0

    @property
    def trace_ids(self) -> list[str]:
        """Of a pair, the baseline's first."""
        return [each for each in (self.live_trace, *(trial.trace_id for trial in self.trials)) if each]


Population = dict[str, dict[str, list[JudgeRating]]]  # by version, and then by case. Every version has the same cases.


def log_length(*lengths: float | None) -> float | None:
    """Of one answer, or of the second against the first."""
    logs = [math.log(max(length, 1)) for length in lengths if length is not None]
    return None if len(logs) < len(lengths) else logs[-1] - sum(logs[:-1])


def runs_of(review: LabelSample) -> list[Run]:
    runs = [Run(*use(RunLog).load(name)) for name in review.runs]
    for run, created_ns in zip(runs, review.runs_created_ns, strict=True):
        if run.info.created_ns != created_ns:
            raise CheckreinError(
                f"The run {run.name!r} was made anew after the sample {review.name!r} was drawn from it, "
                "so the labels are of other answers. Draw a new sample."
            )
    return runs


def population(review: LabelSample, runs: Sequence[Run]) -> Population:
    if review.kind == "live":
        grades = use(JudgeLog).live_grades(review.score, review.since_ns, review.created_ns)
        return {
            LIVE: {
                grade.trace_id: [
                    JudgeRating(
                        grade.value, log_length(grade.length), by_rule=grade.length is None, live_trace=grade.trace_id
                    )
                ]
                for grade in grades
                if grade.value is not None
            }
        }
    return {PAIRS: _pairs(review.score, *runs)} if review.kind == "pairs" else _grades(review.score, runs)


def _grades(score: str, runs: Sequence[Run]) -> Population:
    def ratings(trials: list[Trial]) -> list[JudgeRating]:
        return [
            JudgeRating(value, _lengths(trial), None, trial.outcome == "failed", trial.reasons.get(score), (trial,))
            for trial in trials
            if (value := trial.score(score)) is not None
        ]

    rated = {run.name: {case: ratings(trials) for case, trials in run.cases.items()} for run in runs}
    same = [pair.case for pair in Pairing(runs[0], runs[-1]).pairs]
    shared = [case for case in same if all(cases.get(case) for cases in rated.values())]
    return {version: {case: cases[case] for case in shared} for version, cases in rated.items()}


def _pairs(rubric: str, baseline: Run, candidate: Run) -> dict[str, list[JudgeRating]]:
    rated, pairs = {}, use(JudgeLog).pairs(baseline.name, candidate.name).get(rubric, [])
    if len(judges := sorted({pair.judge for pair in pairs if pair.verdict.winner and pair.verdict.asked})) > 1:
        raise CheckreinError(
            f"The pairs of {baseline.name} and {candidate.name} were judged in part by each of {' and '.join(judges)}. "
            "Run `checkrein judge pairs` to its end with one of them."
        )
    for pair in pairs:
        if (gain := pair.verdict.gain) is not None:
            sides = zip((baseline, candidate), pair.trials, strict=True)
            trials = tuple(next(t for t in run.cases[pair.case] if t.trial == number) for run, number in sides)
            reason = pair.verdict.reasons[0]
            rated[pair.case] = [
                JudgeRating(gain, _lengths(*trials), pair.verdict, not pair.verdict.asked, reason, trials)
            ]
    return rated


def _lengths(*trials: Trial) -> float | None:
    return log_length(*(None if trial.output is None else len(text_of(trial.output)) for trial in trials))
