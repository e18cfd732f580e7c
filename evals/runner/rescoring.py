"""`score_run`: score a finished or imported run again, without running its agent."""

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
from ...tracing.store import SpanWriter
from ...tracing.store.service import find_trace
from ..comparisons.fairness import is_scored_alike
from ..datasets.dataset import Case, Turn
from ..runs.run import Run, RunRef, load_run
from ..runs.run_log import RunLog
from ..runs.trial import RunInfo, Trial
from ..scorers import Scorer
from ..scorers.assertions import checked_against
from ..scorers.registry import ScorerRef, scorers_named
from ..scorers.scoring import check_cases, finalize_scores, has_failed, score_trial, scored_by, trace_scores
from .scheduler import JobLimits, JobUsage, run_jobs

T = TypeVar("T")

NOT_SCORED = "The spending cap was reached first."  # stored as a reason, and matched by the next call


def score_run(
    run: RunRef, scorers: ScorerRef | Iterable[ScorerRef], *, concurrency: int = 8, max_cost: float | None = None
) -> Run:
    """Add scores to an existing run, without running its agent again.

    A score that the run already has is replaced. If a scorer fails on a trial, the score that the same scorer gave
    earlier is kept.

    Args:
        run: A `Run`, a run's name, or the path of a saved run. A file is updated in place.
        scorers: One scorer or several, in any form that `evaluate` takes.
        concurrency: The most trials that are scored at once.
        max_cost: A spending cap for this call, in dollars, which an unusually expensive trial can exceed. If the cap
            stops this call, the next call with the same scorers scores only the remaining trials.

    Returns:
        The run with its new scores.

    Raises:
        CheckreinError: If the run is not found, a scorer needs something that the run does not store, a scorer gives no
            score at all where the run has some, or `max_cost` cannot be enforced.
    """
    limits, chosen, log = JobLimits(concurrency, max_cost=max_cost), scorers_named(scorers), use(RunLog)
    found = load_run(run)
    info, trials = (found.info, found.trials) if found.file else log.load(found.name)
    _check_scorers(info.name, chosen, trials)
    chosen = checked_against(chosen, [case_of(trial) for trial in trials])
    if found.file:
        _check_traces(found.file, chosen, trials)
    new = scored_by(info, chosen)
    alike = [each for each in chosen if each.name in info.scorer_settings and is_scored_alike(each.name, info, new)]
    remaining = [trial for trial in trials if any(trial.reasons.get(each.name) == NOT_SCORED for each in chosen)]
    wanted = remaining if remaining and len(alike) == len(chosen) else trials
    rescored = run_sync(_score_trials(info.name, chosen, wanted, limits), run_on_persistent_loop)
    new, rescored = finalize_scores(new, chosen, rescored, rescored)
    _check_nothing_is_erased(info.name, new.scores, wanted, rescored)
    rescored = _without_failures(alike, wanted, _with_missing_scores(new.scores, rescored))
    merged = {(old.case, old.trial): _merged(old, now) for old, now in zip(wanted, rescored, strict=True)}
    scored = Run(_updated(info, new), [merged.get((trial.case, trial.trial), trial) for trial in trials])
    if found.file:
        scored.save(copy := found.file.with_name(f"{found.file.name}.new"))  # so a full disk cannot destroy the file
        copy.replace(found.file)
    else:
        log.add(info.name, list(merged.values()))
        log.update(scored.info)
        use(SpanWriter).add_scores([score for trial in rescored for score in trace_scores(trial, chosen)])
    flush()
    if limits.stopped:
        print_note(
            f"Stopped: {limits.stopped}\nTo score the trials that have no score yet, give the same command again."
        )
    return load_run(found.file or info.name)


def _check_scorers(name: str, scorers: list[Scorer], trials: list[Trial]) -> None:
    if not scorers:
        raise CheckreinError("There is no scorer to apply. Name one with --scorer.")
    available = {
        "deps": False,
        "output": any(trial.output is not None for trial in trials),
        "trace": any(trial.trace_id for trial in trials),
    }
    for scorer in scorers:
        if lacking := [need for need in scorer.needs if not available.get(need, True)]:
            raise CheckreinError(
                f"The scorer {scorer.name} needs each trial's `{lacking[0]}`, which the run {name!r} does not store. "
                "Choose another scorer, or give this one to `checkrein eval`."
            )
    check_cases(scorers, [case_of(trial) for trial in trials])


def _check_nothing_is_erased(run: str, scores: list[str], old: list[Trial], new_trials: list[Trial]) -> None:
    """Raise `CheckreinError` if one of `scores` has values in the `old` trials but none at all in `new_trials`.

    Its scorer is then probably broken, like a judge with an invalid API key, and saving would erase the existing
    values.
    """

    def is_given(score: str, trials: list[Trial]) -> bool:
        return any(trial.outcome == "completed" and trial.score(score) is not None for trial in trials)

    for score in scores:
        if is_given(score, old) and not is_given(score, new_trials):
            cause = next((trial.reasons[score] for trial in new_trials if score in trial.reasons), "It returned None.")
            raise CheckreinError(
                f"No trial got a new {score} score, so the run {run!r} is left as it was. "
                f"Fix this error and score it again: {shorten(cause, 300)}"
            )


def _check_traces(file: Path, scorers: list[Scorer], trials: list[Trial]) -> None:
    """Raise `CheckreinError` if a scorer needs the trials' traces, and this workspace does not have them.

    `trials` come from the run saved in `file`, which holds no traces. Scoring without the traces would be unfair: a
    judge might see the steps of one run, but only the answers of the run that it is compared with.
    """
    reader = next((scorer for scorer in scorers if "trace" in scorer.takes), None)
    trace_id = next(filter(None, (trial.trace_id for trial in trials)), None)
    if reader and trace_id and not find_trace(trace_id):
        raise CheckreinError(
            f"The scorer {reader.name} reads each trial's trace, and the traces of {file} are not in this workspace. "
            "Make the file again with `checkrein eval --out`, and give that command the scorer."
        )


def _with_missing_scores(scores: list[str], trials: list[Trial]) -> list[Trial]:
    """Return copies of the rescored `trials`, in which each of `scores` that a trial did not get is set to None.

    When a copy is merged into the stored trial, the None overwrites the value that an earlier scorer gave.
    """
    return [dataclasses.replace(trial, scores=dict.fromkeys(scores) | trial.scores) for trial in trials]


def _without_failures(alike: list[Scorer], old: list[Trial], new_trials: list[Trial]) -> list[Trial]:
    """Keep a scorer's failure during rescoring from overwriting the score that it gave earlier.

    `old` has the trials before rescoring, and `new_trials` has the same trials after it. Return copies of `new_trials`
    without the entries of failed scorers, wherever the old trial has a score to keep. A trial that was skipped because
    of the spending cap is treated as a failure too.

    This applies only to the scorers in `alike`, which are unchanged since they gave the earlier scores.
    """
    kept_counts: Counter[str] = Counter()

    def cleared(before: Trial, now: Trial) -> Trial:
        failed = [each for each in alike if has_failed(each, now) or now.reasons.get(each.name) == NOT_SCORED]
        kept = [each for each in failed if any(before.score(name) is not None for name in each.score_names)]
        kept_counts.update(each.name for each in kept if now.reasons.get(each.name) != NOT_SCORED)
        names = [name for each in kept for name in each.score_names]
        return dataclasses.replace(now, scores=_without(now.scores, names), reasons=_without(now.reasons, names))

    trials = list(map(cleared, old, new_trials))
    for name, number in kept_counts.items():
        print_note(f"The scorer {name} failed on {plural(number, 'trial')}. Their earlier scores were kept.")
    return trials


def _updated(info: RunInfo, new: RunInfo) -> RunInfo:
    """Return a run's `info` as it should be after rescoring.

    `new` has the score names, ranges and settings of the scorers that were just applied. These are added to those in
    `info`, and replace any of the same name.
    """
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
class _ScoredTrial:
    trial: Trial
    usage: JobUsage | None


async def _score_trials(run: str, scorers: list[Scorer], trials: list[Trial], limits: JobLimits) -> list[Trial]:
    """Score `trials` with `scorers`, and return copies that hold the new scores and none of the earlier ones.

    With a spending cap, the trials are scored in random order. If the cap is reached, those that were scored are then a
    random sample.
    """
    reads_traces = any("trace" in scorer.takes for scorer in scorers)
    may_cost = limits.max_cost and any(scorer.source == "judge" or not scorer.is_built_in for scorer in scorers)
    unscored = {scorer.name: NOT_SCORED for scorer in scorers}
    rescored = [dataclasses.replace(trial, scores={}, reasons=unscored) for trial in trials]

    async def score(index: int) -> _ScoredTrial:
        trial = trials[index]
        trace = await call_nonblocking(find_trace, trial.trace_id) if reads_traces else None
        with observe("judge", run, trial.case, trial.trial, trial.trace_id) as scoring:
            trial = await score_trial(trial, scorers, case_of(trial), trace)
        is_billed = may_cost and trial.outcome == "completed"
        return _ScoredTrial(trial, JobUsage(scoring.traces(), "completed", None) if is_billed else None)

    async def on_done(index: int, done: _ScoredTrial) -> None:
        rescored[index] = done.trial
        advance()

    order = random.Random(0).sample(range(len(trials)), len(trials)) if limits.max_cost else range(len(trials))
    with progress("Scoring", len(trials)) as advance:
        await run_jobs(score, order, limits, on_done)
    return rescored


def case_of(trial: Trial) -> Case:
    """Rebuild the case that a trial ran. The messages that a simulated user wrote are left out of the case."""
    turns = [] if trial.goal else [Turn(turn["input"], turn["expected"]) for turn in trial.turns]
    input = None if trial.goal else turns[0].input if turns else trial.input
    given = trial.expected, trial.variables, trial.user, trial.metadata
    return Case(trial.case, input, *given, turns, goal=trial.goal, assertions=trial.assertions)


def _merged(old: Trial, new: Trial) -> Trial:
    reasons = _without(old.reasons, new.scores) | new.reasons
    return dataclasses.replace(old, scores=old.scores | new.scores, reasons=reasons)


def _without(named: dict[str, T], names: Container[str]) -> dict[str, T]:
    return {name: value for name, value in named.items() if name not in names}
