"""Makes model calls through real SDKs under real instrumentations, each call in a trace that is named after it.

usage: python send.py PROVIDER_URL "INSTRUMENTATION..." "CLIENT [OPTION]..."...

With `task` among the instrumentations, each trace is a `tracing.task`.
"""

import asyncio
import functools
import importlib
import json
import os
import site
import sys
import threading

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

URL = sys.argv[1]
QUESTION = "How is the weather in Oslo?"
MESSAGES = [{"role": "user", "content": QUESTION}]
GPT, CLAUDE, FAST_CLAUDE, GEMINI = "gpt-5.4", "claude-sonnet-4-5", "claude-opus-4-8", "gemini-2.5-flash"
BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
INSTRUMENTORS = {
    "openinference": (
        "openinference.instrumentation.openai.OpenAIInstrumentor",
        "openinference.instrumentation.anthropic.AnthropicInstrumentor",
        "openinference.instrumentation.google_genai.GoogleGenAIInstrumentor",
        "openinference.instrumentation.bedrock.BedrockInstrumentor",
    ),
    "openllmetry": (
        "opentelemetry.instrumentation.openai.OpenAIInstrumentor",
        "opentelemetry.instrumentation.anthropic.AnthropicInstrumentor",
        "opentelemetry.instrumentation.google_generativeai.GoogleGenerativeAiInstrumentor",
        "opentelemetry.instrumentation.bedrock.BedrockInstrumentor",
    ),
    "opentelemetry": (
        "opentelemetry.instrumentation.genai.openai.OpenAIInstrumentor",
        "opentelemetry.instrumentation.genai.anthropic.AnthropicInstrumentor",
        "opentelemetry.instrumentation.google_genai.GoogleGenAiSdkInstrumentor",
        "opentelemetry.instrumentation.genai.bedrock.BedrockInstrumentor",
    ),
    "botocore": ("opentelemetry.instrumentation.botocore.BotocoreInstrumentor",),
}


def finish(reply, options):
    if "streamed" in options:
        for _ in reply:
            pass


def openai_options(options):
    tier = next((option for option in options if option in ("flex", "priority")), None)
    return ({"service_tier": tier} if tier else {}) | ({"stream": True} if "streamed" in options else {})


def chat_options(options):
    return openai_options(options) | ({"stream_options": {"include_usage": True}} if "streamed" in options else {})


def claude_options(options):
    block = {"type": "text", "text": QUESTION, "cache_control": {"type": "ephemeral"}}
    if "1h" in options:
        block["cache_control"]["ttl"] = "1h"
    request = {"model": CLAUDE, "max_tokens": 1000, "messages": [{"role": "user", "content": [block]}]}
    return request | ({"model": FAST_CLAUDE, "speed": "fast"} if "fast" in options else {})


@functools.cache
def openai_client():
    from openai import OpenAI

    return OpenAI(base_url=f"{URL}/v1")


@functools.cache
def anthropic_client(traces_itself):
    from anthropic import Anthropic

    return Anthropic(base_url=URL, **({} if traces_itself else {"open_telemetry": {"traces": False}}))


@functools.cache
def gemini_client():
    from google import genai

    return genai.Client(api_key="test-key", http_options={"base_url": URL})


@functools.cache
def langsmith_client():
    from langsmith import Client

    return Client(api_url=URL, api_key="test-key", tracing_mode="otel")


@functools.cache
def bedrock_client():
    import boto3

    return boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url=URL)


def chat(options):
    finish(openai_client().chat.completions.create(model=GPT, messages=MESSAGES, **chat_options(options)), options)


def responses(options):
    finish(openai_client().responses.create(model=GPT, input=QUESTION, **openai_options(options)), options)


def embeddings(options):
    openai_client().embeddings.create(model="text-embedding-3-small", input=QUESTION)


def anthropic(options):
    messages = anthropic_client("untraced" not in options).messages
    if "count_tokens" in options:
        messages.count_tokens(model=CLAUDE, messages=MESSAGES)
    elif "helper" in options:
        with messages.stream(**claude_options(options)) as stream:
            finish(stream, options)
    else:
        finish(messages.create(**claude_options(options), stream="streamed" in options), options)


def gemini(options):
    models = gemini_client().models
    if "count_tokens" in options:
        models.count_tokens(model=GEMINI, contents=QUESTION)
    elif "async" in options:
        asyncio.run(gemini_async(options))
    else:
        generate = models.generate_content_stream if "streamed" in options else models.generate_content
        finish(generate(model=GEMINI, contents=QUESTION), options)


async def gemini_async(options):
    async with gemini_client.__wrapped__().aio as client:  # It uses aiohttp, whose session belongs to one loop.
        if "streamed" in options:
            async for _ in await client.models.generate_content_stream(model=GEMINI, contents=QUESTION):
                pass
        else:
            await client.models.generate_content(model=GEMINI, contents=QUESTION)


def converse(options):
    call = bedrock_client().converse_stream if "streamed" in options else bedrock_client().converse
    finish(call(modelId=BEDROCK, messages=[{"role": "user", "content": [{"text": QUESTION}]}]).get("stream"), options)


def invoke_model(options):
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 1000, "messages": MESSAGES})
    if "streamed" in options:
        finish(bedrock_client().invoke_model_with_response_stream(modelId=BEDROCK, body=body)["body"], options)
    else:
        bedrock_client().invoke_model(modelId=BEDROCK, body=body)["body"].read()


def through_litellm(client, options):
    import litellm

    request = {
        "chat": {"model": GPT, "api_base": f"{URL}/v1"},
        "anthropic": claude_options(options) | {"api_base": URL},
        "gemini": {"model": f"gemini/{GEMINI}", "api_base": URL, "api_key": "test-key"},
        "converse": {"model": f"bedrock/{BEDROCK}", "api_base": URL, "aws_region_name": "us-east-1"},
    }[client]
    finish(litellm.completion(**{"messages": MESSAGES} | request | chat_options(options)), options)
    assert LITELLM_LOGGED.acquire(timeout=120)  # it makes its spans in another thread


def through_langsmith(client, options):
    CLIENTS[client](options)
    langsmith_client().flush()  # it makes its spans in another thread


def through_langgraph(client, options):
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import create_react_agent

    request = openai_options(options)
    model = ChatOpenAI(
        model=GPT,
        base_url=f"{URL}/v1",
        use_responses_api=client == "responses",
        streaming=request.pop("stream", False),
        stream_usage=True,
        **request,
    )
    prompt = ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{messages}")])
    create_react_agent(model, [], prompt=prompt).invoke({"messages": MESSAGES})


def through_pydantic_ai(client, options):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    bot = Agent(OpenAIChatModel(GPT, provider=OpenAIProvider(base_url=f"{URL}/v1")))
    bot.run_sync(QUESTION, infer_name="named" in options)  # from the name of the variable


def through_strands(client, options):
    from strands import Agent
    from strands.models import BedrockModel
    from strands.models.openai import OpenAIModel

    if client == "chat":
        model = OpenAIModel(client_args={"base_url": f"{URL}/v1"}, model_id=GPT)
    else:
        streams = "streamed" in options
        model = BedrockModel(model_id=BEDROCK, region_name="us-east-1", endpoint_url=URL, streaming=streams)
    Agent(model=model, callback_handler=None)(QUESTION)


CLIENTS = {call.__name__: call for call in (chat, responses, embeddings, anthropic, gemini, converse, invoke_model)}
FRAMEWORKS = {
    "litellm": through_litellm,
    "langsmith": through_langsmith,
    "strands": through_strands,
    "instrument=langgraph": through_langgraph,
    "instrument=pydantic-ai": through_pydantic_ai,
}
LITELLM_LOGGED = threading.Semaphore(0)


def switch_on(name):
    for path in INSTRUMENTORS.get(name, ()):
        module, _, instrumentor = path.rpartition(".")
        getattr(importlib.import_module(module), instrumentor)().instrument(raise_exception_on_conflict=True)
    if name.startswith("instrument="):
        from checkrein import tracing

        tracing.init(instrument=name.partition("=")[2])
    elif name == "litellm":
        import litellm
        from litellm.integrations.opentelemetry import OpenTelemetry

        class Announcing(OpenTelemetry):
            def log_success_event(self, *arguments, **named):
                super().log_success_event(*arguments, **named)
                LITELLM_LOGGED.release()

        litellm.callbacks = [Announcing()]
    elif name == "langfuse":
        import langfuse.openai

        langfuse.Langfuse(base_url=URL, public_key="pk-test", secret_key="sk-test")
    elif name == "langsmith":
        from langsmith import wrappers

        os.environ["LANGSMITH_TRACING"] = "true"
        wrappers.wrap_openai(openai_client(), tracing_extra={"client": langsmith_client()})
        wrappers.wrap_anthropic(anthropic_client(False), tracing_extra={"client": langsmith_client()})
    elif name == "mlflow":
        os.environ |= {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{URL}/v1/traces"}
        os.environ |= {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}
        import mlflow

        for library in (mlflow.openai, mlflow.anthropic, mlflow.gemini, mlflow.bedrock):
            library.autolog()


def main(instrumentations, *calls):
    names = instrumentations.split()
    provider = TracerProvider()
    if "mlflow" not in names:  # which has a provider and an exporter of its own
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{URL}/v1/traces")))
        trace.set_tracer_provider(provider)
    for name in names:
        switch_on(name)
    start_trace = provider.get_tracer("application").start_as_current_span
    if "mlflow" in names:
        start_trace = sys.modules["mlflow"].start_span
    if "task" in names:
        site.addsitedir(os.environ["PROJECT_PACKAGES"])
        from checkrein import tracing

        tracing.init()
        start_trace = tracing.task
    framework = next((FRAMEWORKS[name] for name in names if name in FRAMEWORKS), None)
    for call in calls:
        client, *options = call.split()
        with start_trace(call):
            for _ in range(2 if "twice" in options else 1):
                framework(client, options) if framework else CLIENTS[client](options)
    if "mlflow" in names:
        sys.modules["mlflow.tracing.provider"].provider.get().force_flush()


if __name__ == "__main__":
    main(*sys.argv[2:])
