"""`evaluate`: run versions of an agent over a dataset, and keep the results as runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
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
from ..comparisons.fairness import check_scored_alike, score_command
from ..datasets.dataset import Dataset, load_dataset, refuse_unread_answers, refuse_unread_criteria
from ..runs.run import Run, RunRef, load_run
from ..runs.run_log import RunLog
from ..runs.trial import NOT_RUN, Trial
from ..scorers import Scorer
from ..scorers.registry import ScorerRef, scorers_named
from ..scorers.scoring import check_cases, has_expected
from ..tables import Source
from .scheduler import JobLimits, check_positive
from .session import EvalSession, RunEstimate, UntestedError
from .target import TargetRef, every_version
from .trial_runner import Setup, TrialRunner
from .trial_writer import OpenRun, close_runs, open_runs, run_spec


def evaluate(
    target: TargetRef,
    dataset: Source | Dataset,
    *,
    prompt: PromptRef | list[PromptRef] | None = None,
    model: str | Model | list[str | Model] | None = None,
    params: dict[str, Any] | list[dict[str, Any]] | None = None,
    scorers: ScorerRef | Iterable[ScorerRef] = (),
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
    baseline: RunRef | None = None,
    resume: bool = False,
    confirm: Callable[[RunEstimate], bool] | None = None,
) -> Any:
    """Run an Agent, or a function of a case's input, over a dataset, and return the `Run`.

    A list for `prompt`, `model` or `params` runs every combination side by side, and returns a list of runs.
    `setup(case)` is a context manager around one trial and its scoring, and yields `deps`.
    Tools that write run only if `allow` names them; `stand_ins` replaces tools by name.
    `rpm` bounds model calls a minute, `timeout` one trial's seconds, and `max_cost` this call's dollars.
    `stop_on_harm` ends a version that is clearly worse than `baseline`, or than the first version.
    `resume` runs only what the same call left missing. `confirm` gets a large run's estimate, and may say False.
    """
    check_positive("repeats", repeats)
    check_positive("timeout", timeout)
    limits, data = JobLimits(concurrency, rpm, max_cost), load_dataset(dataset, mapping)
    chosen = scorers_for(data, scorers)
    check_cases(chosen, data.cases)
    bench = TrialRunner(target, chosen, setup=setup, allow=allow, stand_ins=stand_ins, timeout=timeout)
    versions = every_version([ref and resolve(ref) for ref in _each(prompt)], _each(model), _each(params))
    earlier = None if baseline is None else load_run(baseline)
    if earlier:
        _check_baseline(earlier, data, chosen[0])
        check_scored_alike(earlier, chosen[:1], f"{earlier.name} cannot be the baseline")
    if stop_on_harm and len(versions) == 1 and not earlier:
        raise CheckreinError("--stop-on-harm needs something to compare with. Give two versions, or --baseline RUN.")
    bench.target.check_models(versions)
    arms = open_runs(bench, versions, data, repeats, [name] if isinstance(name, str) else name, resume)
    for arm, version in zip(arms, versions, strict=True):
        arm.update(replace(arm.info, recipe=run_spec(bench, version, arm.subject, scorers, setup, stand_ins or {})))
    _carry_out(EvalSession(bench, arms, data, repeats, limits, stop_on_harm, earlier, confirm))
    runs = [load_run(arm.info.name) for arm in arms]
    return runs if any(isinstance(given, list | tuple) for given in (prompt, model, params)) else runs[0]


def scorers_for(data: Dataset, scorers: ScorerRef | Iterable[ScorerRef]) -> list[Scorer]:
    """The scorers named, or the default one. Raises where they would pass over checks that the dataset holds."""
    named, expects = scorers_named(scorers), any(map(has_expected, data))
    columns = dict.fromkeys(name for case in data for name in case.metadata)
    if not expects and (not named or any(each.source == "judge" and each.name == "accuracy" for each in named)):
        refuse_unread_answers(data.name, columns)
    if not named:
        refuse_unread_criteria(data.name, columns)
    return named or scorers_named("exact" if expects else "completed")


def _check_baseline(baseline: Run, data: Dataset, deciding: Scorer) -> None:
    if not {case.id for case in data} & set(baseline.cases):
        raise CheckreinError(f"The baseline {baseline.name} has no case of {data.name}. Give the same dataset.")
    if deciding.range and deciding.name not in baseline.info.scores:  # one with no range may name its scores itself
        raise CheckreinError(
            f"The baseline {baseline.name} has no {deciding.name} score. "
            f"Add it with `{score_command(baseline, deciding.ref)}`, or list one of its scorers first: "
            f"{', '.join(baseline.info.scores)}."
        )


def _each(given: Any) -> list[Any]:
    return list(given or [None]) if isinstance(given, list | tuple) else [given]


def _carry_out(session: EvalSession) -> None:
    arms, worthless = session.arms, False
    try:
        run_sync(session.run(), run_on_persistent_loop)
    except CheckreinError as error:
        worthless = isinstance(error, UntestedError) or all(t.error == NOT_RUN for t in _trials(arms))
        raise
    finally:
        flush()
        if worthless and all(arm.is_new for arm in arms):
            for arm in arms:
                with suppress(CheckreinError):  # a server's key may not allow it
                    use(RunLog).delete(arm.info.name)
        else:
            close_runs(arms, session.bench.scorers)
            _note_what_is_missing(arms, session.limits.stopped)


def _note_what_is_missing(arms: Sequence[OpenRun], stopped: str | None) -> None:
    missing = sum(trial.outcome == "missing" for trial in _trials(arms))
    if missing and (stopped or not any(arm.info.stopped_against for arm in arms)):
        print_note(
            (f"Stopped: {stopped}\n" if stopped else "")
            + f"No result yet for {missing:,} of {plural(len(_trials(arms)), 'trial')}. "
            "To run only those, give the same command with --resume (in Python, resume=True)."
        )


def _trials(arms: Sequence[OpenRun]) -> list[Trial]:
    return [trial for arm in arms for trial in arm.trials.values()]
