"""Which of a prompt's parameters reach which model, and content that comes as a list of parts."""

import pytest

from checkrein.harness import Agent, OpenAIModel, Prompt, tool
from checkrein.harness.models import ModelRequest
from support.model_server import ModelServer, Raw, chunk, events, failure
from support.providers import HELLO, claude, claude_says, gpt

SEARCH = {"type": "web_search_20250305", "name": "web_search"}
FOR_CLAUDE = {
    "max_tokens": 900,
    "stop_sequences": ["END"],
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "low"},
    "service_tier": "standard_only",
    "tools": [SEARCH],
}
FOR_GPT = {"max_tokens": 900, "stop": "END", "store": True, "logprobs": True, "metadata": {"a": "b"}, "min_p": 0.1}


@tool(effect="read")
def look() -> str:
    return "Seen."


def agent_with(params, model, front=None, **settings):
    return Agent("a", prompt=Prompt("a", "1.0.0", "Help.", params=params, **front or {}), model=model, **settings)


def params_in(request):
    return {key: value for key, value in request.items() if key not in ("model", "messages", "system", "cache_control")}


@pytest.mark.parametrize(("model", "answer"), [(claude, claude_says("ok")), (gpt, "ok")])
def test_a_providers_own_tools_are_offered_beside_the_agents(model_server, model, answer):
    model_server.script, other = [answer], {"type": "web_fetch"}
    agent_with({"tools": [SEARCH]}, model(model_server, params={"tools": [other]}), tools=[look]).run("Hi")
    own, *given = model_server.requests[0]["tools"]
    assert (own.get("function", own)["name"], given) == ("look", [SEARCH, other])


def test_no_other_parameter_is_overwritten(model_server):
    model_server.script = [claude_says("ok"), "ok"]
    params = {"system": "Be kind.", "tool_choice": {"type": "any"}, "parallel_tool_calls": False}
    agent_with(params, claude(model_server), tools=[look]).run("Hi")
    agent_with({"stream": True, "stream_options": {"include_obfuscation": False}}, gpt(model_server)).run("Hi")
    to_claude, to_gpt = model_server.requests
    assert [block["text"] for block in to_claude["system"]] == ["Be kind.", "Help."]
    assert to_claude["tool_choice"] == {"type": "any", "disable_parallel_tool_use": True}
    assert to_gpt["stream_options"] == {"include_usage": True, "include_obfuscation": False}


def test_a_call_with_no_tools_has_no_parameters_about_them(model_server):
    model_server.script = ["ok", '{"critique": "", "passed": true, "lesson": ""}']
    params = {"parallel_tool_calls": False, "tool_choice": "auto"}
    agent_with(params, gpt(model_server), {"strategy": "reflect"}, tools=[look]).run("Hi")
    assert [params.keys() & request.keys() for request in model_server.requests] == [params.keys(), set()]


@pytest.mark.parametrize("way", ["fallback", "route", "cascade", "override"])
def test_anthropics_parameters_do_not_reach_openai(model_server, way):
    model_server.script = [failure(402), "ok"] if way == "fallback" else ["ok"]
    front = {
        "route": {"routes": [{"when": "true", "model": "openai:gpt-4o"}]},
        "cascade": {"cascade": {"model": "openai:gpt-4o"}},
    }
    prompt = Prompt("a", "1.0.0", "Help.", "anthropic:claude-sonnet-4-5", FOR_CLAUDE, **front.get(way, {}))
    model = "openai:gpt-4o" if way == "override" else claude(model_server)
    assert Agent("a", prompt=prompt, model=model, fallback_models=["openai:gpt-4o"]).run("Hi").output == "ok"
    assert params_in(model_server.requests[-1]) == {"max_tokens": 900, "stop": ["END"]}
    assert way != "fallback" or params_in(model_server.requests[0]) == FOR_CLAUDE


def test_a_chat_servers_parameters_reach_only_models_that_take_them(model_server, caplog):
    model_server.script = [failure(402), failure(402), failure(402)]
    with ModelServer() as other:
        other.script = [failure(402), claude_says("ok")]
        fallbacks = [gpt(model_server), gpt(other, params={"top_k": 5}), claude(other)]
        assert agent_with(FOR_GPT, gpt(model_server), fallback_models=fallbacks).run("Hi").output == "ok"
    assert [params_in(request) for request in model_server.requests] == [FOR_GPT, FOR_GPT]
    assert [params_in(request) for request in other.requests] == [
        {"max_tokens": 900, "stop": "END", "store": True, "logprobs": True, "metadata": {"a": "b"}, "top_k": 5},
        {"max_tokens": 900, "stop_sequences": ["END"]},
    ]
    assert "min_p" in caplog.text


def test_a_summary_by_a_routed_model_gets_no_parameter_of_another(model_server):
    chat = [{"role": role, "content": "word " * 200} for _ in range(9) for role in ("user", "assistant")]
    front = {"routes": [{"when": "true", "model": "openai:gpt-4o"}], "context": {"window": 4000, "shrink": "summary"}}
    assert agent_with(FOR_CLAUDE, claude(model_server), front).run("Hi", history=chat).output == "ok"
    assert len(model_server.requests) > 1 and "thinking" not in str(model_server.requests)


def test_openai_itself_gets_anothers_token_limit_under_the_name_that_all_its_models_take(model_server):
    model = OpenAIModel("o3", base_url=OpenAIModel.default_url)
    request = ModelRequest(model, HELLO, params={"max_tokens": 900}, params_for=claude(model_server))
    assert model.params_of(request) == {"max_completion_tokens": 900}


THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
PARTS = [THINKING, {"type": "text", "text": "It "}, {"type": "text", "text": "rains."}]


@pytest.mark.parametrize(
    "answer",
    [
        Raw(200, {"choices": [{"message": {"content": PARTS}, "finish_reason": "stop"}]}),
        Raw(200, events(*(chunk(content=[part]) for part in PARTS), chunk("stop"))),
        Raw(200, events(chunk(content=""), chunk(content=PARTS[:2]), chunk(content="rains."), chunk("stop"))),
    ],
    ids=["whole", "parts", "mixed"],
)
def test_content_as_a_list_of_parts_keeps_its_text_and_hides_its_thinking(model_server, answer):
    model_server.script, heard = [answer], []
    agent = Agent("a", model=gpt(model_server))
    result = agent.run("Weather?", on_text=heard.append)
    assert result.output == "".join(heard) == "It rains."

    agent.run("Thanks", history=result.messages)
    said = {"role": "assistant", "content": [THINKING, {"type": "text", "text": "It rains."}]}
    assert said in model_server.requests[-1]["messages"]
    with ModelServer() as other:
        Agent("a", model=gpt(other)).run("Thanks", history=result.messages)
    assert said | {"content": "It rains."} in other.requests[-1]["messages"]
