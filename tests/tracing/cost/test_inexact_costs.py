"""Rates for audio, images, searches and tiers, and what is shown where they fall short."""

import random
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.cost import PriceKey, find_listed_model
from checkrein.tracing.queries import CostQuery
from checkrein.tracing.storage import segments
from checkrein.tracing.store import Store, load_trace
from support.commands import checkrein, checkrein_json
from support.spans import at, call, keep, select, task, total, trace_id

MOMENT = datetime(2026, 12, 20, 12, tzinfo=UTC)
NOW = at(MOMENT.isoformat())
AUDIO = {names.INPUT_AUDIO_TOKENS: 600, names.OUTPUT_AUDIO_TOKENS: 50}
OWN = """
[prices.mine]
input = 1
output = 2
input_audio = 10
output_audio = 20
web_search = 0.5
tiers.flex = { input = 0.5, output = 1 }

[prices.plain]
input = 1
output = 2
"""


def priced(model, more, tokens=(1000, 100), start=NOW):
    """Return a call's cost, its source and the reasons, on which Python, the view and the report must agree."""
    keep(call(1, model=model, tokens=tokens, more=more, start=start))
    (row,), (span,) = select("SELECT cost_usd, cost_source, inexact FROM spans"), load_trace(trace_id(1)).spans
    assert (span.cost_usd, span.cost_source, span.inexact) == (pytest.approx(row["cost_usd"]), *list(row.values())[1:])
    assert (total().cost_usd, total().inexact_calls) == (pytest.approx(span.cost_usd), span.cost_source == "inexact")
    return pytest.approx(span.cost_usd), span.cost_source, span.inexact


def tier(name):
    return {names.SERVICE_TIER: name}


@pytest.mark.parametrize(
    ("model", "more", "usd", "source"),
    [
        ("gpt-audio", AUDIO, (400 * 2.5 + 600 * 32 + 50 * 10 + 50 * 64) / 1e6, "list"),
        ("gpt-4o", {names.INPUT_IMAGE_TOKENS: 700}, 0.0035, "list"),
        ("claude-haiku-4-5", {names.WEB_SEARCHES: 4}, 0.0415, "list"),
        ("gpt-5", tier("flex"), 0.001125, "list"),
        ("gpt-5", tier("default"), 0.00225, "list"),
        ("claude-opus-5", tier("fast"), 0.015, "list"),
        ("mine", AUDIO, (400 + 6000 + 100 + 1000) / 1e6, "user"),
        ("mine", tier("flex") | {names.WEB_SEARCHES: 2}, 1.0006, "user"),
        ("gpt-4o", AUDIO | {names.USAGE_INEXACT: "usage.new", names.BILLED_USD: 3.0}, 3, "billed"),
    ],
)
def test_modalities_fees_and_tiers_have_their_rates(project, model, more, usd, source):
    (project / "checkrein.toml").write_text(OWN)
    assert priced(model, more) == (usd, source, None)


@pytest.mark.parametrize(
    ("model", "more", "usd", "reasons"),
    [
        ("gpt-4o", AUDIO, 0.0035, "no rate for input_audio, no rate for output_audio"),
        ("gpt-audio", {}, 0.0035, "no count of audio output tokens"),
        ("gemini-2.5-flash-image", {}, 0.00055, "no count of image output tokens"),
        ("gpt-4o-search-preview", {names.WEB_SEARCHES: 1}, 0.0035, "no rate for web_search"),
        ("gpt-5", tier("scale"), 0.00225, "no rate for the service tier on that date"),
        ("claude-opus-5", tier("fast+us"), 0.015, "no rate for the service tier on that date"),
        ("plain", tier("flex"), 0.0012, "no rate for the service tier on that date"),
        (
            "plain",
            {names.WEB_SEARCHES: 1, names.USAGE_INEXACT: "usage.new"},
            0.0012,
            "usage.new, no rate for web_search",
        ),
    ],
)
def test_what_a_rate_does_not_cover_is_named(project, model, more, usd, reasons):
    (project / "checkrein.toml").write_text(OWN)
    assert priced(model, more) == (usd, "inexact", reasons)


def test_a_tier_before_its_first_rate_gets_that_rate_and_is_inexact():
    assert priced("gpt-5", tier("priority"), (10_000, 1500), at("2026-09-15T12:00Z"))[:2] == (0.055, "inexact")


@pytest.mark.parametrize(
    ("operation", "wanted"),
    [("chat", ("inexact", "no count of output tokens")), ("embeddings", ("user", None))],
)
def test_only_an_embedding_may_lack_an_output_count(project, operation, wanted):
    (project / "checkrein.toml").write_text(OWN)
    assert priced("plain", {names.OPERATION: operation}, (1000, None)) == (0.001, *wanted)


@pytest.mark.both_engines
def test_every_listed_audio_image_and_search_rate_gives_the_librarys_cost():
    counts = {
        "input_audio_tokens": (names.INPUT_AUDIO_TOKENS, "input_audio_mtok", 3000),
        "cache_audio_read_tokens": (names.CACHE_AUDIO_READ_TOKENS, "cache_audio_read_mtok", 700),
        "cache_read_tokens": (names.CACHE_READ_TOKENS, "cache_audio_read_mtok", 1000),
        "output_audio_tokens": (names.OUTPUT_AUDIO_TOKENS, "output_audio_mtok", 300),
        "input_image_tokens": (names.INPUT_IMAGE_TOKENS, "input_image_mtok", 2000),
        "output_image_tokens": (names.OUTPUT_IMAGE_TOKENS, "output_image_mtok", 200),
        "web_searches": (names.WEB_SEARCHES, "web_searches_kcount", 3),
    }
    spans, wanted = [], {}
    for provider in get_snapshot().providers:
        for model in provider.models:
            price = model.prices[-1].prices if isinstance(model.prices, list) else model.prices
            usage = {name: count for name, (_, rate, count) in counts.items() if getattr(price, rate)}
            if "cache_read_tokens" in usage:
                usage.pop("input_image_tokens", None)
            if usage and price.input_mtok and provider.find_model(model.id, all_providers=[]) is model:
                more = {counts[name][0]: count for name, count in usage.items()} | {names.PROVIDER: provider.id}
                spans.append(call(1, len(spans) + 1, None, model.id, (10_000, 900), more, start=NOW))
                given = Usage(input_tokens=10_000, output_tokens=900, **usage)
                found = calc_price(given, model.id, provider_id=provider.id, genai_request_timestamp=MOMENT)
                wanted[spans[-1].span_id] = float(found.total_price)
    assert len(wanted) > 100
    keep(*spans)
    assert {row["span_id"]: row["cost_usd"] for row in select("FROM spans")} == pytest.approx(wanted)
    assert {each.span.span_id: each.cost_usd for each in load_trace(trace_id(1)).spans} == pytest.approx(wanted)


@pytest.mark.both_engines
def test_sums_of_calls_are_priced_and_marked_as_each_call_is(monkeypatch):
    monkeypatch.setattr(segments, "MIN_SUMMED_SPANS", 1)
    chance, spans = random.Random(2), []
    counts = (
        *(names.INPUT_AUDIO_TOKENS, names.CACHE_AUDIO_READ_TOKENS, names.OUTPUT_AUDIO_TOKENS, names.WEB_SEARCHES),
        *(names.INPUT_IMAGE_TOKENS, names.OUTPUT_IMAGE_TOKENS, names.CACHE_READ_TOKENS, names.FILE_SEARCHES),
    )
    for number in range(1, 1200):
        more = {name: chance.choice([0, 10, 40]) for name in counts if chance.random() < 0.25}
        more |= chance.choice([{}, {}, {}, tier("flex"), {names.USAGE_INEXACT: "a"}, {names.OPERATION: "embeddings"}])
        model = chance.choice(["gpt-realtime", "gpt-5", "gemini-2.5-flash-image", "gemini-2.5-flash-lite"])
        spans.append(call(1, number, None, model, chance.choice([(1000, 100), (1000, None)]), more, start=NOW))
    keep(*spans)
    use(Store).compact()
    wanted = {}
    for span in load_trace(trace_id(1)).spans:
        calls, usd = wanted.get((span.facts["model"], span.inexact), (0, 0))
        wanted[span.facts["model"], span.inexact] = calls + 1, usd + span.cost_usd
    found = use(Store).cost(CostQuery())
    assert found.total.cost_usd == pytest.approx(sum(usd for _, usd in wanted.values()))
    assert {(c.model, ", ".join(c.reasons)): (c.calls, pytest.approx(c.cost_usd)) for c in found.inexact} == {
        key: figures for key, figures in wanted.items() if key[1]
    }


def test_the_commands_say_how_many_calls_are_inexact_and_why():
    doubt = {names.USAGE_INEXACT: "usage.video_tokens"}
    keep(task(1), call(1, more=doubt), call(1, 3, more=doubt), task(2), call(2), call(2, 3, model="mine", more=doubt))
    said = checkrein("cost", "--what-if", "gpt-4o").stdout
    assert "Total: $0.000630 + 1 unpriced (inexact)" in said
    assert "Per task (inexact)" in said
    assert "On gpt-4o: $0.0140 (inexact)." in said
    assert "Inexact: 2 calls of gpt-4o-mini, counted as $0.000420. In doubt: usage.video_tokens." in said
    assert "Inexact: 1 call of mine, unpriced. In doubt: usage.video_tokens." in said
    report = checkrein_json("cost", "--by", "source")
    assert {group["key"]: group["inexact_calls"] for group in report["groups"]} == {
        "inexact": 2,
        "list": 0,
        "unpriced": 0,
    }
    assert report["inexact"][0]["reasons"] == ["usage.video_tokens"]
    assert "The cost of 2 calls is inexact: usage.video_tokens." in checkrein("trace", trace_id(1)).stdout
    assert select("SELECT inexact_calls FROM traces ORDER BY trace_id") == [{"inexact_calls": 2}, {"inexact_calls": 0}]
    assert (load_trace(trace_id(1)).cost_usd, load_trace(trace_id(1)).priced_usd) == (None, 0.00042)


@pytest.mark.parametrize(
    ("model", "provider", "server", "wanted"),
    [
        ("llama-3.3-70b-versatile", "groq.chat", None, "groq"),
        ("groq/llama-3.3-70b-versatile", None, None, "groq"),
        ("deepseek-chat", "deepseek.chat", None, "deepseek"),
        ("grok-4", "xai.chat", None, "x-ai"),
        ("grok-4", "x_ai", None, "x-ai"),
        ("phi-4", "azure.ai.inference", None, "azure"),
        ("gpt-4o", "azure.ai.openai", None, "azure"),
        ("models/gemini-2.5-flash", "gcp.gemini", None, "google"),
        ("publishers/google/models/gemini-2.5-flash", None, None, "google"),
        ("text-embedding-3-small", None, None, "openai"),
        ("embed-v4.0", None, None, "cohere"),
        ("databricks-gpt-oss-120b", "openai", "acme.cloud.databricks.com", "databricks"),
        ("@cf/openai/gpt-oss-120b", "openai", "api.cloudflare.com", "cloudflare"),
        ("openai/gpt-oss-120b:groq", "openai", "router.huggingface.co", "huggingface_groq"),
        ("openai/gpt-oss-120b", "openai", "router.huggingface.co", None),
        ("deepseek-r1:8b", None, None, None),
        ("deepseek-r1:8b", "openai", None, None),
        ("deepseek-r1:latest", "deepseek", None, None),
        ("ollama/deepseek-r1", "litellm", None, None),
        ("gpt-oss:20b", "openai.chat", None, None),
        ("deepseek-r1", "deepinfra", None, None),
        ("deepseek-r1-distill-qwen-7b", None, None, None),
    ],
)
def test_a_model_gets_the_price_of_whoever_served_it(model, provider, server, wanted):
    found = find_listed_model(PriceKey(model, model, provider, server))
    assert (found and found[0].id) == wanted
