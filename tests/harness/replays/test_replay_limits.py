"""Replays under limits that differ from the recorded ones."""

import asyncio
import random

import pytest

from checkrein import tracing
from checkrein.harness import Agent, Budget, Peers, ScriptedModel, replay, tool

call = ScriptedModel.call


@tool(effect="read")
def look(page: int) -> str:
    return f"page {page}"


def reader(is_stuck=False, **limits):
    """Reads four pages in nine steps, or else one page for ever."""

    def reply(sent):
        return call("look", page=0) if is_stuck else call("look", page=len(sent)) if len(sent) < 9 else "Read."

    return Agent("reader", model=ScriptedModel(reply, name="gpt-4o"), tools=[look], **limits)


def boss(**limits):
    model = ScriptedModel(lambda sent: call("reader", input="Read") if len(sent) == 1 else "Done.")
    return Agent("boss", model=model, tools=[reader(**limits)])


def panel(**limits):
    return Peers("panel", [Agent(name, model=ScriptedModel(lambda _: "Well.")) for name in "ab"], **limits)


def recorded(agent):
    result = agent.run("Go")
    tracing.flush()
    return result


@pytest.mark.parametrize(
    ("make", "was", "now", "step"),
    [
        (reader, {"max_steps": 4}, {"max_steps": 5}, 5),
        (reader, {"max_steps": 4}, {"max_steps": 3}, 4),
        (reader, {"max_tokens": 1}, {}, 2),
        (reader, {"max_usd": 1e-9}, {"max_usd": 5}, 2),
        (reader, {"is_stuck": True}, {"is_stuck": True, "max_steps": 7}, 8),
        (boss, {"max_steps": 2}, {"max_steps": 20}, 5),
        (panel, {}, {"max_steps": 2}, 4),
        (panel, {"rounds": 1, "until": str.isdigit}, {"rounds": 2, "until": str.isdigit}, 5),
    ],
)
def test_a_limit_that_ends_the_task_elsewhere_diverges(make, was, now, step):
    source = recorded(make(**was))
    same = replay(source.trace_id, make(**was))
    assert (same.diverged_at, same.status, same.reason) == (None, source.status, source.reason)
    assert replay(source.trace_id, make(**now)).diverged_at == step


def racers(seed, **limits):
    """Three readers at once, who finish their steps in any order."""
    timing = random.Random(seed)

    @tool(effect="read", name="look")
    async def dawdle(page: int) -> str:
        await asyncio.sleep(timing.random() / 200)
        return f"page {page}"

    clerk = Agent("reader", model=reader().model, tools=[dawdle])
    model = ScriptedModel(lambda sent: [call("reader", input=each) for each in "abc"] if len(sent) == 1 else "Done.")
    return Agent("boss", model=model, tools=[clerk], **limits)


@pytest.mark.parametrize("seed", [4, 9, 14, 23])
def test_a_race_for_the_same_limit_is_no_difference(seed):
    limit = [{"max_steps": 6 + seed % 20}, {"max_tokens": 250 + 20 * (seed % 30)}][seed % 2]
    source = recorded(racers(seed, **limit))
    same = replay(source.trace_id, racers(seed, **limit))
    assert (same.diverged_at, same.status) == (None, "stopped")
    assert replay(source.trace_id, racers(seed)).diverged_at is not None


def test_the_difference_names_the_limit():
    (difference,) = replay(recorded(reader(max_steps=4)).trace_id, lambda input: reader().run(input)).differences
    assert difference.lines() == ["-It reached the limit of 4 steps.", "+It continues."]
    assert difference.heading == "A limit stopped the recorded run before step 5, but the new run continues"


def test_a_limit_that_changes_nothing_or_that_no_replay_has_is_no_difference():
    assert replay(recorded(reader()).trace_id, reader(max_steps=9, max_usd=5)).diverged_at is None
    source = recorded(reader(user_budget=Budget(steps=3)))
    done = replay(source.trace_id, reader())
    assert (source.status, done.diverged_at) == ("stopped", None) and "recording ends here" in done.reason


def test_redacted_limits_are_not_compared(project):
    (project / "checkrein.toml").write_text("[privacy.patterns]\naccount = '[0-9]{7}'")
    source = recorded(reader(max_steps=4, max_tokens=1_000_000))
    assert replay(source.trace_id, reader(max_steps=4)).diverged_at is None


def test_a_fork_continues_under_a_raised_limit():
    assert replay(recorded(reader(max_steps=4)).trace_id, reader(), fork=5).output == "Read."
