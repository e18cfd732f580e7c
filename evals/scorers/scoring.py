"""A trial's scores, from its scorers."""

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
from ..datasets.dataset import Case
from ..runs.trial import RunInfo, Scoring, Trial
from .base import Scorer, ScoreValue

T = TypeVar("T")

SCORER_FAILED = "The scorer failed: "


async def score_trial(
    trial: Trial, scorers: Sequence[Scorer], case: Case, trace: Trace | None, deps: Any = None
) -> Trial:
    """The trial with its scores. One that failed gets the worst, and one that is missing gets none."""
    marks: dict[str, ScoreValue] = {}
    for scorer in scorers:
        if trial.outcome == "completed":
            marks |= await _mark_turns(scorer, trial, {"case": case, "trace": trace, "deps": deps})
        else:
            marks[scorer.name] = ScoreValue((scorer.range or (0.0,))[0] if trial.outcome == "failed" else None)
    reasons = {name: mark.reason for name, mark in marks.items() if mark.reason}
    return dataclasses.replace(trial, scores={name: mark.value for name, mark in marks.items()}, reasons=reasons)


def check_cases(scorers: Sequence[Scorer], cases: Sequence[Case]) -> None:
    """Refuse a scorer that could mark no case at all."""
    needy = next((scorer for scorer in scorers if scorer.needs_expected), None)
    if needy and not any(map(has_expected, cases)):
        raise CheckreinError(
            f"The scorer {needy.name} compares with each case's `expected`, and no case has one. "
            "Add that column, name another with --map expected=COLUMN, or choose another scorer."
        )


def has_expected(case: Case) -> bool:
    return any(part.expected is not None for part in (case, *(case.turns or ())))


def has_failed(scorer: Scorer, trial: Trial) -> bool:
    """A user's function may mean its None, and a judge never does."""
    raised = trial.reasons.get(scorer.name, "").startswith(SCORER_FAILED)
    return trial.score(scorer.name) is None and (raised or scorer.source == "judge")


def score_names(scorers: Sequence[Scorer], trials: Sequence[Trial]) -> list[str]:
    """A scorer that returns a dict gives several scores, so only its marks can tell their names."""
    marked = [trial.scores for trial in trials if trial.outcome == "completed"]
    if not marked:
        return [scorer.name for scorer in scorers]
    fullest = max(marked, key=lambda scores: sum(value is not None for value in scores.values()))
    return list(
        dict.fromkeys([*fullest, *(n for scores in marked for n, value in scores.items() if value is not None)])
    )


def scored_by(info: RunInfo, scorers: Sequence[Scorer]) -> RunInfo:
    """A run that has just these scorers' scores, with what is known of each before any is given."""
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
    """A run with its scores' names, and with the worst of each for a trial that failed.

    With no declared range the worst is 0, or the lowest score `among` all the trials if that is lower.
    """
    names, givers = score_names(scorers, among), _givers(scorers)

    def by_score(known: dict[str, T]) -> dict[str, T]:
        return known | {name: known[scorer.name] for name, scorer in givers.items() if scorer.name in known}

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
    """The trial's scores as its trace keeps them. Their ids are fixed, so that marking again replaces them."""
    givers = _givers(scorers)
    return [
        Score(
            name,
            value,
            trial.trace_id,
            source=givers[name].source if name in givers else "scorer",
            comment=trial.reasons.get(name),
            id=hashlib.sha256(f"{trial.trace_id} {name}".encode()).hexdigest()[:32],
        ).within(givers[name].range if name in givers else None)
        for name, value in trial.scores.items()
        if trial.trace_id and value is not None
    ]


def _givers(scorers: Sequence[Scorer]) -> dict[str, Scorer]:
    """The scorer of each score. Where two give one name, the later wins, as its mark does."""
    return {name: scorer for scorer in scorers for name in sorted(scorer.score_names)}


async def _mark_turns(scorer: Scorer, trial: Trial, evidence: dict[str, Any]) -> dict[str, ScoreValue]:
    """In a conversation, a scorer that reads `expected` marks each turn that has one, and the worst turn counts."""
    checked = [(n, turn) for n, turn in enumerate(trial.turns, 1) if turn["expected"] is not None]
    if not checked or "expected" not in scorer.takes:
        return await _mark(
            scorer, evidence | {"input": trial.input, "output": trial.output, "expected": trial.expected}
        )
    by_name: dict[str, list[ScoreValue]] = {}
    for number, turn in checked:
        for name, given in (await _mark(scorer, evidence | turn)).items():
            reason = f"{given.reason} (turn {number})" if given.reason else None if given.value else f"turn {number}"
            by_name.setdefault(name, []).append(ScoreValue(given.value, reason))
    return {name: min(marks, key=lambda m: (m.value is not None, m.value)) for name, marks in by_name.items()}


async def _mark(scorer: Scorer, evidence: dict[str, Any]) -> dict[str, ScoreValue]:
    if scorer.needs_expected and evidence["expected"] is None:
        return {scorer.name: ScoreValue(None, "The case has no expected value.")}
    try:
        bound = functools.partial(scorer.function, **{name: evidence[name] for name in scorer.takes})
        return scorer.read(await call_nonblocking(bound if scorer.is_built_in else with_shared_loop(bound)))
    except Exception as error:
        lacking = " (the trial has no trace)" if "trace" in scorer.takes and evidence["trace"] is None else ""
        return {scorer.name: ScoreValue(None, SCORER_FAILED + describe_exception(error) + lacking)}
