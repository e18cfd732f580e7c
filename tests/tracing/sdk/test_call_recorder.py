"""Model calls are recorded at the HTTP layer, with no instrumentation."""

import asyncio
import base64
import gc
import io
import json
import threading

import anthropic
import boto3
import httpx
import openai
import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.harness import Agent
from checkrein.tracing import names
from checkrein.tracing.queries import CostQuery, PruneRequest
from checkrein.tracing.sdk import make_global
from checkrein.tracing.sdk.hooks import HttpReply, handling
from checkrein.tracing.store import Store, load_trace
from support.billing_provider import INPUT, OUTPUT, READ, TEXT
from support.collector import collector
from support.model_server import Raw, chunk, events, failure
from support.wire_server import WireServer

QUESTION = "How is the weather in Oslo?"
MESSAGES = [{"role": "user", "content": QUESTION}]
CHAT = {"model": "gpt-5.4", "messages": MESSAGES}
CLAUDE = {"model": "claude-sonnet-4-5", "max_tokens": 99, "messages": MESSAGES}
BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
THOUGHTFUL = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude-sonnet-4-5",
    "content": [
        {"type": "thinking", "thinking": "Look it up.", "signature": base64.b64encode(bytes(range(256)) * 70).decode()},
        {"type": "text", "text": "Ask ann@example.com.", "citations": [{"type": "char_location", "cited_text": "Ann"}]},
    ],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 10, "output_tokens": 5},
}


@pytest.fixture(autouse=True)
def hooks():
    make_global()


@pytest.fixture
def provider(monkeypatch):
    with WireServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "test-key")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


def traced(work):
    with tracing.task("errand") as task:
        work()
    assert tracing.flush()
    return load_trace(task.trace_id)


def answered(url, request, reply):
    """Return the recorded call to `url`, which a transport in memory answers."""
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=reply)))
    (call,) = traced(lambda: client.post(url, json=request)).model_calls
    return call


def stored_text(trace):
    return repr([span.span for span in trace.spans])


def bedrock():
    return boto3.client("bedrock-runtime", "us-east-1")


async def read_async(reply):
    return [event async for event in await reply]


INVOKE = {"modelId": BEDROCK, "body": json.dumps({"anthropic_version": "b", "max_tokens": 9, "messages": MESSAGES})}
CONVERSE = {"modelId": BEDROCK, "messages": [{"role": "user", "content": [{"text": QUESTION}]}]}
USAGE = {"stream": True, "stream_options": {"include_usage": True}}
CALLS = {  # The dollars are those of tests/senders/test_bills.py.
    "chat": (lambda: openai.OpenAI().chat.completions.create(**CHAT), 0.02575),
    "chat flex": (lambda: openai.OpenAI().chat.completions.create(**CHAT, service_tier="flex"), 0.01289),
    "chat streamed": (lambda: list(openai.OpenAI().chat.completions.create(**CHAT, **USAGE)), 0.02575),
    "chat async": (lambda: asyncio.run(openai.AsyncOpenAI().chat.completions.create(**CHAT)), 0.02575),
    "responses": (lambda: openai.OpenAI().responses.create(model="gpt-5.4", input=QUESTION), 0.02575),
    "responses async streamed": (
        lambda: asyncio.run(
            read_async(openai.AsyncOpenAI().responses.create(model="gpt-5.4", input=QUESTION, stream=True))
        ),
        0.02575,
    ),
    "anthropic": (lambda: anthropic.Anthropic().messages.create(**CLAUDE), 0.03015),
    "anthropic async streamed": (
        lambda: asyncio.run(read_async(anthropic.AsyncAnthropic().messages.create(**CLAUDE, stream=True))),
        0.03015,
    ),
    "converse": (lambda: bedrock().converse(**CONVERSE), 0.033165),
    "converse streamed": (lambda: list(bedrock().converse_stream(**CONVERSE)["stream"]), 0.033165),
    "invoke": (lambda: bedrock().invoke_model(**INVOKE)["body"].read(), 0.033165),
    "invoke streamed": (lambda: list(bedrock().invoke_model_with_response_stream(**INVOKE)["body"]), 0.033165),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_its_messages_and_the_providers_usage(provider, name):
    work, dollars = CALLS[name]
    provider.compresses = not name.startswith(("converse", "invoke"))  # botocore accepts no compression
    trace = traced(work)

    (call,) = trace.model_calls
    assert trace.shown_spans == [trace.top, call]
    assert (call.usage.input_tokens, call.usage.cache_read_tokens, call.usage.output_tokens) == (INPUT, READ, OUTPUT)
    assert (trace.cost_usd, use(Store).cost(CostQuery()).total.cost_usd) == pytest.approx((dollars, dollars))
    assert (call.input_messages, call.output_message["content"]) == (MESSAGES, TEXT)
    assert (call.facts.get("first_token_ms") is not None) == ("streamed" in name)


def test_each_attempt_of_a_retry_is_a_span(model_server):
    model_server.script = [failure(429, "Slow down.", "rate_limit_exceeded", retry_after_ms="1"), "ok"]
    trace = traced(lambda: openai.OpenAI().chat.completions.create(**CHAT))

    failed, answered = trace.model_calls
    assert (failed.error, failed.cost_source, failed.facts["error_type"]) == (
        "429 Slow down.",
        "failed",
        "rate_limit_exceeded",
    )
    assert (answered.error, trace.tokens("input_tokens"), trace.cost_usd) == (None, 100, answered.cost_usd)


def test_a_stream_is_not_held_back(model_server):
    has_arrived = threading.Event()

    def pieces():
        yield events(chunk(content="It "))
        yield events(chunk("stop", content="rains." if has_arrived.wait(30) else "was held back."))

    def read():
        for _ in openai.OpenAI().chat.completions.create(**CHAT, stream=True):
            has_arrived.set()

    model_server.script = [Raw(200, pieces())]
    assert traced(read).model_calls[0].output_message["content"] == "It rains."


def test_a_stream_without_usage_goes_out_unchanged_and_has_an_unknown_cost(provider):
    trace = traced(lambda: list(openai.OpenAI().chat.completions.create(**CHAT, stream=True)))
    assert json.loads(provider.requests[0].body) == CHAT | {"stream": True}
    assert (trace.tokens("input_tokens"), trace.cost_usd, trace.unpriced_calls) == (None, None, 1)


def close_early():
    with openai.OpenAI().chat.completions.create(**CHAT, stream=True) as stream:
        next(stream)


def drop():
    next(openai.OpenAI().chat.completions.create(**CHAT, stream=True))
    gc.collect()


def cancel():
    async def read():
        async for _ in await openai.AsyncOpenAI().chat.completions.create(**CHAT, stream=True):
            asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(read())


def read_until_broken():
    with pytest.raises(Exception, match=r"incomplete|Connection"):
        list(openai.OpenAI().chat.completions.create(**CHAT, stream=True))


@pytest.mark.parametrize("leave", [close_early, drop, cancel, read_until_broken])
def test_an_unfinished_stream_ends_its_span_with_an_unknown_cost(model_server, leave):
    is_broken, has_left = leave is read_until_broken, threading.Event()

    def pieces():
        yield events(chunk(content="It "))
        is_broken or has_left.wait(30)

    model_server.script = [Raw(200, pieces(), cut=True)]
    trace = traced(leave)
    has_left.set()

    (call,) = trace.model_calls
    assert (call.output_message["content"], call.usage.output_tokens, bool(call.error)) == ("It ", None, is_broken)
    assert (trace.cost_usd, trace.unpriced_calls, use(Store).cost(CostQuery()).total.unpriced_calls) == (None, 1, 1)


def test_the_count_at_the_start_of_an_unfinished_stream_is_not_its_output(model_server):
    start = {"type": "message_start", "message": THOUGHTFUL | {"content": [], "stop_reason": None}}
    model_server.script = [Raw(200, events(start))]
    trace = traced(lambda: httpx.post(f"{model_server.url}/messages", json=CLAUDE | {"stream": True}))
    assert (trace.tokens("input_tokens"), trace.tokens("output_tokens"), trace.cost_usd) == (10, None, None)


@pytest.mark.parametrize("reply", [{"choices": 7}, {"choices": [{"message": {"tool_calls": 3}}]}, {"hello": "there"}])
def test_a_reply_that_cannot_be_read_reaches_the_application_and_has_an_unknown_cost(model_server, reply):
    model_server.script, got = [Raw(200, reply)], []
    trace = traced(lambda: got.append(httpx.post(f"{model_server.url}/chat/completions", json=CHAT).json()))
    assert (got, trace.unpriced_calls) == ([reply], 1)


def test_no_credential_is_stored(provider, monkeypatch):
    monkeypatch.setenv("CHECKREIN_PRIVACY__REDACT", "[]")
    server = {
        "type": "url",
        "name": "shop",
        "url": "https://shop.example/mcp?k=hunter2",
        "authorization_token": "hunter2",
    }

    def fail(request):
        raise httpx.ConnectError(f"No route to {request.url}")

    def work():
        url = provider.url.replace("//", "//me:hunter2@") + "/v1/messages?key=hunter2"
        httpx.post(url, json=CLAUDE | {"mcp_servers": [server]}, headers={"x-api-key": "hunter2"})
        with pytest.raises(httpx.ConnectError):
            httpx.Client(transport=httpx.MockTransport(fail)).post(url, json=CLAUDE)

    trace = traced(work)
    assert [call.error for call in trace.model_calls] == [None, f"ConnectError: No route to {provider.url}/v1/messages"]
    assert "hunter2" not in stored_text(trace)


@pytest.mark.parametrize("client", ["httpx", "openai"])
def test_an_error_that_quotes_a_header_is_stored_without_its_value(provider, monkeypatch, client):
    monkeypatch.setenv("CHECKREIN_PRIVACY__REDACT", "[]")
    key = "hunter2\n"
    with pytest.raises((httpx.LocalProtocolError, openai.APIConnectionError)), tracing.task("errand") as task:
        if client == "httpx":
            httpx.post(f"{provider.url}/v1/messages", json=CLAUDE, headers={"x-api-key": key})
        openai.OpenAI(api_key=key, max_retries=0).chat.completions.create(**CHAT)
    assert tracing.flush()
    trace = load_trace(task.trace_id)
    assert trace.model_calls[0].error == "LocalProtocolError: Illegal header value [removed]"
    assert "hunter2" not in stored_text(trace)


def test_credentials_are_removed_from_parameters_at_any_depth(monkeypatch):
    monkeypatch.setenv("CHECKREIN_PRIVACY__REDACT", "[]")
    transport = {"url": "https://shop.example/mcp?k=hunter2", "headers": {"X-Shop": "hunter2"}}
    tools = [
        {"mcpServers": [{"name": "shop", "streamableHttpTransport": transport}]},
        {"retrieval": {"externalApi": {"keyConfig": {"apiKeyString": "hunter2"}}}},
        {"parallelAiSearch": {"api_key": "hunter2"}},
    ]
    request = {"contents": [{"role": "user", "parts": [{"text": QUESTION}]}], "tools": tools}
    call = answered("http://127.0.0.1/v1beta/models/gemini-2.5-flash:generateContent", request, GEMINI_REPLY)
    assert "https://shop.example/mcp" in call.span.attributes[names.PARAMS] and "hunter2" not in repr(call.span)

    schema = {"type": "object", "properties": {"api_key": {"type": "string"}}}
    kept = {"max_tokens": 9, "pad_token": "_", "guided_json": schema}
    request = CHAT | kept | {"api_key": "hunter2", "extra_headers": {"X-Shop": "hunter2"}}
    call = answered("http://127.0.0.1/chat/completions", request, chat_reply("gpt-5.4"))
    assert json.loads(call.span.attributes[names.PARAMS]) == kept | {"api_key": None, "extra_headers": None}


def test_a_models_own_output_is_not_taken_for_a_credential():
    use = {"type": "tool_use", "id": "1", "name": "get", "input": {"url": "https://a.example/?q=1", "headers": {}}}
    reply = THOUGHTFUL | {"content": [use]}
    assert answered("http://127.0.0.1/v1/messages", CLAUDE, reply).reply_body == reply


def read_in_a_block(file):
    with file as entered:
        return entered.readlines(1)


@pytest.mark.parametrize(
    "read",
    [list, read_in_a_block, lambda file: [next(file)], lambda file: [io.TextIOWrapper(file).readline().encode()]],
    ids=["iterated", "entered", "next", "text"],
)
def test_a_botocore_body_is_a_file(provider, read):
    def work():
        with bedrock().invoke_model(**INVOKE)["body"] as file:
            assert json.loads(b"".join(read(file)))["content"][0]["text"] == TEXT

    provider.compresses = False
    assert traced(work).model_calls[0].usage.output_tokens == OUTPUT
    with handling(lambda call: HttpReply(json.dumps(claude_reply("m") | {"content": [{"text": TEXT}]}).encode())):
        work()


def test_the_reply_is_kept_as_it_came_until_its_content_is_pruned(model_server):
    call = answered(f"{model_server.url}/messages", CLAUDE, THOUGHTFUL)
    assert call.reply_body == THOUGHTFUL

    use(Store).prune(PruneRequest(trace_ids=[call.span.trace_id], content_only=True))
    pruned = load_trace(call.span.trace_id)
    assert (pruned.model_calls[0].reply_body, pruned.cost_usd) == (None, call.cost_usd)
    assert "Look it up" not in stored_text(pruned)


def test_the_privacy_rules_apply_to_the_reply(model_server, monkeypatch):
    monkeypatch.setenv("CHECKREIN_PRIVACY__REDACT", '["emails", "cards", "phones"]')
    call = answered(f"{model_server.url}/messages", CLAUDE, THOUGHTFUL)
    assert call.reply_body == json.loads(json.dumps(THOUGHTFUL).replace("ann@example.com", "[redacted email]"))
    assert "ann@example.com" not in repr(call.span)


@pytest.mark.parametrize(
    "switch",
    [
        "CHECKREIN_PRIVACY__CAPTURE_CONTENT=false",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=NO_CONTENT",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=false",
        "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental,gen_ai_unredacted_attributes=",
        "OPENINFERENCE_HIDE_INPUTS=True",
        "OPENINFERENCE_HIDE_OUTPUT_TEXT=true",
        "TRACELOOP_TRACE_CONTENT=false",
        "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=metadata_only",
        "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA=0",
        "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=false",
        "LANGSMITH_HIDE_INPUTS=true",
    ],
)
def test_a_content_switch_that_is_off_keeps_only_the_bill(model_server, monkeypatch, switch):
    monkeypatch.setenv(*switch.split("=", 1))
    model_server.script = [failure(400, f"Cannot say {QUESTION}"), TEXT]
    request = CHAT | {
        "prediction": {"content": QUESTION},
        "tools": [{"type": "function", "function": {"name": "Oslo"}}],
    }
    trace = traced(lambda: [httpx.post(f"{model_server.url}/chat/completions", json=request) for _ in range(2)])
    assert "Oslo" not in stored_text(trace)
    assert TEXT not in stored_text(trace)
    assert trace.cost_usd == pytest.approx(0.00055)


def test_a_collector_gets_the_usage_and_no_text(provider, monkeypatch):
    with collector(monkeypatch) as received:
        trace = traced(CALLS["chat"][0])
    (forwarded,) = (str(span) for span in received if span.name == "chat gpt-5.4")
    assert (str(INPUT) in forwarded, "Oslo" in forwarded, TEXT in forwarded) == (True, False, False)
    assert QUESTION in stored_text(trace)


def test_one_setting_turns_it_off(provider, project):
    (project / "checkrein.toml").write_text("record_model_calls = false\n")
    assert traced(CALLS["chat"][0]).model_calls == []


@pytest.mark.parametrize(("inputs", "is_kept"), [(1, True), (20, False)])
def test_only_a_small_embeddings_reply_keeps_its_vectors(model_server, inputs, is_kept):
    data = [{"index": n, "embedding": base64.b64encode(bytes(4 * 1536)).decode()} for n in range(inputs)]
    reply = {"model": "text-embedding-3-small", "data": data, "usage": {"prompt_tokens": 1000, "total_tokens": 1000}}
    request = {"model": "text-embedding-3-small", "input": [QUESTION] * inputs}
    call = answered(f"{model_server.url}/embeddings", request, reply)
    assert (call.cost_usd, call.span.attributes[names.EMBEDDING_DIMENSIONS]) == (pytest.approx(0.00002), 1536)
    assert (call.reply_body, "AAAA" in repr(call.span)) == (reply if is_kept else None, is_kept)


def chat_reply(model, **usage):
    choice = {"message": {"role": "assistant", "content": TEXT}, "finish_reason": "stop"}
    return {"model": model, "choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 0} | usage}


def claude_reply(model, **usage):
    return THOUGHTFUL | {"model": model, "content": [], "usage": {"input_tokens": 1000, "output_tokens": 0} | usage}


GEMINI_REPLY = {
    "candidates": [{"content": {"role": "model", "parts": [{"text": TEXT}]}, "finishReason": "STOP"}],
    "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 0, "totalTokenCount": 1000},
}
VERTEX = "https://us-central1-aiplatform.googleapis.com/v1/projects/p/locations/us-central1/publishers"
AWS = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
HOSTS = {  # The reply, the provider, and the list price of 1,000 input tokens.
    "https://api.openai.com/v1/chat/completions": (chat_reply("gpt-4.1"), "openai", 0.002),
    "https://shop.openai.azure.com/openai/deployments/main/chat/completions": (
        chat_reply("gpt-4.1-2025-04-14"),
        "azure.ai.openai",
        0.002,
    ),
    "https://openrouter.ai/api/v1/chat/completions": (chat_reply("openai/gpt-4.1", cost=0.5), "openrouter", 0.5),
    "https://api.groq.com/openai/v1/chat/completions": (chat_reply("openai/gpt-oss-120b"), "groq", 0.00033),
    "http://localhost:11434/v1/chat/completions": (chat_reply("gpt-oss-120b"), "ollama", None),
    "http://localhost:8000/v1/chat/completions": (chat_reply("deepseek-chat"), "openai", None),
    "http://localhost:8000/v1/messages": (claude_reply("deepseek-chat"), None, None),
    f"{VERTEX}/google/models/gemini-2.5-flash:generateContent": (GEMINI_REPLY, "gcp.vertex_ai", 0.0003),
    f"{AWS}/{BEDROCK}/invoke": (claude_reply("claude-sonnet-4-5-20250929"), "aws.bedrock", 0.0033),
    f"{AWS}/{BEDROCK.replace('us.', 'global.')}/invoke": (
        claude_reply("claude-sonnet-4-5-20250929"),
        "aws.bedrock",
        0.003,
    ),
}


@pytest.mark.parametrize("url", HOSTS)
def test_a_call_is_priced_by_its_host(url):
    reply, provider, dollars = HOSTS[url]
    request = CLAUDE | {"model": reply.get("model")}
    if "amazonaws" in url:
        request = json.loads(INVOKE["body"])
    elif "googleapis" in url:
        request = {"contents": [{"role": "user", "parts": [{"text": QUESTION}]}]}
    call = answered(url, request, reply)
    assert (call.facts.get("provider"), call.cost_usd, call.inexact) == (provider, pytest.approx(dollars), None)


def test_a_replayed_call_is_free_whatever_another_instrumentation_reports(provider):
    free = {names.REPLAYED: "{}", names.BILLED_USD: 0.0, names.INPUT_TOKENS: 0, names.OUTPUT_TOKENS: 0}
    with handling(lambda call: HttpReply(json.dumps(THOUGHTFUL).encode(), attributes=free)):
        trace = traced(CALLS["anthropic"][0])
    (call,) = trace.model_calls
    assert (call.usage.input_tokens, trace.cost_usd, call.usage.inexact, provider.requests) == (0, 0, None, [])
    assert len(call.duplicate_reports) == 1


def test_a_call_by_the_harness_has_one_span(model_server):
    trace = traced(lambda: Agent("clerk", instructions="Be brief.", model="gpt-5.4").run(QUESTION))
    assert [span.facts["sender"] for span in trace.spans] == [names.SCOPE] * 3
