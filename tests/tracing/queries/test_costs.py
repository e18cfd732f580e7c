import random

import pytest

from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.tracing import names
from checkrein.tracing.queries import KEYS, CostQuery, Filter, ScoreBound
from checkrein.tracing.scores import Score
from checkrein.tracing.store import SpanWriter, Store, load_trace
from support.spans import at, call, keep, select, span, task, tool_call, total, trace_id

pytestmark = pytest.mark.both_engines


def report(**query):
    return use(Store).cost(CostQuery(**query))


def test_the_groups_of_every_key_add_up_to_the_total(project):
    (project / "checkrein.toml").write_text("[tool_prices]\nsearch = 0.5")
    labels = {names.USER: "ann", names.METADATA_PREFIX + "o'tenant": "acme", names.REQUEST_MODEL: "not-called"}
    keep(task(1, labels), call(1), tool_call(1, 3, "search"), tool_call(1, 4, "free"), task(2), call(2, model="mine"))
    for key in (*KEYS, "meta.o'tenant"):
        groups = report(by=[key]).groups
        assert sum(group.cost_usd or 0 for group in groups) == pytest.approx(0.50021), key
        assert sum(group.unpriced_calls for group in groups) == 1, key
    assert [(g.key, g.cost_usd) for g in report(by=["meta.o'tenant"]).groups] == [("acme", 0.50021), (None, None)]
    assert [group.key for group in report(by=["model"]).groups] == [None, "gpt-4o-mini", "mine"]
    assert [None, "free"] in [group.key for group in report(by=["model", "tool"]).groups]


def test_a_runs_judge_is_reported_separately():
    keep(task(1, {names.RUN: "r", names.PURPOSE: "eval"}), call(1), call(1, 3, more={names.PURPOSE: "judge"}), call(2))
    found = report(filter=Filter(run="r"), per_task=True)
    assert (found.total.cost_usd, found.per_task.mean_usd, total().llm_calls) == (0.00021, 0.00021, 3)
    assert [(group.key, group.cost_usd) for group in found.apart] == [("judge", 0.00021)]


def test_cost_per_task_and_per_success():
    for n in range(1, 6):
        keep(task(n, status_code=2 if n == 5 else 0), call(n, more={names.BILLED_USD: n * n}))
    keep(task(6), call(6), call(6, 3, model="mine"))
    use(SpanWriter).add_scores([Score("ok", value, trace_id(n)) for n, value in ((1, 1), (2, 0), (6, 1))])
    figures = report(per_task=True).per_task
    assert (figures.tasks, figures.unpriced_tasks) == (5, 1)
    assert (figures.mean_usd, figures.median_usd, figures.p95_usd, figures.per_success_usd) == (11, 9, 23.2, 55 / 4)
    assert [expensive.cost_usd for expensive in figures.dearest] == [25, 16, 9, 4, 1]
    scored = report(per_task=True, success=ScoreBound.parse("ok")).per_task
    assert (scored.decided_tasks, scored.successes, scored.per_success_usd) == (2, 1, 5)
    assert report(per_task=True, success=ScoreBound.parse("other")).per_task.per_success_usd is None


def test_what_caching_saved_and_what_was_truncated():
    keep(call(1, more={names.CACHE_READ_TOKENS: 800}), span(1, 3, 1, extras={"dropped_attributes_count": 4}))
    found = report()
    assert (found.total.cache_savings_usd, found.truncated_spans) == (pytest.approx(800 * 0.075 / 1e6), 1)


def test_a_tool_call_that_did_not_run_forms_no_group_of_models():
    rejected = tool_call(1, 3, "refund")
    rejected.attributes[names.BILLED_USD] = 0.0
    keep(call(1, model="gpt-4o"), rejected)
    assert [group.key for group in report(by=["model"]).groups] == ["gpt-4o"]
    assert "refund" in [group.key for group in report(by=["tool"]).groups]


def test_what_if_prices_the_same_tokens_and_keeps_tool_costs(project):
    (project / "checkrein.toml").write_text("[tool_prices]\nsearch = 0.5")
    keep(call(1, more={names.BILLED_USD: 7}), call(2, model="mine"), call(3, tokens=()), tool_call(3, 3, "search"))
    for name in ("gpt-4o", "openai:gpt-4o"):
        found = report(by=["trace"], what_if=name)
        assert (found.total, found.what_if.cost_usd, found.what_if.calls_without_usage) == (total(), 0.507, 1)
        assert [group.what_if_usd for group in found.groups] == [0.0035, 0.5, 0.0035]
    with pytest.raises(CheckreinError, match="has no price"):
        report(what_if="unheard-of")


def test_the_lines_for_an_unpriced_model_price_nothing_until_they_are_filled_in(project):
    keep(call(1, model='ft:"odd"\n\\ 🙂.v2'))
    (unpriced,) = report().unpriced
    settings = project / "checkrein.toml"
    settings.write_text(unpriced.price_lines, encoding="utf-8")
    assert (total().cost_usd, total().unpriced_calls) == (None, 1)
    filled = unpriced.price_lines.replace("# ", "").replace("DOLLARS_PER_MILLION_TOKENS", "2")
    settings.write_text(filled, encoding="utf-8")
    assert total().cost_usd == 0.0022


def test_pricing_sums_of_calls_gives_what_pricing_each_call_gives():
    chance = random.Random(1)
    counts = (names.CACHE_READ_TOKENS, names.CACHE_WRITE_TOKENS, names.CACHE_WRITE_1H_TOKENS, names.REASONING_TOKENS)
    moments = ("2025-06-09T23:59:59Z", "2025-06-10T00:00Z", "2025-07-01T16:29:59Z", "2025-07-01T16:30Z")
    spans = []
    for number in range(1, 1500):
        more = {name: chance.choice([10, 500, 300_000]) for name in counts if chance.random() < 0.3}
        more |= {
            name: chance.choice([0.0, 0.25]) for name in (names.BILLED_USD, names.RECORDED_USD) if chance.random() < 0.1
        }
        tokens = chance.choice([(), (None, 7), (1000, 100), (200_000, 100), (200_001, 900)])
        model = chance.choice(["claude-sonnet-4-5", "o3", "deepseek-chat", "mine"])
        fields = {"start": at(chance.choice(moments)), "status_code": chance.choice([0, 0, 2])}
        spans.append(call(number, 1, None, model, tokens, more, **fields))
    keep(*spans)
    each = "SELECT model, sum(cost_usd) AS usd, count(*) FILTER (cost_source = 'unpriced') AS n FROM spans GROUP BY 1"
    assert {
        group.key: (pytest.approx(group.cost_usd), group.unpriced_calls) for group in report(by=["model"]).groups
    } == {row["model"]: (row["usd"], row["n"]) for row in select(each)}


def test_a_call_whose_input_is_unknown_is_not_priced_as_if_it_had_none():
    keep(task(1), call(1, tokens=(-5, 100)), call(1, 3, tokens=(1000, 0)))
    found = report()
    assert (found.total.cost_usd, found.total.unpriced_calls) == (pytest.approx(0.00015), 1)
    assert found.unpriced[0].calls_without_usage == 1
    assert select("SELECT cost_usd FROM spans WHERE output_tokens = 100") == [{"cost_usd": None}]
    assert [step.cost_usd is None for step in load_trace(trace_id(1)).model_calls] == [True, False]
