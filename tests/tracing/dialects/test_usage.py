"""A call's usage is read completely, or the call is marked as inexact.

recorded_calls.jsonl.gz has model spans that real instrumentations made against the loopback provider of the tests.
"""

import ast
import dataclasses
import json
import random
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkrein.core.files import read_bytes
from checkrein.tracing import Trace, names
from checkrein.tracing.cost import PriceList
from checkrein.tracing.dialects import usage_tables
from checkrein.tracing.ingest import read_trace_file
from checkrein.tracing.privacy import PrivacyFilter, PrivacyRules
from checkrein.tracing.rows import to_row
from support.outside import SHARED_DATA, expected, shared_file
from support.spans import at, call, keep, select, span

DECEMBER = at("2026-12-01T12:00Z")
OTEL = "opentelemetry.instrumentation."


def model_span(attributes, model="gpt-5.4", scope="app", name="chat"):
    own = {names.OPERATION: "chat", names.REQUEST_MODEL: model}
    return span(1, 1, None, own | attributes, name, DECEMBER, scope={"name": scope})


def under(namespace, **counts):
    return {f"{namespace}.{name.replace('__', '.')}": count for name, count in counts.items()}


def gen_ai(sent, received, **counts):
    return under("gen_ai.usage", input_tokens=sent, output_tokens=received, **counts)


def langfuse(**counts):
    return {"langfuse.observation.usage_details": json.dumps(counts)}


def reply(**fields):
    return {"openinference.span.kind": "LLM", names.OUTPUT: json.dumps(fields)}


def vercel(provider, metadata=None, **counts):
    own = {"ai.operationId": "ai.streamText.doStream", "ai.model.provider": provider}
    return (
        own | under("ai.usage", **counts) | ({"ai.response.providerMetadata": json.dumps(metadata)} if metadata else {})
    )


def modalities(**counts):
    return [{"modality": modality, "tokenCount": count} for modality, count in counts.items()]


def usage(one):
    """The counts above 0 under short names, the tier, and the reasons for being inexact."""
    row = to_row(one)
    columns = [
        column for column in row if column.endswith(("_tokens", "_searches")) or column in ("service_tier", "inexact")
    ]
    return {column.removesuffix("_tokens"): row[column] for column in columns if row[column]}


def bill(one):
    top = Trace([one], PriceList({}, {})).top
    return top.cost_usd and round(top.cost_usd, 12), top.cost_source


RECORDED = {
    f"{line['sender']}: {line['call']}: {number}": span(
        1, 1, None, line["attributes"], line["name"], DECEMBER, scope=line["scope"]
    )
    for number, line in enumerate(
        map(json.loads, read_bytes(Path(__file__).with_name("recorded_calls.jsonl.gz")).splitlines())
    )
}
CLAUDE, GEMINI = "claude-sonnet-4-5", "gemini-2.5-flash"
CACHED = {"input": 11000, "output": 200, "cache_read": 5000}
THOUGHT = {"input": 1000, "output": 2100, "reasoning": 2000}
PLAIN = {"input": 1000, "output": 100}

EXACT = {
    "an unknown sender's spelling": (
        model_span(under("gen_ai.usage", promptTokens=11000, completionTokens=200, input_tokens__cached=5000)),
        CACHED,
    ),
    "botocore leaves out the cache": (
        model_span(gen_ai(6000, 200, cache_read__input_tokens=5000), CLAUDE, OTEL + "botocore.bedrock-runtime"),
        CACHED,
    ),
    "OpenLLMetry's Bedrock leaves it out of the total too": (
        model_span(gen_ai(6000, 200, cache_read_input_tokens=5000, total_tokens=6200), CLAUDE, OTEL + "bedrock"),
        CACHED,
    ),
    "OpenInference includes it": (
        model_span(under("llm.token_count", prompt=11000, completion=200, prompt_details__cache_read=5000), CLAUDE),
        CACHED,
    ),
    "the total shows that it is left out": (
        model_span(gen_ai(6000, 200, cache_read_input_tokens=5000, total_tokens=11200), CLAUDE),
        CACHED,
    ),
    "Vercel 5 leaves out Anthropic's": (
        model_span(vercel("anthropic.messages", inputTokens=6000, outputTokens=200, cachedInputTokens=5000), CLAUDE),
        CACHED,
    ),
    "Vercel 5 includes OpenAI's": (
        model_span(vercel("openai.chat", inputTokens=11000, outputTokens=200, cachedInputTokens=5000)),
        CACHED,
    ),
    "Vercel 4 has it only in the provider's metadata": (
        model_span(
            vercel(
                "anthropic.messages",
                {"anthropic": {"cacheReadInputTokens": 5000}},
                promptTokens=6000,
                completionTokens=200,
            ),
            CLAUDE,
        ),
        CACHED,
    ),
    "an early Vercel 6 shows by the provider's own count that it includes it": (
        model_span(
            vercel(
                "anthropic.messages",
                {"anthropic": {"usage": {"input_tokens": 6000, "cache_read_input_tokens": 5000}}},
                inputTokens=11000,
                outputTokens=200,
            ),
            CLAUDE,
        ),
        CACHED,
    ),
    "Claude Code": (
        model_span(
            {"span.type": "llm_request", "input_tokens": 6000, "output_tokens": 200, "cache_read_tokens": 5000}
            | {"speed": "fast", "ttft_ms": 412},
            "claude-opus-4-8",
            "com.anthropic.claude_code.tracing",
        ),
        CACHED | {"service_tier": "fast"},
    ),
    "LangSmith prints its details as Python": (
        model_span(
            gen_ai(11000, 200, input_token_details="{'audio': 0, 'flex_cache_read': 5000, 'flex': 6000}"),
            scope="langsmith",
        ),
        CACHED | {"service_tier": "flex"},
    ),
    "Langfuse takes flex out of the input": (
        model_span(langfuse(input=0, output=0, input_flex=6000, input_flex_cache_read=5000, output_flex=200)),
        CACHED | {"service_tier": "flex"},
    ),
    "Langfuse leaves priority in": (
        model_span(
            langfuse(input=11000, output=200, input_priority=6000, input_priority_cache_read=5000, output_priority=200)
        ),
        CACHED | {"service_tier": "priority"},
    ),
    "Langfuse's total shows that nothing was taken out": (
        model_span(langfuse(input=11000, output=200, total=11200, cache_read_input_tokens=5000)),
        CACHED,
    ),
    "Langfuse keeps writes of no known lifetime beside the others": (
        model_span(langfuse(input=10, output=5, cache_creation_input_tokens=100, input_cache_creation_1h=900), CLAUDE),
        {"input": 1010, "output": 5, "cache_write": 1000, "cache_write_1h": 900},
    ),
    "Langfuse splits Vertex AI's modalities and their cache": (
        model_span(
            langfuse(
                **{"input": 0, "output": 0, "total": 2140, "cached_content_token_count": 700, "output_modality_1": 140},
                **{
                    "input_modality_1": 900,
                    "input_modality_4": 400,
                    "cached_modality_1": 100,
                    "cached_modality_4": 600,
                },
            ),
            GEMINI,
        ),
        {"input": 2000, "output": 140, "cache_read": 700, "input_audio": 1000, "cache_audio_read": 600},
    ),
    "xAI's thinking is beside the output": (
        model_span(gen_ai(1000, 100, reasoning_tokens=2000, total_tokens=3100), "grok-4"),
        THOUGHT,
    ),
    "so is a little of it": (
        model_span(gen_ai(1000, 100, reasoning_tokens=20, total_tokens=1120), "grok-4"),
        {"input": 1000, "output": 120, "reasoning": 20},
    ),
    "Gemini's is only in the total": (model_span(gen_ai(1000, 100, total_tokens=3100), GEMINI), THOUGHT),
    "pydantic-ai's details are inside the counts": (
        model_span(gen_ai(1000, 2100, details__thoughts_tokens=2000, details__text_prompt_tokens=1000), GEMINI),
        THOUGHT,
    ),
    "Gemini's own object": (
        model_span(
            reply(
                usageMetadata={"promptTokenCount": 900, "toolUsePromptTokenCount": 100, "candidatesTokenCount": 1300}
                | {"thoughtsTokenCount": 50, "totalTokenCount": 2350, "trafficType": "ON_DEMAND_FLEX"}
                | {"promptTokensDetails": modalities(TEXT=600, AUDIO=300)}
                | {"candidatesTokensDetails": modalities(TEXT=10, IMAGE=1290)}
            ),
            GEMINI,
        ),
        {
            "input": 1000,
            "output": 1350,
            "reasoning": 50,
            "input_audio": 300,
            "output_image": 1290,
            "service_tier": "flex",
        },
    ),
    "OpenAI's searches are items of the reply": (
        model_span(
            gen_ai(1000, 100)
            | reply(
                usage={"input_tokens": 1000},
                output=[
                    {"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page", "search")
                ]
                + [{"type": "file_search_call"}],
            )
        ),
        PLAIN | {"web_searches": 2, "file_searches": 1},
    ),
    "only the request has the tier": (
        model_span(gen_ai(1000, 100) | {"llm.invocation_parameters": '{"service_tier": "flex"}'}),
        PLAIN | {"service_tier": "flex"},
    ),
    "the reply's tier wins": (
        model_span(
            gen_ai(1000, 100)
            | {"llm.invocation_parameters": '{"service_tier": "priority"}'}
            | reply(model="gpt-5.4", service_tier="default")
        ),
        PLAIN | {"service_tier": "default"},
    ),
    "so does its speed": (
        model_span(
            {"llm.invocation_parameters": '{"speed": "fast", "service_tier": "auto"}'}
            | reply(usage={"input_tokens": 1000, "output_tokens": 100, "speed": "standard"}),
            "claude-opus-4-8",
        ),
        PLAIN,
    ),
    "speed and region are parts of the tier": (
        model_span(
            reply(usage={"input_tokens": 1000, "output_tokens": 100, "speed": "fast", "inference_geo": "us"}), CLAUDE
        ),
        PLAIN | {"service_tier": "fast+us"},
    ),
    "a tier that is not known is passed on": (
        model_span(gen_ai(1000, 100) | {names.SERVICE_TIER: "Reserved (3 months)"}),
        PLAIN | {"service_tier": "reserved (3 months)"},
    ),
    "numbers that are not usage": (
        model_span(
            gen_ai(1000, 100, unheard_of_tokens=0, input_cost=0.5)
            | {"gen_ai.request.max_tokens": 9, "anthropic.thinking.budget_tokens": 9, "acme.usage.input_tokens": 1000}
            | {"gen_ai.server.time_to_first_token": 9, "metadata": '{"user_tokens": 9, "service_tier": "gold"}'}
        ),
        PLAIN,
    ),
    "a model's answer that is JSON": (
        model_span(gen_ai(1000, 100) | reply(usage={"kwh": 300}, service_tier="gold")),
        PLAIN,
    ),
}

INEXACT = {
    "gen_ai.usage.video_seconds": model_span(gen_ai(1000, 100, video_seconds=8)),
    "acme.reasoning_tokens": model_span(gen_ai(1000, 100) | {"acme.reasoning_tokens": 50}),
    "cache_read_tokens": model_span(gen_ai(1000, 100) | {"cache_read_tokens": 50}),
    "langfuse.observation.usage_details.citations": model_span(langfuse(input=1000, output=100, citations=3)),
    "gen_ai.usage.cache_read_tokens": model_span(gen_ai(1000, 100, cache_read_tokens=-1)),
    "gen_ai.usage.input_tokens, gen_ai.usage.prompt_tokens": model_span(gen_ai(1000, 100, prompt_tokens=4000)),
    "gen_ai.usage.thoughts_tokens": model_span(gen_ai(1000, 100, thoughts_tokens=50), GEMINI),
    "gen_ai.usage.input_token_details": model_span(gen_ai(1000, 100, input_token_details="Details(cached=900)")),
    "langfuse.observation.usage_details.cached_tokens": model_span(
        langfuse(prompt_tokens=1000, completion_tokens=100, cached_tokens=400)
    ),
    "total differs from its parts": model_span(gen_ai(1000, 100, total_tokens=3100)),
    "reasoning above output": model_span(gen_ai(1000, 100, reasoning_tokens=500, total_tokens=1100)),
    "cache above input": model_span(gen_ai(1000, 100, cache_read_input_tokens=5000)),
    "modalities above input": model_span(gen_ai(1000, 100, audio__input_tokens=1001), GEMINI),
    "cache lifetimes above cache writes": model_span(
        gen_ai(1000, 100, cache_write_tokens=5, cache_write_1h_tokens=9), CLAUDE
    ),
    "thinking not reported": model_span(gen_ai(1000, 100), "grok-4", OTEL + "openai_v2"),
    "output.value.code_interpreter_call": model_span(
        gen_ai(1000, 100) | reply(usage={"input_tokens": 1000}, output=[{"type": "code_interpreter_call"}])
    ),
    "output.value.groundingMetadata": model_span(
        gen_ai(1000, 100)
        | reply(
            usageMetadata={"promptTokenCount": 1000}, candidates=[{"groundingMetadata": {"webSearchQueries": ["a"]}}]
        ),
        GEMINI,
    ),
    "output.value.usage.iterations.compaction.input_tokens": model_span(
        gen_ai(1000, 100)
        | reply(
            usage={"input_tokens": 1000}
            | {"iterations": [{"type": kind, "input_tokens": 1000} for kind in ("compaction", "message")]}
        ),
        CLAUDE,
    ),
}
WRITTEN = {name: one for name, (one, _) in EXACT.items()} | INEXACT


@pytest.mark.parametrize("case", EXACT)
def test_usage_is_read_completely_and_is_exact(case):
    one, wanted = EXACT[case]
    assert usage(one) == wanted


@pytest.mark.parametrize("reason", INEXACT)
def test_usage_that_is_not_accounted_for_is_named_and_has_no_list_price(reason):
    assert (usage(INEXACT[reason])["inexact"], bill(INEXACT[reason])[1]) == (reason, "inexact")


def test_the_store_has_the_best_figure_and_the_reason():
    keep(INEXACT["gen_ai.usage.video_seconds"])
    assert select("SELECT cost_usd, cost_source, inexact FROM spans") == [
        {"cost_usd": pytest.approx(0.004), "cost_source": "inexact", "inexact": "gen_ai.usage.video_seconds"}
    ]


def test_a_real_sender_is_inexact_only_for_what_it_is_known_to_leave_out():
    doubts = {name: usage(one).get("inexact") for name, one in RECORDED.items()}
    assert {(name.split(":")[0], doubt) for name, doubt in doubts.items() if doubt} == {
        *((sender, "cache not reported") for sender in ("botocore", "openllmetry", "vercel-5")),
        ("openllmetry", "output partly counted twice"),
    }
    assert set(doubts.values()) - {None} <= usage_tables.SENDER_GAPS
    assert {usage(one)["input"] for name, one in RECORDED.items() if not doubts[name]} == {10_000}


def shared_spans():
    paths = [path for path in sorted(shared_file("traces").glob("*/*.json")) if "opentelemetry-proto" not in str(path)]
    return [one for path in paths for one in read_trace_file(read_bytes(path), path).spans]


def test_no_call_of_the_public_traces_is_inexact():
    calls = [found for found in map(usage, shared_spans()) if found]
    assert len(calls) > 50 and [found for found in calls if "inexact" in found] == []


def test_the_providers_own_replies_give_their_counts():
    name = "billing/provider-responses.jsonl.gz"
    checked, by_id = 0, expected(name)["by_id"]
    for line in map(json.loads, read_bytes(shared_file(name)).splitlines()):
        wanted = by_id[line["id"]]
        if line["status"] == 200 and "response" in line and wanted.get("input_tokens") and "note" not in wanted:
            found = usage(model_span(reply(**line["response"])))
            for count in ("input", "output", "cache_read", "cache_write", "reasoning"):
                assert found.get(count, 0) == wanted[f"{count}_tokens"], (line["id"], found)
            assert re.fullmatch(r"|output\.value\.(\w+_call|groundingMetadata)", found.get("inexact", "")), line["id"]
            checked += 1
    assert checked > 100


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("anthropic.messages.count_tokens", {names.REQUEST_MODEL: CLAUDE}),
        ("gemini.countTokens", {names.OPERATION: "chat", names.REQUEST_MODEL: GEMINI, names.INPUT_TOKENS: 900}),
        ("request", {names.OPERATION: "count_tokens", names.REQUEST_MODEL: GEMINI, names.INPUT_TOKENS: 900}),
        ("greeting", {names.OPERATION: "chat", "langsmith.span.kind": "prompt"}),
        ("ChatPromptTemplate", {names.OPERATION: "chat"}),
        ("greeting", {"openinference.span.kind": "PROMPT", names.REQUEST_MODEL: CLAUDE}),
    ],
)
def test_counting_tokens_and_filling_a_template_are_not_model_calls(name, attributes):
    trace = Trace([span(1, 1, None, attributes, name)], PriceList({}, {}))
    assert (trace.model_calls, trace.top.usage.input_tokens) == ([], None)


def test_a_call_that_a_user_named_after_counting_is_still_a_call():
    assert bill(dataclasses.replace(call(1, parent=None), name="count_tokens_and_answer"))[1] == "list"


def test_a_gateways_own_cost_in_the_reply_is_used_unless_it_is_only_a_fee():
    counts = {"prompt_tokens": 1000, "completion_tokens": 100, "cost": 0.5}
    assert bill(model_span(reply(usage=counts))) == (0.5, "recorded")
    assert bill(model_span(reply(usage=counts | {"is_byok": True}))) == (0.004, "list")


GUARDS = {
    "no content": PrivacyFilter(PrivacyRules(capture_content=False)),
    "a greedy pattern": PrivacyFilter(PrivacyRules(patterns=(("all", r"\d+|flex|fast|priority"),))),
    "a function": PrivacyFilter(PrivacyRules(), lambda text: "[gone]"),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_usage_survives_redaction_and_the_removal_of_content(guard):
    for name, one in (RECORDED | WRITTEN).items():
        if name == "acme.reasoning_tokens" and guard == "a greedy pattern":
            continue  # a number under a name that is not known may be private
        once = GUARDS[guard].spans([one])
        (twice,) = GUARDS[guard].spans(once)  # by the agent's process, and then by its server
        assert (usage(twice), bill(twice)) == (usage(one), bill(one)), name


def test_no_text_is_kept_with_the_usage():
    secret = "Ann Smith"
    fields = {"usage": {"prompt_tokens": 9, "note": secret, "service_tier": secret}, "choices": [secret]}
    chat = model_span(reply(**fields) | {"gen_ai.usage.note": secret})
    tool = span(1, 2, None, {names.TOOL: "car", "model": secret, names.OUTPUT: '{"usage": {"input_tokens": 4711}}'})
    kept = [one.attributes for one in GUARDS["no content"].spans([chat, tool])]
    assert json.loads(kept[0][usage_tables.KEPT]) == {"output.value.usage.prompt_tokens": 9}
    assert secret not in str(kept) and "4711" not in str(kept)


def test_a_call_whose_usage_was_removed_with_its_content_stays_inexact():
    removed = {names.CONTENT_REMOVED: True}
    old = model_span(vercel("anthropic.messages", inputTokens=7, outputTokens=150) | removed, CLAUDE)
    for one in (old, *GUARDS["no content"].spans([old])):
        assert (usage(one)["inexact"], bill(one)[1]) == ("usage removed with the content", "inexact")
    assert bill(model_span(gen_ai(1000, 100) | removed))[1] == "list"


IN_USAGE = re.compile(r"usage|token_count|providerMetadata|server_tool_use", re.IGNORECASE)


def renamings(value, new, is_usage=False):
    """Each way to give one count a new name within its namespace or object, through JSON and Python's own printing."""
    if isinstance(value, str) and value.startswith("{"):
        for load, dump in ((json.loads, json.dumps), (ast.literal_eval, repr)):
            try:
                parsed = load(value)
            except (ValueError, SyntaxError):
                continue
            yield from map(dump, renamings(parsed, new, is_usage))
            return
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], each, *value[index + 1 :]] for each in renamings(item, new, is_usage))
    elif isinstance(value, dict):
        for key, item in value.items():
            inside = is_usage or bool(IN_USAGE.search(key))
            if type(item) is int and (inside or re.fullmatch(r"\w+_tokens", key)):
                start, dot, _ = key.rpartition(".")
                renamed = start + dot + new if inside else f"{new}_tokens"
                yield {renamed if name == key else name: each for name, each in value.items()}
            else:
                yield from (value | {key: each} for each in renamings(item, new, inside))


def real_calls():
    spans = list(RECORDED.values())
    if SHARED_DATA.exists():
        paths = [path for path in sorted((SHARED_DATA / "reported").glob("*.json")) if path.name != "expected.json"]
        spans += [*shared_spans(), *(one for path in paths for one in read_trace_file(read_bytes(path), path).spans)]
    distinct = {(one.scope.get("name"), str(usage(one)), tuple(one.attributes)): one for one in spans if usage(one)}
    return [dataclasses.replace(one, parent_id=None) for one in distinct.values()]


@pytest.fixture(scope="module")
def calls_and_bills():
    return [(one, bill(one)) for one in real_calls()]


def other_list_prices(one, right, new):
    bills = [bill(dataclasses.replace(one, attributes=each)) for each in renamings(one.attributes, new)]
    return len(bills), [found for found in bills if found[1] == "list" and found[0] != right[0]]


def test_renaming_each_count_of_each_real_span_gives_no_other_list_price(calls_and_bills):
    results = [other_list_prices(one, right, "renamed") for one, right in calls_and_bills if right[1] != "recorded"]
    assert sum(tried for tried, _ in results) > 800 and [wrong for _, wrong in results if wrong] == []


@given(
    data=st.data(), new=st.from_regex(r"([a-z]+_)?(x[a-z]{0,8}|[a-z]{0,8}X)(_tokens|Tokens|\.count)?", fullmatch=True)
)
def test_no_new_name_for_a_count_gives_another_list_price(calls_and_bills, data, new):
    one, right = calls_and_bills[data.draw(st.integers(0, len(calls_and_bills) - 1))]
    assert other_list_prices(one, right, new)[1] == []


PLACES = (
    *(
        names.OUTPUT,
        usage_tables.KEPT,
        "ai.response.providerMetadata",
        "langfuse.observation.usage_details",
        "gen_ai.usage",
    ),
    *(names.INPUT_TOKENS, "gen_ai.usage.input_token_details", "hidden_params", names.SERVICE_TIER),
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["usage", "input_tokens", "total", "input", "type", "modality", "speed", "output", "cost", "a"]
            ),
            inner,
        )
    ),
    max_leaves=8,
)


@given(
    st.dictionaries(
        st.sampled_from(PLACES),
        JSON | JSON.map(json.dumps),
    )
)
def test_any_value_in_the_place_of_usage_is_read_without_an_error(attributes):
    for one in (model_span(attributes), *GUARDS["no content"].spans([model_span(attributes)])):
        found = usage(one)
        assert all(type(count) is int and count > 0 for name, count in found.items() if name in PLAIN)


def test_the_shortcut_for_usual_counts_agrees_with_the_full_checks():
    rng = random.Random(0)
    spaces = ("gen_ai.usage", "gen_ai.usage", "llm.token_count", "ai.usage", *usage_tables.NAMESPACES)
    usual = ("output_tokens", "total_tokens", "cache_read.input_tokens", "cache_write_tokens", "reasoning_tokens")
    rare = ("prompt", "input", "cache_read_input_tokens", "thoughts", "flex_output", "audio_tokens", "cost", "details")
    others = [
        *({"cache_ttl": "1h", "cache_creation_tokens": 4}, {"openai.response.service_tier": "flex"}, {"my_tokens": 3}),
        *(reply(usage={"prompt_tokens": 9}), {usage_tables.KEPT: '{"ai.usage.tokens": 1}'}, {"ai.operationId": "x"}),
        *({names.OPERATION: operation} for operation in ("embeddings", "execute_tool", "invoke_agent")),
    ]
    for _ in range(4_000):
        chosen = ["input_tokens"] * (rng.random() < 0.9) + rng.sample(usual, rng.randrange(4))
        chosen += rng.sample(rare, rng.random() < 0.2)
        values = (0, 2, 2, 4, 4, 6) if rng.random() < 0.9 else (4, -1, 2.0, "4", True, None, 10**12)
        attributes = under(rng.choice(spaces), **{name: rng.choice(values) for name in chosen})
        attributes |= rng.choice(others) if rng.random() < 0.3 else {}
        sender = rng.choice(("gpt-5.4", "gemini-3-pro")), rng.choice(("app", OTEL + "bedrock", OTEL + "openai_v2"))
        # A gateway's mark changes no usage when it is false, but a span that has one gets the full checks.
        short, full = (to_row(model_span(attributes | mark, *sender)) for mark in ({}, {"litellm.cache_hit": False}))
        assert short | {"attributes": ""} == full | {"attributes": ""}, attributes
