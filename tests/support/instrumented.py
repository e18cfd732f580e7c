"""One tool round of a real agent under real instrumentations. Writes the OTLP requests traces.pb and logs.pb.

usage: python instrumented.py AGENT [INSTRUMENTATION]...
"""

import importlib
import json
import sys
from pathlib import Path

from opentelemetry import logs, trace
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

MODEL, SYSTEM, QUESTION = "gpt-4o-mini", "Be brief.", "How is the weather in Oslo?"
INSTRUMENTORS = {
    "openinference": ("openinference.instrumentation.openai", "OpenAIInstrumentor"),
    "traceloop": ("opentelemetry.instrumentation.openai", "OpenAIInstrumentor"),
    "opentelemetry": ("opentelemetry.instrumentation.openai_v2", "OpenAIInstrumentor"),
    "langchain": ("openinference.instrumentation.langchain", "LangChainInstrumentor"),
}


def weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"Rain in {city}"


def openai_agent(streams=False):
    from openai import OpenAI

    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {"name": "weather", "description": weather.__doc__, "parameters": parameters}
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
    while True:
        request = {"model": MODEL, "messages": messages, "tools": [{"type": "function", "function": function}]}
        reply = (read_stream if streams else OpenAI().chat.completions.create)(**request)
        message = reply.choices[0].message
        if not message.tool_calls:
            return
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def read_stream(**request):
    from openai import OpenAI
    from openai.lib.streaming.chat import ChatCompletionStreamState

    state = ChatCompletionStreamState()
    for chunk in OpenAI().chat.completions.create(**request, stream=True, stream_options={"include_usage": True}):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def pydantic_agent():
    from pydantic_ai import Agent

    Agent.instrument_all()
    Agent(f"openai-chat:{MODEL}", instructions=SYSTEM, tools=[weather]).run_sync(QUESTION)


def langgraph_agent():
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import create_react_agent

    create_react_agent(ChatOpenAI(model=MODEL), [weather], prompt=SYSTEM).invoke({"messages": [("user", QUESTION)]})


AGENTS = {
    "openai": openai_agent,
    "openai-streaming": lambda: openai_agent(streams=True),
    "pydantic-ai": pydantic_agent,
    "langgraph": langgraph_agent,
}


def main(agent, *instrumentations):
    spans, records = InMemorySpanExporter(), InMemoryLogRecordExporter()
    tracers, loggers = TracerProvider(), LoggerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    loggers.add_log_record_processor(SimpleLogRecordProcessor(records))
    trace.set_tracer_provider(tracers)
    logs.set_logger_provider(loggers)
    for module, name in map(INSTRUMENTORS.get, instrumentations):
        getattr(importlib.import_module(module), name)().instrument()
    with trace.get_tracer("application").start_as_current_span("request"):
        AGENTS[agent]()
    Path("traces.pb").write_bytes(encode_spans(spans.get_finished_spans()).SerializeToString())
    Path("logs.pb").write_bytes(encode_logs(records.get_finished_logs()).SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
