"""An agent on OpenAI's Responses API, and the choice between that API and chat completions."""

import json
import uuid

import pytest
from pydantic import BaseModel

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.core.messages import ToolCall
from checkrein.harness import Agent, ModelError, OpenAIModel, Prompt, control, replay, tool
from checkrein.harness.models import ModelRequest
from support.model_server import Raw, events, failure
from support.providers import HELLO, REFUND, ask, claude, claude_says, gpt
from support.spans import select

USAGE = {
    **{"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100},
    "input_tokens_details": {"cached_tokens": 400},
    "output_tokens_details": {"reasoning_tokens": 60},
}
NO_TOOLS = (
    "Function tools with reasoning_effort are not supported for gpt-5.4 in /v1/chat/completions. "
    "Please use /v1/responses instead."
)


@tool(effect="read")
def weather(city: str, unit: str = "C") -> str:
    """Look up the weather."""
    return f"Rain in {city}."


@tool(approval=True)
def publish() -> str:
    return "Published."


def thought(**fields):
    return {"type": "reasoning", "id": f"rs_{uuid.uuid4().hex}", "summary": [], "encrypted_content": "sealed"} | fields


def says(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content} | fields


def uses(name, **arguments):
    call_id = f"call_{name}"
    return {"type": "function_call", "id": "fc_1", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}


def response(*items, **fields):
    body = {"id": f"resp_{uuid.uuid4().hex}", "model": "gpt-5.4", "status": "completed", "error": None}
    return Raw(200, body | {"output": list(items), "usage": USAGE} | fields)


def events_of(answer):
    """Return the events of a response. As at OpenAI, an item's encrypted content is whole only once it is done."""
    sent = [{"type": "response.created", "response": answer.body | {"output": [], "usage": None, "error": None}}]
    for index, item in enumerate(answer.body["output"]):
        at = {"output_index": index}
        sent.append(at | {"type": "response.output_item.added", "item": item | {"encrypted_content": "part"}})
        for part in item.get("content", ()):
            sent += [at | {"type": "response.output_text.delta", "delta": each} for each in part["text"].partition(" ")]
        sent.append(at | {"type": "response.output_item.done", "item": item})
    return [*sent, {"type": f"response.{answer.body['status']}", "response": answer.body}]


def stream(answer):
    return Raw(200, events(*events_of(answer)))


def reasoner(server, **options):
    return OpenAIModel("gpt-5.4", base_url=server.url, api="responses", **options)


def forecaster(model, **options):
    return Agent("forecaster", instructions="Be brief.", model=model, tools=[weather, publish], **options)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_task_with_a_tool(model_server, streamed):
    turn, heard = [thought(), says("Let me look.", phase="commentary"), uses("weather", city="Oslo")], []
    answers = [response(*turn), response(thought(), says("It rains.", phase="final_answer"))]
    model_server.script = list(map(stream, answers)) if streamed else answers
    result = forecaster(reasoner(model_server)).run("Rain?", on_text=heard.append if streamed else None)

    assert (result.output, "".join(heard)) == ("It rains.", "Let me look.It rains." * streamed)
    last = model_server.requests[-1]
    assert last["input"][:-1] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Rain?"},
        *turn,
    ]
    output = last["input"][-1]
    assert (output["type"], output["call_id"]) == ("function_call_output", "call_weather")
    assert output["output"].endswith("Rain in Oslo.")
    assert (last["store"], last["include"]) == (False, ["reasoning.encrypted_content"])
    assert last.keys() - {"stream"} == {"model", "input", "tools", "store", "include"}
    spec = last["tools"][0]
    assert (spec["type"], spec["name"], spec["strict"]) == ("function", "weather", False)
    assert tracing.flush()
    rows = select(
        "SELECT input_tokens, cache_read_tokens, output_tokens, reasoning_tokens FROM spans WHERE call = 'model'"
    )
    assert [tuple(row.values()) for row in rows] == [(1000, 400, 100, 60)] * 2
    assert result.cost_usd == pytest.approx(2 * (600 * 2.5 + 400 * 0.25 + 100 * 15) / 1e6)


def test_a_task_resumes_replays_and_forks(model_server):
    first, second = [thought(), uses("weather", city="Oslo")], [thought(), uses("publish")]
    model_server.script = [response(*first), response(*second), response(says("Done.")), response(says("Forked."))]
    waiting = forecaster(reasoner(model_server)).run("Publish the forecast")
    control.approve(waiting.trace_id)
    agent = forecaster(reasoner(model_server))
    assert agent.resume(waiting.trace_id).output == "Done."
    assert [item for item in model_server.requests[-1]["input"] if "id" in item] == [*first, *second]

    assert tracing.flush()
    replayed = replay(waiting.trace_id, agent)
    assert (replayed.diverged_at, replayed.live_calls, replayed.output) == (None, 0, "Done.")
    assert len(model_server.requests) == 3
    assert replay(waiting.trace_id, agent, fork=3, instruction="Be quick.").output == "Forked."
    kinds = [item.get("type") for item in model_server.requests[-1]["input"]]
    assert kinds.count("function_call") == kinds.count("function_call_output") == 1


class Forecast(BaseModel):
    rain: bool


def test_structured_output_is_enforced_and_is_only_the_final_answer(model_server):
    model_server.script = [response(says("Well.", phase="commentary"), says('{"rain": true}', phase="final_answer"))]
    assert Agent("forecaster", model=reasoner(model_server), output=Forecast).run("Rain?").output == Forecast(rain=True)
    form = model_server.requests[0]["text"]["format"]
    assert (form["type"], form["strict"], form["schema"]["required"]) == ("json_schema", True, ["rain"])


def test_the_parameters_of_chat_completions_are_translated(model_server, caplog):
    model_server.script = [response(uses("refund"))]
    params = {"max_tokens": 90, "reasoning_effort": "low", "verbosity": "low", "seed": 1, "store": True}
    model = reasoner(model_server, params={"reasoning": {"summary": "auto"}, "tools": [{"type": "web_search"}]})
    ask(model, params=params, tools=[REFUND], tool_choice="refund")
    assert model_server.requests == [
        {
            **{"model": "gpt-5.4", "input": HELLO, "store": True, "max_output_tokens": 90},
            "reasoning": {"summary": "auto", "effort": "low"},
            "text": {"verbosity": "low"},
            "tools": [{"type": "function", "strict": False, **vars(REFUND)}, {"type": "web_search"}],
            "tool_choice": {"type": "function", "name": "refund"},
        }
    ]
    assert "has no parameter seed" in caplog.text


def test_a_streamed_call_is_reported_before_the_reply_ends(model_server):
    model_server.script, heard = [Raw(200, events(*events_of(response(uses("weather", city="Oslo")))[:-1]))], []
    with pytest.raises(ModelError, match="ended before the reply did"):
        ask(reasoner(model_server), on_call=heard.append)
    assert heard == [ToolCall("call_weather", "weather", '{"city": "Oslo"}')]


@pytest.mark.parametrize(
    ("answer", "unfinished"),
    [
        (response(says("It"), status="incomplete", incomplete_details={"reason": "max_output_tokens"}), "cut"),
        (response(status="incomplete", incomplete_details={"reason": "content_filter"}), "refused"),
        (response(says("", content=[{"type": "refusal", "refusal": "No."}])), "refused"),
        (response(thought()), "reasoning_only"),
        (response(status="queued"), "unknown"),
    ],
)
def test_an_unfinished_reply_is_billed_and_named(model_server, answer, unfinished):
    model_server.script = [answer]
    reply = ask(reasoner(model_server))
    assert (reply.unfinished, reply.usage.output_tokens) == (unfinished, 100)


def failed(code):
    return response(status="failed", error={"code": code, "message": "Not now"})


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (failure(429, "Not now", "insufficient_quota"), "quota"),
        (failure(400, "Not now", "context_length_exceeded"), "context_overflow"),
        (failed("server_error"), "unavailable"),
        (stream(failed("rate_limit_exceeded")), "rate_limit"),
        (stream(failed("invalid_prompt")), "bad_request"),
        (Raw(200, events({"type": "error", "code": "insufficient_quota", "message": "Not now"})), "quota"),
    ],
)
def test_faults(model_server, answer, fault):
    model_server.script = [answer]
    with pytest.raises(ModelError, match="Not now") as raised:
        ask(reasoner(model_server), on_text=pytest.fail)
    assert raised.value.fault == fault


def test_reasoning_that_the_provider_cannot_decrypt_is_dropped(model_server):
    stale = failure(400, "The encrypted content could not be verified.", "invalid_encrypted_content")
    model_server.script = [response(thought(), uses("weather", city="Oslo")), stale, response(says("It rains."))]
    assert forecaster(reasoner(model_server)).run("Rain?").output == "It rains."
    assert ["sealed" in str(request) for request in model_server.requests] == [False, True, False]


@pytest.mark.parametrize(
    ("item", "change"), [(thought(encrypted_content=None), {}), (thought(), {"content": "It [redacted]."})]
)
def test_reasoning_that_the_provider_would_reject_is_not_sent(model_server, item, change):
    model_server.script = [response(item, says("It rains.")), response(says("Yes."))]
    message = ask(reasoner(model_server)).message | change
    ask(reasoner(model_server), [*HELLO, message, *HELLO])
    assert model_server.requests[-1]["input"] == [*HELLO, {"role": "assistant", "content": message["content"]}, *HELLO]


def test_reasoning_goes_to_no_other_server_or_api(model_server):
    model_server.script = [response(thought(), says("It rains.")), response(says("Yes.")), "Yes.", claude_says("Yes.")]
    history = [*HELLO, ask(reasoner(model_server)).message, *HELLO]
    elsewhere = OpenAIModel("gpt-5.4", base_url=model_server.url.replace("127.0.0.1", "localhost"), api="responses")
    for model in (elsewhere, gpt(model_server), claude(model_server)):
        ask(model, history)
        assert "sealed" not in str(model_server.requests[-1]) and "It rains." in str(model_server.requests[-1])


@pytest.mark.parametrize(
    ("name", "options", "api"),
    [
        ("gpt-6.2-sol", {}, "responses"),
        ("gpt-5.4-mini", {}, "responses"),
        ("gpt-6-luna", {"base_url": "https://eu.api.openai.com/v1"}, "responses"),
        ("gpt-6-luna", {"api": "chat"}, "chat"),
        ("gpt-6-luna", {"params": {"seed": 1}}, "chat"),
        ("gpt-6-luna", {"base_url": "https://openrouter.ai/api/v1"}, "chat"),
        ("gpt-5.2", {}, "chat"),
        ("gpt-4o-mini", {}, "chat"),
    ],
)
def test_which_api_is_tried_first(name, options, api):
    model = OpenAIModel(name, **{"base_url": OpenAIModel.default_url} | options)
    assert model.api_for(ModelRequest(model, HELLO, [REFUND])) == api


def test_a_gateway_that_refuses_tools_on_chat_completions_gets_the_responses_api(model_server):
    def respond(request):
        if "input" in request:
            return response(says("It rains.") if len(request["input"]) > 2 else uses("weather", city="Oslo"))
        return failure(400, NO_TOOLS) if "tools" in request else "Hi."

    model_server.respond, name = respond, f"openai:deployment-{uuid.uuid4().hex}"
    assert [forecaster(name).run("Rain?").output for _ in range(2)] == ["It rains."] * 2
    assert Agent("greeter", model=name).run("Hi").output == "Hi."
    assert ["input" in request for request in model_server.requests] == [False, True, True, True, True, False]


def test_a_name_can_choose_the_api(model_server):
    model_server.script = [response(says("Hi.")), failure(400, NO_TOOLS)]
    prompt = Prompt("greeter", "1.0.0", "Greet.", model="openai-responses:gpt-5.4")
    assert (Agent("greeter", prompt=prompt).run("Hi").output, prompt.model_name) == ("Hi.", "gpt-5.4")
    assert "/v1/responses" in str(forecaster("openai-chat:gpt-5.4").run("Rain?").error)
    assert [(each["model"], "input" in each) for each in model_server.requests] == [
        ("gpt-5.4", True),
        ("gpt-5.4", False),
    ]
    with pytest.raises(CheckreinError, match="api='response'"):
        OpenAIModel("gpt-5.4", api="response")
