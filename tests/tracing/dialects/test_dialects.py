"""One tool round, as each instrumentation and provider writes it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkrein.core.messages import ToolCall, assistant_message, tool_message
from checkrein.tracing import Trace, names
from checkrein.tracing.cost import PriceList
from checkrein.tracing.dialects import tables
from checkrein.tracing.traces import turns
from support.spans import NOON, SECOND, call, span, task, tool_call


def text(value):
    return json.dumps(value, separators=(",", ":"))


def read(*spans):
    return Trace(spans, PriceList({}, {}))


def one(attributes, *events):
    listed = [{"name": name, "time_ns": NOON + SECOND // 4, "attributes": fields} for name, fields in events]
    return read(span(1, 1, None, attributes, events=listed)).top


def spread(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in spread(f"{prefix}.{name}", item).items()}


ARGS, SCHEMA = {"city": "Oslo"}, {"type": "object"}
SYSTEM, USER = {"role": "system", "content": "Help."}, {"role": "user", "content": "Rain?"}
ASK, RESULT = assistant_message("Wait.", [ToolCall("c1", "weather", text(ARGS))]), tool_message("c1", "wet")
SENT = [SYSTEM, USER, ASK, RESULT]
FUNCTION = {"name": "weather", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]

WAIT = {"type": "text", "text": "Wait."}
ANTHROPIC = {"role": "assistant", "content": [WAIT, {"type": "tool_use", "id": "c1", "name": "weather", "input": ARGS}]}
GEMINI = {
    "role": "model",
    "parts": [{"text": "Wait."}, {"functionCall": {"id": "c1", "name": "weather", "args": ARGS}}],
}
BEDROCK = [{"text": "Wait."}, {"toolUse": {"toolUseId": "c1", "name": "weather", "input": ARGS}}]
BEDROCK_RESULT = [{"toolResult": {"toolUseId": "c1", "content": [{"text": "wet"}]}}]
RESPONSES = [
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
    {"type": "function_call", "id": "fc_9", "call_id": "c1", "name": "weather", "arguments": text(ARGS)},
]
LANGCHAIN = {"type": "ai", "content": "Wait.", "tool_calls": [{"name": "weather", "args": ARGS, "id": "c1"}]}
VERCEL = {"type": "tool-call", "toolCallId": "c1", "toolName": "weather", "input": ARGS}
VERCEL_RESULT = {"type": "tool-result", "toolCallId": "c1", "output": {"type": "text", "value": "wet"}}
TRACELOOP = {"role": "assistant", "content": "Wait.", "tool_calls": [{"id": "c1", **ASK["tool_calls"][0]["function"]}]}

BODIES = {
    "openai": ({"messages": SENT, "tools": TOOLS}, {"choices": [{"message": ASK}]}),
    "responses": (
        {
            "instructions": "Help.",
            "input": [USER, *RESPONSES, {"type": "function_call_output", "call_id": "c1", "output": "wet"}],
            "tools": [{"type": "function", **FUNCTION}, {"type": "web_search"}],
        },
        {"instructions": "Help.", "output": RESPONSES, "text": {"format": "text"}},
    ),
    "anthropic": (
        {
            "system": [{"type": "text", "text": "Help."}],
            "messages": [
                USER,
                ANTHROPIC,
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "wet"}]},
            ],
            "tools": [{"name": "weather", "input_schema": SCHEMA}],
        },
        ANTHROPIC,
    ),
    "gemini": (
        {
            "systemInstruction": {"parts": [{"text": "Help."}]},
            "contents": [
                {"parts": [{"text": "Rain?"}]},
                GEMINI,
                {"role": "user", "parts": [{"functionResponse": {"id": "c1", "response": "wet"}}]},
            ],
            "tools": [{"functionDeclarations": [FUNCTION]}],
        },
        {"candidates": [{"content": GEMINI}]},
    ),
    "bedrock": (
        {
            "system": [{"text": "Help."}],
            "messages": [USER, {"role": "assistant", "content": BEDROCK}, {"role": "user", "content": BEDROCK_RESULT}],
            "toolConfig": {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]},
        },
        {"output": {"message": {"role": "assistant", "content": BEDROCK}}},
    ),
    "langchain": (
        {
            "messages": [
                [
                    {"type": "system", "content": "Help."},
                    {"type": "human", "data": {"type": "human", "content": "Rain?"}},
                    {"lc": 1, "type": "constructor", "kwargs": LANGCHAIN},
                    {"type": "tool", "content": "wet", "tool_call_id": "c1", "id": "other"},
                ]
            ],
            "tools": TOOLS,
        },
        {"generations": [[{"text": "Wait.", "message": LANGCHAIN}]]},
    ),
}

DIALECTS = {
    "openinference": {
        "openinference.span.kind": "LLM",
        "llm.model_name": "m",
        **spread("llm.token_count", {"prompt": 100, "completion": 9, "prompt_details": {"cache_read": 60}}),
        **spread("llm.input_messages", [{"message": message} for message in SENT]),
        **spread("llm.output_messages.0.message", ASK | {"tool_calls": [{"tool_call": ASK["tool_calls"][0]}]}),
        "llm.tools.0.tool.json_schema": text(TOOLS[0]),
        **{"user.id": "u", "session.id": "s", "prompt.id": "p", "llm.prompt_template.version": "3"},
        "metadata": text({"tenant": "acme", "langgraph_step": 1}),
    },
    "older traceloop": {
        "llm.request.type": "chat",
        "gen_ai.request.model": "m",
        **spread("gen_ai.usage", {"prompt_tokens": 100, "completion_tokens": 9, "cache_read_input_tokens": 60}),
        **spread("gen_ai.prompt", [SYSTEM, USER | {"content": text([{"type": "text", "text": "Rain?"}])}]),
        **spread("gen_ai.prompt", {10: RESULT, 9: TRACELOOP}),
        **spread("gen_ai.completion.0", TRACELOOP),
        **spread("llm.request.functions.0", {"name": "weather", "parameters": text(SCHEMA)}),
        **spread("traceloop.association.properties", {"user_id": "u", "session_id": "s", "tenant": "acme"}),
        **spread("traceloop.prompt", {"key": "p", "version": 3}),
    },
    "vercel": {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.model.id": "m",
        **spread("ai.usage", {"inputTokens": 100, "outputTokens": 9, "cachedInputTokens": 60}),
        "ai.prompt.messages": text(
            [SYSTEM, USER, {"role": "assistant", "content": [WAIT, VERCEL]}, RESULT | {"content": [VERCEL_RESULT]}]
        ),
        "ai.prompt.tools": [text({"type": "function", "name": "weather", "inputSchema": SCHEMA})],
        "ai.response.text": "Wait.",
        "ai.response.toolCalls": text([{"toolCallId": "c1", "toolName": "weather", "input": text(ARGS)}]),
        **spread("ai.telemetry.metadata", {"userId": "u", "sessionId": "s", "tenant": "acme"}),
        **spread("gen_ai.prompt", {"name": "p", "version": "3"}),
    },
    "langfuse": {
        **spread(
            "langfuse.observation",
            {
                "type": "generation",
                "model.name": "m",
                "usage_details": text({"input": 40, "input_cache_read": 60, "output": 5, "output_reasoning": 4}),
                "input": text(BODIES["openai"][0]),
                "output": text(ASK),
                "prompt": {"name": "p", "version": 3},
            },
        ),
        **{"user.id": "u", "session.id": "s", "langfuse.trace.metadata.tenant": "acme"},
    },
    "mlflow": {
        key: text(value)
        for key, value in {
            "mlflow.spanType": "CHAT_MODEL",
            "mlflow.llm.model": "m",
            "mlflow.chat.tokenUsage": {"input_tokens": 100, "output_tokens": 9, "cache_read_input_tokens": 60},
            "mlflow.spanInputs": {"messages": SENT},
            "mlflow.spanOutputs": BODIES["openai"][1],
            "mlflow.chat.tools": TOOLS,
            "mlflow.linkedPrompts": [{"name": "p", "version": "3"}],
            **{"user.id": "u", "session.id": "s", "metadata": {"tenant": "acme"}},
        }.items()
    },
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_call(dialect):
    chat = one(DIALECTS[dialect])
    assert (chat.input_messages, chat.output_message, chat.tool_definitions) == (SENT, ASK, TOOLS)
    assert (chat.usage.input_tokens, chat.usage.cache_read_tokens, chat.usage.output_tokens) == (100, 60, 9)
    assert [chat.facts[fact] for fact in ("model", "user", "conversation", "version")] == ["m", "u", "s", "p@3"]
    metadata = json.loads(chat.facts["metadata"])
    assert (metadata["tenant"], "langgraph_step" in metadata) == ("acme", False)


@pytest.mark.parametrize("provider", BODIES)
def test_every_providers_bodies_give_the_same_messages(provider):
    request, reply = map(text, BODIES[provider])
    chat = one({names.OPERATION: "chat", names.INPUT: request, names.OUTPUT: reply})
    assert (chat.input_messages, chat.output_messages, chat.tool_definitions) == (SENT, [ASK], TOOLS)


def test_strands_puts_messages_and_tool_calls_in_span_events():
    chat = one(
        {names.OPERATION: "chat"},
        ("gen_ai.system.message", {"content": "Help."}),
        ("gen_ai.user.message", {"content": text([{"text": "Rain?"}])}),
        ("gen_ai.assistant.message", {"content": text(BEDROCK)}),
        ("gen_ai.tool.message", {"content": text(BEDROCK_RESULT)}),
        ("gen_ai.choice", {"message": text(BEDROCK), "finish_reason": "tool_use"}),
    )
    assert (chat.input_messages, chat.output_message) == (SENT, ASK)
    tool = one(
        {names.TOOL: "weather", names.TOOL_CALL_ID: "c1"},
        ("gen_ai.tool.message", {"role": "tool", "content": text(ARGS), "id": "c1"}),
        ("gen_ai.choice", {"message": text([{"text": "wet"}]), "id": "c1"}),
    )
    assert (tool.arguments, tool.result) == (ARGS, "wet")


@pytest.mark.parametrize(
    "attributes",
    [
        {names.TOOL: "weather", names.TOOL_ARGUMENTS: ARGS, names.TOOL_RESULT: "wet"},
        {names.TOOL: "weather", "tool_arguments": text(ARGS), "tool_response": "wet"},
        {"ai.operationId": "ai.toolCall"}
        | spread("ai.toolCall", {"name": "weather", "args": text(ARGS), "result": "wet"}),
        {"traceloop.span.kind": "tool"}
        | spread(
            "traceloop.entity",
            {
                "name": "weather",
                "input": text({"input_str": "Oslo", "inputs": ARGS}),
                "output": text({"output": {"lc": 1, "kwargs": RESULT}, "kwargs": {}}),
            },
        ),
        {
            "mlflow.spanType": '"TOOL"',
            names.TOOL: '"weather"',
            "mlflow.spanInputs": text(ARGS),
            "mlflow.spanOutputs": '"wet"',
        },
    ],
)
def test_every_dialect_gives_the_same_tool_call(attributes):
    tool = one(attributes)
    assert (tool.call, tool.name, tool.arguments, tool.result) == ("tool", "weather", ARGS, "wet")


def test_parallel_tool_spans_without_ids_find_theirs_by_their_arguments():
    asked = assistant_message(None, [ToolCall(city, "weather", text({"city": city})) for city in ("Oslo", "Rome")])
    tools = [
        tool_call(1, 3 + n, "weather", more={names.INPUT: text({"city": city})}, start=NOON + 1 + n)
        for n, city in enumerate(("Rome", "Oslo", "Bern"))
    ]
    trace = read(task(1), call(1, more={names.OUTPUT: text(asked)}), *tools)
    assert [tool.tool_call_id for tool in trace.tool_calls] == ["Rome", "Oslo", None]


def test_a_call_takes_its_wrappers_messages_but_a_failed_attempt_has_no_answer():
    wrapper = call(1, 2, more={names.INPUT: "Rain?", names.OUTPUT: "7"}, seconds=5)
    failed, answered = call(1, 3, 2, tokens=(0, 0), status_code=2), call(1, 4, 2, start=NOON + SECOND)
    first, second = read(task(1), wrapper, failed, answered).model_calls
    assert (second.input_messages, second.output_message) == ([USER], assistant_message("7"))
    assert first.output_message is None


def test_a_frameworks_state_is_shown_as_its_message_and_other_values_are_unchanged():
    state = [{"type": "human", "data": {"content": "Rain?", "type": "human"}}, {"type": "ai", "content": "Yes."}]
    graph = read(
        task(1, {names.INPUT: text({"messages": [["user", "Rain?"]]}), names.OUTPUT: text({"messages": state})})
    )
    assert (graph.input, graph.output) == ("Rain?", "Yes.")
    assert read(task(1, {names.OUTPUT: '{"text":"a","sure":1}'})).output == '{"text":"a","sure":1}'


def test_reasoning_is_kept_apart_from_the_reply():
    parts = [{"type": "reasoning", "content": "Hm."}, {"type": "text", "content": "Yes."}]
    chat = one({names.OPERATION: "chat", names.OUTPUT_MESSAGES: [{"role": "assistant", "parts": parts}]})
    assert chat.output_message == assistant_message("Yes.") | {"reasoning_content": "Hm."}


def test_the_time_to_the_first_token():
    by_event = one({}, ("First Token Stream Event", {}))
    by_moment = one({"langfuse.observation.completion_start_time": '"2026-09-15T12:00:00.25Z"'})
    assert [chat.facts["first_token_ms"] for chat in (by_event, by_moment)] == pytest.approx([250, 250], abs=0.01)


WORDS = st.sampled_from(
    sorted({*tables.AROUND_INPUT, *tables.AROUND_OUTPUT, *tables.AROUND_TOOLS, *tables.PART_KINDS, *tables.ROLES})
)
FIELDS = st.sampled_from(["role", "type", "parts", "content", "tool_calls", "name", "message_content"]) | WORDS
ANYTHING = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=4) | inner.map(text),
    max_leaves=12,
)


@given(ANYTHING, st.sampled_from([*tables.INPUT_LISTS, *tables.OUTPUT_LISTS, names.INPUT, names.OUTPUT]))
def test_content_of_any_shape_reads_without_an_error(value, key):
    more = spread(key + "0", value) if key.endswith(".") else {key: value}
    events = [{"name": "gen_ai.choice", "time_ns": 1, "attributes": {"message": value}}]
    trace = read(task(1), call(1, more=more, events=events), tool_call(1, 3, "look", more=more))
    assert all(isinstance(turn.message["role"], str) for turn in turns(trace))
    assert all(isinstance(tool["function"]["name"], str) for tool in trace.model_calls[0].tool_definitions)
