import time
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.harness import replay, tool
from checkrein.tracing import names
from checkrein.tracing.cost import ACCEPTED, encode_saving
from checkrein.tracing.queries import CostQuery, Filter, Saving
from checkrein.tracing.store import Store
from support.in_process import checkrein, checkrein_json
from support.model_server import Raw, calls, failure
from support.spans import call, keep, span, task
from support.thrift import thrifty

pytestmark = pytest.mark.both_engines

# The model server reports 200 tokens in and 20 out for a first turn.
STRONG_USD, CHEAP_USD = (200 * 2.5 + 20 * 10) / 1e6, (200 * 0.15 + 20 * 0.6) / 1e6
ALWAYS = "routes: [{when: 'true', model: %s}]"


@pytest.fixture(autouse=True)
def _every_segment_has_its_sums(monkeypatch):
    monkeypatch.setattr("checkrein.tracing.storage.segments.MIN_SUMMED_SPANS", 1)


def report(*by, **wanted):
    assert tracing.flush()
    return use(Store).cost(CostQuery(list(by), Filter(**wanted)))


def saving(way, calls, usd, unpriced=0, rejected=0):
    return Saving(way, calls, usd and pytest.approx(usd), unpriced, rejected)


@pytest.mark.slow
@pytest.mark.one_engine
def test_the_cache_saves_what_its_answers_once_cost(backend, model_server):
    agent = thrifty("cache: 1h")
    results = [agent.run("Hi", user=user) for user in ("u1", "u1", "u1", "u2")]
    tracing.flush()
    replay(results[1].trace_id, agent)
    found = report("source", where={"purpose": ["production"]})
    assert (found.total.cost_usd, found.total.input_tokens) == (pytest.approx(2 * STRONG_USD), 400)
    assert ([group.key for group in found.groups], found.total.sources) == (["list", "cached"], ["list"])
    assert report().savings == [saving("cache", 2, 2 * STRONG_USD)]
    assert report(where={"user": ["u2"]}).savings == report(since_ns=time.time_ns()).savings == []
    assert "The cache answered 2 calls. That saved $0.001400." in checkrein("cost").stdout
    assert checkrein_json("cost")["savings"] == [vars(saving("cache", 2, 2 * STRONG_USD))]
    assert "(cached)" in checkrein("trace", results[1].trace_id).stdout


@pytest.mark.one_engine
def test_a_cached_reply_saves_the_providers_own_bill(model_server):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.25}
    model_server.script = [Raw(200, {"choices": [{"message": {"content": "Hi"}}], "usage": usage})]
    agent = thrifty("cache: 1h")
    for _ in range(3):
        agent.run("Hi")
    assert (report().total.cost_usd, report().savings) == (0.25, [saving("cache", 2, 0.5)])


@pytest.mark.slow
@pytest.mark.one_engine
def test_a_cached_tool_saves_its_price_and_one_without_is_left_out(model_server):
    @tool(effect="read", cache_seconds=600, cost=0.01)
    def search() -> str:
        return "found"

    @tool(effect="read", cache_seconds=600)
    def look() -> str:
        return "seen"

    agent = thrifty(tools=[search, look])
    model_server.script = [calls(("search", {}), ("look", {})), "ok"] * 2
    for _ in range(2):
        agent.run("Hi")
    assert report().savings == [saving("cache", 2, 0.01, unpriced=1)]
    assert "saved $0.0100, leaving out 1 unpriced call." in checkrein("cost").stdout
    Path("checkrein.toml").write_text("[tool_prices]\nlook = 1\nsearch = 2")
    assert (report().savings, report("tool").groups[0].cost_usd) == ([saving("cache", 2, 3)], 2)


@pytest.mark.parametrize(
    ("settings", "strong", "way", "once_priced"),
    [
        ("cache: 1h", "ours", "cache", 0.2),
        (ALWAYS % "gpt-4o-mini", "ours", "routing", 2 * (0.2 - CHEAP_USD)),
        (ALWAYS % "ours", "gpt-4o", "routing", 2 * (STRONG_USD - 0.2)),
        ("cascade: gpt-4o-mini", "ours", "cascade", 2 * (0.2 - CHEAP_USD)),
    ],
)
@pytest.mark.slow
@pytest.mark.one_engine
def test_a_saving_with_no_price_is_unknown_until_it_has_one(model_server, settings, strong, way, once_priced):
    agent, marked = thrifty(settings, strong=strong), 1 if way == "cache" else 2
    for _ in range(2):
        agent.run("Hi")
    assert report().savings == [saving(way, marked, None, unpriced=marked)]
    assert "What that saved is unknown" in checkrein("cost").stdout
    Path("checkrein.toml").write_text("[prices.ours]\ninput = 1000\noutput = 0")
    assert report().savings == [saving(way, marked, once_priced)]
    assert ("more." if once_priced < 0 else "saved $") in checkrein("cost").stdout


def test_a_cascade_is_charged_for_the_cheap_replies_that_it_threw_away(model_server):
    agent = thrifty("""cascade: {model: gpt-4o-mini, check: "reply == 'ok'"}""")
    model_server.script = ["ok", "ok", "no", "ok", failure(400), "ok"]
    for _ in range(4):
        agent.run("Hi")
    found = report()
    assert found.total.cost_usd == pytest.approx(3 * CHEAP_USD + 2 * STRONG_USD)
    assert found.savings == [saving("cascade", 3, 4 * STRONG_USD - found.total.cost_usd, rejected=1)]
    checkrein("compact")
    assert report("trace").savings == report(where={"model": ["gpt-4o-mini"]}).savings == found.savings


def stood_in(way, model):
    return {names.SAVING: encode_saving(way, f'["{model}",null,null,null,null]')}


@pytest.mark.slow
def test_a_check_that_arrives_after_compaction_still_counts():
    keep(task(1), call(1, tokens=(200, 20), more=stood_in("cascade", "gpt-4o") | {names.STEP: "2.9"}))
    checkrein("compact")
    assert report().savings == [saving("cascade", 1, -CHEAP_USD, rejected=1)]
    keep(span(1, 3, 1, {names.SAVING: ACCEPTED, names.STEP: "2.10"}))
    assert report().savings == [saving("cascade", 1, STRONG_USD - CHEAP_USD)]


@pytest.mark.slow
def test_a_saving_follows_the_tiers_of_a_model_that_was_never_called():
    sizes, expensive = (1000, 300_000), "claude-sonnet-4-5"
    for number, size in enumerate(sizes, 1):
        keep(task(number), call(number, tokens=(size, 10), more=stood_in("routing", expensive)))
    checkrein("compact")
    at_its_rates = use(Store).cost(CostQuery(what_if=expensive)).what_if.cost_usd
    assert at_its_rates > sum(sizes) * 3 / 1e6 + 0.5
    assert report().savings == [saving("routing", 2, at_its_rates - report().total.cost_usd)]


@pytest.mark.one_engine
def test_a_malformed_saving_value_is_ignored():
    odd = [
        "x",
        "7",
        '["cache",[1],null]',
        '["cache",null,{"input_tokens":"many"}]',
        "[[],null,null]",
        '["routing",[],1]',
    ]
    keep(task(1), *(call(1, number, more={names.SAVING: mark}) for number, mark in enumerate(odd, 2)))
    assert (report().total.llm_calls, report().savings) == (len(odd), [])
