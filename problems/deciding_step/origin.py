"""The case and the settings with which a recorded task ran."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from ...core.backend import use
from ...core.errors import NotFoundError
from ...evals.datasets.dataset import Case
from ...evals.runner.rescoring import case_of
from ...evals.runs.run_log import RunLog
from ...evals.runs.trial import RunSpec
from ...harness.replays import Recording
from ...versions import Prompt


@dataclass(frozen=True)
class TaskOrigin:
    """The case and the settings of a recorded task. Its forks are run and scored with the same ones.

    Attributes:
        case: The case of the task's trial. If the task was not a trial, the case is made from the trace.
        prompt: The prompt version that the evaluation run tested, if the task was a trial in a run that named one.
        overrides: The `model` and `params` that the run used in place of the target's own.
        setup: The name of the run's setup function, "" if it has no name, or None if the run had none.
    """

    case: Case
    prompt: Prompt | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    setup: str | None = None


def origin_of(recording: Recording, expected: Any = None) -> TaskOrigin:
    """Return the case and the settings with which a recorded task ran.

    `expected`, if given, replaces the case's expected value.
    """
    case, spec = _stored_trial(recording)
    if case is None:
        call = recording.call()
        case = Case(
            recording.trace.trace_id, call.input, None, dict(call.variables or {}), call.user, recording.trace.metadata
        )
    if expected is not None:
        case = dataclasses.replace(case, expected=expected)
    if spec is None:
        return TaskOrigin(case)
    given = spec.options or {}
    overrides = {"model": None if spec.model_is_object else given.get("model"), "params": given.get("params")}
    prompt = spec.prompt if given.get("prompt") else None
    return TaskOrigin(case, prompt, {name: value for name, value in overrides.items() if value}, spec.setup)


def _stored_trial(recording: Recording) -> tuple[Case | None, RunSpec | None]:
    """Return the case of the recorded task, and the settings of the evaluation run in which it was a trial.

    Both are None if the task was not a trial, or if its run is no longer stored.
    """
    trace = recording.trace
    if not (run := trace.top.facts.get("run")):
        return None, None
    try:
        info, trials = use(RunLog).load(run)
    except NotFoundError:
        return None, None
    trial = next((each for each in trials if each.trace_id == trace.trace_id), None)
    return (case_of(trial), info.recipe) if trial else (None, None)
