"""The instrumentations that `tracing.init(instrument=...)` can enable."""

import importlib

from ....core.errors import CheckreinError


def _openinference(name: str, instrumentor: str) -> tuple[str, str, str]:
    module = f"openinference.instrumentation.{name.replace('-', '_')}"
    return f"openinference-instrumentation-{name}", module, instrumentor


_INSTRUMENTATIONS = {  # by framework: the package to install, the module, and the class
    "anthropic": _openinference("anthropic", "AnthropicInstrumentor"),
    "crewai": _openinference("crewai", "CrewAIInstrumentor"),
    "google-adk": _openinference("google-adk", "GoogleADKInstrumentor"),
    "langchain": _openinference("langchain", "LangChainInstrumentor"),
    "langgraph": _openinference("langchain", "LangChainInstrumentor"),
    "llama-index": _openinference("llama-index", "LlamaIndexInstrumentor"),
    "openai": _openinference("openai", "OpenAIInstrumentor"),
    "openai-agents": _openinference("openai-agents", "OpenAIAgentsInstrumentor"),
    "pydantic-ai": ("pydantic-ai-slim", "pydantic_ai", "Agent"),
}
# By default, this instrumentation removes the application's own trace processors.
_OPTIONS = {"openai-agents": {"exclusive_processor": False}}


def enable_instrumentation(framework: str) -> None:
    """Enable a framework's OpenTelemetry instrumentation.

    Raises:
        CheckreinError: The framework is unknown, or its instrumentation is missing or cannot start.
    """
    if framework not in _INSTRUMENTATIONS:
        raise CheckreinError(
            f"tracing.init cannot instrument {framework!r}. Give one of {', '.join(_INSTRUMENTATIONS)}, "
            "or leave `instrument` out and enable any other OpenTelemetry instrumentation yourself."
        )
    package, module, name = _INSTRUMENTATIONS[framework]
    try:
        found = getattr(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        if module.startswith(error.name or module):
            advice = f"its instrumentation. Run `pip install {package}`"
        else:
            advice = f"the module {error.name}, which {package} imports. Install the framework"
        raise CheckreinError(f"Tracing {framework} needs {advice}.") from error
    if framework == "pydantic-ai":
        found.instrument_all()
    elif not (instrumentor := found()).is_instrumented_by_opentelemetry:
        instrumentor.instrument(**_OPTIONS.get(framework, {}))
        if not instrumentor.is_instrumented_by_opentelemetry:  # It only logs a missing or unsupported framework.
            needed = ", ".join(instrumentor.instrumentation_dependencies())
            raise CheckreinError(f"{package} did not start. It needs {needed}.")
