"""Checks of whether an agent's model calls really used the model and parameters of a prompt version.

A mismatch is reported only if the spans show it. If the tracing library does not record a setting, that setting is
assumed to have been used.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..core.jsontext import parse_or_keep
from ..tracing import names
from ..tracing.span import Span
from ..tracing.traces.trace import Trace, TraceSpan
from .prompt import Prompt

UsedSettings = dict[str, list[str]]  # the distinct values that calls used, for "model" and for each parameter

MODEL = "model"
UNKNOWN, UNSET = "?", "none"
_AGENT_ONLY = (  # settings that only the harness's Agent applies
    *("strategy", "context", "memory", "choose", "tool_protocol", "mark_results"),
    *("cache", "routes", "cascade", "early_reads"),
)
_ALL_PARAMETERS = (names.PARAMS, "llm.invocation_parameters")  # each holds a request's parameters as JSON
_MODEL_KEYS = ("model", "model_name", "model_id", "azure_deployment", "deployment_name")
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
_COMMON = (*_SAMPLING, *_TOKEN_LIMITS, "seed", "reasoning_effort")
# The parameters that an instrumentation always records when a call sets them, by the prefix of its name.
_RECORDED_BY = {
    names.SCOPE: _COMMON,
    "pydantic-ai": (*_SAMPLING, "max_tokens", "seed"),
    "opentelemetry.instrumentation.openai": _SAMPLING,
}


def changed_settings(version: Prompt, baseline: Prompt) -> dict[str, Any]:
    """Return the model, parameters and `Agent` settings of `version` whose values differ from those of `baseline`."""
    before = _settings(baseline)
    return {name: value for name, value in _settings(version).items() if before.get(name) != value}


def settings_used(version: Prompt, traces: Iterable[Trace], earlier: UsedSettings | None = None) -> UsedSettings:
    """Collect the values that the model calls in `traces` really used, for the model and each setting of `version`.

    Return a dict from the setting's name to its distinct values, as text. `earlier` is a previous result to merge in.
    """
    used = {name: set(values) for name, values in (earlier or {}).items()}
    for_an_agent = _agent_settings(version)
    for trace in traces:
        for call in (call for call in trace.model_calls if call.kind != "embedding"):
            used.setdefault(MODEL, set()).update(_models(call))
            for name in version.params:
                used.setdefault(name, set()).update(_values(call, name))
        # An Agent's span names its own model, even if a route or a cascade sent every call to another.
        agents = [span for span in trace.spans if span.kind == "agent" and span.facts["sender"] == names.SCOPE]
        if models := set(filter(None, (span.facts.get("request_model") for span in agents))):
            used.setdefault(MODEL, set()).update(models)
        for name, value in for_an_agent.items():
            used.setdefault(name, set()).add(_text(value) if models else UNSET)
    return {name: sorted(values) for name, values in used.items()}


def ignored_setting(
    version: Prompt, used: UsedSettings, baseline: Prompt, baseline_used: UsedSettings | None = None
) -> str | None:
    """Return a message if `version` changes a setting of `baseline` but the agent ignored the change. Otherwise return
    None.

    `used` and `baseline_used` are the results of `settings_used` for the two versions.

    A change counts as applied if even one model call used the new value, since the other calls may be fallbacks. It
    also counts as applied if a call used any value that the baseline's calls never did, since the agent may translate
    the version's values, such as a model's name, into its own.
    """
    for name, wanted in changed_settings(version, baseline).items():
        seen, before = set(used.get(name, ())), set((baseline_used or {}).get(name, ()))
        is_used = any(is_model(wanted, each) for each in seen) if name == MODEL else _text(wanted) in seen
        if not seen or UNKNOWN in seen or is_used or (before and seen - before):
            continue
        calls = ", ".join(sorted(seen))
        if name in _agent_settings(version):
            return (
                f"{version.ref} changes `{name.removeprefix('prompt.')}`, which only checkrein's Agent applies, "
                "and no Agent ran, so that change is not tested. Take it out of the version, or use an Agent."
            )
        if name == MODEL:
            return (
                f"{version.ref} names the model {wanted}, but the agent calls {calls}, so that model is not tested. "
                "Pass prompt.model_name to your model client, leave `model` out of Agent(...), or say which model to "
                "replace with --model OLD=NEW."
            )
        return (
            f"{version.ref} sets {name} to {_text(wanted)}, but the agent's calls have {calls}, so that value is not "
            "tested. Pass prompt.params to your model client."
        )
    return None


def _settings(prompt: Prompt) -> dict[str, Any]:
    """Return the settings of `prompt` whose use can be checked: its model, parameters and `Agent` settings.

    Parameters whose values are lists or objects are left out, because model clients change their form.
    """
    given = prompt.params | {MODEL: prompt.model_name}
    return {name: value for name, value in given.items() if isinstance(value, str | int | float)} | _agent_settings(
        prompt
    )


def _agent_settings(prompt: Prompt) -> dict[str, Any]:
    return {f"prompt.{name}": value for name, value in prompt.content.items() if name in _AGENT_ONLY}


def is_model(wanted: str, called: str) -> bool:
    """Return whether the model names `called` and `wanted` mean the same model.

    `called` may have an extra provider or region before the name, and an extra date or revision after it.
    """
    name = re.sub(r"[-:]latest$", "", wanted.rpartition("/")[2])
    suffix = r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|\d{3,4})|-v\d+:\d+|[-:]latest"
    return re.fullmatch(rf"(?:.*[/:.])?{re.escape(name)}(?:{suffix})*", called, re.IGNORECASE) is not None


def _models(call: TraceSpan) -> set[str]:
    """Return the names of the model that a call requested and of the model that responded.

    They differ if the request used an alias or a deployment's name. Return `{UNKNOWN}` if neither was recorded.
    """
    requests = [_parameters(span) for span in (call.span, *call.duplicate_reports)]
    found = [call.facts.get("request_model"), call.facts.get("model")]
    found += [request.get(key) for request in requests for key in _MODEL_KEYS]
    return {name for name in found if name and isinstance(name, str)} or {UNKNOWN}


def _values(call: TraceSpan, name: str) -> set[str]:
    reports = (call.span, *call.duplicate_reports)
    values = {_text(value) for span in reports for value in _recorded(span, name) if value is not None}
    return values or {UNSET if any(_would_record(span, name) for span in reports) else UNKNOWN}


def _recorded(span: Span, name: str) -> Iterator[Any]:
    parameters = _parameters(span)
    for key in _TOKEN_LIMITS if name in _TOKEN_LIMITS else [name]:
        yield parameters.get(key)
        yield span.attributes.get(f"gen_ai.request.{key}")
    if name == "reasoning_effort" and isinstance(reasoning := parameters.get("reasoning"), dict):
        yield reasoning.get("effort")


def _would_record(span: Span, name: str) -> bool:
    """Return whether `span` would show the model parameter `name` if the call had set it.

    Some instrumentations record only the common parameters, so a missing one does not prove that it was unset.
    """
    sender = str(span.scope.get("name"))
    if any(name in recorded for start, recorded in _RECORDED_BY.items() if sender.startswith(start)):
        return True
    parameters = _parameters(span)
    is_nested = any(isinstance(value, dict) and name in value for value in parameters.values())
    return name in _COMMON and MODEL in parameters and not is_nested


def _parameters(span: Span) -> dict[str, Any]:
    found = (parse_or_keep(span.attributes.get(key)) for key in _ALL_PARAMETERS)
    return next((each for each in found if isinstance(each, dict)), {})


def _text(value: Any) -> str:
    """Format a setting's value as text for comparison.

    Floats are rounded, so that 1.0 matches 1 and the rounding error of a 32-bit float is ignored.
    """
    return f"{value:.7g}" if isinstance(value, float) else json.dumps(value, default=str, sort_keys=True)
