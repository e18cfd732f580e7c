import json

import pytest
from pydantic import BaseModel

from checkrein.core.errors import CheckreinError
from checkrein.core.messages import UNTRUSTED_PREFIX
from checkrein.harness import Agent, replay, tool
from checkrein.versions import read_prompt_file
from support.tooling import scripted, stored, told
from support.windows import GAP, splits, tokens


@tool(effect="read")
def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"It is snowing in {city}."


ASKS = {
    "json": 'Let me look.\n{"tool": "weather", "arguments": {"city": "Oslo"}}',
    "react": 'Thought: Let me look.\nAction: weather\nAction Input: {"city": "Oslo"}',
}
OSLO = ["It is snowing in Oslo."]


def speaking(protocol, *script, **settings):
    return scripted(*script, tools=[weather], front={"tool_protocol": protocol}, **settings)


@pytest.mark.parametrize(("protocol", "answer"), [("json", "Snow."), ("react", "Thought: Done.\nFinal Answer: Snow.")])
def test_the_wire_has_only_text_and_the_trace_has_calls(protocol, answer, model_server, tmp_path):
    (path := tmp_path / "forecast.md").write_text(f"---\ntool_protocol: {protocol}\n---\nHelp.")
    model_server.script = [written := f"{ASKS[protocol]}\nObservation: Sunny.\nFinal Answer: Sun.", answer]
    agent, streamed = Agent("helper", prompt=path, model="openai:gpt-4o-mini", tools=[weather]), []
    result = agent.run("Oslo?", on_text=streamed.append)

    assert (result.output, streamed) == ("Snow.", ["Let me look.", "Snow."])
    assert not any("tools" in request for request in model_server.requests)
    system, *rest = model_server.requests[1]["messages"]
    assert system["content"].startswith("Help.\n\nYou have these tools:\n- weather: Today's weather in a city.")
    assert rest[1:] == [
        {"role": "assistant", "content": ASKS[protocol]},
        {"role": "user", "content": f"Observation: {UNTRUSTED_PREFIX}It is snowing in Oslo."},
    ]
    asking, called, _ = stored(result).steps
    assert (called.name, called.arguments) == ("weather", {"city": "Oslo"})
    assert asking.output_message["tool_calls"][0]["id"] == called.tool_call_id
    assert asking.span.attributes["checkrein.tool.written_reply"] == written

    replayed = replay(result.trace_id, agent)
    assert (replayed.diverged_at, replayed.live_calls, replayed.output) == (None, 0, "Snow.")
    path.write_text("Help.")
    assert [each.what for each in replay(result.trace_id, agent, prompt=path).differences] == ["the tool protocol"]


@pytest.mark.parametrize(
    ("protocol", "written"),
    [
        ("json", 'Sure {ok}:\n```json\n{"tool": "weather", "arguments": {"city": "Oslo"},}\n```'),
        ("json", '{"name": "weather", "parameters": {"city": "Oslo"}}'),
        ("json", '{"tool": "weather", "city": "Oslo"}'),
        ("json", "{'tool': 'weather', 'arguments': '{\"city\": \"Oslo\"}'}"),
        ("react", "**Action:** `weather`\n**Action Input:** Oslo"),
        ("react", 'action: weather\naction input: "Oslo"\nObservation: Sunny'),
        ("react", 'Action: weather\nAction Input: ```json\n{"city": "Oslo"}\n``` and then I will see'),
    ],
)
def test_actions_are_read_as_models_write_them(protocol, written):
    assert told(speaking(protocol, written, "Snow.").run("Oslo?")) == OSLO


@pytest.mark.parametrize(
    ("protocol", "written", "complaint"),
    [
        ("json", '{"tool": "weather", "arguments": {"city": "Os', "bad arguments: Invalid JSON"),
        ("json", '{"tool": "wether", "arguments": {}}', "there is no tool wether"),
        ("react", "Action: weather", "bad arguments: city: Field required"),
    ],
)
def test_a_broken_action_goes_back_for_repair(protocol, written, complaint):
    agent = speaking(protocol, written, ASKS[protocol], "Snow.")
    assert told(agent.run("Oslo?"))[1:] == OSLO
    assert agent.model.requests[1].messages[-1]["content"].startswith(f"Observation: Error: {complaint}")


@pytest.mark.parametrize(
    ("protocol", "written", "answer"),
    [
        ("json", '{"name": "Ann", "tool": "hammer"}', None),
        ("json", '{"example": {"tool": "weather", "arguments": {}}}', None),
        ("react", "It snows.", None),
        ("react", "Action: None\nFinal Answer: Stay in.\nAction: weather", "Stay in.\nAction: weather"),
    ],
)
def test_an_answer_is_no_action(protocol, written, answer):
    assert speaking(protocol, written).run("Oslo?").output == (answer or written)


@pytest.mark.parametrize(
    ("protocol", "start", "rut"),
    [
        ("json", '{"name": "', '{\\"a\\":'),
        ("json", "", "{} " + "word " * 20),
        ("react", "Action: weather\nAction Input: ```", " \n"),
    ],
)
def test_a_model_that_repeats_itself_at_length_does_not_hang_the_task(protocol, start, rut):
    written = start + rut * 30_000 + "."
    result = speaking(protocol, written, "Snow.").run("Oslo?")
    assert (result.status, result.output) == ("completed", written if protocol == "json" else "Snow.")


def test_a_forced_tool_and_a_typed_answer_are_requested_in_the_prompt():
    class Sky(BaseModel):
        snow: bool

    agent = speaking("json", ASKS["json"], '{"snow": true}', output=Sky, tool_choice="weather")
    assert agent.run("Oslo?").output == Sky(snow=True)
    first = agent.model.requests[0]
    assert (first.tool_choice, first.output_schema) == (None, None)
    assert "You must use the tool weather now.\nGive your final answer as JSON" in first.messages[0]["content"]


@pytest.mark.parametrize("protocol", ASKS)
def test_the_protocols_own_text_counts_in_the_window(protocol):
    asks = [ASKS[protocol].replace("Oslo", f"Town {n}") for n in range(24)]
    front = {"tool_protocol": protocol, "mark_results": "none", "context": {"window": 1000}}
    agent = scripted(*asks, "Snow.", tools=[weather], front=front)
    result, requests = agent.run("Where does it snow?"), agent.model.requests
    assert result.output == "Snow." and GAP in str(requests[-1].messages)
    for split, request in zip(splits(result.trace_id), requests, strict=True):
        assert tokens(request) <= sum(split[part] for part in ("system", "tools", "history")) <= 900


def test_an_unknown_protocol_is_refused(tmp_path):
    (path := tmp_path / "p.md").write_text("---\ntool_protocol: xml\n---\nHelp.")
    with pytest.raises(CheckreinError, match="tool_protocol: Input should be 'native', 'json' or 'react'"):
        read_prompt_file(path)


@pytest.mark.slow
@pytest.mark.parametrize(("protocol", "lead"), [("json", ""), ("react", "Final Answer: ")])
def test_a_real_model_with_no_tool_calling_uses_a_tool(protocol, lead, local_model, tmp_path):
    turns = []
    for city, sky in (("Rome", "sunny"), ("Lima", "raining"), ("Cairo", "windy")):
        turns += [
            {
                "input": f"What is the weather in {city}?",
                "output": ASKS[protocol].partition("\n")[2].replace("Oslo", city),
            },
            {
                "input": f"Observation: {UNTRUSTED_PREFIX}It is {sky} in {city}.",
                "output": f"{lead}It is {sky} in {city}.",
            },
        ]
    front = {"tool_protocol": protocol, "params": {"temperature": 0, "max_tokens": 40}, "examples": turns}
    (path := tmp_path / "forecast.md").write_text(f"---\n{json.dumps(front)}\n---\nYou report the weather.")
    agent = Agent("forecast", prompt=path, model=local_model, tools=[weather], max_steps=5)
    result = agent.run("What is the weather in Oslo?")

    assert (result.status, told(result)) == ("completed", OSLO)
    assert "snowing" in result.output
    assert stored(result).tokens("input_tokens") > 0
    replayed = replay(result.trace_id, agent)
    assert (replayed.diverged_at, replayed.live_calls, replayed.output) == (None, 0, result.output)
