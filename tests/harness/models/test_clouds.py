"""Agents on Gemini, Vertex AI and Bedrock."""

import base64
import json
import sys
from pathlib import Path

import botocore.session
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.validate import validate_parameters
from pydantic import BaseModel

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, BedrockModel, GeminiModel, ModelError, OpenAIModel, VertexModel, tool
from checkrein.harness.models import model_named
from support import frameworks
from support.cloud_server import (
    Canned,
    CloudServer,
    bedrock_delta,
    bedrock_says,
    bedrock_stream,
    gemini_chunk,
    gemini_says,
    gemini_stream,
)
from support.providers import HELLO, REFUND, ask
from support.spans import select

GEMINI, CLAUDE, NOVA = "gemini-3.8-flash", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "us.amazon.nova-pro-v1:0"
CALL = {"functionCall": {"name": "get_order", "args": {"order": "7"}}}
SIGNED_CALL = CALL | {"thoughtSignature": "c2lnbmVk"}
USE = {"toolUse": {"toolUseId": "t1", "name": "get_order", "input": {"order": "7"}}}
REASONING = {"reasoningContent": {"reasoningText": {"text": "Let me see.", "signature": "c2lnbmVk"}}}
CACHE_POINT = {"cachePoint": {"type": "default"}}


class Verdict(BaseModel):
    shipped: bool


@tool
def get_order(order: str) -> str:
    """Look up an order."""
    return "shipped"


@pytest.fixture
def cloud(monkeypatch):
    with CloudServer() as server:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
        monkeypatch.setenv("GEMINI_API_KEY", "test-key")
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "test-key")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            monkeypatch.setenv(name, str(Path(name).absolute()))
        monkeypatch.setenv("AWS_REGION", "eu-west-1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server


def agent(model, **options):
    return Agent("support", instructions="Be brief.", model=model, tools=[get_order], **options)


def check_with_botocore(body):
    operation = botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse")
    validate_parameters(body | {"modelId": "any"}, operation.input_shape)


def test_gemini_calls_tools_gets_its_signature_back_and_is_priced(cloud):
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 600, "candidatesTokenCount": 50}
    cloud.script = [gemini_says(SIGNED_CALL, CALL, **usage, thoughtsTokenCount=150), gemini_says("Shipped.", **usage)]
    result = agent("gemini:gemini-2.5-flash").run("Where is 7?")
    assert result.output == "Shipped."
    assert result.cost_usd == pytest.approx((800 * 0.30 + 1200 * 0.03 + 250 * 2.50) / 1e6)
    sent = cloud.requests[1]
    assert sent.url == f"{cloud.url}/v1beta/models/gemini-2.5-flash:generateContent"
    assert sent.headers["x-goog-api-key"] == "test-key"
    answer = {"functionResponse": {"name": "get_order", "response": {"output": "shipped"}}}
    assert sent.body["contents"][1:] == [
        {"role": "model", "parts": [SIGNED_CALL, CALL]},
        {"role": "user", "parts": [answer, answer]},
    ]
    assert sent.body.keys() == {"contents", "systemInstruction", "tools"}
    tracing.flush()
    rows = select("SELECT provider, input_tokens, output_tokens FROM spans WHERE call = 'model' ORDER BY 3")
    assert [list(row.values()) for row in rows] == [["gcp.gemini", 1000, 50], ["gcp.gemini", 1000, 200]]


def test_bedrock_calls_tools_gets_its_signature_back_and_is_priced_by_region(cloud):
    usage = {"inputTokens": 100, "outputTokens": 50, "cacheReadInputTokens": 600, "cacheWriteInputTokens": 300}
    cloud.script = [bedrock_says(REASONING, USE, reason="tool_use", **usage), bedrock_says("Shipped.", **usage)]
    thinking = {"type": "enabled", "budget_tokens": 2000}
    result = agent(BedrockModel(CLAUDE, params={"thinking": thinking, "anthropic_beta": ["x"]})).run("Where is 7?")
    assert result.output == "Shipped."
    assert result.cost_usd == pytest.approx(2 * (100 * 3.3 + 50 * 16.5 + 600 * 0.33 + 300 * 4.125) / 1e6)
    check_with_botocore(body := cloud.requests[1].body)
    answer = {"toolResult": {"toolUseId": "t1", "content": [{"text": "shipped"}]}}
    assert [turn["content"] for turn in body["messages"][1:]] == [[REASONING, USE], [answer, CACHE_POINT]]
    assert body["system"] == [{"text": "Be brief."}, CACHE_POINT]
    assert body["additionalModelRequestFields"] == {"thinking": thinking, "anthropic_beta": ["x"]}
    assert body["inferenceConfig"] == {"maxTokens": 10192}


def test_a_bedrock_request_is_signed_as_it_arrives_or_carries_an_api_key(cloud, monkeypatch):
    cloud.script = [bedrock_says("Hi")] * 2
    ask(model_named(f"bedrock:{NOVA}"))
    (sent,) = cloud.requests
    assert sent.url == f"{cloud.url}/model/us.amazon.nova-pro-v1%3A0/converse"
    request = AWSRequest("POST", sent.url, {"x-amz-date": sent.headers["x-amz-date"]}, sent.content)
    request.context["timestamp"] = sent.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("test-key", "test-key"), "bedrock", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert sent.headers["authorization"].endswith(f"Signature={signature}")

    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "test-token")
    monkeypatch.setitem(sys.modules, "botocore", None)
    ask(model_named(f"bedrock:{NOVA}"))
    assert cloud.requests[1].headers["authorization"] == "Bearer test-token"


def test_streams_relay_text_and_calls_but_not_reasoning(cloud):
    cloud.script = [
        gemini_stream(gemini_chunk({"text": "Hm.", "thought": True}, "One "), gemini_says("moment.", SIGNED_CALL)),
        bedrock_stream(
            bedrock_delta(0, reasoningContent={"text": "Hm."}),
            *(bedrock_delta(1, text=text) for text in ("One ", "moment.")),
            {"contentBlockStart": {"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "t1", "name": "f"}}}},
            {"contentBlockStop": {"contentBlockIndex": 2}},
            {"messageStop": {"stopReason": "tool_use"}},
            {"metadata": {"usage": {"inputTokens": 10, "outputTokens": 5}}},
        ),
    ]
    for model in (GeminiModel(GEMINI), BedrockModel(CLAUDE)):
        texts, calls = [], []
        reply = ask(model, on_text=texts.append, on_call=calls.append)
        assert texts == ["One ", "moment."]
        assert [call.id for call in calls] == [reply.message["tool_calls"][0]["id"]]
        assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.estimated) == (10, 5, False)
        assert reply.first_token_seconds is not None
    assert [sent.url.rpartition("/")[2] for sent in cloud.requests] == [
        f"{GEMINI}:streamGenerateContent?alt=sse",
        "converse-stream",
    ]


@pytest.mark.parametrize(
    ("model", "says", "field"),
    [
        (f"gemini:{GEMINI}", gemini_says, "responseJsonSchema"),
        ("gemini:gemini-2.5-flash", gemini_says, None),  # it rejects a schema beside tools
        (f"bedrock:{CLAUDE}", bedrock_says, "textFormat"),
        (f"bedrock:{NOVA}", bedrock_says, None),
    ],
)
def test_structured_output_is_enforced_where_it_can_be_and_else_requested(cloud, model, says, field):
    cloud.script = [says('{"shipped": true}')]
    assert agent(model, output=Verdict).run("Has 7 shipped?").output == Verdict(shipped=True)
    (sent,) = cloud.requests
    enforced = sent.body.get("generationConfig") or sent.body.get("outputConfig") or {}
    assert field in enforced if field else not enforced
    assert (b"fitting this schema" in sent.content) == (field is None)
    if says is bedrock_says:
        check_with_botocore(sent.body)


def test_a_tool_can_be_forced(cloud):
    cloud.script = [gemini_says(CALL), bedrock_says(USE)]
    for model in (GeminiModel(GEMINI), BedrockModel(CLAUDE)):
        ask(model, tools=[REFUND], tool_choice="refund")
    assert [sent.body["toolConfig"].get("functionCallingConfig") for sent in cloud.requests[:1]] == [
        {"mode": "ANY", "allowedFunctionNames": ["refund"]}
    ]
    assert cloud.requests[1].body["toolConfig"]["toolChoice"] == {"tool": {"name": "refund"}}


def google_error(status, name, message="No.", *details):
    return Canned({"error": {"code": status, "status": name, "message": message, "details": details}}, status)


def aws_error(status, name, message="No."):
    return Canned({"message": message}, status, headers={"x-amzn-errortype": f"{name}:http://internal.amazon.com/"})


def google_quota(name):
    return google_error(429, "RESOURCE_EXHAUSTED", "No.", {"violations": [{"quotaId": name}]}, {"retryDelay": "14s"})


@pytest.mark.parametrize(
    ("model", "answer", "fault"),
    [
        (GeminiModel, google_quota("RequestsPerMinute"), "rate_limit"),
        (GeminiModel, google_quota("RequestsPerDay"), "quota"),
        (GeminiModel, google_error(400, "INVALID_ARGUMENT", "No.", {"reason": "API_KEY_INVALID"}), "refused_key"),
        (GeminiModel, google_error(400, "INVALID_ARGUMENT", "Over the number of tokens allowed"), "context_overflow"),
        (GeminiModel, google_error(400, "INVALID_ARGUMENT", "Corrupted thought signature."), "stale_thinking"),
        (GeminiModel, google_error(503, "UNAVAILABLE"), "unavailable"),
        (GeminiModel, gemini_stream(gemini_chunk("Hi"), then=b'{"error": {"code": 429}}'), "rate_limit"),
        (GeminiModel, gemini_stream(gemini_chunk("Hi")), "unavailable"),
        (GeminiModel, gemini_stream(gemini_chunk("Hi"), cut=True), "unavailable"),
        (GeminiModel, Canned(b"<html>", content_type="text/html"), "unavailable"),
        (GeminiModel, Canned(b"", 307, headers={"location": "/elsewhere"}), "bad_request"),
        (BedrockModel, aws_error(429, "ThrottlingException", "Too many tokens, please wait"), "rate_limit"),
        (BedrockModel, aws_error(429, "ModelNotReadyException"), "rate_limit"),
        (BedrockModel, aws_error(408, "ModelTimeoutException"), "unavailable"),
        (BedrockModel, aws_error(503, "ServiceUnavailableException"), "unavailable"),
        (BedrockModel, aws_error(400, "ServiceQuotaExceededException"), "quota"),
        (BedrockModel, aws_error(403, "AccessDeniedException"), "refused_key"),
        (
            BedrockModel,
            aws_error(400, "ValidationException", "Input is too long for requested model."),
            "context_overflow",
        ),
        (BedrockModel, bedrock_stream({"throttlingException": {"message": "No."}}), "rate_limit"),
        (BedrockModel, bedrock_stream({"validationException": {"message": "No."}}), "bad_request"),
        (BedrockModel, bedrock_stream({"modelStreamErrorException": {"message": "No."}}), "unavailable"),
        (BedrockModel, bedrock_stream(bedrock_delta(0, text="Hi")), "unavailable"),
        (BedrockModel, Canned(b"<html>Bad gateway</html>", content_type="text/html"), "unavailable"),
    ],
)
def test_a_fault_is_classified_after_one_request(cloud, model, answer, fault):
    cloud.script = [answer]
    with pytest.raises(ModelError) as caught:
        ask(model("any"), on_text=print)
    assert (caught.value.fault, len(cloud.requests)) == (fault, 1)
    assert caught.value.retry_after == (14 if "retryDelay" in str(answer.body) else None)


@pytest.mark.parametrize(
    ("model", "answer", "unfinished"),
    [
        (GeminiModel, gemini_says("Hi", reason="MAX_TOKENS"), "cut"),
        (GeminiModel, gemini_says(reason="PROHIBITED_CONTENT"), "refused"),
        (GeminiModel, {"promptFeedback": {"blockReason": "OTHER"}}, "refused"),
        (GeminiModel, gemini_says(reason="MALFORMED_FUNCTION_CALL"), "invalid"),
        (GeminiModel, gemini_says({"text": "Hm.", "thought": True}), "reasoning_only"),
        (BedrockModel, bedrock_says("Blocked.", reason="guardrail_intervened"), "refused"),
        (BedrockModel, bedrock_says(reason="malformed_tool_use"), "invalid"),
        (BedrockModel, bedrock_says("Hi", reason="model_context_window_exceeded"), "overflow"),
    ],
)
def test_an_unfinished_reply_says_why(cloud, model, answer, unfinished):
    cloud.script = [answer]
    assert ask(model("any")).unfinished == unfinished


def test_a_fallback_gets_translated_parameters_and_no_foreign_signature(cloud, caplog):
    params = {
        "max_completion_tokens": 9,
        "stop": "END",
        "temperature": 0,
        "logit_bias": {},
        "parallel_tool_calls": False,
    }
    cloud.script = [bedrock_says(REASONING, USE), gemini_says(SIGNED_CALL), bedrock_says("Hi"), bedrock_says("Hi")]
    messages = list(HELLO)
    for model in (BedrockModel(CLAUDE), GeminiModel(GEMINI), BedrockModel(NOVA), BedrockModel(CLAUDE)):
        reply = ask(model, messages, tools=[REFUND], params=params, params_for=OpenAIModel("gpt-6-luna"))
        for call in reply.message.get("tool_calls", ()):
            messages += [reply.message, {"role": "tool", "tool_call_id": call["id"], "content": "ok"}]
    assert f"so gemini:{GEMINI} is not sent logit_bias" in caplog.text
    claude, gemini, nova, claude_again = (sent.body for sent in cloud.requests)
    assert claude["inferenceConfig"] == {"maxTokens": 9, "stopSequences": ["END"]}
    assert nova["inferenceConfig"] == {"maxTokens": 9, "stopSequences": ["END"], "temperature": 0}
    assert gemini["generationConfig"] == {"maxOutputTokens": 9, "stopSequences": ["END"], "temperature": 0}
    (part,) = gemini["contents"][1]["parts"]
    assert base64.b64decode(part["thoughtSignature"]) == b"skip_thought_signature_validator"
    assert "c2lnbmVk" not in json.dumps([gemini, nova])
    assert claude_again["messages"][1]["content"] == [REASONING, USE]
    check_with_botocore(nova)


def test_bedrock_gets_earlier_calls_as_text_when_there_are_no_tools(cloud):
    cloud.script = [bedrock_says(USE), bedrock_says("Hi")]
    called = ask(model := BedrockModel(CLAUDE, cache=None), tools=[REFUND]).message
    messages = [*HELLO, called, {"role": "tool", "tool_call_id": "t1", "content": "shipped"}]
    ask(model, messages, tools=[REFUND], params={"tool_choice": "none"})
    body = cloud.requests[1].body
    assert "toolConfig" not in body
    assert [list(block) for turn in body["messages"] for block in turn["content"]] == [["text"]] * 3


@pytest.mark.parametrize(
    ("model", "unset", "message"),
    [
        (GeminiModel(GEMINI), ["GEMINI_API_KEY"], "gemini:gemini-3.8-flash needs a key. Set GEMINI_API_KEY"),
        (BedrockModel(NOVA), ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "needs AWS credentials.*AWS_PROFILE"),
        (BedrockModel(NOVA, profile="missing"), [], r"needs AWS credentials.*\(missing\) could not be found"),
        (BedrockModel(NOVA), ["AWS_REGION"], "needs a region. Set AWS_REGION"),
    ],
)
def test_missing_credentials_are_named(cloud, monkeypatch, model, unset, message):
    for name in unset:
        monkeypatch.delenv(name)
    with pytest.raises(CheckreinError, match=message):
        ask(model)
    assert not cloud.requests


@pytest.mark.parametrize(
    ("spec", "module"), [("bedrock:x", "botocore"), ("vertex:x", "google.auth.transport.requests")]
)
def test_a_missing_extra_is_named(cloud, monkeypatch, spec, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(CheckreinError, match=f"The model {spec} needs the extra {spec[:-2]}"):
        model_named(spec).check()


def test_the_address_follows_the_region():
    arn = "arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/a1"
    models = [BedrockModel(arn), *(VertexModel(GEMINI, location=name) for name in (None, "eu", "us-east5"))]
    assert [model.server for model in models] == [
        "bedrock-runtime.eu-west-3.amazonaws.com",
        *("aiplatform.googleapis.com", "aiplatform.eu.rep.googleapis.com", "us-east5-aiplatform.googleapis.com"),
    ]


ON_VERTEX = """
import json, os
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import rsa
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent

agent = Agent("support", instructions="Be brief.", model="vertex:gemini-3.8-flash")
try:
    agent.run("Hello")
except CheckreinError as error:
    print(error)
key = rsa.generate_private_key(65537, 2048).private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
account = {"type": "service_account", "project_id": "shop", "client_email": "a@b.test", "private_key": key.decode()}
with open("account.json", "w") as file:
    json.dump(account | {"token_uri": os.environ["GOOGLE_VERTEX_BASE_URL"] + "/token"}, file)
print([agent.run("Hello").output for _ in range(2)])
"""


@pytest.mark.slow
def test_vertex_names_missing_credentials_and_then_gets_one_token_for_a_service_account(cloud):
    cloud.script = [{"access_token": "test-token", "expires_in": 3600}, gemini_says("Hi"), gemini_says("Ho")]
    variables = {"GOOGLE_VERTEX_BASE_URL": cloud.url, "GOOGLE_APPLICATION_CREDENTIALS": "account.json"}
    refusal, outputs = frameworks.run("google-genai", "-c", ON_VERTEX, **variables).stdout.splitlines()
    assert "needs Google Cloud credentials" in refusal
    assert outputs == "['Hi', 'Ho']"
    path = f"/v1beta1/projects/shop/locations/global/publishers/google/models/{GEMINI}:generateContent"
    assert (cloud.requests[2].url, cloud.requests[2].headers["authorization"]) == (
        cloud.url + path,
        "Bearer test-token",
    )
