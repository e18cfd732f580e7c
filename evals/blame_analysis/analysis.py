"""`blame`: rerun the cases that got worse with parts of the change reverted, to find the part that caused the loss."""

from __future__ import annotations

import dataclasses
import random
import shlex
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...core.backend import current_backend, use
from ...core.concurrency import run_on_persistent_loop, run_sync
from ...core.display import shorten
from ...core.errors import CheckreinError
from ...core.terminal import print_note
from ...harness import Agent
from ...harness.models import Model
from ...tracing import flush
from ..comparisons.comparison import Comparison, compare
from ..datasets.dataset import Case, Dataset, load_dataset
from ..runner.isolation import IsolatedRunner
from ..runner.rescoring import case_of
from ..runner.scheduler import JobLimits, check_positive
from ..runner.target import Target, TargetRef, VersionSpec
from ..runner.trial_runner import Setup, TrialRunner
from ..runs.run import Run, RunRef
from ..runs.run_log import RunLog
from ..runs.trial import RunSpec
from ..scorers import Scorer
from ..scorers.registry import ScorerRef, scorers_named
from ..tables import Source
from .commit_search import CommitSearch
from .commits import GitHistory, commit_of, repository_of
from .findings import Blame, CommitBlame
from .parts import VersionDiff
from .search import BlameSearch, least_trials
from .variants import CodeVariants, PromptVariants, StoppedError, VariantTrials


def blame(
    baseline: RunRef,
    candidate: RunRef,
    *,
    target: TargetRef | None = None,
    python: str | Path | None = None,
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
    """Find which commit, or which part of the change between two runs' versions, made cases worse.

    The change is split into parts: paragraphs of the prompt, examples, tool descriptions, parameters and the model. The
    cases that got worse are run again with parts reverted, which calls the model. The trials leave traces, but no run.

    If the runs are of two git revisions, the commits between them are searched first. The parts are then the files and
    the prompt parts that the commit changed.

    Args:
        baseline: The run before the change: a `Run`, a run's name, or the path of a saved run.
        candidate: The run after the change, in the same forms.
        target: The agent or function to run. Defaults to the candidate's.
        python: The interpreter of the target's environment. Defaults to the candidate's.
        scorer: The scorer that produces `score`. Defaults to the candidate's.
        setup: The setup of each trial, as for `evaluate`. Defaults to the candidate's.
        allow: The names of the write tools that trials may really run. The candidate's list is never used as a default.
        stand_ins: Functions that replace tools, by tool name. They add to and override the candidate's.
        dataset: The dataset of the runs. Needed only if the stored cases were redacted.
        mapping: The column or dotted path that fills each field of a case in `dataset`.
        models: Any `Model` objects that the runs used, other than the agent's own.
        score: The score to explain. Defaults to the baseline's first score.
        max_trials: The most trials to run.
        max_cost: A spending cap in dollars. No trial starts that is expected to exceed it, but an unusually expensive
            trial can.
        concurrency: The most trials that run at once.
        rpm: The most model calls per minute.
        timeout: The most seconds for one trial.

    Returns:
        A `Blame`, whose `commit` and `culprits` are what new trials confirmed as causes.

    Raises:
        CheckreinError: If the runs cannot be compared, record neither prompts nor commits, or have the same version; if
            `max_trials` is too small; or if code that the candidate names must be passed explicitly because it cannot
            be imported or the run is not from this local workspace.
    """
    check_positive("timeout", timeout)
    limits, comparison = JobLimits(concurrency, rpm, max_cost), compare(baseline, candidate, score=score)
    runs, metric = (comparison.baseline, comparison.candidate), comparison.metrics[0]
    has_other_code, spec, code = _has_other_code(*runs), runs[1].info.recipe, runs[1].info.code
    if not (spec and has_other_code):
        _, spec = map(_run_spec, runs)
    if not comparison.cases:
        raise CheckreinError(f"No case has a {metric.name} score in both runs. Run both on the same dataset.")
    stored_ref = _stored_ref_checker(comparison.candidate)
    stored_stand_ins = {tool: ref for tool, ref in spec.stand_ins.items() if tool not in (stand_ins or {})}
    arguments = (
        target or stored_ref(spec.target, "--target"),
        _scorers(
            metric.name, [scorer] if scorer else [stored_ref(r, "--scorer") for r in _scorer_refs(spec, metric.name)]
        ),
    )
    options: dict[str, Any] = {
        "setup": setup or (None if spec.setup is None else stored_ref(spec.setup, "--setup")),
        "allow": allow if isinstance(allow, str) else list(allow),
        "stand_ins": {tool: stored_ref(ref, f"--stand-in {tool}") for tool, ref in stored_stand_ins.items()}
        | dict(stand_ins or {}),
        "timeout": timeout,
        "user_model": spec.user_model,
    }
    interpreter = str(python) if python else stored_ref(code.python, "--python") if code and code.python else None
    cases = _worse_cases(comparison, None if dataset is None else load_dataset(dataset, mapping))
    trials = VariantTrials(limits, cases, comparison)
    found = None
    if not (has_other_code and _has_only_other_code(*runs)):
        with ExitStack() as stack:
            if interpreter or (code and code.revision):
                runner: TrialRunner = stack.enter_context(IsolatedRunner(*arguments, **options))
            else:
                runner = TrialRunner(*arguments, **options)
            found = _blame_parts(runner, trials, interpreter, list(models), max_trials, has_other_code)
        # The prompt's search has tested nothing if it did not reproduce the loss, so the error rate allows another.
        if found and (found.search.reproduced or found.stopped or not has_other_code or not cases):
            return found
    try:
        with IsolatedRunner(*arguments, **options) as runner:
            return _blame_commits(runner, trials, interpreter, max_trials - len(trials.attempts))
    except CheckreinError as error:
        if found is None:
            raise
        print_note(f"The commits between the runs were not searched. {error}")
        return found


def _blame_parts(
    runner: TrialRunner,
    trials: VariantTrials,
    python: str | None,
    models: list[Model],
    max_trials: int,
    has_other_code: bool,
) -> Blame | None:
    """Search for the edit to the prompt, model or parameters that made cases worse.

    Return None if the two runs differ only in their code.
    """
    runs = trials.comparison.baseline, trials.comparison.candidate
    diff = VersionDiff(*(_version(run, runner.target, models) for run in runs))
    if not diff.parts and has_other_code:
        return None
    if not diff.parts:
        raise CheckreinError(
            f"{runs[0].name} and {runs[1].name} have the same prompt, model and parameters, so there is no part to "
            "revert. Any difference is chance, or is in code that no commit has: see `checkrein compare`."
        )
    variants = PromptVariants(runner, diff, trials, python)
    search = BlameSearch(diff.parts, variants.run, max_trials)
    stopped = _run_search(lambda: search.run(list(trials.cases))) if trials.cases else None
    return Blame.of(trials.comparison, list(trials.cases), search, trials.attempts, stopped)


def _blame_commits(runner: IsolatedRunner, trials: VariantTrials, python: str | None, max_trials: int) -> Blame:
    """Find the commit between the two runs that made cases worse, and then which of its edits was the cause."""
    old, new = trials.comparison.baseline, trials.comparison.candidate
    repository = repository_of(new)
    start = commit_of(old, repository, may_be_working_tree=False)
    route = repository.route(start, commit_of(new, repository, may_be_working_tree=True))
    if len(route) == 1:
        raise CheckreinError(
            f"{old.name} and {new.name} ran the same commit. Any difference is outside the repository."
        )
    variants = CodeVariants(runner, repository, trials, python, (route[0], route[-1]))
    history = CommitSearch(route, GitHistory(repository), variants.run_commits, max_trials)
    search, remarks = BlameSearch([], variants.run_files, max_trials), []

    async def find() -> None:
        nonlocal search
        await history.run(list(trials.cases))
        if not (history.suspect and history.is_confirmed and len(history.commits) == 1):
            return
        parts = variants.split(*history.step)
        if len(parts) == 1:  # the commit's test was this part's
            search.parts, search.suspects = parts, [dataclasses.replace(history.suspect, parts=parts)]
        elif history.trials_left < (least := least_trials(len(parts))):
            needed = len(trials.attempts) + least
            remarks.append(
                f"To search its {len(parts):,} files and prompt parts too, give --max-trials {needed} or more."
            )
        elif parts:
            search = BlameSearch(parts, variants.run_files, history.trials_left)
            await search.narrow(*history.means)

    stopped = _run_search(find) if trials.cases else None
    assert old.info.code and new.info.code
    if not history.is_confirmed and (changes := old.info.code.package_changes(new.info.code)):
        remarks.append(
            f"Every commit ran with the same packages, but the runs' differ: {shorten(', '.join(changes), 200)}."
        )
    worse = list(trials.cases)
    return CommitBlame.of(trials.comparison, worse, search, trials.attempts, stopped, history=history, remarks=remarks)


def _run_search(search: Callable[[], Coroutine[Any, Any, None]]) -> str | None:
    """Run the async function `search`, and return None if it finishes.

    If a limit or an outage stops the search early, return a message that says why.
    """
    try:
        run_sync(search(), run_on_persistent_loop)
    except StoppedError as error:
        return str(error)
    finally:
        flush()
    return None


def _has_other_code(baseline: Run, candidate: Run) -> bool:
    """Return whether the two runs used different code from the git repository.

    Return False if either run does not record its commit.
    """
    old, new = baseline.info.code, candidate.info.code
    if not (old and new and old.commit and new.commit):
        return False
    # A digest leaves out the file of the prompt under test, which `--rev` reads from each revision.
    is_other_revision = bool(old.revision or new.revision) and (old.commit, old.changed) != (new.commit, new.changed)
    return old.digest != new.digest or is_other_revision


def _has_only_other_code(baseline: Run, candidate: Run) -> bool:
    """Return whether `blame` should skip the search among prompt edits, and search only the commits.

    It should if either run has no usable record of its prompt. It also should if both runs used `--rev` with the same
    `--prompt`, `--model` and `--param` options, because any change of prompt then comes from a commit.
    """
    specs, codes = zip(*((run.info.recipe, run.info.code) for run in (baseline, candidate)), strict=True)
    if not all(spec and spec.prompt and not spec.changed_requests for spec in specs):
        return True  # there are no prompts to search
    options = [
        (spec.options or {}) | ({"prompt": code.prompt_file} if code.prompt_file else {})
        for spec, code in zip(specs, codes, strict=True)
    ]
    return all(code.revision for code in codes) and options[0] == options[1]


def _run_spec(run: Run) -> RunSpec:
    if run.info.recipe is None or run.info.recipe.prompt is None:
        raise CheckreinError(
            f"The run {run.name} does not say what prompt it used, so its change cannot be split into parts. "
            "Make both runs with `checkrein eval`, and add --prompt if the target is not an Agent. For a change to "
            "the code, add --rev for each revision."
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
                f"automatically. If you trust it, add {flag}={shlex.quote(ref)}"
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
    """Rebuild the version (the prompt and the model) that `run` used.

    A run stores only the name of a `Model` object. If it used one, the object is looked up by that name among `models`
    and the target's own model.
    """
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
