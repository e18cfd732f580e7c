"""Bedrock's protocols, against what boto3 sends and what it parses."""

import base64
import json

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, EventStreamError

from checkrein.core.errors import CheckreinError
from checkrein.core.messages import ToolCall, assistant_message, tool_calls
from checkrein.core.usage import Usage
from checkrein.tracing.protocols import WireFault, WireReply, protocol_for
from support.cloud_server import Canned, CloudServer, bedrock_delta, bedrock_says, bedrock_stream, joined, served

CLAUDE = "us.anthropic.claude-sonnet-5-5"
HELLO = [{"role": "user", "content": [{"text": "Hello"}]}]
SIGNED = {"reasoningContent": {"reasoningText": {"text": "Let me see.", "signature": "c2lnbmVk"}}}
REDACTED = {"reasoningContent": {"redactedContent": "c2VjcmV0"}}
CITED = {"citationsContent": {"content": [{"text": "It shipped."}], "citations": [{"title": "Orders"}]}}
USE = {"toolUse": {"toolUseId": "t1", "name": "refund", "input": {"order": "7"}}}
METRICS = "amazon-bedrock-invocationMetrics"


@pytest.fixture(scope="module")
def connected():
    with CloudServer() as server:
        keys = {"aws_access_key_id": "test-key", "aws_secret_access_key": "test-key", "region_name": "us-east-1"}
        config = Config(retries={"total_max_attempts": 1})
        yield server, boto3.Session(**keys).client("bedrock-runtime", endpoint_url=server.url, config=config)


def parsed(received):
    protocol = protocol_for(received.url, received.body)
    return protocol, protocol.read_request(received.url, received.body)


def converse(action="converse", **body):
    url, body = f"https://host/model/{CLAUDE}/{action}", {"messages": HELLO} | body
    protocol = protocol_for(url, body)
    return protocol, protocol.read_request(url, body)


def test_a_converse_request_is_read_and_written_back(connected):
    server, client = connected
    arn = f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/{CLAUDE}"
    result = {"toolResult": {"toolUseId": "t1", "content": [{"text": "Error: no"}], "status": "error"}}
    image = {"image": {"format": "png", "source": {"bytes": b"PNG"}}}
    tool = {"name": "refund", "description": "Refund.", "inputSchema": {"json": {"type": "object"}}}
    schema = {"jsonSchema": {"name": "answer", "schema": '{"type":"object"}'}}
    server.script = [bedrock_says("Hi")]
    client.converse(
        modelId=arn,
        system=[{"text": "Be brief."}],
        messages=[
            *HELLO,
            {"role": "assistant", "content": [SIGNED, USE]},
            {"role": "user", "content": [result, image]},
        ],
        inferenceConfig={"maxTokens": 9, "stopSequences": ["END"]},
        toolConfig={"tools": [{"toolSpec": tool}], "toolChoice": {"any": {}}},
        outputConfig={"effort": "low", "textFormat": {"type": "json_schema", "structure": schema}},
    )
    protocol, request = parsed(server.requests[-1])
    assert (protocol.name, request.model, request.stream) == ("bedrock-converse", arn, False)
    assert [message["role"] for message in request.messages] == ["system", "user", "assistant", "tool", "user"]
    assert request.messages[-1]["content"][0]["image_url"]["url"] == "data:image/png;base64,UE5H"
    assert request.params == {"max_tokens": 9, "stop": ["END"], "reasoning_effort": "low", "tool_choice": "required"}
    assert request.output_schema == {"type": "object"}
    assert protocol.write_request(request) == server.requests[-1].body


def test_a_converse_stream_is_joined_with_its_signature_and_cache_counts(connected):
    server, client = connected
    usage = {"inputTokens": 10, "outputTokens": 5, "cacheReadInputTokens": 600, "cacheWriteInputTokens": 300}
    usage |= {
        "totalTokens": 915,
        "cacheDetails": [{"ttl": "1h", "inputTokens": 100}, {"ttl": "5m", "inputTokens": 200}],
    }
    stream = bedrock_stream(
        {"messageStart": {"role": "assistant"}},
        *(bedrock_delta(0, reasoningContent={"text": text}) for text in ("Let me", " see.")),
        bedrock_delta(0, reasoningContent={"signature": "c2lnbmVk"}),
        *(bedrock_delta(1, text=text) for text in ("Olá", "!")),
        {"contentBlockStart": {"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "t1", "name": "refund"}}}},
        *(bedrock_delta(2, toolUse={"input": text}) for text in ('{"order"', ': "7"}')),
        {"contentBlockStop": {"contentBlockIndex": 2}},
        {"messageStop": {"stopReason": "tool_use", "p": "abc"}},
        {"metadata": {"usage": usage, "metrics": {"latencyMs": 7}}},
    )
    server.script = [stream]
    assert len(list(client.converse_stream(modelId=CLAUDE, messages=HELLO)["stream"])) == 12  # the sample is valid
    protocol, request = parsed(server.requests[-1])
    reader = joined(protocol, request, stream.body)
    assert reader.finished
    assert reader.body() == bedrock_says(SIGNED, "Olá!", USE, reason="tool_use", **usage)
    reply = protocol.read_reply(reader.body(), request)
    assert reply.usage == Usage(910, 5, cache_read_tokens=600, cache_write_tokens=300, cache_write_1h_tokens=100)
    assert reader.new_calls() == tool_calls(reply.message) == [ToolCall("t1", "refund", '{"order":"7"}')]


def test_boto3_parses_a_written_converse_stream_and_nothing_is_lost(connected):
    server, client = connected
    body = bedrock_says(SIGNED, REDACTED, CITED, USE, reason="tool_use")
    protocol, request = converse("converse-stream")
    server.script = [stream := served(protocol, request, body)]
    events = list(client.converse_stream(modelId=CLAUDE, messages=HELLO)["stream"])
    assert [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event] == [
        *({"reasoningContent": piece} for piece in ({"text": "Let me see."}, {"signature": "c2lnbmVk"})),
        {"reasoningContent": {"redactedContent": b"secret"}},
        *({"text": "It shipped."}, {"citation": {"title": "Orders"}}, {"toolUse": {"input": '{"order":"7"}'}}),
    ]
    assert events[-1]["metadata"]["usage"] == body["usage"]
    assert joined(protocol, request, stream.body).body() == body
    assert protocol.read_reply(body, request).message["content"] == "It shipped."


@pytest.mark.parametrize(
    ("usage", "wanted"),
    [
        (None, Usage()),
        ({"inputTokens": 10}, Usage(10)),
        (
            {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15, "cacheReadInputTokens": 4},
            Usage(14, 5, 4, inexact="usage.totalTokens is not the sum of its parts"),
        ),
        ({"inputTokens": 10, "outputTokens": 5, "videoTokens": 3}, Usage(10, 5, inexact="usage.videoTokens")),
    ],
)
def test_an_absent_count_is_unknown_and_a_strange_one_is_inexact(usage, wanted):
    protocol, request = converse()
    assert protocol.read_reply(bedrock_says("Hi") | {"usage": usage}, request).usage == wanted


def test_boto3_raises_a_written_error_by_its_class(connected):
    server, client = connected
    protocol, _ = converse()
    headers, body = protocol.write_error(WireFault("Slow down.", "rate_limit_error", 429))
    server.script = [Canned(body, 429, headers=headers)]
    with pytest.raises(client.exceptions.ThrottlingException, match="Slow down"):
        client.converse(modelId=CLAUDE, messages=HELLO)

    headers = {"x-amzn-errortype": "ServiceQuotaExceededException:http://internal.amazon.com/coral/"}
    fault = WireFault("No.", "ServiceQuotaExceededException", 400)
    assert protocol.read_error(400, {"message": "No."}, headers) == fault
    server.script = [Canned(stored := protocol.with_headers({"message": "No."}, headers), 400)]
    assert protocol.read_error(400, stored) == fault
    with pytest.raises(ClientError, match="ServiceQuotaExceededException"):
        client.converse(modelId=CLAUDE, messages=HELLO)


def test_an_exception_within_a_stream_is_read_and_written(connected):
    server, client = connected
    protocol, request = converse("converse-stream")
    stream = bedrock_stream(bedrock_delta(0, text="Hi"), {"throttlingException": {"message": "Slow down."}})
    reader = joined(protocol, request, stream.body)
    assert not reader.finished
    assert protocol.read_error(200, reader.body()) == WireFault("Slow down.", "ThrottlingException")
    server.script = [served(protocol, request, reader.body())]
    with pytest.raises(EventStreamError, match=r"throttlingException.*Slow down"):
        list(client.converse_stream(modelId=CLAUDE, messages=HELLO)["stream"])


def test_a_damaged_stream_is_rejected():
    content = bedrock_stream(bedrock_delta(0, text="Hi")).body
    for damaged in (content.replace(b"Hi", b"Ho"), b"<html>Bad gateway</html>"):
        with pytest.raises(ValueError, match=r"checksum|not an AWS event stream"):
            joined(*converse("converse-stream"), damaged)


CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 9}
CLAUDE_START = {"id": "msg_1", "model": "claude-sonnet-5-5", "content": [], "usage": {"input_tokens": 10}}
# For each model: its request, its reply, and the chunks of its stream.
FAMILIES = {
    CLAUDE: (
        CHAT | {"anthropic_version": "bedrock-2023-05-31"},
        CLAUDE_START | {"content": [{"type": "text", "text": "Hi there"}], "stop_reason": "end_turn"},
        [
            {"type": "message_start", "message": CLAUDE_START},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Hi"}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " there"}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
            {"type": "message_stop"},
        ],
    ),
    "us.amazon.nova-pro-v1:0": (
        {"messages": HELLO, "inferenceConfig": {"max_new_tokens": 9}},
        bedrock_says("Hi there"),
        [bedrock_delta(0, text="Hi"), bedrock_delta(0, text=" there"), {"messageStop": {"stopReason": "end_turn"}}],
    ),
    "openai.gpt-oss-120b-1:0": (
        CHAT,
        {"choices": [{"message": {"content": "Hi there"}, "finish_reason": "stop"}]},
        [
            {"choices": [{"delta": {"content": "Hi"}}]},
            {"choices": [{"delta": {"content": " there"}, "finish_reason": "stop"}]},
        ],
    ),
    "mistral.mistral-large-2407-v1:0": (
        CHAT,
        {"choices": [{"message": {"content": "Hi there"}, "stop_reason": "stop"}]},
        [
            {"choices": [{"message": {"content": "Hi"}}]},
            {"choices": [{"message": {"content": " there"}, "stop_reason": "stop"}]},
        ],
    ),
    "mistral.mistral-7b-instruct-v0:2": (
        {"prompt": "Hello", "max_tokens": 9},
        {"outputs": [{"text": "Hi there", "stop_reason": "stop"}]},
        [{"outputs": [{"text": "Hi", "stop_reason": None}]}, {"outputs": [{"text": " there", "stop_reason": "stop"}]}],
    ),
    "us.meta.llama4-scout-17b-instruct-v1:0": (
        {"prompt": "Hello", "max_gen_len": 9},
        {"generation": "Hi there", "prompt_token_count": 10, "generation_token_count": 5, "stop_reason": "stop"},
        [
            {"generation": "Hi", "prompt_token_count": 10, "generation_token_count": 1, "stop_reason": None},
            {"generation": " there", "prompt_token_count": None, "generation_token_count": 5, "stop_reason": "stop"},
        ],
    ),
    "us.deepseek.r1-v1:0": (
        {"prompt": "Hello", "max_tokens": 9},
        {"choices": [{"text": "Hi there", "stop_reason": "stop"}]},
        [{"choices": [{"text": "Hi"}]}, {"choices": [{"text": " there", "stop_reason": "stop"}]}],
    ),
    "amazon.titan-text-express-v1": (
        {"inputText": "Hello", "textGenerationConfig": {"maxTokenCount": 9}},
        {"inputTextTokenCount": 10, "results": [{"outputText": "Hi there", "completionReason": "FINISH"}]},
        [{"outputText": "Hi", "index": 0}, {"outputText": " there", "index": 0, "completionReason": "FINISH"}],
    ),
    "cohere.command-r-v1:0": (
        {"message": "Hello", "max_tokens": 9},
        {"text": "Hi there", "finish_reason": "COMPLETE"},
        [{"text": "Hi"}, {"text": " there"}, {"finish_reason": "COMPLETE", "response": {"text": "Hi there"}}],
    ),
}


def summary(protocol, body, request):
    reply = protocol.read_reply(body, request)
    return reply.message["content"], reply.finish_reason, reply.usage.input_tokens, reply.usage.output_tokens


@pytest.mark.parametrize("model", FAMILIES)
def test_an_invoke_reply_takes_missing_counts_from_the_headers_and_is_served_as_it_came(connected, model):
    server, client = connected
    sent, body, _ = FAMILIES[model]
    headers = {"x-amzn-bedrock-input-token-count": "10", "x-amzn-bedrock-output-token-count": "5"}
    server.script = [Canned(body, headers=headers)]
    response = client.invoke_model(modelId=model, body=json.dumps(sent))
    protocol, request = parsed(server.requests[-1])
    assert (protocol.name, request.model, request.params) == ("bedrock-invoke", model, {"max_tokens": 9})
    assert request.messages == [{"role": "user", "content": "Hello"}]
    stored = protocol.with_headers(json.load(response["body"]), response["ResponseMetadata"]["HTTPHeaders"])
    assert summary(protocol, stored, request) == ("Hi there", "stop", 10, 5)
    assert protocol.read_reply(stored, request).model == model  # the id decides the regional price
    assert protocol.split_headers(stored) == (headers, body)

    changed = protocol.with_param(request.url, sent, "max_tokens", 3)
    assert protocol.read_request(request.url, changed).params == {"max_tokens": 3}
    built = protocol.write_reply(WireReply(assistant_message("Yes"), Usage(7, 2)), request)
    assert summary(protocol, built, request) == ("Yes", "stop", 7, 2)


@pytest.mark.parametrize("model", FAMILIES)
def test_an_invoke_stream_takes_missing_counts_from_its_metrics_and_can_be_streamed_again(connected, model):
    server, client = connected
    sent, _, chunks = FAMILIES[model]
    chunks = [*chunks[:-1], chunks[-1] | {METRICS: {"inputTokenCount": 10, "outputTokenCount": 5}}]
    stream = bedrock_stream(*({"chunk": {"bytes": base64.b64encode(json.dumps(c).encode()).decode()}} for c in chunks))

    def streamed(answer):
        server.script = [answer]
        events = client.invoke_model_with_response_stream(modelId=model, body=json.dumps(sent))["body"]
        return [json.loads(event["chunk"]["bytes"]) for event in events]

    assert streamed(stream) == chunks
    protocol, request = parsed(server.requests[-1])
    reader = joined(protocol, request, stream.body)
    assert reader.finished
    assert summary(protocol, reader.body(), request) == ("Hi there", "stop", 10, 5)
    again = served(protocol, request, reader.body())
    assert streamed(again)[-1][METRICS] == chunks[-1][METRICS]
    assert summary(protocol, joined(protocol, request, again.body).body(), request) == ("Hi there", "stop", 10, 5)


def test_an_invoke_reply_with_no_counts_anywhere_has_unknown_usage():
    url = "https://host/model/cohere.command-r-v1:0/invoke"
    sent, body, _ = FAMILIES["cohere.command-r-v1:0"]
    protocol = protocol_for(url, sent)
    assert protocol.read_reply(protocol.with_headers(body, {}), protocol.read_request(url, sent)).usage == Usage()


@pytest.mark.parametrize(
    ("model", "sent", "body"),
    [
        ("amazon.titan-embed-text-v2:0", {"inputText": "Hello"}, {"embedding": [0.5], "inputTextTokenCount": 3}),
        ("cohere.embed-v4:0", {"texts": ["Hello"], "embedding_types": ["float"]}, {"embeddings": {"float": [[0.5]]}}),
    ],
)
def test_embeddings_are_read_and_written(model, sent, body):
    protocol = protocol_for(url := f"https://host/model/{model}/invoke", sent)
    request = protocol.read_request(url, sent)
    reply = protocol.read_reply(protocol.with_headers(body, {"x-amzn-bedrock-input-token-count": "3"}), request)
    assert (protocol.operation, reply.embeddings, reply.usage) == ("embeddings", [[0.5]], Usage(3, 0))
    assert protocol.write_request(request) == sent
    assert body.items() <= protocol.write_reply(reply, request).items()


def test_converse_takes_any_model_but_invoke_only_one_of_the_same_family():
    protocol, request = converse()
    url, _ = protocol.with_model(request.url, request.body, "us.amazon.nova-pro-v1:0")
    assert url == "https://host/model/us.amazon.nova-pro-v1%3A0/converse"
    url, body = f"https://host/model/{CLAUDE}/invoke", FAMILIES[CLAUDE][0]
    protocol = protocol_for(url, body)
    assert protocol.with_model(url, body, "anthropic.claude-x") == (
        "https://host/model/anthropic.claude-x/invoke",
        body,
    )
    with pytest.raises(CheckreinError, match="anthropic and nova models have different protocols"):
        protocol.with_model(url, body, "us.amazon.nova-pro-v1:0")


def test_other_services_and_image_models_are_left_alone():
    assert protocol_for("https://host/model/chain/invoke", {"input": {"prompt": "Hello"}}) is None
    assert protocol_for("https://host/model/stability.sd3-large-v1:0/invoke", {"prompt": "A cat"}) is None
    assert protocol_for(f"https://host/model/{CLAUDE}/count-tokens") is None
