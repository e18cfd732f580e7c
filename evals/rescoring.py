"""Scoring a finished or imported run again, without running its agent."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Container, Iterable
from typing import TypeVar

from ..core.backend import use
from ..core.display import plural, shorten
from ..core.errors import CheckreinError
from ..core.terminal import note, progress
from ..core.threads import call, run_sync
from ..tracing import flush
from ..tracing.observing import observe
from ..tracing.store import Store
from ..tracing.store.service import find_trace
from .dataset import Case, Turn
from .run import Run, load_run
from .run_log import RunLog
from .runner.limits import check_positive
from .scorers import Scorer, ScorerRef, scorers_named
from .scorers.marking import check_cases, has_failed, mark, settled, trace_scores
from .trial import RunInfo, Trial

T = TypeVar("T")


def score_run(run: Run | str, scorers: ScorerRef | Iterable[ScorerRef], *, concurrency: int = 8) -> Run:
    """Add scores to a run of the workspace. A score that it has already is replaced, and keeps its place.

    Where a scorer fails on a trial, the score that it gave earlier with the same setting stands.
    """
    check_positive("concurrency", concurrency)
    chosen, log = scorers_named(scorers), use(RunLog)
    info, trials = log.load(run.name if isinstance(run, Run) else run)
    _check(info.name, chosen, trials)
    bare = [dataclasses.replace(trial, scores={}, reasons={}) for trial in trials]
    marked = run_sync(_mark_all(info.name, chosen, bare, concurrency))
    ranges = {scorer.name: scorer.range for scorer in chosen if scorer.range}
    new, marked = settled(dataclasses.replace(info, ranges=ranges), chosen, marked, marked)
    _check_nothing_is_erased(info.name, new.scores, trials, marked)
    marked = _without_failures(info, chosen, trials, marked)
    log.add(info.name, [_merged(old, fresh) for old, fresh in zip(trials, marked, strict=True)])
    log.update(_updated(info, new, chosen))
    use(Store).add_scores([score for trial in marked for score in trace_scores(trial, chosen)])
    flush()
    return load_run(info.name)


def _check(name: str, scorers: list[Scorer], trials: list[Trial]) -> None:
    if not scorers:
        raise CheckreinError("There is no scorer to apply. Name one with --scorer.")
    held = {
        "deps": False,
        "output": any(trial.output is not None for trial in trials),
        "trace": any(trial.trace_id for trial in trials),
    }
    for scorer in scorers:
        if lacking := [need for need in scorer.needs if not held.get(need, True)]:
            raise CheckreinError(
                f"The scorer {scorer.name} needs each trial's `{lacking[0]}`, which the run {name!r} does not hold. "
                "Choose another scorer, or give this one to `checkrein eval`."
            )
    check_cases(scorers, [case_of(trial) for trial in trials])


def _check_nothing_is_erased(run: str, scores: list[str], old: list[Trial], fresh: list[Trial]) -> None:
    """A scorer that gave no score at all, as a judge with a refused key, must not cost the run those that it has."""

    def is_given(score: str, trials: list[Trial]) -> bool:
        return any(trial.outcome == "completed" and trial.score(score) is not None for trial in trials)

    for score in scores:
        if is_given(score, old) and not is_given(score, fresh):
            cause = next((trial.reasons[score] for trial in fresh if score in trial.reasons), "It returned None.")
            raise CheckreinError(
                f"No trial got a new {score} score, so the run {run!r} is left as it was. "
                f"Mend the cause, and score it again: {shorten(cause, 300)}"
            )


def _without_failures(info: RunInfo, scorers: list[Scorer], old: list[Trial], fresh: list[Trial]) -> list[Trial]:
    """Leave out the failures that would erase a score. One made with another setting goes, or two would be mixed."""
    alike = [scorer for scorer in scorers if info.scorer_settings.get(scorer.name) == scorer.setting]
    standing: Counter[str] = Counter()

    def cleared(before: Trial, now: Trial) -> Trial:
        names = [scorer.name for scorer in alike if has_failed(scorer, now) and before.score(scorer.name) is not None]
        standing.update(names)
        return dataclasses.replace(now, scores=_without(now.scores, names), reasons=_without(now.reasons, names))

    trials = list(map(cleared, old, fresh))
    for name, number in standing.items():
        note(f"The scorer {name} failed on {plural(number, 'trial')}. There, the earlier score stands.")
    return trials


def _updated(info: RunInfo, new: RunInfo, scorers: list[Scorer]) -> RunInfo:
    settings = {scorer.name: scorer.setting for scorer in scorers}
    changed = [name for name, setting in info.scorer_settings.items() if settings.get(name, setting) != setting]
    if info.recipe and (stale := [name for name in changed if name in info.recipe.scorers]):
        # Neither a resume nor `blame` may add trials that are scored the old way.
        recipe = dataclasses.replace(info.recipe, scorers=info.recipe.scorers | dict.fromkeys(stale, ""))
        info = dataclasses.replace(info, recipe=recipe, fingerprint=None)
    return dataclasses.replace(
        info,
        scores=list(dict.fromkeys(info.scores + new.scores)),
        ranges=_without(info.ranges, new.scores) | new.ranges,
        scorer_settings=info.scorer_settings | settings,
    )


async def _mark_all(run: str, scorers: list[Scorer], trials: list[Trial], concurrency: int) -> list[Trial]:
    slots, reads_traces = asyncio.Semaphore(concurrency), any("trace" in scorer.takes for scorer in scorers)

    async def marked(trial: Trial) -> Trial:
        async with slots:
            trace = await call(find_trace, trial.trace_id) if reads_traces else None
            with observe("judge", run, trial.case, trial.trial, trial.trace_id):
                trial = await mark(trial, scorers, case_of(trial), trace)
            advance()
            return trial

    with progress("Scoring", len(trials)) as advance:
        return await asyncio.gather(*map(marked, trials))


def case_of(trial: Trial) -> Case:
    turns = [Turn(turn["input"], turn["expected"]) for turn in trial.turns]
    input = turns[0].input if turns else trial.input
    return Case(trial.case, input, trial.expected, trial.variables, trial.user, trial.metadata, turns)


def _merged(old: Trial, fresh: Trial) -> Trial:
    reasons = _without(old.reasons, fresh.scores) | fresh.reasons
    return dataclasses.replace(old, scores=old.scores | fresh.scores, reasons=reasons)


def _without(named: dict[str, T], names: Container[str]) -> dict[str, T]:
    return {name: value for name, value in named.items() if name not in names}
