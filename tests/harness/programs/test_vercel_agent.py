"""A real agent on Vercel's `ai` package, under node, is compared, priced and replayed."""

import json
import shutil
from pathlib import Path

import pytest

from checkrein.evals import evaluate, load_run
from checkrein.harness import replay
from checkrein.tracing.store import load_trace
from support.billing_provider import INPUT, OUTPUT
from support.commands import checkrein, checkrein_json
from support.outside import program
from support.refund_provider import RefundProvider
from support.senders import environment

pytestmark = pytest.mark.slow

ANSWER = "Your order was lost in transit, so I refunded it (receipt-7). Ada"
TOOLS = ["get_order", "refund"]
# For one call, from the providers' price lists and the usage in support/billing_provider.py.
DOLLARS = {"chat": 0.02575, "responses": 0.02575, "anthropic": 0.03015, "gemini": 0.00344}


@pytest.fixture
def provider(monkeypatch):
    program("node")
    Path("node_modules").symlink_to(environment("node") / "node_modules")
    shutil.copy(Path(__file__).with_name("agent.mjs"), ".")
    Path("old.md").write_text("Refund lost orders.")
    Path("new.md").write_text("Refund lost orders. Sign as Ada.")
    with RefundProvider() as provider:
        for name, value in (
            provider.variables | {"OPENAI_API_KEY": "test-key", "ANTHROPIC_API_KEY": "test-key"}
        ).items():
            monkeypatch.setenv(name, value)
        yield provider


def test_two_versions_are_compared_and_priced_and_a_trial_is_replayed(provider):
    target = "cmd:node agent.mjs 7 chat"
    cases = (json.dumps({"input": f"Refund order {n}.", "expected": ANSWER}) for n in range(7))
    Path("cases.jsonl").write_text("\n".join(cases))
    versions = ("--prompt", "old.md", "--prompt", "new.md", "--run", "old", "--run", "new")

    result = checkrein_json("eval", target, "--dataset", "cases.jsonl", *versions)

    assert result["verdict"] == "better"
    trials = load_run("new").trials
    assert [trial.cost_usd for trial in trials] == [pytest.approx(3 * DOLLARS["chat"])] * 7
    assert len(provider.models) == 2 * 7 * 3

    Path("ran.txt").unlink()
    connections, arguments = provider.connections, ("replay", trials[0].trace_id, "--target", target)
    assert "--allow get_order --allow refund" in " ".join(checkrein(*arguments, status=2).stderr.split())
    assert not Path("ran.txt").exists()
    replayed = checkrein_json(*arguments, "--allow", "get_order", "--allow", "refund")
    assert (replayed["diverged_at"], replayed["output"], replayed["cost_usd"]) == (None, ANSWER, 0)
    assert provider.connections == connections


@pytest.mark.parametrize(("version", "client"), [(7, "responses"), (6, "anthropic"), (5, "gemini")])
def test_each_call_counts_once_beside_the_agents_own_spans(provider, version, client):
    target = f"cmd:node agent.mjs {version} {client} traced"

    (trial,) = evaluate(target, [{"input": "Refund order 7."}], prompt="new.md").trials

    trace = load_trace(trial.trace_id)
    assert (trial.output, trial.cost_usd) == (ANSWER, pytest.approx(3 * DOLLARS[client]))
    assert (trace.tokens("input_tokens"), trace.tokens("output_tokens")) == (3 * INPUT, 3 * OUTPUT)
    assert [call.name for call in trace.tool_calls] == TOOLS
    assert [span.call for span in trace.shown_spans if span.call] == ["model", "tool", "model", "tool", "model"]

    replayed = replay(trace, target, allow=TOOLS)
    assert (replayed.diverged_at, replayed.output, replayed.trace.cost_usd) == (None, ANSWER, 0)
    assert len(provider.models) == 3

    fork = replay(trace, target, allow=TOOLS, fork=5)
    assert (fork.output, fork.trace.cost_usd, len(provider.models)) == (ANSWER, pytest.approx(DOLLARS[client]), 4)
