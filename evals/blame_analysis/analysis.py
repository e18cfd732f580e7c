"""`blame`: rerun the cases that got worse with parts of the change reverted, to find the part that caused the loss."""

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
    """Find which part of the change between two runs' versions made cases worse.

    The change is split into parts: paragraphs of the prompt, examples, tool descriptions, parameters and the model. The
    cases that got worse are run again with parts reverted, which calls the model. The trials leave traces, but no run.

    Args:
        baseline: The run before the change: a `Run`, a run's name, or the path of a saved run.
        candidate: The run after the change, in the same forms.
        target: The agent or function to run. Defaults to the candidate's.
        scorer: The scorer that gives the score. Defaults to the candidate's.
        setup: The setup of each trial, as for `evaluate`. Defaults to the candidate's.
        allow: The names of the tools that write and that may really run. These are never taken from the candidate.
        stand_ins: Functions that replace tools, by tool name. They add to and override the candidate's.
        dataset: The dataset of the runs. Needed only if the stored cases were redacted.
        mapping: The column or dotted path that fills each field of a case in `dataset`.
        models: Any `Model` objects that the runs used, other than the agent's own.
        score: The score to explain. Defaults to the baseline's first score.
        max_trials: The most trials to run.
        max_cost: The most dollars to spend.
        concurrency: The most trials that run at once.
        rpm: The most model calls per minute.
        timeout: The most seconds for one trial.

    Returns:
        A `Blame`, whose `culprits` are the parts that new trials confirmed as causes.

    Raises:
        CheckreinError: If the runs cannot be compared, do not record their prompts, or have the same version; if
            `max_trials` is too small; or if code that the candidate names must be passed explicitly because it cannot
            be imported or the run is not from this local workspace.
    """

    check_positive("timeout", timeout)
    limits, comparison = JobLimits(concurrency, rpm, max_cost), compare(baseline, candidate, score=score)
    runs, metric = (comparison.baseline, comparison.candidate), comparison.metrics[0]
    _, spec = map(_run_spec, runs)
    if not comparison.cases:
        raise CheckreinError(f"No case has a {metric.name} score in both runs. Run both on the same dataset.")
    stored_ref = _stored_ref_checker(comparison.candidate)
    stored_stand_ins = {tool: ref for tool, ref in spec.stand_ins.items() if tool not in (stand_ins or {})}
    runner = TrialRunner(
        target or stored_ref(spec.target, "--target"),
        _scorers(
            metric.name, [scorer] if scorer else [stored_ref(r, "--scorer") for r in _scorer_refs(spec, metric.name)]
        ),
        setup=setup or (None if spec.setup is None else stored_ref(spec.setup, "--setup")),
        allow=allow,
        stand_ins={tool: stored_ref(ref, f"--stand-in {tool}") for tool, ref in stored_stand_ins.items()}
        | dict(stand_ins or {}),
        timeout=timeout,
    )
    objects = list(models)
    diff = VersionDiff(*(_version(run, runner.target, objects) for run in runs))
    if not diff.parts:
        raise CheckreinError(
            f"{runs[0].name} and {runs[1].name} have the same prompt, model and parameters, so there is no part to "
            "revert. Any difference is in the code, or is chance: see `checkrein compare`."
        )
    cases = _worse_cases(comparison, None if dataset is None else load_dataset(dataset, mapping))
    lowest = min(0.0, *(trial.score(metric.name) or 0 for run in runs for trial in run.trials))
    trials = VariantRunner(runner, limits, diff, cases, metric.name, metric.limits[0] if metric.limits else lowest)
    search, stopped = BlameSearch(diff.parts, trials.run_variants, max_trials), None
    try:
        if cases:
            run_sync(search.run(list(cases)), run_on_persistent_loop)
    except StoppedError as error:
        stopped = str(error)
    finally:
        flush()
    return Blame.of(comparison, list(cases), search, trials.attempts, stopped)


def _run_spec(run: Run) -> RunSpec:
    if run.info.recipe is None or run.info.recipe.prompt is None:
        raise CheckreinError(
            f"The run {run.name} does not say what prompt it used, so its change cannot be split into parts. "
            "Make both runs with `checkrein eval`, and add --prompt if the target is not an Agent."
        )
    if run.info.recipe.changed_requests:
        raise CheckreinError(
            f"In the run {run.name}, --model or --param changed the agent's requests, which `blame` cannot revert part "
            "by part. Pass prompt.model_name and prompt.params to your model client, and make the run again."
        )
    return run.info.recipe


def _stored_ref_checker(run: Run) -> Callable[[str, str], str]:
    """Return a function `check(ref, flag)` that vets a `module:name` reference stored in `run` before it is imported.

    Importing code executes it, so a reference is trusted only if `run` was created in this local workspace. `check`
    returns a trusted `ref` unchanged. Otherwise it raises `CheckreinError`, which tells the user to name the code with
    the option `flag`.
    """
    is_local = current_backend().trusts_stored_code and run.info.source is None
    is_own = is_local and any(listing.info == run.info for listing in use(RunLog).runs())

    def stored_ref(ref: str, flag: str) -> str:
        if not ref:
            raise CheckreinError(
                f"The run {run.name} was created with code that cannot be imported by name. Give it with {flag} "
                f"(in Python, the argument of that name)."
            )
        if not is_own:
            raise CheckreinError(
                f"The run {run.name} was not created in this workspace, so the code that it names is not loaded "
                f"automatically. If you trust it, add {flag}={ref}"
            )
        return ref

    return stored_ref


def _scorer_refs(spec: RunSpec, score: str) -> list[str]:
    """Return the references, such as `module:name`, of the scorers that must run to produce `score`.

    If `spec` has a scorer named `score`, only that one is needed. Otherwise all the scorers in `spec` are returned.
    Unneeded scorers are left out because they may be judges, which cost money.
    """
    return [spec.scorers[score]] if score in spec.scorers else list(spec.scorers.values())


def _scorers(score: str, refs: list[ScorerRef]) -> list[Scorer]:
    scorers = scorers_named(refs)
    return [dataclasses.replace(scorers[0], name=score)] if len(scorers) == 1 else scorers


def _version(run: Run, target: Target, models: list[Model]) -> VersionSpec:
    """Rebuild the version that a run used."""
    spec = _run_spec(run)
    if not spec.model_is_object:
        return VersionSpec(spec.prompt, spec.model)
    own = target.target.model if isinstance(target.target, Agent) else None
    if found := [model for model in (*models, own) if isinstance(model, Model) and model.name == spec.model]:
        return VersionSpec(spec.prompt, found[0])
    raise CheckreinError(
        f"The run {run.name} used a Model object named {spec.model}, which the target does not have. "
        "In Python, give it as blame(..., models=[model])."
    )


def _worse_cases(comparison: Comparison, dataset: Dataset | None) -> dict[str, Case]:
    """Return the cases that got worse, largest loss first.

    Flaky cases are included, because an edit may only make a failure more likely.
    """
    worse = [change for change in (*comparison.changes, *comparison.flaky_changes) if change.difference < 0]
    random.Random(0).shuffle(worse)  # datasets are often sorted by topic, and only the first cases are rerun
    known, cases = {case.id: case for case in dataset or ()}, {}
    for change in sorted(worse, key=lambda change: change.difference):
        case = cases[change.case] = known.get(change.case) or case_of(change.candidate_trial)
        if case.hash != change.candidate_trial.case_hash:
            raise CheckreinError(
                f"The case {case.id} differs from the one that was run: it was redacted when stored, or edited since. "
                "Give the dataset that the runs used, with --dataset."
            )
    return cases


class StoppedError(Exception):
    """Raised when a limit, such as the spending cap, or a provider's outage ends the `blame` search early."""


@dataclass
class VariantRunner:
    """Runs trials of variants. A variant is the candidate version with some of its edits reverted to the baseline."""

    runner: TrialRunner
    limits: JobLimits
    diff: VersionDiff
    cases: Mapping[str, Case]
    score: str
    worst: float  # the score of a failed trial
    attempts: list[Attempt] = field(default_factory=list)

    async def run_variants(self, step: str, variants: Sequence[Reverted], trials: Sequence[str]) -> list[Scores]:
        """Run each variant once for each case id in `trials`, and return each variant's scores by case id.

        `step` is the title of the progress bar. The variants' trials are interleaved, so that a temporary slowdown at
        the provider affects them all equally. A variant that cannot run gets None for every score.
        """
        targets = [self._bind(variant) for variant in variants]
        rows = [[TrialJob(s, self.cases[case], n) if s else None for s in targets] for n, case in enumerate(trials)]
        jobs, done = [job for row in rows for job in row if job], dict[TrialJob, Trial]()
        with progress(step, len(jobs)) as advance:

            async def on_done(job: TrialJob, attempt: Attempt) -> None:
                done[job] = attempt.trial
                self.attempts.append(attempt)
                advance()

            await run_jobs(self.runner.attempt, jobs, self.limits, on_done)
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

    def _bind(self, reverted: Reverted) -> BoundTarget | None:
        """Return the target, set up to run the candidate version with the edits in `reverted` undone.

        Return None if that mix of the baseline and the candidate cannot run.
        """
        version, target = self.diff.reverting(reverted), self.runner.target
        if isinstance(target.target, Agent):  # use the version that the runs recorded, not the agent's current one
            agent = copy.copy(target.target)
            agent.prompt, agent.instructions, agent.model = version.prompt, None, version.model
            target = Target(agent)
        try:
            return target.bind(version, list(self.cases.values()))
        except CheckreinError as error:
            if len(reverted) in (0, len(self.diff.parts)):
                raise
            print_note(f"The target cannot run with only {', '.join(part.name for part in reverted)} reverted. {error}")
            return None
