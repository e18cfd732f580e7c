"""`evaluate`: run versions of an agent over a dataset, and store the results as runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.backend import use
from ...core.concurrency import run_on_persistent_loop, run_sync
from ...core.display import plural
from ...core.errors import CheckreinError
from ...core.terminal import print_note
from ...harness.models import Model
from ...tracing import flush
from ...versions import resolve
from ...versions.lookup import PromptRef
from ..comparisons.fairness import check_scored_alike, score_command, unlike_users
from ..comparisons.stopping import StoppingRule
from ..datasets.dataset import Dataset, load_dataset, refuse_unread_answers, refuse_unread_criteria
from ..runs.run import Run, RunRef, load_run
from ..runs.run_log import RunLog
from ..runs.trial import NOT_RUN, Trial
from ..scorers import Scorer
from ..scorers.assertions import checked_against, is_assertions
from ..scorers.registry import ScorerRef, scorers_named
from ..scorers.scoring import check_cases, has_expected
from ..tables import Source
from .isolation import IsolatedRunner
from .request_overrides import UntestedError
from .reuse import check_reuse, record_reuse_key, reuse_or_offer
from .scheduler import JobLimits, check_positive
from .session import EvalSession, RunEstimate
from .simulated_user import check_goals
from .target import TargetRef, VersionSpec, every_version
from .trial_runner import Setup, TrialRunner
from .trial_writer import OpenRun, close_runs, open_runs, run_spec
from .until_decided import stopping_rule


def evaluate(
    target: TargetRef,
    dataset: Source | Dataset,
    *,
    prompt: PromptRef | list[PromptRef] | None = None,
    model: str | Model | list[str | Model] | None = None,
    params: dict[str, Any] | list[dict[str, Any]] | None = None,
    rev: str | list[str] | None = None,
    python: str | Path | list[str | Path] | None = None,
    scorers: ScorerRef | Iterable[ScorerRef] = (),
    user_model: str | Model | None = None,
    repeats: int = 1,
    setup: Setup | str | None = None,
    allow: Iterable[str] = (),
    stand_ins: Mapping[str, Callable[..., Any] | str] | None = None,
    name: str | Sequence[str] = (),
    mapping: Mapping[str, str] | None = None,
    concurrency: int = 8,
    rpm: float | None = None,
    timeout: float | None = None,
    max_cost: float | None = None,
    stop_on_harm: bool = False,
    until_decided: bool | StoppingRule = False,
    baseline: RunRef | None = None,
    resume: bool = False,
    reuse: bool = False,
    confirm: Callable[[RunEstimate], bool] | None = None,
) -> Any:
    """Run an agent or a function over a dataset, score its answers, and store the results as a run.

    A list for `rev`, `prompt`, `model` or `params` evaluates every combination, with the trials interleaved.

    Args:
        target: An `Agent`, a function of a case's input, or `"file.py:name"` for either. A function may also take
            `deps`, `variables`, `user`, `metadata`, `history` and `conversation` by name. An agent in any language is
            `"cmd:COMMAND"` or a URL.
        dataset: The cases: the path of a file, a list of dicts, or a DataFrame.
        prompt: The prompt version to test, such as `"support@1.1.0"`, or a list of them.
        model: A model that overrides the prompt's, or the one that a function names in its requests, or a list of them.
            If a function calls several, `"OLD=NEW"` says which to replace.
        params: Model parameters that override the prompt's, or those in a function's requests, or a list of such dicts.
        rev: A git revision of the target's code, or a list of them. `"."` is the working tree. Each runs in a process
            of its own.
        python: The interpreter of an environment in which to run the target, or one for each `rev`.
        scorers: One scorer or several. Each is a built-in name such as `"exact"`, `"judge:RUBRIC"`,
            `"file.py:function"`, a function, or a `Scorer`. The first gives the primary score. Defaults to those of
            `"assertions"`, `"exact"` and `"goal_met"` that the cases call for, or else to `"completed"`.
        user_model: The model that plays the user in a case with a goal. Defaults to `[simulated_user] model`.
        repeats: The number of trials per case.
        setup: A function of the case that returns or yields the trial's `deps`. As a generator or context manager, it
            surrounds one trial and its scoring.
        allow: The names of the write tools (tools that change something) that trials may really run.
        stand_ins: Functions that replace tools, by tool name.
        name: The run's name, or one name per version. Defaults to the version's label or the target's name.
        mapping: The column or dotted path that fills each field of a case, such as `{"input": "question"}`.
        concurrency: The most trials that run at once.
        rpm: The most model calls per minute, including the scorers' calls.
        timeout: The most seconds for one trial. A trial that takes longer fails.
        max_cost: A spending cap for this call, in dollars. Trials that are expected to exceed it do not run, and keep
            the outcome "missing". An unusually expensive trial can still exceed it.
        stop_on_harm: Stop a version once it is clearly worse than `baseline`, or than the first version.
        until_decided: Stop each version once it is clearly better or worse than the baseline. Give a `StoppingRule` to
            wait for a margin or a gate. Later comparisons correct their statistics for the early stop.
        baseline: An earlier run for `stop_on_harm` or `until_decided` to compare with.
        resume: Run only the trials that an earlier call with the same arguments left missing.
        reuse: Take the first version's trials from earlier runs that had the same case, version, code and settings.
        confirm: Called with the estimated cost and duration of a large run, after its first trials. Return False to
            stop.

    Returns:
        The `Run`, or a list of runs if `rev`, `prompt`, `model` or `params` is a list.

    Raises:
        CheckreinError: If an argument or the dataset is invalid, the run's name is in use, a tool that writes is
            neither allowed nor replaced, the target ignores the version under test, or `max_cost` cannot be enforced.
            An error in the agent does not raise: it is recorded in the trial.
    """
    check_positive("repeats", repeats)
    check_positive("timeout", timeout)
    limits, data = JobLimits(concurrency, rpm, max_cost), load_dataset(dataset, mapping)
    chosen = scorers_for(data, scorers)
    check_cases(chosen, data.cases)
    check_goals(data, user_model)
    runner = (IsolatedRunner if rev or python else TrialRunner)(
        target, chosen, setup=setup, allow=allow, stand_ins=stand_ins, timeout=timeout, user_model=user_model
    )
    with runner if isinstance(runner, IsolatedRunner) else nullcontext():
        versions = _versions(runner, *map(_as_list, (rev, python, prompt, model, params)))
        earlier = None if baseline is None else load_run(baseline)
        if earlier:
            _check_baseline(earlier, data, chosen[0])
            check_scored_alike(earlier, chosen[:1], f"{earlier.name} cannot be the baseline")
            user = runner.simulated_user.identity if any(case.goal for case in data) else None
            if reason := unlike_users(earlier.info.simulated_user, user):
                raise CheckreinError(f"{earlier.name} cannot be the baseline of this evaluation. {reason}")
        rule = stopping_rule(until_decided, chosen, len(versions) > 1 or earlier is not None, stop_on_harm)
        if stop_on_harm and len(versions) == 1 and not earlier:
            raise CheckreinError(
                "--stop-on-harm needs something to compare with. Give two versions, or --baseline RUN."
            )
        if reuse:
            check_reuse(runner, earlier is not None)
        runner.target.check_models(versions)
        runs = open_runs(runner, versions, data, repeats, [name] if isinstance(name, str) else name, resume)
        for run, version in zip(runs, versions, strict=True):
            spec = run_spec(runner, version, run.bound, scorers, setup, stand_ins or {})
            spec = replace(spec, user_model=runner.simulated_user.model_name) if run.info.simulated_user else spec
            run.update(replace(run.info, recipe=spec))
            record_reuse_key(run, version, runner, setup, allow, stand_ins or {})
        if earlier is None:
            reuse_or_offer(runs, versions[0], runner, reuse)
        _run_session(EvalSession(runner, runs, data, repeats, limits, stop_on_harm, earlier, confirm, rule))
    results = [load_run(run.info.name) for run in runs]
    return results if any(isinstance(given, list | tuple) for given in (rev, prompt, model, params)) else results[0]


def scorers_for(data: Dataset, scorers: ScorerRef | Iterable[ScorerRef]) -> list[Scorer]:
    """Resolve `scorers` to `Scorer` objects. If none are given, return the default scorers for `data`.

    If a case has assertions, their scorer is always included.

    Raise `CheckreinError` if the dataset seems to have a column of correct answers or pass criteria that the scorers
    would ignore.
    """
    named, expects = scorers_named(scorers), any(map(has_expected, data))
    columns = dict.fromkeys(name for case in data for name in case.metadata)
    asserts = any(case.assertions for case in data)
    judges_accuracy = any(each.source == "judge" and each.name == "accuracy" for each in named)
    if not expects and (judges_accuracy or not (named or asserts)):
        refuse_unread_answers(data.name, columns)
    if not named:
        refuse_unread_criteria(data.name, columns)
    called_for = {"assertions": asserts, "exact": expects, "goal_met": any(case.goal for case in data)}
    chosen = named or scorers_named([name for name in called_for if called_for[name]] or "completed")
    if asserts and not any(map(is_assertions, chosen)):
        if any(each.name == "assertions" for each in chosen):
            raise CheckreinError(
                "The cases' own assertions give the score `assertions`. Rename your scorer of that name."
            )
        chosen += scorers_named("assertions")
    return checked_against(chosen, data.cases)


def _versions(
    runner: TrialRunner, revs: list[Any], pythons: list[Any], prompts: list[Any], models: list[Any], params: list[Any]
) -> list[VersionSpec]:
    if isinstance(runner, IsolatedRunner):
        return runner.versions(revs, pythons, prompts, models, params)
    versions = every_version([ref and resolve(ref) for ref in prompts], models, params)
    return [runner.target.without_pairs(version) for version in versions]


def _check_baseline(baseline: Run, data: Dataset, primary: Scorer) -> None:
    if not {case.id for case in data} & set(baseline.cases):
        raise CheckreinError(f"The baseline {baseline.name} has no case of {data.name}. Give the same dataset.")
    if primary.range and primary.name not in baseline.info.scores:  # a scorer with no range may use other names
        raise CheckreinError(
            f"The baseline {baseline.name} has no {primary.name} score. "
            f"Add it with `{score_command(baseline, primary.ref)}`, or list one of its scorers first: "
            f"{', '.join(baseline.info.scores)}."
        )


def _as_list(given: Any) -> list[Any]:
    return list(given or [None]) if isinstance(given, list | tuple) else [given]


def _run_session(session: EvalSession) -> None:
    """Run the session's trials, and store the final state of its runs.

    The runs are deleted instead if a `CheckreinError` leaves them useless, either because no trial ran or because the
    target ignored the version under test. Nothing is deleted if any of the runs was resumed.
    """
    runs, discard = session.runs, False
    try:
        run_sync(session.run(), run_on_persistent_loop)
    except CheckreinError as error:
        discard = isinstance(error, UntestedError) or all(t.error == NOT_RUN for t in _trials(runs))
        raise
    finally:
        flush()
        if discard and all(run.is_new for run in runs):
            for run in runs:
                with suppress(CheckreinError):  # the API key may lack the scope to delete
                    use(RunLog).delete(run.info.name)
        else:
            close_runs(runs, session.runner.scorers)
            _note_what_is_missing(runs, session.limits.stopped)


def _note_what_is_missing(runs: Sequence[OpenRun], stopped: str | None) -> None:
    trials = [trial for run in runs for trial in Run(run.info, [*run.trials.values()]).counted_trials]
    missing = sum(trial.outcome == "missing" for trial in trials)
    if missing and (stopped or not any(run.info.stopped_against for run in runs)):
        print_note(
            (f"Stopped: {stopped}\n" if stopped else "")
            + f"No result yet for {missing:,} of {plural(len(trials), 'trial')}. "
            "To run only those, give the same command with --resume (in Python, resume=True)."
        )


def _trials(runs: Sequence[OpenRun]) -> list[Trial]:
    return [trial for run in runs for trial in run.trials.values()]
