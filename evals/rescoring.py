"""Scoring a finished or imported run again, without running its agent."""

import asyncio
import dataclasses
from collections.abc import Iterable

from ..core.backend import use
from ..core.display import shorten
from ..core.errors import CheckreinError
from ..core.terminal import progress
from ..core.threads import call, run_sync
from ..tracing import flush
from ..tracing.store import Store
from ..tracing.store.service import find_trace
from ..tracing.tasks import observe
from .dataset import Case, Turn
from .run import Run, load_run
from .run_log import RunLog
from .runner.limits import check_positive
from .scorers import Scorer, ScorerRef, scorers_named
from .scorers.marking import check_cases, mark, settled, trace_scores
from .trial import Trial


def score_run(run: Run | str, scorers: ScorerRef | Iterable[ScorerRef], *, concurrency: int = 8) -> Run:
    """Add scores to a run of the workspace. A score that it has already is replaced, and keeps its place."""
    check_positive("concurrency", concurrency)
    chosen, log = scorers_named(scorers), use(RunLog)
    info, trials = log.load(run.name if isinstance(run, Run) else run)
    _check(info.name, chosen, trials)
    bare = [dataclasses.replace(trial, scores={}, reasons={}) for trial in trials]
    marked = run_sync(_mark_all(info.name, chosen, bare, concurrency))
    ranges = {scorer.name: scorer.range for scorer in chosen if scorer.range}
    new, marked = settled(dataclasses.replace(info, ranges=ranges), chosen, marked, marked)
    _check_nothing_is_erased(info.name, new.scores, trials, marked)
    log.add(info.name, [_merged(old, fresh) for old, fresh in zip(trials, marked, strict=True)])
    kept = {name: limits for name, limits in info.ranges.items() if name not in new.scores}
    log.update(dataclasses.replace(info, scores=list(dict.fromkeys(info.scores + new.scores)), ranges=kept | ranges))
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
    reasons = {name: reason for name, reason in old.reasons.items() if name not in fresh.scores}
    return dataclasses.replace(old, scores=old.scores | fresh.scores, reasons=reasons | fresh.reasons)
