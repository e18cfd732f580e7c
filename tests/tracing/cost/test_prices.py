import random
from datetime import UTC, datetime, timedelta

import pytest
from genai_prices import Usage, calc_price, types
from genai_prices.data_snapshot import get_snapshot

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.store import Store, load_trace
from support.spans import SECOND, call, keep, select, tool_call, total, trace_id

CLASSES = {
    "cache_read_tokens": names.CACHE_READ_TOKENS,
    "cache_write_tokens": names.CACHE_WRITE_TOKENS,
    "cache_write_1h_tokens": names.CACHE_WRITE_1H_TOKENS,
    "output_reasoning_tokens": names.REASONING_TOKENS,
}
OWN_PRICE = '[prices."gpt-4o-mini"]\ninput = 10\noutput = 20\n'


def prices_of(model):
    standard = [each.prices for each in model.prices] if isinstance(model.prices, list) else [model.prices]
    return standard + [variant.prices for variant in model.price_variants or ()]


def thresholds(model):
    rates = [rate for price in prices_of(model) for rate in vars(price).values()]
    return [tier.start for rate in rates if isinstance(rate, types.TieredPrices) for tier in rate.tiers]


def sampled_calls(draw):
    """Every model whose price depends on anything, and some of the rest, mostly at the edges of their conditions."""
    for provider in get_snapshot().providers:
        for model in provider.models:
            conditional = [*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())]
            is_named = provider.find_model(model.id, all_providers=[]) is model
            if not is_named or not all(price.input_mtok for price in prices_of(model)[:1]):
                continue
            constraints = [each.constraint for each in conditional if each.constraint]
            days = [c.start_date for c in constraints if hasattr(c, "start_date")]
            hours = [edge for c in constraints if hasattr(c, "start_time") for edge in (c.start_time, c.end_time)]
            tiers = [variant.when.get("service_tier") for variant in model.price_variants or ()]
            for _ in range(8 if conditional or thresholds(model) else draw.random() < 0.2):
                moment = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=draw.randrange(3 * 365 * 86_400))
                if days and draw.random() < 0.6:
                    moment = datetime.combine(draw.choice(days), datetime.min.time(), UTC)
                if hours and draw.random() < 0.6:
                    hour = draw.choice(hours)
                    moment = datetime.combine(moment.date(), hour, hour.tzinfo or UTC)
                sent = draw.choice([draw.randint(10, 900_000), *thresholds(model)]) + draw.randint(0, 1)
                usage = {"input_tokens": sent, "output_tokens": draw.randint(0, 9000)}
                usage["cache_read_tokens"] = draw.randint(0, sent // 2)
                usage["cache_write_tokens"] = draw.randint(0, sent // 2)
                usage["cache_write_1h_tokens"] = draw.randint(0, usage["cache_write_tokens"])
                usage["output_reasoning_tokens"] = draw.randint(0, usage["output_tokens"])
                moment -= timedelta(seconds=draw.randint(0, 1))
                yield provider.id, model.id, moment, draw.choice([None, "default", *tiers]), usage


def first_moment_with_rate(provider, model, tier, moment):
    """A call in a tier that had no rate yet is priced at the tier's first one."""
    _, found = get_snapshot().find_provider_model(model, None, provider, None)
    limits = [variant.constraint for variant in found.price_variants or () if variant.when == {"service_tier": tier}]
    if not limits or not all(limits):
        return moment
    return max(moment, datetime.combine(min(limit.start_date for limit in limits), moment.timetz()))


def test_sql_and_python_prices_equal_the_librarys():
    spans, wanted = [], {}
    for number, (provider, model, moment, tier, usage) in enumerate(sampled_calls(random.Random(3)), 1):
        more = {names.PROVIDER: provider, names.SERVICE_TIER: tier} | {CLASSES[k]: usage[k] for k in CLASSES}
        tokens = usage["input_tokens"], usage["output_tokens"]
        spans.append(call(1, number, None, model, tokens, more, start=int(moment.timestamp()) * SECOND))
        context = {"service_tier": tier} if tier else None
        moment = first_moment_with_rate(provider, model, tier, moment)
        price = calc_price(
            Usage(**usage), model, provider_id=provider, genai_request_timestamp=moment, price_context=context
        )
        wanted[spans[-1].span_id] = float(price.total_price)
    assert len(wanted) > 500
    keep(*spans)
    in_sql = {row["span_id"]: row["cost_usd"] for row in select("SELECT span_id, cost_usd FROM spans")}
    assert in_sql == pytest.approx(wanted, rel=1e-9)
    in_python = {each.span.span_id: each.cost_usd for each in load_trace(trace_id(1)).spans}
    assert in_python == pytest.approx(wanted, rel=1e-9)


def priced_both_ways():
    (row,) = select("SELECT cost_usd, cost_source FROM spans")
    (span,) = load_trace(trace_id(1)).spans
    assert (span.cost_usd, span.cost_source) == (pytest.approx(row["cost_usd"]), row["cost_source"])
    return pytest.approx(row["cost_usd"]), row["cost_source"]


@pytest.mark.parametrize(
    ("model", "more", "settings", "wanted"),
    [
        ("gpt-4o-mini", {names.BILLED_USD: 0.5, names.RECORDED_USD: 0.7}, OWN_PRICE, (0.5, "billed")),
        ("gpt-4o-mini", {names.BILLED_USD: 0}, OWN_PRICE, (0, "billed")),
        ("gpt-4o-mini", {names.RECORDED_USD: 0.7}, OWN_PRICE, (0.012, "user")),
        ("gpt-4o-mini", {names.RECORDED_USD: 0.7}, "", (0.7, "recorded")),
        ("gpt-4o-mini", {names.RECORDED_USD: 0}, "", (0.00021, "list")),
        ("home-made", {names.RECORDED_USD: 0}, "", (None, "unpriced")),
        ("llama-3.3-70b", {names.PROVIDER: "ollama"}, "", (None, "unpriced")),
        ("big[1m]-2", {}, '[prices."big[1m]*"]\ninput = 1\noutput = 0', (0.001, "user")),
        ("stand-in", {names.PROVIDER: "simulated"}, "", (0.0014, "simulated")),
    ],
)
def test_the_order_of_cost_sources(project, model, more, settings, wanted):
    (project / "checkrein.toml").write_text(settings)
    keep(call(1, model=model, more=more))
    assert priced_both_ways() == wanted


@pytest.mark.parametrize(("status", "source"), [(0, "unpriced"), (2, "failed")])
def test_a_call_without_usage_has_no_cost(status, source):
    keep(call(1, tokens=(), status_code=status))
    assert priced_both_ways() == (None, source)


def test_cached_tokens_leave_five_at_the_full_rate(project):
    rates = "input = 1e6\noutput = 0\ncache_read = 0\ncache_write = 0"
    (project / "checkrein.toml").write_text(f"[prices.mine]\n{rates}")
    cached = {names.CACHE_READ_TOKENS: 128_955, names.CACHE_WRITE_TOKENS: 1_253}
    keep(call(1, model="mine", tokens=(130_213, 9), more=cached))
    assert priced_both_ways() == (5, "user")
    assert total().input_tokens == 130_213


def test_own_prices_apply_to_old_traces_at_once(project):
    keep(call(1), tool_call(1, 3, "search"))
    use(Store).compact()
    assert total().cost_usd == 0.00021
    (project / "checkrein.toml").write_text(OWN_PRICE + "[tool_prices]\nsearch = 0.005")
    assert (total().cost_usd, total().sources) == (0.017, ["user"])
