"""Detects whether the application has told any instrumentation not to record message content.

A "switch" is an environment variable or an option that does so. If the application has set one, checkrein's own spans
of model calls must not leak the content either. A switch that hides only a part, such as the inputs, keeps all content
out of those spans.
"""

import os
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

_FALSE, _TRUE = ("false", "0", "no", "off"), ("true", "1", "yes", "on")
_OPENINFERENCE_OPTIONS = (
    *("hide_inputs", "hide_input_messages", "hide_input_text", "hide_input_images", "hide_input_audio"),
    *("hide_outputs", "hide_output_messages", "hide_output_text", "hide_output_audio"),
    *("hide_prompts", "hide_choices", "hide_embeddings_text", "hide_llm_tools", "hide_llm_invocation_parameters"),
)
_OPENINFERENCE_VECTOR_OPTIONS = ("hide_embedding_vectors", "hide_embeddings_vectors")

# Each environment variable, and the values of it that turn content off.
_SWITCHES = {
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": (*_FALSE, "no_content", "event_only"),
    "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": ("metadata_only",),
    "TRACELOOP_TRACE_CONTENT": _FALSE,
    "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA": _FALSE,
    "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS": _FALSE,
    "AZURE_TRACING_GEN_AI_CONTENT_RECORDING_ENABLED": _FALSE,
    "SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE": _FALSE,
    "LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED": _FALSE,
    **{f"{start}_HIDE_{side}": _TRUE for start in ("LANGSMITH", "LANGCHAIN") for side in ("INPUTS", "OUTPUTS")},
    **{f"OPENINFERENCE_{option.upper()}": _TRUE for option in _OPENINFERENCE_OPTIONS},
}
_STORED_NAMES = frozenset((*_SWITCHES, *map(os.fsencode, _SWITCHES)))  # text on Windows, and bytes elsewhere
_STRANDS_SWITCH = "gen_ai_unredacted_attributes="  # in OTEL_SEMCONV_STABILITY_OPT_IN
_AGENTS_SDK_CALLERS = ("get_response", "stream_response", "_fetch_response")

# The switch of the Agents SDK's latest model call in this context. It outlasts that call.
agents_run_hides_content: ContextVar[bool] = ContextVar("agents_run_hides_content", default=False)
_openinference_configs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def is_content_switched_off() -> bool:
    """Return whether message content must be left out of the span of a call that is made now.

    It must if the application has hidden content from an instrumentation, with an environment variable or in code.
    """
    return (
        any(os.environ.get(name, "").strip().lower() in _SWITCHES[name] for name in _set_switches())
        or _STRANDS_SWITCH in os.environ.get("OTEL_SEMCONV_STABILITY_OPT_IN", "")
        or _openinference_hides(_OPENINFERENCE_OPTIONS)
        or loaded_name("litellm", "turn_off_message_logging") is True
        or _pydantic_ai_hides()
        or _agents_sdk_hides()
    )


def are_vectors_switched_off() -> bool:
    """Return whether the application has told OpenInference not to record embedding vectors."""
    variables = (os.environ.get(f"OPENINFERENCE_{option.upper()}", "") for option in _OPENINFERENCE_VECTOR_OPTIONS)
    return any(value.lower() in _TRUE for value in variables) or _openinference_hides(_OPENINFERENCE_VECTOR_OPTIONS)


def note_openinference_config() -> None:
    """Remember the `TraceConfig` of the OpenInference tracer that is starting a span, since it may hide content.

    Instrumentors do not expose their configuration, so it is found on the call stack. Only a weak reference is kept, so
    the configuration stops applying once the instrumentation discards it.
    """
    for frame in callers():
        if frame.f_code.co_name == "start_span" and frame.f_globals.get("__name__", "").startswith("openinference."):
            config = frame.f_locals.get("config") or getattr(frame.f_locals.get("self"), "_self_config", None)
            if config is not None:
                _openinference_configs[id(config)] = config
            return


def _set_switches() -> Iterable[str]:
    """Return the names of the environment variables to check for hiding content: all of them, or none if none is set.

    This is a shortcut. Looking up an unset variable in `os.environ` is slow, because it raises two exceptions
    internally. So the plain dict inside `os.environ` is checked first.
    """
    variables = getattr(os.environ, "_data", None)
    return () if variables is not None and variables.keys().isdisjoint(_STORED_NAMES) else _SWITCHES


def _openinference_hides(options: tuple[str, ...]) -> bool:
    configs = [reference() for reference in _openinference_configs.valuerefs()]
    return any(getattr(config, option, None) for config in configs for option in options)


def _pydantic_ai_hides() -> bool:
    """Return whether pydantic-ai has `include_content=False`, for the current request or in `Agent.instrument_all`."""
    policy = loaded_name("pydantic_ai._instrumentation", "include_content_ctx")
    candidates = (policy and policy.get(), getattr(loaded_name("pydantic_ai", "Agent"), "_instrument_default", None))
    return any(getattr(settings, "include_content", True) is False for settings in candidates)


def _agents_sdk_hides() -> bool:
    """Return whether the OpenAI Agents SDK is making this model call with `trace_include_sensitive_data=False`.

    The SDK passes that option to a model only through the argument `tracing`, which is read from the call stack. If the
    SDK's tracing is disabled, the argument does not reveal the option, so `agents_run_hides_content` decides.
    """
    if (modes := loaded_name("agents", "ModelTracing")) is None:
        return False
    frames = (frame for frame in callers() if frame.f_code.co_name in _AGENTS_SDK_CALLERS)
    hiding = modes.DISABLED if agents_run_hides_content.get() else modes.ENABLED_WITHOUT_DATA
    given = (frame.f_locals.get("tracing") for frame in frames)
    return any(mode is hiding or mode is modes.ENABLED_WITHOUT_DATA for mode in given)


def loaded_name(module: str, name: str) -> Any:
    """Return the attribute `name` of `module`, or None if it is missing or the module has not been imported.

    This never imports the module.
    """
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def callers() -> Iterator[FrameType]:
    """Yield the frames of the current stack, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back
