"""Applying scorers to a trial, and recording the scores in its run and on its trace."""

import dataclasses
import functools
import hashlib
import time
from collections.abc import Sequence
from typing import Any, TypeVar

from ...core.concurrency import call_nonblocking, with_shared_loop
from ...core.errors import CheckreinError, describe_exception
from ...tracing.scores import Score
from ...tracing.traces.trace import Trace
from ..datasets.dataset import Case, normalize_name
from ..runs.trial import RunInfo, Scoring, Trial
from .base import Scorer, ScoreValue

T = TypeVar("T")

SCORER_FAILED = "The scorer failed: "  # the prefix of a stored reason, which is matched against this text


async def score_trial(
    trial: Trial, scorers: Sequence[Scorer], case: Case, trace: Trace | None, deps: Any = None
) -> Trial:
    """Return the trial with its scores. A failed trial gets the worst scores, and a missing trial gets none."""
    values: dict[str, ScoreValue] = {}
    for scorer in scorers:
        if trial.outcome == "completed":
            values |= await _score_turns(scorer, trial, {"case": case, "trace": trace, "deps": deps, "trial": trial})
        else:
            values[scorer.name] = ScoreValue((scorer.range or (0.0,))[0] if trial.outcome == "failed" else None)
    reasons = {name: each.reason for name, each in values.items() if each.reason}
    return dataclasses.replace(trial, scores={name: each.value for name, each in values.items()}, reasons=reasons)


def check_cases(scorers: Sequence[Scorer], cases: Sequence[Case]) -> None:
    """Raise `CheckreinError` if a scorer needs an expected value or a column, and no case has one."""
    first = next((scorer for scorer in scorers if scorer.needs_expected), None)
    if first and not any(map(has_expected, cases)):
        raise CheckreinError(
            f"The scorer {first.name} compares with each case's `expected`, and no case has one. "
            "Add that column, name another with --map expected=COLUMN, or choose another scorer."
        )
    for scorer in (scorer for scorer in scorers if scorer.needs_column):
        if not any(normalize_name(name) == scorer.needs_column for case in cases for name in case.metadata):
            raise CheckreinError(
                f"The scorer {scorer.name} compares with each case's `{scorer.needs_column}`, and no case has any. "
                f"Add that column, or name another with --map metadata.{scorer.needs_column}=COLUMN."
            )


def has_expected(case: Case) -> bool:
    return any(part.expected is not None for part in (case, *(case.turns or ())))


def has_failed(scorer: Scorer, trial: Trial) -> bool:
    """Return whether `scorer` failed on `trial`: it raised an exception, or it is a judge and gave no score.

    For any other scorer, giving no score is not a failure, because a user's function may return None on purpose.
    """
    raised = trial.reasons.get(scorer.name, "").startswith(SCORER_FAILED)
    return trial.score(scorer.name) is None and (raised or scorer.source == "judge")


def score_names(scorers: Sequence[Scorer], trials: Sequence[Trial]) -> list[str]:
    """Return the names of the scores that `scorers` gave to `trials`.

    The names are read from the completed trials, because a scorer may return a dict of scores with any names. If no
    trial completed, return the scorers' own names.
    """
    scored = [trial.scores for trial in trials if trial.outcome == "completed"]
    if not scored:
        return [scorer.name for scorer in scorers]
    fullest = max(scored, key=lambda scores: sum(value is not None for value in scores.values()))
    return list(
        dict.fromkeys([*fullest, *(n for scores in scored for n, value in scores.items() if value is not None)])
    )


def scored_by(info: RunInfo, scorers: Sequence[Scorer]) -> RunInfo:
    """Return a copy of a run's `info` that records `scorers` as the run's scorers.

    Their names, ranges, settings and code versions replace those that `info` had.
    """
    return dataclasses.replace(
        info,
        scores=[scorer.name for scorer in scorers],
        ranges={scorer.name: scorer.range for scorer in scorers if scorer.range},
        scorer_settings={scorer.name: scorer.setting for scorer in scorers},
        scoring={each.name: Scoring(each.code, each.ref, "deps" in each.takes, time.time_ns()) for each in scorers},
    )


def finalize_scores(
    info: RunInfo, scorers: Sequence[Scorer], trials: Sequence[Trial], among: Sequence[Trial]
) -> tuple[RunInfo, list[Trial]]:
    """Return `(info, trials)`, updated with what is known only once all trials have been scored.

    `info` gets the final list of score names. Each failed trial in `trials` gets the worst value of every score, which
    is the bottom of the score's declared range. For a score with no declared range, the worst value is 0, or the lowest
    value seen if that is negative.

    The score names and the lowest values are read from the trials in `among`, which may include other runs' trials.
    """
    names, by_name = score_names(scorers, among), _scorers_by_score(scorers)

    def by_score(known: dict[str, T]) -> dict[str, T]:
        return known | {name: known[scorer.name] for name, scorer in by_name.items() if scorer.name in known}

    info = dataclasses.replace(
        info,
        ranges=by_score(info.ranges),
        scorer_settings=by_score(info.scorer_settings),
        scoring=by_score(info.scoring),
    )
    lowest = {name: min([0.0, *(trial.score(name) or 0 for trial in among)]) for name in names}
    worst: dict[str, float | None] = {name: info.ranges.get(name, (lowest[name],))[0] for name in names}
    filled = [dataclasses.replace(trial, scores=worst) if trial.outcome == "failed" else trial for trial in trials]
    return dataclasses.replace(info, scores=names), filled


def trace_scores(trial: Trial, scorers: Sequence[Scorer]) -> list[Score]:
    """Return the trial's scores as `Score` records to attach to its trace.

    A record's id depends only on the trace and the score's name. So when a trial is scored again, the new records
    replace the old ones.
    """
    by_name = _scorers_by_score(scorers)
    return [
        Score(
            name,
            value,
            trial.trace_id,
            source=by_name[name].source if name in by_name else "scorer",
            comment=trial.reasons.get(name),
            id=hashlib.sha256(f"{trial.trace_id} {name}".encode()).hexdigest()[:32],
        ).within(by_name[name].range if name in by_name else None)
        for name, value in trial.scores.items()
        if trial.trace_id and value is not None
    ]


def _scorers_by_score(scorers: Sequence[Scorer]) -> dict[str, Scorer]:
    """Map each score's name to its scorer.

    If two scorers give the same name, the later one wins, as in `score_trial`.
    """
    return {name: scorer for scorer in scorers for name in sorted(scorer.score_names)}


async def _score_turns(scorer: Scorer, trial: Trial, arguments: dict[str, Any]) -> dict[str, ScoreValue]:
    """Apply one scorer to a trial.

    In a conversation, a scorer that takes `expected` scores each turn that has an expected value, and the worst turn
    counts.
    """
    checked = [(n, turn) for n, turn in enumerate(trial.turns, 1) if turn["expected"] is not None]
    if not checked or "expected" not in scorer.takes:
        return await _call_scorer(
            scorer, arguments | {"input": trial.input, "output": trial.output, "expected": trial.expected}
        )
    by_name: dict[str, list[ScoreValue]] = {}
    for number, turn in checked:
        for name, given in (await _call_scorer(scorer, arguments | turn)).items():
            reason = f"{given.reason} (turn {number})" if given.reason else None if given.value else f"turn {number}"
            by_name.setdefault(name, []).append(ScoreValue(given.value, reason))
    return {name: min(values, key=lambda m: (m.value is not None, m.value)) for name, values in by_name.items()}


async def _call_scorer(scorer: Scorer, arguments: dict[str, Any]) -> dict[str, ScoreValue]:
    """Call the scorer's function. An exception becomes a missing score, with the error as its reason."""
    if scorer.needs_expected and arguments["expected"] is None:
        return {scorer.name: ScoreValue(None, "The case has no expected value.")}
    try:
        bound = functools.partial(scorer.function, **{name: arguments[name] for name in scorer.takes})
        return scorer.parse(await call_nonblocking(bound if scorer.is_built_in else with_shared_loop(bound)))
    except Exception as error:
        lacking = " (the trial has no trace)" if "trace" in scorer.takes and arguments["trace"] is None else ""
        return {scorer.name: ScoreValue(None, SCORER_FAILED + describe_exception(error) + lacking)}
