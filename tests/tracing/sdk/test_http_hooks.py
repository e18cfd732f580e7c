"""A handler sees each model call once, in every HTTP client, and may change it, answer it or watch it."""

import asyncio
import dataclasses
import json
import subprocess
import sys
import threading

import aiohttp
import boto3
import botocore.auth
import botocore.awsrequest
import botocore.config
import botocore.credentials
import botocore.exceptions
import httpx
import httpx2
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from checkrein.tracing.sdk.hooks import Forward, HttpReply, bypass_hooks, handling, install_hooks
from support.wire_server import WireServer

REQUEST = {"model": "gpt-5.4", "messages": [{"role": "user", "content": "Hi"}]}
CONVERSE = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}


@pytest.fixture
def provider():
    install_hooks()
    with WireServer() as server:
        yield server


def post_sync(library):
    def post(url, content):
        response = library.post(url, content=content, headers={"content-type": "application/json"})
        return response.status_code, response.content

    return post


def post_async(library, **options):
    async def post(url, content):
        async with library.AsyncClient(**options) as client:
            response = await client.post(url, content=content, headers={"content-type": "application/json"})
            return response.status_code, response.content

    return lambda *arguments: asyncio.run(post(*arguments))


async def post_aiohttp(url, content):
    async with aiohttp.ClientSession() as session, session.post(url, data=content) as response:
        return response.status, b"".join([line async for line in response.content])


class AiohttpTransport(httpx.AsyncBaseTransport):
    """One hooked library on top of another, as in LiteLLM."""

    async def handle_async_request(self, request):
        status, body = await post_aiohttp(str(request.url), request.content)
        return httpx.Response(status, content=body)


CLIENTS = {
    "httpx": post_sync(httpx),
    "httpx async": post_async(httpx),
    "httpx2": post_sync(httpx2),
    "httpx2 async": post_async(httpx2),
    "aiohttp": lambda *arguments: asyncio.run(post_aiohttp(*arguments)),
    "httpx on aiohttp": post_async(httpx, transport=AiohttpTransport()),
}
every_client = pytest.mark.parametrize("post", CLIENTS.values(), ids=CLIENTS)


class Watcher:
    def __init__(self):
        self.calls, self.statuses, self.body, self.ends = [], [], b"", []

    def __call__(self, call):
        self.calls.append(call)
        return Forward(call, self)

    def on_start(self, status, headers):
        self.statuses.append(status)

    def on_chunk(self, chunk):
        self.body += chunk

    def on_end(self, error):
        self.ends.append(error)


def to_model(model):
    def handler(call):
        url, body = call.protocol.with_model(call.url, call.body, model)
        return Forward(dataclasses.replace(call, url=url, body=body))

    return handler


def bedrock(provider, **credentials):
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    credentials = {"aws_access_key_id": "test-key", "aws_secret_access_key": "test-secret"} | credentials
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=provider.url, config=config, **credentials)


def has_valid_signature(provider, request):
    signed = request.headers["Authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
    copy = botocore.awsrequest.AWSRequest(
        "POST", provider.url + request.path, {name: request.headers[name] for name in signed}, request.body
    )
    copy.context["timestamp"] = request.headers["X-Amz-Date"]
    auth = botocore.auth.SigV4Auth(botocore.credentials.Credentials("test-key", "test-secret"), "bedrock", "us-east-1")
    signature = auth.signature(auth.string_to_sign(copy, auth.canonical_request(copy)), copy)
    return request.headers["Authorization"].endswith(signature)


@every_client
@pytest.mark.parametrize("compresses", [False, True])
def test_a_watched_call_is_seen_once_and_goes_out_unchanged(provider, post, compresses):
    provider.compresses, content = compresses, json.dumps(REQUEST, indent=3).encode()
    with handling(watcher := Watcher()):
        status, body = post(provider.url.replace("//", "//me:hunter2@") + "/v1/chat/completions?key=abc", content)

    assert [(call.protocol.name, call.url, call.body) for call in watcher.calls] == [
        ("openai-chat", f"{provider.url}/v1/chat/completions", REQUEST)
    ]
    assert [(sent.path, sent.body) for sent in provider.requests] == [("/v1/chat/completions?key=abc", content)]
    assert (watcher.statuses, watcher.body, watcher.ends) == ([status], body, [None])
    assert json.loads(body)["object"] == "chat.completion"


@every_client
def test_a_changed_call_keeps_its_query(provider, post):
    with handling(to_model("a-longer-name")):
        post(f"{provider.url}/openai/deployments/old/chat/completions?api-version=1", json.dumps(REQUEST).encode())

    (sent,) = provider.requests
    assert sent.path == "/openai/deployments/a-longer-name/chat/completions?api-version=1"
    assert json.loads(sent.body) == REQUEST | {"model": "a-longer-name"}


@every_client
@pytest.mark.parametrize("body", [b"one\ntwo\n", (b"one\n", b"two\n")])
def test_an_answer_opens_no_connection(provider, post, body):
    with handling(watcher := Watcher()), handling(lambda call: HttpReply(body, 418)):
        assert post(f"{provider.url}/v1/chat/completions", json.dumps(REQUEST).encode()) == (418, b"one\ntwo\n")
    assert (provider.requests, watcher.body, watcher.ends) == ([], b"one\ntwo\n", [None])


@every_client
def test_a_review_replaces_a_reply_that_watchers_still_see(provider, post):
    provider.compresses = True

    def review(reply):
        return HttpReply(json.loads(reply.body)["object"].encode())

    with handling(watcher := Watcher()), handling(lambda call: Forward(call, review=review)):
        assert post(f"{provider.url}/v1/chat/completions", json.dumps(REQUEST).encode()) == (200, b"chat.completion")
    assert "usage" in json.loads(watcher.body)


@every_client
def test_a_handler_may_raise_or_time_out(provider, post):
    url, content = f"{provider.url}/v1/chat/completions", json.dumps(REQUEST).encode()
    with handling(lambda call: 1 / 0), pytest.raises(ZeroDivisionError):
        post(url, content)
    timeouts = (httpx.TimeoutException, httpx2.TimeoutException, aiohttp.ServerTimeoutError)
    with handling(lambda call: HttpReply(b"", failure="timeout")), pytest.raises(timeouts):
        post(url, content)
    assert provider.requests == []


@every_client
def test_other_traffic_is_left_alone(provider, post):
    with handling(watcher := Watcher()):
        post(f"{provider.url}/v1/orders", json.dumps(REQUEST).encode())
        post(f"{provider.url}/v1/messages", b'{"to": "+15550100", "text": "Hi"}')
        post(f"{provider.url}/v1/chat/completions", b"not JSON")
        with bypass_hooks():
            post(f"{provider.url}/v1/chat/completions", json.dumps(REQUEST).encode())
    assert (watcher.calls, len(provider.requests)) == ([], 4)


def test_a_watchers_fault_does_not_reach_the_application(provider, caplog):
    watcher = Watcher()
    watcher.on_chunk = watcher.on_end = lambda _: 1 / 0
    with handling(watcher):
        assert httpx.post(f"{provider.url}/v1/chat/completions", json=REQUEST).json()["object"] == "chat.completion"
    assert "ZeroDivisionError" in caplog.text


def test_botocore_signs_a_changed_request(provider):
    with handling(to_model("us.amazon.nova-pro-v1:0")):
        bedrock(provider).converse(modelId="amazon.nova-lite-v1:0", **CONVERSE)
    (sent,) = provider.requests
    assert sent.path == "/model/us.amazon.nova-pro-v1%3A0/converse"
    assert has_valid_signature(provider, sent)


def test_a_request_that_its_sdk_has_signed_is_signed_again(provider, monkeypatch):
    import anthropic

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
    client = anthropic.AnthropicBedrock(base_url=provider.url, aws_region="us-east-1", max_retries=0)
    other = client.with_options(aws_access_key="other-key", aws_secret_key="other-secret")
    request = {"model": "anthropic.claude-haiku-4-5", "max_tokens": 9, "messages": REQUEST["messages"]}
    with handling(to_model("anthropic.claude-sonnet-4-5")):
        client.messages.create(**request)
        with pytest.raises(Exception, match=r"Connection error|signed again"):
            other.messages.create(**request)
    (sent,) = provider.requests
    assert "sonnet" in sent.path
    assert has_valid_signature(provider, sent)


def test_botocore_is_answered_with_no_connection(provider):
    client = bedrock(provider)
    with handling(watcher := Watcher()):
        live = list(client.converse_stream(modelId="amazon.nova-lite-v1:0", **CONVERSE)["stream"])
    with handling(lambda call: HttpReply([watcher.body[:7], watcher.body[7:]])):
        assert list(client.converse_stream(modelId="amazon.nova-lite-v1:0", **CONVERSE)["stream"]) == live
    with handling(lambda call: HttpReply(b"", failure="timeout")), pytest.raises(botocore.exceptions.ReadTimeoutError):
        client.converse(modelId="amazon.nova-lite-v1:0", **CONVERSE)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("whole_process", [False, True])
def test_a_thread_without_the_context_has_only_the_whole_processs_handlers(provider, whole_process):
    with handling(watcher := Watcher(), whole_process=whole_process):
        thread = threading.Thread(target=lambda: httpx.post(f"{provider.url}/v1/chat/completions", json=REQUEST))
        thread.start()
        thread.join()
    assert (len(watcher.calls), len(provider.requests)) == (whole_process, 1)


def test_the_applications_own_route_is_not_a_provider(provider):
    app = FastAPI()
    app.post("/v1/chat/completions")(lambda: httpx.post(f"{provider.url}/v1/chat/completions", json=REQUEST).json())
    with handling(watcher := Watcher()):
        TestClient(app).post("/v1/chat/completions", json=REQUEST)
    assert [call.url for call in watcher.calls] == [f"{provider.url}/v1/chat/completions"]


def test_libraries_are_hooked_whenever_they_are_imported_and_none_is_imported_for_it(provider):
    script = f"""
import sys, httpx
early = httpx.Client()
from checkrein.tracing.sdk.hooks import handling, install_hooks
install_hooks()
assert not {{"httpx2", "botocore", "aiohttp"}} & set(sys.modules)
import httpx2
seen = []
with handling(seen.append):
    for client in (early, httpx2.Client()):
        client.post("{provider.url}/v1/chat/completions", json={REQUEST})
assert len(seen) == 2 and type(httpx2.__loader__) is type(httpx.__loader__)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
