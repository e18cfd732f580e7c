"""Real instrumentations and agent frameworks, against a model server whose token counts are known."""

import json
from pathlib import Path

import pytest

from checkrein.core.backend import use
from checkrein.core.messages import message_text, tool_calls
from checkrein.tracing.ingest import decode_logs, decode_traces
from checkrein.tracing.queries import Filter, TraceQuery
from checkrein.tracing.store import SpanWriter, Store, load_trace
from checkrein.tracing.traces import turns
from support.commands import python
from support.model_server import calls
from support.spans import total

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
OLD_EVENTS = {CAPTURE: "true"}
NEW_EVENTS = {CAPTURE: "EVENT_ONLY", "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
PROGRAM = Path(__file__).parents[2] / "support" / "instrumented.py"


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("stack", "settings"),
    [
        slow("openai openinference", {}),
        slow("openai traceloop", {}),
        ("openai opentelemetry", OLD_EVENTS),
        slow("openai opentelemetry", NEW_EVENTS),
        slow("openai openinference traceloop", {}),
        slow("openai traceloop openinference", {}),
        slow("openai opentelemetry openinference", {}),
        slow("openai traceloop opentelemetry", OLD_EVENTS),
        slow("openai-streaming openinference", {}),
        slow("openai-streaming traceloop", {}),
        slow("openai-streaming opentelemetry", OLD_EVENTS),
        slow("openai-streaming opentelemetry", NEW_EVENTS),
        slow("openai-streaming openinference traceloop", {}),
        slow("openai-streaming opentelemetry openinference", {}),
        slow("openai-streaming traceloop opentelemetry", OLD_EVENTS),
        slow("pydantic-ai", {}),
        slow("pydantic-ai opentelemetry", {}),
        slow("pydantic-ai openinference", {}),
        slow("langgraph langchain", {}),
        slow("langgraph langchain openinference", {}),
        slow("langgraph langchain traceloop", {}),
    ],
)
def test_a_tool_round_has_the_servers_token_counts_and_its_messages(stack, settings, model_server, monkeypatch):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    asking = calls(("weather", {"city": "Oslo"}))
    model_server.script = [asking, "It rains."]
    python(PROGRAM.read_text(), *stack.split())
    logs = decode_logs(Path("logs.pb").read_bytes(), "protobuf")
    traces = decode_traces(Path("traces.pb").read_bytes(), "protobuf")
    use(SpanWriter).append(logs.spans + traces.spans)

    spent = total()
    assert (spent.traces, spent.llm_calls, logs.rejected, traces.rejected) == (1, 2, 0, 0)
    assert spent.input_tokens == sum(usage["prompt_tokens"] for usage in model_server.reported)
    assert spent.output_tokens == sum(usage["completion_tokens"] for usage in model_server.reported)

    trace = load_trace(traces.spans[0].trace_id)
    first, second = (step for step in trace.steps if step.call == "model")
    assert gist(second.input_messages) == gist(model_server.requests[1]["messages"])
    assert gist([first.output_message]) == gist([asking])
    assert gist(turn.message for turn in turns(trace)) == gist([*second.input_messages, second.output_message])
    assert (trace.input, trace.output) == ("How is the weather in Oslo?", "It rains.")
    (listed,) = use(Store).traces(TraceQuery()).traces
    assert (listed.input, listed.output) == (trace.input, trace.output)
    for text, found in {"weather in oslo": 1, "rain in": 1, "role": 0, "assistant": 0, "content": 0, "user": 0}.items():
        assert use(Store).traces(TraceQuery(Filter(text=text), limit=0)).total == found, text
    if stack.split()[1:] != ["opentelemetry"] or not stack.startswith("openai"):  # which does not record them
        (tool,) = first.tool_definitions
        assert tool["function"]["parameters"] == model_server.requests[0]["tools"][0]["function"]["parameters"]
    ran = [(call.name, call.tool_call_id, call.arguments, call.result) for call in trace.tool_calls]
    wanted = ("weather", asking["tool_calls"][0]["id"], {"city": "Oslo"}, "Rain in Oslo")
    assert ran == ([] if stack.startswith("openai") else [wanted])


def gist(messages):
    return [
        (
            message["role"],
            message_text(message),
            message.get("tool_call_id"),
            [(call.id, call.name, json.loads(call.arguments)) for call in tool_calls(message)],
        )
        for message in messages
    ]


@pytest.mark.parametrize("framework", [slow("langgraph"), slow("openai"), slow("pydantic-ai")])
def test_init_enables_a_framework_by_name(framework, model_server):
    model_server.script = [calls(("weather", {"city": "Oslo"})), "It rains."]
    source = f"""
        import runpy
        from checkrein import tracing
        tracing.init(instrument="{framework}")
        tracing.init(instrument="{framework}")
        with tracing.task("weather"):
            runpy.run_path("{PROGRAM}")["AGENTS"]["{framework}"]()
    """
    assert "already instrumented" not in python(source).stderr
    spent = total()
    assert (spent.traces, spent.llm_calls) == (1, 2)
    assert spent.input_tokens == sum(usage["prompt_tokens"] for usage in model_server.reported)


def test_an_instrumentation_that_is_unknown_or_not_installed_is_named():
    told = python("""
        import sys
        from checkrein import tracing
        sys.modules["openinference.instrumentation.langchain"] = None
        for framework in ("langgraf", "langgraph"):
            try:
                tracing.init(instrument=framework)
            except Exception as error:
                print(error)
    """).stdout
    known = "anthropic, crewai, google-adk, langchain, langgraph, llama-index, openai, openai-agents, pydantic-ai"
    assert f"cannot instrument 'langgraf'. Give one of {known}" in told
    assert "`pip install openinference-instrumentation-langchain`" in told
