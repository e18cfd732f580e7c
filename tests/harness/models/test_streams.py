import asyncio
import contextvars
import threading
import time

import pytest

from checkrein.core.messages import ToolCall, tool_calls
from checkrein.core.usage import Usage
from checkrein.harness import ModelError, ScriptedModel
from checkrein.harness.models import ModelRequest
from support.model_server import Raw, chunk, events, failure
from support.providers import HELLO, ask, claude, claude_events, gpt

USAGE = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
GPT_EVENTS = [chunk(role="assistant"), chunk(content="Good "), chunk(content="day ☀"), chunk("stop"), USAGE]
CLAUDE_EVENTS = claude_events("Good ", "day ☀")
# Each model, its events, and how many of them come before the first text.
both = pytest.mark.parametrize(
    ("model", "whole", "opening"), [(gpt, GPT_EVENTS, 1), (claude, CLAUDE_EVENTS, 2)], ids=["openai", "anthropic"]
)


def ignore(text):
    pass


@both
def test_text_arrives_while_the_reply_is_still_coming_in_the_callers_context(model_server, model, whole, opening):
    heard, seen, who = threading.Event(), [], contextvars.ContextVar("who")
    who.set("caller")

    def slowly():
        yield events(*whole[:opening])
        time.sleep(0.05)
        yield events(whole[opening])
        if heard.wait(20):
            time.sleep(0.05)
            yield events(*whole[opening + 1 :])

    def on_text(text):
        seen.append((text, who.get(), threading.current_thread()))
        heard.set()

    model_server.script = [Raw(200, slowly())]
    began = time.perf_counter()
    reply = ask(model(model_server), on_text=on_text)
    assert 0.05 <= reply.first_token_seconds <= time.perf_counter() - began - 0.05
    assert seen == [(text, "caller", threading.current_thread()) for text in ("Good ", "day ☀")]
    assert reply.message == {"role": "assistant", "content": "Good day ☀"}
    assert (reply.usage, reply.finish_reason) == (Usage(10, 5), "stop")


@both
@pytest.mark.parametrize("dropped", [False, True], ids=["closed", "dropped"])
def test_a_cut_stream_is_never_half_an_answer(model_server, model, whole, opening, dropped):
    for kept in range(len(whole) - 1):
        model_server.script = [Raw(200, events(*whole[:kept]), cut=dropped)]
        with pytest.raises(ModelError) as raised:
            ask(model(model_server), on_text=ignore)
        assert raised.value.worth_retrying


@both
@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("overloaded_error", "unavailable"),
        ("rate_limit_error", "rate_limit"),
        ("insufficient_quota", "quota"),
        ("invalid_request_error", "bad_request"),
    ],
)
def test_an_error_inside_a_stream_is_classified_by_its_body(model_server, model, whole, opening, kind, fault):
    error = {"type": "error", "error": {"type": kind, "message": "Not now"}}
    model_server.script = [Raw(200, events(*whole[: opening + 1], error))]
    with pytest.raises(ModelError, match="Not now") as raised:
        ask(model(model_server), on_text=ignore)
    assert raised.value.fault == fault


@both
def test_a_garbled_stream_is_worth_retrying(model_server, model, whole, opening):
    model_server.script = [Raw(200, events(*whole[:opening]) + 'event: content_block_delta\ndata: {"choi\n\n')]
    with pytest.raises(ModelError, match="cannot be read") as raised:
        ask(model(model_server), on_text=ignore)
    assert raised.value.worth_retrying


@both
@pytest.mark.parametrize("ending", [KeyError, asyncio.CancelledError])
def test_an_error_in_on_text_or_a_cancellation_closes_the_connection(model_server, model, whole, opening, ending):
    hung_up = threading.Event()

    def endlessly():
        try:
            yield events(*whole[:opening])
            while True:
                yield events(whole[opening])
                time.sleep(0.01)
        finally:
            hung_up.set()

    def on_text(text):
        if ending is KeyError:
            raise KeyError(text)
        asyncio.current_task().cancel()

    model_server.script = [Raw(200, endlessly())]
    with pytest.raises(ending):
        ask(model(model_server), on_text=on_text)
    assert hung_up.wait(20)


def test_concurrent_streams_do_not_mix(model_server):
    model_server.respond = lambda request: request["messages"][0]["content"] * 20
    model, heard = gpt(model_server), {f"{number} ": [] for number in range(10)}

    async def together():
        asked = (ModelRequest(model, [{"role": "user", "content": t}], on_text=heard[t].append) for t in heard)
        await asyncio.gather(*map(model.complete, asked))

    asyncio.run(together())
    assert heard == {text: [text] * 20 for text in heard}
    assert model_server.requests[0]["stream_options"] == {"include_usage": True}


def piece(arguments, name=None, **fields):
    return chunk(role="assistant", tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("{", "a", index=0, id="1"), piece("{", "b", index=1, id="2"), piece("}", index=0), piece("}", index=1)],
        [piece("{", "a", index=0, id="1"), piece("}", "a", index=0, id="1"), piece("{}", "b", index=1, id="2")],
        [piece("{}", "a", index=0, id="1"), piece("{", "b", index=0, id="2"), piece("}", index=0, id="")],
        [piece("{}", "a", id=""), piece("{", "b", id=""), piece("}")],
    ],
    ids=["interleaved", "id and name repeated", "one index for all", "no index or id"],
)
def test_tool_calls_are_joined_as_each_kind_of_server_sends_them(model_server, pieces):
    model_server.script = [Raw(200, events(*pieces, USAGE, chunk("tool_calls")))]
    reply = ask(gpt(model_server), on_text=pytest.fail)
    calls = tool_calls(reply.message)
    assert [(call.name, call.arguments) for call in calls] == [("a", "{}"), ("b", "{}")]
    assert len({call.id for call in calls}) == 2
    assert reply.usage == Usage(10, 5)
    assert reply.first_token_seconds > 0


def test_a_stream_that_finishes_with_an_error_is_no_answer(model_server):
    model_server.script = [Raw(200, events(chunk(content="Good "), chunk("error"), USAGE))]
    with pytest.raises(ModelError):
        ask(gpt(model_server), on_text=ignore)


def test_a_server_may_answer_a_stream_with_one_body(model_server):
    body = {"choices": [{"message": {"content": "Good day"}}], "usage": USAGE["usage"]}
    model_server.script, heard = [Raw(200, body), failure(200, "Slow down", 429)], []
    assert ask(gpt(model_server), on_text=heard.append).message["content"] == "Good day"
    assert heard == ["Good day"]
    with pytest.raises(ModelError, match="HTTP 429 from the provider: Slow down"):
        ask(gpt(model_server), on_text=ignore)


def test_the_scripted_model_streams_its_text():
    model, heard = ScriptedModel([" Good  day\n", ToolCall("1", "wave", "{}"), "Bye"]), []
    assert ask(model, HELLO, on_text=heard.append).first_token_seconds is not None
    ask(model, HELLO, on_text=heard.append)
    assert heard == [" ", "Good  ", "day\n"]
    assert ask(model).first_token_seconds is None
