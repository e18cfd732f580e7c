"""Real SDKs and instrumentations call a provider whose usage is known, and each call's bill is exact.

A call is written as its client and its options. `untraced` turns off the `anthropic` package's own spans.
"""

import pytest

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import CostQuery
from checkrein.tracing.store import SpanWriter, Store, load_trace
from support.billing_provider import INPUT, OUTPUT, READ, TEXT, WRITTEN
from support.senders import spans_from, spans_from_claude_code

pytestmark = pytest.mark.slow

# Worked out from the providers' price lists, for the usage in support/billing_provider.py. The first match wins.
DOLLARS = {
    "embeddings": 0.0002,
    "gemini": 0.00344,
    "converse": 0.033165,
    "invoke_model": 0.033165,
    "1h": 0.0324,
    "fast": 0.1005,
    "anthropic": 0.03015,
    "flex": 0.01289,
    "priority": 0.0515,
    "chat": 0.02575,
    "responses": 0.02575,
}
FLAGGED = "one call, whose cost is inexact or unknown"


def both(*calls):
    return [each for call in calls for each in (call, f"{call} streamed")]


CHAT_TIERS = both("chat flex", "chat priority")
RESPONSES_TIERS = both("responses flex", "responses priority")
OPENAI = [*both("chat", "responses"), *CHAT_TIERS, *RESPONSES_TIERS]
ANTHROPIC = [*both("anthropic", "anthropic 1h"), "anthropic helper streamed", "anthropic count_tokens"]
UNTRACED_HELPER = "anthropic untraced helper streamed"
UNTRACED = [*both("anthropic untraced"), UNTRACED_HELPER, "anthropic untraced count_tokens"]
FAST = both("anthropic fast", "anthropic untraced fast", "anthropic untraced 1h")
GEMINI = [*both("gemini"), "gemini count_tokens"]
BEDROCK = both("converse", "invoke_model")
ALL = [*OPENAI, "embeddings", *ANTHROPIC, *UNTRACED, *GEMINI, *BEDROCK]
VERCEL = [*both("chat", "responses", "anthropic", "gemini"), "embeddings"]

# A sender is not asked for a tier, a speed or a cache lifetime of which its spans hold no trace.
CALLS = {
    "openinference": ALL + FAST,
    "openllmetry": [call for call in ALL if call != UNTRACED_HELPER],  # one token too many, and no sign of a stream
    "opentelemetry": ALL,
    "botocore": BEDROCK,
    "anthropic": ANTHROPIC,
    "openllmetry openinference": ALL + FAST,
    "openinference openllmetry": ANTHROPIC,
    "openllmetry opentelemetry": ALL,
    "opentelemetry openinference": ALL + FAST,
    "botocore openinference": BEDROCK,
    "litellm": both("chat", "chat flex", "anthropic", "anthropic 1h", "gemini", "converse"),
    "langfuse": [*OPENAI, "embeddings"],
    "langfuse openinference": OPENAI,
    "langsmith": [*OPENAI, *both("anthropic untraced", "anthropic untraced 1h")],
    "mlflow": [
        *both("chat", "responses", "anthropic", "gemini"),
        *("chat flex", "embeddings", "anthropic 1h", "anthropic fast", "anthropic count_tokens", "gemini count_tokens"),
        *RESPONSES_TIERS,
        *BEDROCK,
    ],
    "strands": [*both("converse"), "chat streamed"],
    "strands botocore": both("converse"),
    "vercel-5": [*VERCEL, *both("anthropic 1h"), "responses priority streamed"],
    "vercel-6": [*VERCEL, *both("anthropic 1h"), *RESPONSES_TIERS],
    "vercel-7": VERCEL,
    "instrument=openai": [*OPENAI, "embeddings"],
    "instrument=langgraph": OPENAI,
}

# These spans have a wrong count or lack one, so the most that can be asked is that the bill says so.
MISREPORTED = {
    "openllmetry": ["anthropic untraced streamed", *both("invoke_model")],
    "openllmetry openinference": ["invoke_model"],  # whose reply OpenInference cannot read in this order
    "botocore": both("invoke_model"),
    "mlflow": ["anthropic streamed"],
    "vercel-5": ["chat", "responses"],
}


def right_bill(call):
    words = call.split()
    if "count_tokens" in words:
        return None
    dollars = next(dollars for word, dollars in DOLLARS.items() if word in words)
    if "embeddings" in words:
        return 1, INPUT, 0, 0, 0, dollars
    written = WRITTEN if words[0] in ("anthropic", "converse", "invoke_model") else 0
    return 1, INPUT, READ, written, OUTPUT, dollars


def bill_of(spend):
    if spend.llm_calls == 1 and (spend.inexact_calls or spend.unpriced_calls):
        return FLAGGED
    counts = (spend.input_tokens, spend.cache_read_tokens, spend.cache_write_tokens, spend.output_tokens)
    return spend.llm_calls, *(count or 0 for count in counts), round(spend.cost_usd or 0, 9)


def calls_by_trace(spans, calls):
    """LangSmith, and LiteLLM with a stream, start a trace of their own. It begins while that of the call is open."""
    roots = [span for span in spans if span.name in calls and span.parent_id is None]
    assert sorted(root.name for root in roots) == sorted(calls)
    found = {root.trace_id: root.name for root in roots}
    for span in spans:
        if span.trace_id not in found:
            found[span.trace_id] = next(root.name for root in roots if root.start_ns <= span.start_ns <= root.end_ns)
    return found


@pytest.mark.parametrize("sender", CALLS)
def test_each_bill_is_exact(sender):
    calls = CALLS[sender]
    spans = spans_from(sender, calls)
    use(SpanWriter).append(spans)

    call_of = calls_by_trace(spans, calls)
    groups = use(Store).cost(CostQuery(by=["trace"])).groups
    bills = {call_of[group.key]: bill_of(group) for group in groups}
    assert len(bills) == len(groups)
    wanted = {call: right_bill(call) for call in calls} | dict.fromkeys(MISREPORTED.get(sender, ()), FLAGGED)
    assert {call: bills.get(call) for call in calls} == wanted

    for group in groups:
        if call_of[group.key] in ("chat", "converse") and sender not in ("opentelemetry", "botocore"):  # no content
            (call,) = load_trace(group.key).model_calls
            assert "weather in Oslo" in str(call.input_messages)
            assert TEXT in str(call.output_messages)


@pytest.mark.parametrize("capture_content", ["true", "false"])
@pytest.mark.parametrize(
    ("call", "variables"), [("anthropic", {}), ("anthropic 1h", {"ENABLE_PROMPT_CACHING_1H": "1"})]
)
def test_claude_codes_bill_is_exact(call, variables, capture_content, monkeypatch):
    monkeypatch.setenv("CHECKREIN_PRIVACY__CAPTURE_CONTENT", capture_content)
    use(SpanWriter).append(spans_from_claude_code(**variables))
    assert bill_of(use(Store).cost(CostQuery()).total) == right_bill(call)


def test_a_call_that_litellm_overwrote_still_counts():
    use(SpanWriter).append(spans_from("litellm", ["chat twice"]))
    spend = use(Store).cost(CostQuery()).total
    assert (spend.llm_calls, spend.unpriced_calls, spend.cost_usd) == (2, 1, pytest.approx(DOLLARS["chat"]))


@pytest.mark.parametrize(
    ("sender", "call"),
    [
        ("litellm", "chat"),
        ("strands", "chat streamed"),
        ("instrument=pydantic-ai", "chat named"),
        ("instrument=langgraph", "chat"),
    ],
)
def test_a_frameworks_calls_are_billed_to_the_task(sender, call):
    spans_from(f"task {sender}", [f"{call} twice"])  # which records them in the workspace too
    (group,) = use(Store).cost(CostQuery(by=["agent"])).groups
    assert (group.key, group.llm_calls, group.cost_usd) == (f"{call} twice", 2, pytest.approx(2 * DOLLARS["chat"]))


BESIDE_THE_RECORDER = {
    "": [*ALL, *FAST, *both("gemini async")],
    "openllmetry openinference": ALL + FAST,
    "opentelemetry": ALL,
    "botocore": BEDROCK,
    "litellm": CALLS["litellm"],
    "langfuse": both("chat", "responses"),
    "langsmith": both("chat", "anthropic untraced"),
    "strands botocore": both("converse"),
}


@pytest.mark.parametrize("sender", BESIDE_THE_RECORDER)
def test_with_the_recorder_each_call_is_exact_and_shows_once(sender):
    """This includes the calls in `MISREPORTED`."""
    calls = BESIDE_THE_RECORDER[sender]
    exported = spans_from(f"task {sender}", calls)

    groups = [group for group in use(Store).cost(CostQuery(by=["trace"])).groups if group.llm_calls]
    traces = [load_trace(group.key) for group in groups]
    bills = {trace.top.facts.get("agent"): bill_of(group) for trace, group in zip(traces, groups, strict=True)}
    assert bills == {call: right_bill(call) for call in calls if right_bill(call)}
    assert len(bills) == len(groups)
    for trace in traces:
        (call,) = (span for span in trace.shown_spans if span.kind in ("llm", "embedding"))
        assert (call.facts["sender"], trace.steps) == (names.RECORDER, [call])
        assert "weather in Oslo" in str(call.input_messages)
        assert call.kind == "embedding" or TEXT in str(call.output_messages)
    assert names.RECORDER not in {span.scope["name"] for span in exported}
