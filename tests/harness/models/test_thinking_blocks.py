"""A task continues when something before one of Claude's thinking blocks has changed."""

import itertools

import pytest

from checkrein import tracing
from checkrein.harness import Agent, Handoff, Prompt, control, replay, tool
from support.model_server import calls, failure
from support.providers import claude, claude_says, gpt
from support.strict_claude import STALE, StrictClaude, thoughts_in


@tool(effect="read")
def page(number: int) -> str:
    return f"Page {number}. " + "word " * 150


@tool(approval=True)
def publish() -> str:
    return "Published."


@pytest.fixture
def strict(model_server):
    """Starts a strict Claude that gives these replies to the requests that offer tools, and a summary to others."""

    def start(*script):
        replies = itertools.chain(script, itertools.repeat("Done."))
        model_server.respond = StrictClaude(lambda request: next(replies) if "tools" in request else "A summary.")
        return model_server.respond

    return start


def reader(server, **front):
    return Agent(
        "reader", prompt=Prompt("reader", "1.0.0", "Read.", **front), model=claude(server), tools=[page, publish]
    )


def pages(numbers):
    return [("page", {"number": number}) for number in numbers]


def test_thinking_goes_back_while_nothing_changes(model_server, strict):
    provider = strict(*pages(range(3)))
    assert reader(model_server).run("Read").output == "Done."
    assert (provider.refused, len(thoughts_in(provider.answered[-1]["messages"]))) == ([], 3)


@pytest.mark.parametrize("shrink", ["sliding", "summary"])
def test_a_task_shrinks_resumes_and_replays(model_server, strict, shrink):
    provider = strict(*pages(range(14)), ("publish", {}), *pages(range(14, 20)))
    agent = reader(model_server, context={"window": 3000, "shrink": shrink})
    waiting = agent.run("Read")
    assert waiting.status == "suspended"
    control.approve(waiting.trace_id)
    result = agent.resume(waiting.trace_id)
    assert result.output == "Done."

    turns = [request["messages"] for request in provider.answered if "tools" in request]
    changes = [after for before, after in itertools.pairwise(turns) if after[: len(before)] != before]
    assert 0 < len(changes) == len(provider.refused) < 5  # one refusal for each shrink, and none for a later turn
    assert max(len(thoughts_in(messages)) for messages in turns[turns.index(changes[0]) :]) > 1
    assert tracing.flush()
    replayed = replay(result.trace_id, agent)
    assert (replayed.diverged_at, replayed.live_calls, replayed.output) == (None, 0, "Done.")


def test_a_handoff_and_the_next_task_of_its_conversation(model_server, strict):
    provider = strict(("transfer_to_reader", {}), *pages(range(2)))
    desk = Handoff("desk", [Agent("triage", instructions="Route.", model=claude(model_server)), reader(model_server)])
    first = desk.run("Read")
    second = desk.run("Thanks", history=first.messages)
    assert (first.output, second.output, len(provider.refused)) == ("Done.", "Done.", 1)
    assert len(thoughts_in(provider.answered[-1]["messages"])) == 3


@pytest.mark.parametrize("change", [{"instruction": "Be quick."}, {"result": "Blank."}, {}])
def test_a_fork(model_server, strict, change):
    strict(*pages(range(2)), "Done.", ("page", {"number": 7}), ("page", {"number": 8}), "Forked.")
    agent = reader(model_server)
    source = agent.run("Read")
    assert tracing.flush()
    assert replay(source.trace_id, agent, fork=2 if "result" in change else 3, **change).output == "Forked."


def test_a_strategys_branch_with_other_tools(model_server):
    review = '{"critique": "", "passed": true, "lesson": ""}'
    model_server.respond = StrictClaude(lambda request: "Done." if "tools" in request else review)
    assert reader(model_server, strategy="reflect").run("Read").status == "completed"


def test_a_conversation_that_continues_under_another_prompt(model_server, strict):
    strict(*pages([1]))
    history = reader(model_server).run("Read").messages
    other = Agent("other", instructions="Be brief.", model=claude(model_server), tools=[page])
    assert other.run("More", history=history).output == "Done."


def test_claude_behind_a_chat_server(model_server):
    thought = {"reasoning_details": [{"type": "reasoning.text", "text": "Hmm.", "signature": "signed"}]}
    asks = [calls(("page", {"number": number})) | thought for number in range(2)]
    model_server.script = [asks[0], failure(400, STALE.format(1)), asks[1], "Done."]
    assert Agent("reader", model=gpt(model_server), tools=[page]).run("Read").output == "Done."
    said = [message for message in model_server.requests[-1]["messages"] if message["role"] == "assistant"]
    assert [message.keys() - {"role", "content", "tool_calls"} for message in said] == [set(), {"reasoning_details"}]


def test_a_provider_that_keeps_refusing_fails_the_task(model_server):
    thought = {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}
    model_server.script = [claude_says(thought, "Hi.")]
    model_server.respond = lambda request: failure(400, STALE.format(1))
    agent = reader(model_server)
    result = agent.run("More", history=agent.run("Hi").messages)
    assert (result.status, result.error.is_outage, len(model_server.requests)) == ("failed", False, 3)
