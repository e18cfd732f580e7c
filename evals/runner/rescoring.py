"""Scoring a finished or imported run again, without running its agent."""

import dataclasses
import random
from collections import Counter
from collections.abc import Container, Iterable
from pathlib import Path
from typing import TypeVar

from ...core.backend import use
from ...core.concurrency import call_nonblocking, run_on_persistent_loop, run_sync
from ...core.display import plural, shorten
from ...core.errors import CheckreinError
from ...core.terminal import print_note, progress
from ...tracing import flush
from ...tracing.sdk.observation import observe
from ...tracing.store import Store
from ...tracing.store.service import find_trace
from ..comparisons.fairness import is_scored_alike
from ..datasets.dataset import Case, Turn
from ..runs.run import Run, RunRef, load_run
from ..runs.run_log import RunLog
from ..runs.trial import RunInfo, Trial
from ..scorers import Scorer
from ..scorers.registry import ScorerRef, scorers_named
from ..scorers.scoring import check_cases, finalize_scores, has_failed, score_trial, scored_by, trace_scores
from .scheduler import JobLimits, JobUsage, run_jobs

T = TypeVar("T")

NOT_SCORED = "The spending cap was reached first."


def score_run(
    run: RunRef, scorers: ScorerRef | Iterable[ScorerRef], *, concurrency: int = 8, max_cost: float | None = None
) -> Run:
    """Add scores to a run of the workspace, or to a run's file. A score that it has already is replaced.

    Where a scorer fails on a trial, the score that the same scorer gave earlier stands.
    `max_cost` bounds this call's dollars. After it has stopped one call, the next scores only the trials left over.
    """
    limits, chosen, log = JobLimits(concurrency, max_cost=max_cost), scorers_named(scorers), use(RunLog)
    found = load_run(run)
    info, trials = (found.info, found.trials) if found.file else log.load(found.name)
    _check(info.name, chosen, trials)
    if found.file:
        _check_traces(found.file, chosen, trials)
    new = scored_by(info, chosen)
    alike = [each for each in chosen if each.name in info.scorer_settings and is_scored_alike(each.name, info, new)]
    left_over = [trial for trial in trials if any(trial.reasons.get(each.name) == NOT_SCORED for each in chosen)]
    wanted = left_over if left_over and len(alike) == len(chosen) else trials
    marked = run_sync(_mark_all(info.name, chosen, wanted, limits), run_on_persistent_loop)
    new, marked = finalize_scores(new, chosen, marked, marked)
    _check_nothing_is_erased(info.name, new.scores, wanted, marked)
    marked = _without_failures(alike, wanted, _with_gaps(new.scores, marked))
    merged = {(old.case, old.trial): _merged(old, fresh) for old, fresh in zip(wanted, marked, strict=True)}
    scored = Run(_updated(info, new), [merged.get((trial.case, trial.trial), trial) for trial in trials])
    if found.file:
        scored.save(copy := found.file.with_name(f"{found.file.name}.new"))  # so that a full disk loses nothing
        copy.replace(found.file)
    else:
        log.add(info.name, list(merged.values()))
        log.update(scored.info)
        use(Store).add_scores([score for trial in marked for score in trace_scores(trial, chosen)])
    flush()
    if limits.stopped:
        print_note(
            f"Stopped: {limits.stopped}\nTo score the trials that have no score yet, give the same command again."
        )
    return load_run(found.file or info.name)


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
                f"Fix this error and score it again: {shorten(cause, 300)}"
            )


def _check_traces(file: Path, scorers: list[Scorer], trials: list[Trial]) -> None:
    """A judge that saw the steps of only one of two runs would favour one."""
    reader = next((scorer for scorer in scorers if "trace" in scorer.takes), None)
    trace_id = next(filter(None, (trial.trace_id for trial in trials)), None)
    if reader and trace_id and not find_trace(trace_id):
        raise CheckreinError(
            f"The scorer {reader.name} reads each trial's trace, and the traces of {file} are not in this workspace. "
            "Make the file again with `checkrein eval --out`, and give that command the scorer."
        )


def _with_gaps(scores: list[str], trials: list[Trial]) -> list[Trial]:
    """Mark as missing each score that a trial did not get, so that none from another scorer is left in its place."""
    return [dataclasses.replace(trial, scores=dict.fromkeys(scores) | trial.scores) for trial in trials]


def _without_failures(alike: list[Scorer], old: list[Trial], fresh: list[Trial]) -> list[Trial]:
    """Leave out the failures that would erase a score which the same scorer gave."""
    standing: Counter[str] = Counter()

    def cleared(before: Trial, now: Trial) -> Trial:
        failed = [each for each in alike if has_failed(each, now) or now.reasons.get(each.name) == NOT_SCORED]
        kept = [each for each in failed if any(before.score(name) is not None for name in each.score_names)]
        standing.update(each.name for each in kept if now.reasons.get(each.name) != NOT_SCORED)
        names = [name for each in kept for name in each.score_names]
        return dataclasses.replace(now, scores=_without(now.scores, names), reasons=_without(now.reasons, names))

    trials = list(map(cleared, old, fresh))
    for name, number in standing.items():
        print_note(f"The scorer {name} failed on {plural(number, 'trial')}. Their earlier scores were kept.")
    return trials


def _updated(info: RunInfo, new: RunInfo) -> RunInfo:
    settings = new.scorer_settings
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
        scoring=info.scoring | new.scoring,
    )


@dataclasses.dataclass(frozen=True)
class _Marked:
    trial: Trial
    spent: JobUsage | None


async def _mark_all(run: str, scorers: list[Scorer], trials: list[Trial], limits: JobLimits) -> list[Trial]:
    """Each trial with only its new scores. Under a cap they are taken in random order, so any first part is fair."""
    reads_traces = any("trace" in scorer.takes for scorer in scorers)
    may_cost = limits.max_cost and any(scorer.source == "judge" or not scorer.is_built_in for scorer in scorers)
    unscored = {scorer.name: NOT_SCORED for scorer in scorers}
    marked = [dataclasses.replace(trial, scores={}, reasons=unscored) for trial in trials]

    async def score(index: int) -> _Marked:
        trial = trials[index]
        trace = await call_nonblocking(find_trace, trial.trace_id) if reads_traces else None
        with observe("judge", run, trial.case, trial.trial, trial.trace_id) as scoring:
            trial = await score_trial(trial, scorers, case_of(trial), trace)
        is_billed = may_cost and trial.outcome == "completed"
        return _Marked(trial, JobUsage(scoring.traces(), "completed", None) if is_billed else None)

    async def keep(index: int, done: _Marked) -> None:
        marked[index] = done.trial
        advance()

    order = random.Random(0).sample(range(len(trials)), len(trials)) if limits.max_cost else range(len(trials))
    with progress("Scoring", len(trials)) as advance:
        await run_jobs(score, order, limits, keep)
    return marked


def case_of(trial: Trial) -> Case:
    turns = [Turn(turn["input"], turn["expected"]) for turn in trial.turns]
    input = turns[0].input if turns else trial.input
    return Case(trial.case, input, trial.expected, trial.variables, trial.user, trial.metadata, turns)


def _merged(old: Trial, fresh: Trial) -> Trial:
    reasons = _without(old.reasons, fresh.scores) | fresh.reasons
    return dataclasses.replace(old, scores=old.scores | fresh.scores, reasons=reasons)


def _without(named: dict[str, T], names: Container[str]) -> dict[str, T]:
    return {name: value for name, value in named.items() if name not in names}
