"""Replays and forks of agents that call a provider with its own SDK, recorded at the HTTP layer."""

import asyncio
import contextlib
import json
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import httpx
import openai
import pytest

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.harness import ScriptedModel, replay, tool
from checkrein.tracing.sdk import make_global
from checkrein.tracing.store import load_trace
from support.in_process import checkrein, checkrein_json
from support.model_server import Raw, calls, failure
from support.spans import call, keep, task, total, trace_id

THINKING = [
    {"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"},
    {"type": "redacted_thinking", "data": "b3BhcXVl"},
    {
        "type": "text",
        "text": "30 days.",
        "citations": [
            {
                "type": "char_location",
                "cited_text": "Returns: 30 days",
                "document_index": 0,
                "document_title": "Policy",
                "start_char_index": 0,
                "end_char_index": 16,
            }
        ],
    },
]
HI = {"gen_ai.output.messages": '[{"role": "assistant", "parts": [{"type": "text", "content": "Hi"}]}]'}


def recorded(function, question="Hello"):
    make_global()
    with tracing.task("support", input=question) as running:
        output = function(question)
        running.output = asyncio.run(output) if asyncio.iscoroutine(output) else output
    assert tracing.flush()
    return load_trace(running.trace_id)


def user(text):
    return [{"role": "user", "content": text}]


def ask(text, model="gpt-4o", **more):
    return openai.OpenAI().chat.completions.create(model=model, messages=user(text), **more).choices[0].message.content


def claude(model_server):
    return anthropic.Anthropic(base_url=model_server.url.removesuffix("/v1"), api_key="own")


def message(content):
    usage = {"input_tokens": 100, "output_tokens": 20}
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "usage": usage}
    return Raw(200, body | {"content": content, "stop_reason": "end_turn", "stop_sequence": None})


@pytest.fixture
def echo(model_server):
    """The model repeats the last message, with a number that no two replies share."""
    model_server.respond = lambda request: f"{request['messages'][-1]['content']}#{len(model_server.requests)}"
    return model_server


@pytest.fixture
def responses(model_server):
    """A Responses API that stores chains, and answers with every user message that it has seen in one."""
    stored = model_server.stored = {}

    def respond(request):
        if "model" not in request:
            stored[name := f"conv_{len(stored)}"] = []
            return Raw(200, {"id": name, "object": "conversation", "created_at": 1, "metadata": {}})
        items = user(request["input"]) if isinstance(request["input"], str) else request["input"]
        earlier = request.get("previous_response_id") or request.get("conversation")
        if earlier and earlier not in stored:
            return failure(400, f"{earlier} is unknown")
        said = [*stored.get(earlier, ()), *(each["content"] for each in items if each.get("role") == "user")]
        stored[name := f"resp_{len(stored)}"] = stored[request.get("conversation") or name] = said
        text = {"type": "output_text", "text": " ".join(said), "annotations": []}
        output = [{"type": "message", "id": f"msg_{name}", "role": "assistant", "content": [text]}]
        usage = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
        return Raw(200, {"id": name, "model": "gpt-5", "status": "completed", "output": output, "usage": usage})

    model_server.respond = respond
    return model_server


@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_comes_back_as_it_came_streamed_or_not(model_server, streams):
    def answer(question, streams=False):
        request = {"model": "claude-sonnet-4-5", "max_tokens": 99, "messages": user(question)}
        if not streams:
            return claude(model_server).messages.create(**request).to_dict()
        with claude(model_server).messages.stream(**request) as stream:
            return stream.get_final_message().model_dump(exclude_none=True)

    model_server.script = [message(THINKING)]
    source = recorded(answer)
    done = replay(source, lambda question: answer(question, streams))
    assert (done.diverged_at, done.live_calls, len(model_server.requests)) == (None, 0, 1)
    assert (done.output["content"], done.output["id"], done.output["usage"]["input_tokens"]) == (THINKING, "msg_1", 100)
    assert (done.trace.cost_usd, total().input_tokens) == (0, 100)
    assert replay(done.trace, answer).output["content"] == THINKING


def test_a_trace_of_another_instrumentation_is_answered_in_the_protocol_that_asks(model_server):
    keep(task(1, {"input.value": "Hello"}), call(1, more=HI))
    for answer in (
        ask,
        lambda text: openai.OpenAI().responses.create(model="gpt-5", input=text).output_text,
        lambda text: claude(model_server).messages.create(model="c", max_tokens=9, messages=user(text)).content[0].text,
    ):
        done = replay(trace_id(1), answer)
        assert (done.diverged_at, done.output, done.trace.cost_usd) == (None, "Hi", 0), done.reason
    assert model_server.requests == []


def test_bedrock_is_replayed_without_credentials_and_forked_with_an_instruction(model_server, monkeypatch):
    import boto3

    def answer(question, streams=False):
        client = boto3.Session().client("bedrock-runtime", "us-east-1", endpoint_url=model_server.url)
        request = {"modelId": "amazon.nova-lite-v1:0", "messages": [{"role": "user", "content": [{"text": question}]}]}
        if not streams:
            return client.converse(**request)["output"]["message"]["content"][0]["text"]
        deltas = (event.get("contentBlockDelta") for event in client.converse_stream(**request)["stream"])
        return "".join(each["delta"]["text"] for each in deltas if each)

    def respond(request):
        text = " ".join(part["text"] for each in request["messages"] for part in each["content"])
        output = {"message": {"role": "assistant", "content": [{"text": text}]}}
        return Raw(200, {"output": output, "stopReason": "end_turn", "usage": {"inputTokens": 9, "outputTokens": 2}})

    model_server.respond = respond
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "absent")
    with monkeypatch.context() as keys:
        keys.setenv("AWS_ACCESS_KEY_ID", "own")
        keys.setenv("AWS_SECRET_ACCESS_KEY", "own")
        source = recorded(answer)
        assert replay(source, answer, fork=1, instruction="Now.").output == "Hello Now."
    assert "Credential=own/" in model_server.headers[1]["Authorization"]
    for streams in (False, True):
        done = replay(source, lambda question, streams=streams: answer(question, streams))
        assert (done.differences, done.output, len(model_server.requests)) == ([], "Hello", 2)


def test_a_replay_costs_nothing_beside_another_instrumentation(echo):
    from openinference.instrumentation.openai import OpenAIInstrumentor

    make_global()
    OpenAIInstrumentor().instrument()
    try:
        done = replay(recorded(ask), ask)
    finally:
        OpenAIInstrumentor().uninstrument()
    assert (done.output, len(done.trace.model_calls), done.trace.cost_usd, total().input_tokens) == (
        "Hello#1",
        1,
        0,
        100,
    )


def chained(question, link="previous_response_id", conversation=None):
    client, previous = openai.OpenAI(), openai.omit
    if link == "conversation":
        conversation = conversation or client.conversations.create().id
    for text in (question, "two", "three"):
        reply = client.responses.create(model="gpt-5", input=text, **{link: conversation or previous})
        previous = reply.id
    return reply.output_text


@pytest.mark.parametrize("link", ["previous_response_id", "conversation"])
def test_a_chain_of_responses_is_replayed_and_continued_by_a_fork(responses, link):
    def answer(question):
        return chained(question, link)

    source = recorded(answer)
    before, stored = len(responses.requests), dict(responses.stored)
    done = replay(source, answer)
    assert (done.differences, done.output, len(responses.requests)) == ([], "Hello two three", before)
    for step in (1, 2, 3):
        fork = replay(source, answer, fork=step)
        assert (fork.output, fork.live_calls) == ("Hello two three", 4 - step), fork.reason
        assert replay(fork.trace, answer).differences == []
    assert replay(source, answer, fork=2, instruction="now").output == "Hello two now three"
    assert stored.items() <= responses.stored.items()


def test_a_fork_never_adds_to_a_stored_conversation_of_production(responses):
    def answer(question):
        return chained(question, "conversation", "conv_ann")

    responses.stored["conv_ann"] = []
    fork = replay(recorded(answer), answer, fork=2)
    assert (fork.output, responses.stored["conv_ann"]) == ("Hello two three", ["Hello", "two", "three"])
    assert not any("conversation" in request for request in responses.requests[3:])


def test_a_chain_is_matched_with_a_trace_that_has_whole_conversations_and_forked(model_server, request):
    def chat(question):
        messages = []
        for text in (question, "two", "three"):
            messages += user(text)
            reply = openai.OpenAI().chat.completions.create(model="gpt-5", messages=messages).choices[0].message
            messages.append({"role": "assistant", "content": reply.content})

    source = recorded(chat)
    assert replay(source, chained).differences == []
    request.getfixturevalue("responses")
    assert replay(source, chained, fork=2).output == "Hello two three"


def vectors(request):
    rows = [{"index": n, "embedding": [len(text), 0.5] * 768} for n, text in enumerate(request["input"])]
    return Raw(200, {"model": request["model"], "data": rows, "usage": {"prompt_tokens": 3, "total_tokens": 3}})


def retrieve(question, copies=1):
    embedded = openai.OpenAI().embeddings.create(model="text-embedding-3-small", input=[question] * copies)
    return ask(f"{len(embedded.data[-1].embedding)} {embedded.data[-1].embedding[0]:g}")


def test_embeddings_are_replayed_and_missing_vectors_are_reported(model_server):
    model_server.respond = lambda request: vectors(request) if "input" in request else "Found."
    done = replay(recorded(retrieve), retrieve)
    assert (done.differences, done.output, done.notes, len(model_server.requests)) == ([], "Found.", [], 2)

    def bulk(question):
        return retrieve(question, 50)

    source = recorded(bulk)
    done = replay(source, bulk)
    assert done.diverged_at == 2 and done.differences[0].now.startswith("1536 ")
    assert "lacks the vectors of step 1" in done.notes[0]
    assert replay(source, bulk, fork=2).live_calls == 2


def test_parallel_and_identical_calls_are_matched_by_content(echo):
    requests = [("a", "gpt-4o", 1), ("b", "gpt-4o", 1), ("a", "gpt-5", 1), ("a", "gpt-4o", 2), ("b", "gpt-4o", 1)]

    async def answer(_, order=1):
        async with openai.AsyncOpenAI() as client:
            create = client.chat.completions.create
            asked = (create(model=model, messages=user(text), seed=seed) for text, model, seed in requests[::order])
            replies = [each.choices[0].message.content for each in await asyncio.gather(*asked)][::order]
        return [replies[0], *replies[2:4], sorted([replies[1], replies[4]])]

    source = recorded(answer)
    done = replay(source, lambda question: answer(question, -1))
    assert (done.differences, done.output, len(echo.requests)) == ([], source.output, 5)


@pytest.mark.parametrize(
    ("changed", "what"), [({"model": "gpt-5"}, "the model"), ({"temperature": 0.5}, "the parameters")]
)
def test_another_model_or_setting_is_a_divergence(echo, changed, what):
    done = replay(recorded(ask), lambda question: ask(question, **changed))
    assert (done.diverged_at, [each.what for each in done.differences]) == (1, [what])


def test_recorded_errors_and_the_sdks_retries_come_back(model_server):
    def answer(question):
        try:
            return ask(ask(question))
        except openai.BadRequestError as error:
            return error.code

    model_server.script = [failure(429, retry_after_ms="1"), failure(503, retry_after_ms="1"), "ok"]
    model_server.script.append(failure(400, code="context_length_exceeded"))
    done = replay(recorded(answer), answer)
    assert (done.differences, done.output, len(model_server.requests)) == ([], "context_length_exceeded", 4)


def test_the_command_sets_a_parameter_in_an_agents_fork(echo):
    Path("fork_app.py").write_text("from checkrein.harness import Agent\nagent = Agent('shop', model='openai:gpt-4o')")
    source = checkrein_json("run", "fork_app.py:agent", "Hello")["trace_id"]
    assert tracing.flush()
    checkrein(
        "replay", source, "--target", "fork_app.py:agent", "--fork", 1, "--model", "gpt-4o=o9", "--param", "seed=7"
    )
    assert (echo.requests[1]["model"], echo.requests[1]["seed"]) == ("o9", 7)


def test_a_recorded_timeout_is_raised_as_one(model_server):
    def answer(question):
        try:
            openai.OpenAI(max_retries=0, timeout=0.05).chat.completions.create(model="gpt-4o", messages=user(question))
        except openai.APITimeoutError:
            return "late"

    released = threading.Event()
    model_server.respond = lambda _: released.wait(120) and "ok"
    source = recorded(answer)
    released.set()
    done = replay(source, answer)
    assert (done.differences, done.output) == ([], "late")


def test_a_live_call_goes_out_as_the_agent_made_it_and_is_billed_once(echo):
    def answer(question):
        body = json.dumps({"model": "gpt-4o", "x": 1.50, "messages": user(ask(question))}, indent=7)
        return httpx.post(f"{echo.url}/chat/completions", content=body, headers={"api-key": "own"}).status_code

    fork = replay(recorded(answer), answer, fork=2)
    assert (fork.output, fork.live_calls, len(echo.requests), total().input_tokens) == (200, 1, 3, 300)
    assert "for 3 model calls" in checkrein("cost").stdout
    assert echo.requests[2] == echo.requests[1] and echo.headers[2].items() == echo.headers[1].items()


def test_a_fork_changes_the_model_and_parameters_of_live_calls_only(echo):
    def answer(question):
        return ask(ask(ask(question)), "gpt-4.1")

    source = recorded(answer)
    fork = replay(source, answer, fork=2, model="gpt-4o=gpt-5", params={"temperature": 0.5})
    assert [(each["model"], each.get("temperature")) for each in echo.requests[3:]] == [
        ("gpt-5", 0.5),
        ("gpt-4.1", None),
    ]
    assert replay(fork.trace, answer).differences == []
    with pytest.raises(CheckreinError, match="anthropic"):
        replay(source, answer, fork=3, model="anthropic:claude-sonnet-4-5")
    with pytest.raises(CheckreinError, match="gpt-3"):
        replay(source, answer, fork=3, model="gpt-3=gpt-5")
    assert replay(source, answer, fork=3, model=ScriptedModel(["Scripted."])).output == "Scripted."


@pytest.mark.parametrize("streams", [False, True])
def test_a_live_reply_that_calls_an_unwrapped_tool_is_billed_and_never_seen(model_server, streams):
    seen = []

    def answer(question):
        with contextlib.suppress(openai.APIError):
            more = {"stream": True, "stream_options": {"include_usage": True}} if streams else {}
            seen.extend(openai.OpenAI().chat.completions.create(model="gpt-4o", messages=user(question), **more))

    source = recorded(ask)
    model_server.script = [calls(("shred", {}))]
    with pytest.raises(CheckreinError, match="--allow shred"):
        replay(source, answer, fork=1)
    assert (seen, total().input_tokens) == ([], 200)


def test_a_divergence_is_reported_though_the_agent_retries_for_ever(echo):
    def stubborn(question):
        while True:
            with contextlib.suppress(Exception):
                return ask("Other")

    done = replay(recorded(ask), stubborn)
    assert (done.diverged_at, done.status, len(echo.requests)) == (1, "stopped", 1)
    assert (done.differences[0].recorded, done.differences[0].now) == ("Hello", "Other")


def test_production_is_untouched_and_the_tasks_own_threads_are_replayed(echo):
    paid, began = [], threading.Event()
    pay = tool(name="pay")(lambda: paid.append(1))

    def production():
        began.wait(120)
        with tracing.task("other"):
            pay()
            return ask("Real"), ask_outside.result()

    def answer(question):
        began.set()
        assert [reply[:4] for reply in beside.result()] == ["Real", "Bare"]
        replies = queue.Queue()
        threading.Thread(target=lambda: replies.put(ask(question))).start()
        return replies.get(timeout=120)

    source = recorded(ask)
    with ThreadPoolExecutor(2) as pool:
        ask_outside = pool.submit(lambda: began.wait(120) and ask("Bare"))
        beside = pool.submit(production)
        done = replay(source, answer)
    assert (done.differences, done.output, len(done.trace.model_calls)) == ([], "Hello#1", 1)
    assert (paid, len(echo.requests)) == ([1], 3)


WORKER = """
import queue, threading
import anthropic

client, jobs, replies = anthropic.Anthropic(base_url="http://127.0.0.1:9"), queue.Queue(), queue.Queue()


def work():
    while messages := jobs.get():
        replies.put(client.messages.create(model="claude-sonnet-4-5", max_tokens=9, messages=messages).content[0].text)


threading.Thread(target=work, daemon=True).start()


def answer(question):
    jobs.put([{"role": "user", "content": question}])
    return replies.get(timeout=60)
"""


def test_the_command_replays_an_older_threads_calls_and_needs_no_key(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    Path("worker_app.py").write_text(WORKER)
    keep(task(1, {"input.value": "Hello"}), call(1, more=HI))
    done = checkrein_json("replay", trace_id(1), "--target", "worker_app.py:answer")
    assert (done["diverged_at"], done["output"], "ANTHROPIC_API_KEY" in os.environ) == (None, "Hi", False)


def test_a_call_that_an_older_trace_lacks_is_explained(model_server):
    Path("rag_app.py").write_text(
        "import openai\ndef answer(text):\n    openai.OpenAI().embeddings.create(model='small', input=text)\n"
    )
    keep(task(1, {"input.value": "Hello"}), call(1, more=HI))
    shown = checkrein("replay", trace_id(1), "--target", "rag_app.py:answer", status=1)
    assert "+an embeddings call" in shown.stdout and "has no embeddings call to small" in shown.stderr
    assert model_server.requests == []
