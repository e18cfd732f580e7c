"""A run whose calls have an inexact cost says so, and no cost gate passes by it."""

from pathlib import Path

import pytest

from checkrein.core.errors import CheckreinError
from checkrein.evals import compare, evaluate
from checkrein.harness import Agent, OpenAIModel
from support.in_process import checkrein

CASES = [{"input": f"Question {number}", "expected": "yes"} for number in range(12)]
PRICE = "[prices.own]\ninput = 1\noutput = 1\n"


@pytest.fixture
def agent(model_server):
    """It calls in a tier for which the price has no rate."""
    Path("checkrein.toml").write_text(PRICE)
    model_server.respond = lambda request: "yes"
    model = OpenAIModel("own", base_url=model_server.url, params={"service_tier": "flex"})
    return Agent("quick", instructions="Be brief.", model=model)


def test_a_cost_gate_decides_only_once_the_missing_rate_is_given(agent):
    for name in ("old", "new"):
        run = evaluate(agent, CASES, scorers=["exact", "max_cost=1"], name=name)
    assert run.cost.notes == ["inexact"]
    assert {trial.score("max_cost") for trial in run.trials} == {None}
    assert "inexact" in checkrein("compare", "old", "new").stdout
    limit = compare("old", "new").gate(max_cost_ratio=2).checks[-1]
    assert (limit.outcome, limit.summary) == ("undecided", "the cost of 12 of the 12 trials of old is inexact")
    Path("checkrein.toml").write_text(PRICE + "tiers.flex = { input = 0.5, output = 0.5 }")
    assert compare("old", "new").gate(max_cost_ratio=2).checks[-1].outcome == "pass"


def test_a_spending_cap_counts_the_nearest_figure_of_doubtful_usage(agent, model_server):
    Path("checkrein.toml").write_text(PRICE + "tiers.flex = { input = 0, output = 1000000 }")  # a dollar per trial
    model_server.usage = lambda request: {"prompt_tokens": 10, "completion_tokens": 1, "new_tokens": 5}
    run = evaluate(agent, CASES, max_cost=3.5)
    assert (run.cost.total_usd, run.cost.notes) == (3, ["inexact"])


def test_a_spending_cap_cannot_be_enforced_with_a_missing_rate(agent):
    with pytest.raises(CheckreinError, match="inexact: no rate for the service tier"):
        evaluate(agent, CASES, max_cost=1)
