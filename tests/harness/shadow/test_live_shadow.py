"""Shadows in an agent's own process: production is never touched, and the pairs say what happened."""

import asyncio
import sys
import threading
import time

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.harness import Agent, Context, ModelError, ScriptedModel, tool
from checkrein.harness.durable import TaskAdmin
from checkrein.harness.shadow import ShadowLog, live
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.rollouts.shadow import compare_shadow
from checkrein.tracing import names
from checkrein.tracing.queries import Filter
from checkrein.tracing.store import Store, load_trace
from support.commands import python
from support.server import eventually
from support.traffic import register

call = ScriptedModel.call
REFUND = call("refund", order="7")


class Shop:
    """Production looks an order up and refunds it. The candidate follows `lines`, one for each of its model calls."""

    def __init__(self, *lines, **options):
        self.ran, self.gate = [], threading.Event()

        @tool(effect="read", cost=0.25)
        def look(ctx: Context, order: str) -> str:
            self.ran.append(("look", order, ctx.deps))
            return f"order {order}"

        @tool
        def refund(order: str, amount: int = 0) -> str:
            self.ran.append(("refund", order))
            return "paid"

        @tool(effect="idempotent")
        def tag() -> None:
            self.ran.append(("tag",))

        @tool(effect="read")
        async def block() -> None:
            self.gate.wait(120)

        @tool(effect="read")
        async def sleep() -> None:
            await asyncio.sleep(120)

        @tool(effect="read")
        def leave() -> None:
            sys.exit(1)

        def respond(messages):
            script = lines if messages[0]["content"] == "New." else [call("look", order="7"), REFUND, "Done."]
            return script[sum(message["role"] == "assistant" for message in messages)]

        model, tools = ScriptedModel(respond, name="gpt-4o-mini"), [look, refund, tag, block, sleep, leave]
        self.agent = Agent("shop", prompt="support@production", model=model, tools=tools, retries=0, **options)

    def pair(self, rollout, **arguments):
        result = self.agent.run("Refund order 7", **arguments)
        assert (result.status, result.output) == ("completed", "Done.")
        (pair,) = pairs(rollout)
        assert pair.trace_id == result.trace_id
        return pair


def start(**plan):
    register()
    return use(Rollouts).start("support@1.1.0", RolloutPlan(**{"mode": "shadow", "sample": 1} | plan)).rollout


def pairs(rollout):
    assert live.shadows.wait(120) and tracing.flush()
    return use(ShadowLog).pairs(rollout.id)


def test_a_shadow_reuses_productions_results_and_is_not_counted_as_production(backend):
    rollout, shop, heard = start(), Shop([call("look", order="7"), REFUND], "Refunded."), []
    pair = shop.pair(rollout, user="u1", on_text=heard.append)
    assert (shop.ran, "".join(heard)) == ([("look", "7", None), ("refund", "7")], "Done.")
    assert (pair.left_out, pair.same_calls, pair.candidate.tools) == (None, True, ["look", "refund"])
    shadow = load_trace(pair.candidate.trace_id)
    assert (shadow.output, shadow.top.facts["purpose"], shadow.top.facts["version"]) == (
        "Refunded.",
        "shadow",
        "support@1.1.0",
    )
    assert shadow.top.span.attributes[names.SOURCE] == shadow.top.span.links[0]["trace_id"] == pair.trace_id
    assert pair.spent_usd == shadow.cost_usd == pytest.approx(pair.candidate.cost_usd - 0.25)
    assert use(Store).health(Filter(where={"purpose": ["production"]})).now.tasks == 1
    with pytest.raises(Exception, match="There is no task"):
        use(TaskAdmin).task(shadow.trace_id)
    assert "u1" not in pair.unit


@pytest.mark.parametrize(
    "lines",
    [[call("refund", order="8")], [call("refund", order="7", amount=9)], [REFUND, REFUND], [call("tag")]],
    ids=["other arguments", "a further argument", "a second time", "idempotent"],
)
def test_an_unrecorded_write_never_runs_and_is_no_failure(lines):
    rollout, shop = start(), Shop(*lines, "Refunded.")
    pair = shop.pair(rollout)
    assert shop.ran == [("look", "7", None), ("refund", "7")]
    assert (pair.left_out, pair.held_tools) == ("unrecorded_write", [lines[-1].name])
    assert use(Rollouts).check("support").latest.units == 0
    assert "asked for a write that production had not made" in str(compare_shadow(use(Rollouts).status("support")))


@pytest.mark.parametrize(
    ("factory", "given", "read"), [(None, None, [None]), (lambda: "own", "caller's", ["own"]), (None, "caller's", [])]
)
def test_an_unrecorded_read_runs_but_never_on_the_callers_deps(factory, given, read):
    rollout, shop = start(), Shop(call("look", order="8"), "Seen.", deps=factory)
    pair = shop.pair(rollout, deps=given)
    assert [event[2] for event in shop.ran if event[:2] == ("look", "8")] == read
    assert (pair.left_out, pair.same_calls) == (None if read else "needs_deps", False)


@pytest.mark.parametrize(
    ("line", "error", "left_out"),
    [
        (ValueError("broken"), "ValueError", None),
        (call("leave"), "SystemExit", None),
        (call("sleep"), "TimeoutError", None),
        (call("block"), "TimeoutError", None),
        (ModelError("down"), "unavailable", "outage"),
    ],
)
def test_a_shadow_that_crashes_or_hangs_leaves_production_as_it_was(line, error, left_out, monkeypatch):
    monkeypatch.setattr("checkrein.harness.shadow.runner.UNWIND_SECONDS", 0.5)
    rollout, shop = start(window_seconds=2 if error == "TimeoutError" else 60), Shop(line, REFUND)
    pair = shop.pair(rollout)
    shop.gate.set()
    assert (pair.candidate.status, pair.candidate.error_type, pair.left_out) == ("failed", error, left_out)
    assert shop.ran.count(("refund", "7")) == 1


def test_the_queue_is_bounded_and_what_it_drops_is_counted(monkeypatch):
    monkeypatch.setattr(live, "MAX_WAITING", 2)
    monkeypatch.setattr(live, "WORKERS", 1)
    monkeypatch.setattr(live, "shadows", live.ShadowQueue())
    rollout, shop = start(), Shop(call("block"), "Late.")
    shop.agent.run("First")
    eventually(lambda: use(ShadowLog).totals(rollout.id).running)
    assert [shop.agent.run("More").output for _ in range(5)] == ["Done."] * 5
    shop.gate.set()
    assert (len(pairs(rollout)), use(ShadowLog).totals(rollout.id).dropped) == (3, 3)


def test_the_sample_matches_the_stores_and_covers_only_its_environment(monkeypatch):
    rollout, shop = start(sample=0.5, env="eu"), Shop("Hello.")
    for env in ["eu"] * 24 + ["us"] * 8:
        monkeypatch.setenv("CHECKREIN_ENV", env)
        shop.agent.run("Hi")
    shadowed = {pair.trace_id for pair in pairs(rollout)}
    assert shadowed == set(use(Store).sample(Filter(where={"purpose": ["production"], "env": ["eu"]}), 0.5))


@pytest.mark.parametrize(("plan", "reason"), [({"max_usd": 0.4}, "its budget of $0.4"), ({"pairs": 2}, "its 2 pairs")])
def test_a_shadow_keeps_to_its_limits_with_no_controller(plan, reason):
    rollout, shop = start(**plan), Shop(call("look", order="8"), "Seen.")
    for _ in range(4):
        shop.agent.run("Hi")
        taken = pairs(rollout)
    status = use(Rollouts).check("support")
    assert (len(taken), status.rollout.state) == (2, "finished") and reason in status.reason


@pytest.mark.parametrize(("users", "state"), [(12, "rolled_back"), (2, "running")])
def test_a_failing_candidate_ends_its_shadow_and_one_user_counts_once(users, state):
    rollout, shop = start(), Shop(ValueError("broken"))
    for number in range(12):
        shop.agent.run("Hi", user=f"u{number % users}")
    assert len(pairs(rollout)) == 12
    status = use(Rollouts).check("support")
    completed = compare_shadow(status).metrics[0]
    assert (status.rollout.state, status.latest.units, completed.cases) == (state, users, users)
    assert (completed.name, completed.difference, completed.verdict == "worse") == ("completed", -1, users == 12)


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "ended"), [(0, 1), (600, 0)])
def test_an_exit_waits_a_moment_for_a_shadow_but_not_for_a_hung_one(seconds, ended):
    rollout = start()
    source = """
        import sys, time
        from checkrein.harness import Agent, ScriptedModel, tool
        from checkrein.harness.shadow import live

        @tool(effect="read")
        def wait() -> None:
            time.sleep(int(sys.argv[1]))

        def respond(messages):
            return ScriptedModel.call("wait") if messages[0]["content"] == "New." and len(messages) == 2 else "Done."

        live.EXIT_WAIT_SECONDS = 3 if int(sys.argv[1]) else 200
        print(Agent("shop", prompt="support@production", model=ScriptedModel(respond), tools=[wait]).run("Hi").output)
    """
    done = python(source, seconds)
    assert (done.stdout, done.stderr) == ("Done.\n", "")
    assert [pair.candidate.status for pair in pairs(rollout)] == ["completed"] * ended


def test_a_shadow_whose_process_died_is_lost_and_no_failure(monkeypatch):
    rollout = start()
    assert use(ShadowLog).claim(rollout.id, "a" * 32, "u") == 600
    assert use(ShadowLog).claim(rollout.id, "a" * 32, "u") is None
    assert pairs(rollout) == []
    later = time.time_ns() + 700 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    assert [pair.left_out for pair in pairs(rollout)] == ["lost"]
