"""Drawing a random sample for people to label."""

import random
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from ...core.backend import use
from ...core.errors import CheckreinError
from ...harness.prompts.rubric import MOST_GRADES, Rubric, rubric_named
from ..run import Run
from ..run_log import RunLog
from ..tables import listed
from .log import JudgeLog
from .population import Population, population
from .review_log import LabelSample, SampleLog, SampleSlot

GAINS = (-1, 1)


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
    """Store a random sample of `size` judged cases: of one run, of two runs alike, or with no run of live traces.

    With `pairs` it is of the pairs that `judge_runs` judged. `score` may be left out where there is only one.
    """
    if len(runs) > 2 or len(set(runs)) < len(runs) or (pairs and len(runs) < 2):
        raise CheckreinError("A sample is of one run or of two, and of pairs only with two. Name the baseline first.")
    loaded = [Run(*use(RunLog).load(run)) for run in runs]
    score = _score(score, loaded, pairs)
    rubric = _rubric(score)
    review = LabelSample(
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
    rated = population(review, loaded)
    if not all(rated.values()):
        source = f"case of {' and '.join(runs)}" if runs else "live trace of that time"
        raise CheckreinError(
            f"No {source} has a verdict by {score}, so there is nothing to label. Run the judge first."
        )
    if not pairs:
        declared = loaded[0].info.ranges.get(score) if runs else rubric.scale if rubric else None
        review = replace(review, scale=_scale(score, declared, rated))
    use(SampleLog).create(review, _slots(rated, size, random.Random(review.seed)))
    return review


def _score(given: str | None, runs: list[Run], pairs: bool) -> str:
    if not runs:
        if given is None:
            raise CheckreinError("Name the runs to draw from with --run, or a score of live traces with --score.")
        return given
    if pairs:
        known = list(use(JudgeLog).pairs(runs[0].name, runs[1].name))
        mend = "Judge them first with `checkrein judge pairs`, in the same order."
    else:
        known = [name for name in runs[0].info.scores if name in runs[-1].info.scores]
        mend = "Add one with `checkrein score RUN --scorer judge:RUBRIC`."
    if given in known or (given is None and len(known) == 1):
        return given or known[0]
    names = " and ".join(run.name for run in runs)
    if not known:
        raise CheckreinError(f"There is no verdict to check on {names}. {mend}")
    raise CheckreinError(f"Say which score of {names} to check, with --score. There are: {listed(known)}.")


def _rubric(score: str) -> Rubric | None:
    """A score that came from a draft or from another tool has none."""
    try:
        rubric = rubric_named(score)
    except CheckreinError:
        return None
    return rubric if rubric.name == score else None


def _scale(score: str, declared: tuple[float, float] | None, rated: Population) -> tuple[int, int]:
    values = {rating.judge for cases in rated.values() for ratings in cases.values() for rating in ratings}
    if scale := scale_of(values | set(declared or ())):
        return scale
    raise CheckreinError(
        f"The score {score} is not in whole grades, at most {MOST_GRADES} of them, so a person cannot give it. "
        "Check a judge's score."
    )


def scale_of(grades: set[float]) -> tuple[int, int] | None:
    """The worst and the best of whole grades, if they are few enough for a person to choose from."""
    low, high = (0, 1) if grades <= {0, 1} else (min(grades), max(grades))
    return (int(low), int(high)) if 0 < high - low < MOST_GRADES and all(g == int(g) for g in grades) else None


def _slots(rated: Population, size: int, draws: random.Random) -> list[SampleSlot]:
    """A case's versions lie together, so that a sample labelled in part still holds whole cases."""
    cases = sorted(next(iter(rated.values())))
    slots = []
    for case in draws.sample(cases, min(size, len(cases))):
        for version in draws.sample(list(rated), len(rated)):
            rating = draws.choice(rated[version][case])
            code = "item-" + secrets.token_hex(5)
            slots.append(SampleSlot(code, version, case, rating.trial, draws.random() < 0.5, rating.by_rule))
    return slots
