"""Drawing a random sample of a judge's verdicts for people to label.

`population` collects all the verdicts that a sample can be drawn from.
"""

import math
import random
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.backend import use
from ...core.errors import CheckreinError, NotFoundError
from ...versions.rubrics import MAX_GRADES, Rubric, load_rubric
from ..comparisons.pairing import Pairing
from ..runs.run import Run
from ..runs.run_log import RunLog
from ..runs.trial import Trial
from ..scorers.llm_judge import PairVerdict, text_of
from ..tables import listed
from .judge_log import JudgeLog
from .sample_log import LabelSample, SampleLog, SampleSlot

LIVE = "live"
PAIRS = "pairs"
GAINS = (-1, 1)  # the scale of a pair's verdict


@dataclass(frozen=True)
class JudgeRating:
    """A judge's rating of one answer or of one pair of answers, with the human label if there is one.

    For one answer, `judge` is the grade. For a pair, it is 1 if the candidate won, -1 if the baseline won, and 0 for a
    tie.
    """

    judge: float
    log_length: float | None = None  # for a pair, the candidate's minus the baseline's
    verdict: PairVerdict | None = None
    by_rule: bool = False  # no judge was asked, because the agent failed or a pair's answers are the same
    reason: str | None = None
    trials: tuple[Trial, ...] = ()
    human: float | None = None
    live_trace: str | None = None

    @property
    def trial(self) -> int:
        return self.trials[0].trial if self.trials else 0

    @property
    def trace_ids(self) -> list[str]:
        """The ids of the rated traces. For a pair, the baseline's comes first."""
        return [each for each in (self.live_trace, *(trial.trace_id for trial in self.trials)) if each]


Population = dict[str, dict[str, list[JudgeRating]]]  # by version, then by case; all versions have the same cases


def log_length(*lengths: float | None) -> float | None:
    """Return the measure of answer length that the test for a judge's length bias uses.

    For one answer of length `a`, that is `log(a)`. For a pair of answers of lengths `a` and `b`, it is `log(b / a)`.
    Return None if any length is None.
    """
    logs = [math.log(max(length, 1)) for length in lengths if length is not None]
    return None if len(logs) < len(lengths) else logs[-1] - sum(logs[:-1])


def runs_of(sample: LabelSample) -> list[Run]:
    """Load the runs that `sample` was drawn from.

    Raise `CheckreinError` if one of those runs has since been deleted, or replaced by a new run with the same name.
    """
    runs = []
    for name, created_ns in zip(sample.runs, sample.runs_created_ns, strict=True):
        try:
            runs.append(run := Run(*use(RunLog).load(name)))
        except NotFoundError as error:
            raise NotFoundError(
                f"The run {name!r} was deleted after the sample {sample.name!r} was drawn from it, "
                "so its answers are gone. Choose another sample, or draw a new one."
            ) from error
        if run.info.created_ns != created_ns:
            raise CheckreinError(
                f"The run {run.name!r} was replaced after the sample {sample.name!r} was drawn from it, "
                "so the labels belong to other answers. Draw a new sample."
            )
    return runs


def population(sample: LabelSample, runs: Sequence[Run]) -> Population:
    """Return all the judge's ratings that `sample` could have been drawn from, by version and then by case.

    For a sample of production traces, these are the grades given in the sample's time period. For any other sample,
    they are the judge's ratings of the answers in `runs`.
    """
    if sample.kind == "live":
        grades = use(JudgeLog).live_grades(sample.score, sample.since_ns, sample.created_ns)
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
    return {PAIRS: _pairs(sample.score, *runs)} if sample.kind == "pairs" else _grades(sample.score, runs)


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
            f"The pairs of {baseline.name} and {candidate.name} had different judges: {' and '.join(judges)}. "
            "Run `checkrein judge pairs` to completion with one of them."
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


def draw_sample(
    name: str,
    runs: Sequence[str] = (),
    *,
    score: str | None = None,
    pairs: bool = False,
    size: int = 50,
    since_ns: int = 0,
    seed: int | None = None,
) -> LabelSample:
    """Draw a random sample of `size` judged cases for people to label, and store it under `name`.

    With one run in `runs`, the cases come from that run. With two, the same cases are taken from both. With none, they
    come from graded production traces. With `pairs`, the items are the pairs of answers that `judge_runs` compared.
    `score` names the judge's score, and may be omitted if the runs have only one.
    """
    if len(runs) > 2 or len(set(runs)) < len(runs) or (pairs and len(runs) < 2):
        raise CheckreinError(
            "A sample takes one run or two different runs, and --pairs needs two. Name the baseline first."
        )
    loaded = [Run(*use(RunLog).load(run)) for run in runs]
    score = _choose_score(score, loaded, pairs)
    rubric = _rubric(score)
    sample = LabelSample(
        name=name,
        kind="pairs" if pairs else "grades" if runs else "live",
        score=score,
        runs=list(runs),
        scale=GAINS,
        criteria=rubric.criteria if rubric else None,
        seed=secrets.randbits(32) if seed is None else seed,
        created_ns=time.time_ns(),
        since_ns=since_ns,
        runs_created_ns=[run.info.created_ns for run in loaded],
    )
    rated = population(sample, loaded)
    if not all(rated.values()):
        source = f"case of {' and '.join(runs)}" if runs else "live trace in that period"
        raise CheckreinError(
            f"No {source} has a verdict by {score}, so there is nothing to label. Run the judge first."
        )
    if not pairs:
        declared = loaded[0].info.ranges.get(score) if runs else rubric.scale if rubric else None
        sample = replace(sample, scale=_scale(score, declared, rated))
    use(SampleLog).create(sample, _draw_slots(rated, size, random.Random(sample.seed)))
    return sample


def _choose_score(given: str | None, runs: list[Run], pairs: bool) -> str:
    if not runs:
        if given is None:
            raise CheckreinError("Name the runs to draw from with --run, or a score of live traces with --score.")
        return given
    if pairs:
        known = list(use(JudgeLog).pairs(runs[0].name, runs[1].name))
        advice = "Judge them first with `checkrein judge pairs`, in the same order."
    else:
        known = [name for name in runs[0].info.scores if name in runs[-1].info.scores]
        advice = "Add one with `checkrein score RUN --scorer judge:RUBRIC`."
    if given in known or (given is None and len(known) == 1):
        return given or known[0]
    names = " and ".join(run.name for run in runs)
    if not known:
        raise CheckreinError(f"There is no verdict to check on {names}. {advice}")
    raise CheckreinError(f"Say which score of {names} to check, with --score. There are: {listed(known)}.")


def _rubric(score: str) -> Rubric | None:
    """Return the built-in or registered rubric named `score`.

    Return None if there is none, as when the score came from an unregistered rubric or from another tool.
    """
    try:
        rubric = load_rubric(score)
    except CheckreinError:
        return None
    return rubric if rubric.name == score else None


def _scale(score: str, declared: tuple[float, float] | None, rated: Population) -> tuple[int, int]:
    values = {rating.judge for cases in rated.values() for ratings in cases.values() for rating in ratings}
    if scale := scale_of(values | set(declared or ())):
        return scale
    raise CheckreinError(
        f"The score {score} is not on a scale of at most {MAX_GRADES} whole grades, so a person cannot label it. "
        "Choose a judge's score."
    )


def scale_of(grades: set[float]) -> tuple[int, int] | None:
    """Infer the grading scale from the `grades` that occur, and return its `(lowest, highest)` grade.

    Return None if people could not label on that scale: if a grade is not a whole number, if the scale has only one
    grade, or if it has more than `MAX_GRADES`.
    """
    low, high = (0, 1) if grades <= {0, 1} else (min(grades), max(grades))
    return (int(low), int(high)) if 0 < high - low < MAX_GRADES and all(g == int(g) for g in grades) else None


def _draw_slots(rated: Population, size: int, rng: random.Random) -> list[SampleSlot]:
    """Draw up to `size` cases at random from `rated`, and return the items for people to label.

    Each case gives one item per version. The items of one case are next to each other in the list, so a person who
    stops partway has still labelled both versions' answers to the same cases.
    """
    cases = sorted(next(iter(rated.values())))
    slots = []
    for case in rng.sample(cases, min(size, len(cases))):
        for version in rng.sample(list(rated), len(rated)):
            rating = rng.choice(rated[version][case])
            code = "item-" + secrets.token_hex(5)
            slots.append(SampleSlot(code, version, case, rating.trial, rng.random() < 0.5, rating.by_rule))
    return slots
