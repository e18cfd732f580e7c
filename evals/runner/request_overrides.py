"""Applies a version's `--model` and `--param` to the model calls of one trial, and to no other call in the process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ...core.errors import CheckreinError, warn_once
from ...core.jsontext import to_json
from ...tracing import names
from ...tracing.protocols import WireFault
from ...tracing.sdk.hooks import Forward, HttpCall, HttpReply, handling, install_hooks
from ...tracing.sdk.observation import Observation, current_observation
from ...tracing.sdk.task_context import active_task
from ...versions import ModelOverrides


class UntestedError(CheckreinError):
    """Raised when the target did not use the prompt, model or parameters under test.

    The trials' results then say nothing about that version.
    """


@dataclass
class _OverriddenTrial:
    overrides: ModelOverrides
    refusal: CheckreinError | None = None  # kept because the agent may catch the error that it gets


_trials: dict[int, _OverriddenTrial] = {}  # by the id of the list that collects the trial's spans


@contextmanager
def overriding(overrides: ModelOverrides, observation: Observation) -> Iterator[None]:
    """Within the `with` block, change the model and parameters of one trial's model calls as `overrides` says.

    The trial's calls are those made by the tasks whose spans `observation` collects.

    Raises:
        UntestedError: At the end of the block, if a call could not be changed as asked. That call was not sent.
    """
    install_hooks()
    trial = _trials[id(observation.spans)] = _OverriddenTrial(overrides)
    try:
        with handling(_handle, whole_process=True):
            yield
    finally:
        del _trials[id(observation.spans)]
        if trial.refusal:
            raise UntestedError(str(trial.refusal))


def _handle(call: HttpCall) -> HttpReply | Forward | None:
    """Apply the `--model` and `--param` of the trial that made the HTTP request `call`.

    Return a `Forward` with the changed request, or None to send the request unchanged. If the overrides cannot be
    applied, return an error reply, so that the request is not sent.

    The trial is looked up from the call's own context. A handler bound to one trial would not do, because a thread may
    get the handler that any running trial installed.
    """
    task, observation = active_task(), current_observation()
    trial = _trials.get(id(task.collected if task else observation and observation.spans))
    if trial is None:
        if not (task or observation) and call.protocol.operation == "chat":
            warn_once(
                "A model call was made outside any task, so --model and --param were not applied to it. If the target "
                "made it on a thread of its own, start that thread with contextvars.copy_context().run."
            )
        return None
    try:
        changed = trial.overrides.apply(call)
    except CheckreinError as error:
        trial.refusal = trial.refusal or error
        headers, body = call.protocol.write_error(WireFault(str(error), status=400))  # no SDK retries this status
        return HttpReply(to_json(body).encode(), 400, headers=headers, attributes={names.BILLED_USD: 0.0})
    return None if changed is call else Forward(changed)
