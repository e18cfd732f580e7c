"""`blame`: from two runs to the trials that tell which part of the change did harm."""

from __future__ import annotations

import copy
import dataclasses
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.backend import current_backend, use
from ...core.concurrency import run_on_persistent_loop, run_sync
from ...core.errors import CheckreinError
from ...core.terminal import print_note, progress
from ...harness import Agent
from ...harness.models import Model
from ...tracing import flush
from ..comparisons.comparison import Comparison, compare
from ..datasets.dataset import Case, Dataset, load_dataset
from ..runner.rescoring import case_of
from ..runner.scheduler import JobLimits, check_positive, run_jobs
from ..runner.target import BoundTarget, Target, TargetRef, VersionSpec
from ..runner.trial_runner import Attempt, Setup, TrialJob, TrialRunner
from ..runs.run import Run, RunRef
from ..runs.run_log import RunLog
from ..runs.trial import RunSpec, Trial
from ..scorers import Scorer
from ..scorers.registry import ScorerRef, scorers_named
from ..tables import Source
from .findings import Blame
from .parts import VersionDiff
from .search import BlameSearch, Reverted, Scores


def blame(
    baseline: RunRef,
    candidate: RunRef,
    *,
    target: TargetRef | None = None,
    scorer: ScorerRef | None = None,
    setup: Setup | str | None = None,
    allow: Iterable[str] = (),
    stand_ins: Mapping[str, Callable[..., Any] | str] | None = None,
    dataset: Source | Dataset | None = None,
    mapping: Mapping[str, str] | None = None,
    models: Iterable[Model] = (),
    score: str | None = None,
    max_trials: int = 400,
    max_cost: float | None = None,
    concurrency: int = 8,
    rpm: float | None = None,
    timeout: float | None = None,
) -> Blame:
    """Find which part of the change from one run's version to the other's made cases worse.

    The target, scorer, setup, stand-ins and cases are by default the candidate's. `allow` never is.
    `models` holds any Model objects that the runs used, besides the agent's own. The rest is as for `evaluate`.
    """

    check_positive("timeout", timeout)
    limits, comparison = JobLimits(concurrency, rpm, max_cost), compare(baseline, candidate, score=score)
    runs, metric = (comparison.baseline, comparison.candidate), comparison.metrics[0]
    _, recipe = map(_recipe, runs)
    if not comparison.cases:
        raise CheckreinError(f"No case has a {metric.name} score in both runs. Run both on the same dataset.")
    recall = _recaller(comparison.candidate)
    recalled = {tool: ref for tool, ref in recipe.stand_ins.items() if tool not in (stand_ins or {})}
    bench = TrialRunner(
        target or recall(recipe.target, "--target"),
        _scorers(metric.name, [scorer] if scorer else [recall(r, "--scorer") for r in _scoring(recipe, metric.name)]),
        setup=setup or (None if recipe.setup is None else recall(recipe.setup, "--setup")),
        allow=allow,
        stand_ins={tool: recall(ref, f"--stand-in {tool}") for tool, ref in recalled.items()} | dict(stand_ins or {}),
        timeout=timeout,
    )
    objects = list(models)
    difference = VersionDiff(*(_version(run, bench.target, objects) for run in runs))
    if not difference.parts:
        raise CheckreinError(
            f"{runs[0].name} and {runs[1].name} have the same prompt, model and parameters, so there is no part to "
            "revert. Any difference is in the code, or is chance: see `checkrein compare`."
        )
    cases = _worse_cases(comparison, None if dataset is None else load_dataset(dataset, mapping))
    lowest = min(0.0, *(trial.score(metric.name) or 0 for run in runs for trial in run.trials))
    trials = VariantRunner(bench, limits, difference, cases, metric.name, metric.limits[0] if metric.limits else lowest)
    search, stopped = BlameSearch(difference.parts, trials.try_out, max_trials), None
    try:
        if cases:
            run_sync(search.run(list(cases)), run_on_persistent_loop)
    except StoppedError as error:
        stopped = str(error)
    finally:
        flush()
    return Blame.of(comparison, list(cases), search, trials.made, stopped)


def _recipe(run: Run) -> RunSpec:
    if run.info.recipe is None or run.info.recipe.prompt is None:
        raise CheckreinError(
            f"The run {run.name} does not say what prompt it used, so its change cannot be split into parts. "
            "Make both runs with `checkrein eval`, and add --prompt if the target is not an Agent."
        )
    return run.info.recipe


def _recaller(run: Run) -> Callable[[str, str], str]:
    """Loading code runs it, so only the word of a run that was made in this workspace is taken for where it is."""
    is_local = current_backend().trusts_stored_code and run.info.source is None
    is_own = is_local and any(listing.info == run.info for listing in use(RunLog).runs())

    def recall(ref: str, flag: str) -> str:
        if not ref:
            raise CheckreinError(
                f"The run {run.name} was made with code that cannot be imported by name. Give it with {flag} "
                f"(in Python, the argument of that name)."
            )
        if not is_own:
            raise CheckreinError(
                f"The run {run.name} was not made in this workspace, so the code that it names is not loaded "
                f"automatically. If you trust it, add {flag}={ref}"
            )
        return ref

    return recall


def _scoring(recipe: RunSpec, score: str) -> list[str]:
    """Only the scorer that gives the score, where that is known: the others may be judges, which cost money."""
    return [recipe.scorers[score]] if score in recipe.scorers else list(recipe.scorers.values())


def _scorers(score: str, refs: list[ScorerRef]) -> list[Scorer]:
    scorers = scorers_named(refs)
    return [dataclasses.replace(scorers[0], name=score)] if len(scorers) == 1 else scorers


def _version(run: Run, target: Target, models: list[Model]) -> VersionSpec:
    recipe = _recipe(run)
    if not recipe.model_is_object:
        return VersionSpec(recipe.prompt, recipe.model)
    own = target.target.model if isinstance(target.target, Agent) else None
    if found := [model for model in (*models, own) if isinstance(model, Model) and model.name == recipe.model]:
        return VersionSpec(recipe.prompt, found[0])
    raise CheckreinError(
        f"The run {run.name} used a Model object named {recipe.model}, which the target does not have. "
        "In Python, give it as blame(..., models=[model])."
    )


def _worse_cases(comparison: Comparison, dataset: Dataset | None) -> dict[str, Case]:
    """The greatest loss first. Flaky cases count, since an edit may only make a failure likelier."""
    worse = [change for change in (*comparison.changes, *comparison.flaky_changes) if change.difference < 0]
    random.Random(0).shuffle(worse)  # a dataset is often sorted by topic, and only the first cases are tried
    known, cases = {case.id: case for case in dataset or ()}, {}
    for change in sorted(worse, key=lambda change: change.difference):
        case = cases[change.case] = known.get(change.case) or case_of(change.candidate_trial)
        if case.hash != change.candidate_trial.case_hash:
            raise CheckreinError(
                f"The case {case.id} differs from the one that was run: it was redacted when stored, or edited since. "
                "Give the dataset that the runs used, with --dataset."
            )
    return cases


# JOINED: Trials of the versions between a baseline and a candidate. They leave traces, and no run.


class StoppedError(Exception):
    """A limit or an outage ended the search."""


@dataclass
class VariantRunner:
    bench: TrialRunner
    limits: JobLimits
    difference: VersionDiff
    cases: Mapping[str, Case]
    score: str
    worst: float  # of a trial that failed
    made: list[Attempt] = field(default_factory=list)

    async def try_out(self, step: str, variants: Sequence[Reverted], trials: Sequence[str]) -> list[Scores]:
        """The variants take turns, so that a slow minute favours none. One that cannot run gets no scores."""
        subjects = [self._subject(variant) for variant in variants]
        rows = [[TrialJob(s, self.cases[case], n) if s else None for s in subjects] for n, case in enumerate(trials)]
        jobs, done = [job for row in rows for job in row if job], dict[TrialJob, Trial]()
        with progress(step, len(jobs)) as advance:

            async def keep(job: TrialJob, attempt: Attempt) -> None:
                done[job] = attempt.trial
                self.made.append(attempt)
                advance()

            await run_jobs(self.bench.attempt, jobs, self.limits, keep)
        if len(done) < len(jobs):
            raise StoppedError(self.limits.stopped)
        if jobs and all(self._score(trial) is None for trial in done.values()):
            first = done[jobs[0]]
            cause = first.error or first.reasons.get(self.score) or f"the scorers gave {', '.join(first.scores)}"
            raise StoppedError(f"No trial got a {self.score} score: {cause}")
        scores: list[Scores] = [{case: [] for case in trials} for _ in variants]
        for case, row in zip(trials, rows, strict=True):
            for of_variant, job in zip(scores, row, strict=True):
                of_variant[case].append(self._score(done[job]) if job else None)
        return scores

    def _score(self, trial: Trial) -> float | None:
        return self.worst if trial.outcome == "failed" else trial.score(self.score)

    def _subject(self, reverted: Reverted) -> BoundTarget | None:
        version, target = self.difference.reverting(reverted), self.bench.target
        if isinstance(target.target, Agent):  # what the runs recorded counts, whatever its code says now
            agent = copy.copy(target.target)
            agent.prompt, agent.instructions, agent.model = version.prompt, None, version.model
            target = Target(agent)
        try:
            return target.under(version, list(self.cases.values()))
        except CheckreinError as error:
            if len(reverted) in (0, len(self.difference.parts)):
                raise
            print_note(f"The target cannot run with only {', '.join(part.name for part in reverted)} reverted. {error}")
            return None
