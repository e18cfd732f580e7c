import asyncio
import random
import subprocess
import sys
from pathlib import Path

import pytest

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, ModelError, ScriptedModel, control, replay, tool
from checkrein.harness.replays import diff_traces, step_action, step_outcome
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.store import SpanWriter, Store, load_trace
from checkrein.versions import Prompt, PromptRegistry
from support import shop
from support.commands import checkrein, checkrein_json
from support.shop import ANSWER, agent, call, completed_task, happened
from support.spans import keep, total


@pytest.fixture
def recorded():
    trace_id = completed_task().trace_id
    Path("happened.txt").write_text("outage\n")
    return trace_id


def ran():
    return happened()[1:]


def steps_of(trace):
    return [(step.step, step_action(step), step_outcome(step)) for step in trace.steps]


def run(agent, *arguments, **named):
    result = agent.run(*arguments, **named)
    tracing.flush()
    return result


@pytest.mark.both_engines
def test_a_replay_is_the_same_task_at_no_cost(recorded):
    spent = total()
    done = replay(recorded[:8], agent)
    assert (done.diverged_at, done.live_calls, done.output, ran()) == (None, 0, ANSWER, [])
    source, copy = load_trace(recorded), load_trace(done.trace_id)
    assert [step[:2] for step in steps_of(copy)] == [step[:2] for step in steps_of(source)]
    assert (copy.cost_usd, copy.top.facts["purpose"], copy.top.span.links[0]["trace_id"]) == (0, "replay", recorded)
    assert (total().cost_usd, total().input_tokens) == (pytest.approx(spent.cost_usd), spent.input_tokens)
    assert total().sources == spent.sources


def test_a_replay_needs_no_key_and_uses_the_recorded_version_history_and_variables(model_server, monkeypatch):
    registry = use(PromptRegistry)
    for version in ("1.0.0", "2.0.0"):
        registry.add(Prompt("hello", version, f"Version {version} at {{{{ shop }}}}.", "openai:gpt-4o-mini"))
    registry.label("hello@1.0.0", "production")
    greeter = Agent("greeter", prompt="hello@production", deps=lambda: 1 / 0)
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    first = run(greeter, {"topic": "hats"}, history=history, variables={"shop": "Acme"})
    registry.label("hello@2.0.0", "production")
    monkeypatch.delenv("OPENAI_API_KEY")

    assert replay(first.trace_id, greeter).diverged_at is None
    (difference,) = replay(first.trace_id, greeter, prompt="hello@2.0.0").differences
    assert difference.lines() == ["-Version 1.0.0 at Acme.", "+Version 2.0.0 at Acme."]
    assert len(model_server.requests) == 1


def team(clerk_instructions="Look it up.", description="Reads a page.", timing=random.Random(0)):  # noqa: B008
    """Two clerks at once, whose steps finish in any order."""

    async def read(page: str) -> str:
        await asyncio.sleep(timing.random() / 100)
        return f"text of {page}"

    read.__doc__ = description
    lookup = ScriptedModel(
        lambda sent: call("read", page=sent[-1]["content"]) if len(sent) == 2 else sent[-1]["content"]
    )
    clerk = Agent("clerk", instructions=clerk_instructions, model=lookup, tools=[tool(effect="read")(read)])
    ask = [call("clerk", input="a"), call("clerk", input="b")]
    lead = ScriptedModel(lambda sent: ask if len(sent) == 1 else " & ".join(m["content"] for m in sent[-2:]))
    return Agent("lead", model=lead, tools=[clerk])


def test_timing_never_changes_a_replay():
    traces = [load_trace(run(team(timing=random.Random(seed)), "Go").trace_id) for seed in range(6)]
    orders = {tuple(s.step for s in sorted(trace.steps, key=lambda s: s.span.end_ns)) for trace in traces}
    assert len(orders) > 1
    for trace in traces:
        done = replay(trace, team())
        assert (done.diverged_at, done.live_calls, steps_of(done.trace)) == (None, 0, steps_of(traces[0]))


@pytest.mark.parametrize(
    ("change", "what"),
    [({"clerk_instructions": "Guess."}, "the system prompt"), ({"description": "Burns a page."}, "of the tool read")],
)
def test_a_change_shows_at_the_first_step_that_it_touches(change, what):
    source = run(team(), "Go")
    strict, lenient = (replay(source.trace_id, team(**change), lenient=each) for each in (False, True))
    assert (strict.diverged_at, strict.status) == (3, "stopped") and what in strict.differences[0].what
    assert (lenient.diverged_at, lenient.output, lenient.live_calls) == (3, source.output, 0)


def test_asking_for_less_or_more_than_the_recording_diverges(recorded):
    shorter = replay(recorded, shop.shop(max_steps=3))
    assert (shorter.diverged_at, shorter.differences[0].heading) == (4, "Step 4 is missing from the new run")
    source = run(Agent("a", model=ScriptedModel(["not JSON"])), "Go")
    from pydantic import create_model

    longer = replay(source.trace_id, Agent("a", model=ScriptedModel([]), output=create_model("X")))
    assert (longer.diverged_at, longer.differences[0].heading) == (2, "Step 2 exists only in the new run")


def test_a_failure_a_limit_and_a_persons_instruction_replay_as_recorded():
    failing = shop.shop(model=ScriptedModel([call("get_policy"), ModelError("no credit", "quota")]))
    limited = shop.shop(max_usd=0.00001)
    for each in (failing, limited):
        source = run(each, "Go")
        done = replay(source.trace_id, each)
        assert (done.diverged_at, done.status, done.reason) == (None, source.status, source.reason)
    trace_id = agent.run("Refund order 7").trace_id
    assert "recording ends here" in replay(trace_id, agent).reason
    control.instruct(trace_id, "Be kind.")
    control.approve(trace_id, arguments={"order_id": "7", "amount": 15})
    source = agent.resume(trace_id)
    done = replay(trace_id, agent)
    assert (done.diverged_at, done.output) == (None, source.output)


@pytest.mark.parametrize(("step", "live"), [(1, 5), (2, 4), (3, 3), (4, 2), (5, 1), (6, 1), (7, 1), (8, 0)])
def test_a_fork_at_any_step_pays_no_second_refund(recorded, step, live):
    done = replay(recorded, agent, fork=step)
    assert (done.output, done.diverged_at, done.live_calls, len(ran())) == (ANSWER, None, live, live)
    assert "refund 20" not in ran()
    assert (done.trace.cost_usd > 0) == (live > 0)


@pytest.mark.both_engines
def test_a_fork_with_another_result_writes_only_if_allowed(recorded):
    held = replay(recorded, agent, fork=2, result='{"total": 35}')
    assert held.blocked == ["refund"] and "not allowed" in held.output and "refund 35" not in ran()
    assert replay(recorded, agent, fork=2, result='{"total": 35}', allow=["refund"]).output.endswith("7: paid")
    assert ran().count("refund 35") == 1 and "get_order" not in ran()


def test_one_allowed_tool_needs_no_list(recorded):
    assert replay(recorded, agent, fork=2, result='{"total": 35}', allow="refund").blocked == []


def test_a_fork_with_another_prompt_model_and_instruction_can_be_saved_and_replayed():
    Path("new.md").write_text("---\nname: shop\n---\nBe generous.")
    use(PromptRegistry).add(Prompt("shop", "1.0.0", "Be strict."))
    versioned = shop.shop(prompt="shop@1.0.0")
    source, other = completed_task(versioned).trace_id, ScriptedModel(["Mended."], name="gpt-4o")
    fork = replay(source, versioned, fork=7, prompt="new.md", model=other, instruction="Apologise.")
    assert (fork.output, fork.live_calls, fork.diverged_at) == ("Mended.", 1, None)
    assert [other.requests[0].messages[place]["content"] for place in (0, -1)] == ["Be generous.", "Apologise."]
    fork.save("mended.json")
    again = replay("mended.json", versioned)
    assert (again.output, again.live_calls, again.diverged_at) == ("Mended.", 0, None)

    found = diff_traces(load_trace(source), load_trace(fork.trace_id))
    assert [pair.is_same for pair in found.pairs] == [True] * 6 + [False]
    assert [each.what for each in found.differences][:2] == ["the model", "the system prompt"]


def test_a_function_around_the_agent_replays_too(recorded):
    done = replay(recorded, lambda question: agent.run(question).output.upper())
    assert (done.diverged_at, done.output, ran()) == (None, ANSWER.upper(), [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fork": 9}, "has 7 steps"),
        ({"fork": 1, "result": "x"}, "not a tool call"),
        ({"model": "gpt-4o"}, "needs --fork"),
    ],
)
def test_a_fork_that_makes_no_sense_is_refused(recorded, options, words):
    with pytest.raises(CheckreinError, match=words):
        replay(recorded, agent, **options)


def test_a_redacted_trace_is_compared_after_redaction():
    Path("checkrein.toml").write_text('[privacy]\nredact = ["emails"]')
    source = completed_task(shop.shop(instructions="Write to help@example.com."))
    assert "help@example.com" not in str(load_trace(source.trace_id).steps[0].input_messages)
    assert replay(source.trace_id, shop.shop(instructions="Write to help@example.com.")).diverged_at is None
    assert replay(source.trace_id, shop.shop(instructions="Never write to help@example.com.")).diverged_at == 1


def test_a_trace_without_content_says_what_it_lacks(recorded):
    use(Store).prune(PruneRequest(trace_ids=[recorded], content_only=True))
    with pytest.raises(CheckreinError, match=r"lacks the task's input, the reply at step 1.*pruned"):
        replay(recorded, agent)


@pytest.mark.both_engines
def test_pruning_a_trace_takes_its_forks_and_theirs(recorded):
    fork = replay(recorded, agent, fork=7)
    copies = [fork.trace_id, replay(fork.trace_id, agent).trace_id]
    completed_task()
    assert use(Store).prune(PruneRequest(trace_ids=[recorded])).trace_ids == sorted([recorded, *copies])


def test_a_laptop_with_a_read_key_replays_and_forks(server, monkeypatch):
    server.connect(monkeypatch)
    source = completed_task().trace_id
    server.connect(monkeypatch, "read")
    fork = replay(source, agent, fork=4)
    assert load_trace(fork.trace_id).output == ANSWER
    stray = fork.trace.top.span
    stray.trace_id = source
    with pytest.raises(CheckreinError, match="not a replay's"):
        use(SpanWriter).append_replay([stray])
    with pytest.raises(CheckreinError, match="ingest"):
        keep(stray)
    assert not Path(".checkrein").exists()


@pytest.mark.slow
def test_the_commands_and_the_pytest_fixture(recorded, monkeypatch):
    target = f"{shop.__file__}:agent"
    assert "Step 6 of 7: refund" in checkrein("replay", recorded[:8]).stdout
    fork = checkrein_json("replay", recorded, "--target", target, "--fork", 2, "--result", '{"total": 3}')
    assert (fork["diverged_at"], fork["live_calls"], fork["blocked"]) == (None, 3, ["refund"])
    assert "The traces diverge at step 2" in checkrein("diff", recorded, fork["trace_id"]).stdout
    checkrein("trace", recorded, "--save", "traces/refund.json")
    Path("changed.py").write_text("from support.shop import shop\nagent = shop(instructions='Be rude.')")
    monkeypatch.setenv("PYTHONPATH", str(Path(shop.__file__).parents[1]))
    assert "+Be rude." in checkrein("replay", "traces/refund.json", "--target", "changed:agent", status=1).stdout

    Path("test_mine.py").write_text(f"""
def test_same(checkrein_replay):
    assert checkrein_replay("traces/refund.json", "support.shop:agent").output == {ANSWER!r}

def test_changed(checkrein_replay):
    checkrein_replay("traces/refund.json", "changed:agent")
""")
    monkeypatch.setenv("CHECKREIN_URL", "http://127.0.0.1:9")
    report = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True, timeout=300).stdout
    assert "1 failed, 1 passed" in report and "Step 1 differs in the system prompt" in report


def test_a_saved_trace_in_utf_16_is_refused_by_its_encoding(recorded):
    checkrein("trace", recorded, "--save", "saved.json")
    Path("saved.json").write_text(Path("saved.json").read_text(encoding="utf-8"), encoding="utf-16")
    assert "Save the file as UTF-8" in checkrein("replay", "saved.json", status=2).stderr
