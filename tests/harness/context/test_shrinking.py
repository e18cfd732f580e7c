"""The ways to shrink a conversation."""

import dataclasses
import gzip
import itertools
import json
import random

import pytest

from checkrein import tracing
from checkrein.core.messages import ToolCall, assistant_message, tool_message
from checkrein.harness import Agent, Guard, ScriptedModel, control, pipeline, replay, tool
from support.model_server import failure
from support.outside import shared_file
from support.windows import GAP, WAYS, agent_with, assert_paired, chores, is_part, is_summary, tokens, turns


def user(text):
    return {"role": "user", "content": text}


def exchange(name, result):
    return [assistant_message(None, [ToolCall("1", name, "{}")]), tool_message("1", result)]


def filler(count):
    return [each for n in range(count) for each in exchange("look", f"Shelf {n} holds " + "dust and boxes, " * 20)]


def shown(request):
    return json.dumps(request.messages)


@tool(effect="read")
def look(shelf: int) -> str:
    """Look at a shelf."""
    return f"Shelf {shelf} holds " + "dust and boxes, " * 20


def book() -> str:
    """Book a flight."""


@tool(approval=True)
def sign() -> str:
    """Sign the list."""
    return "Shelf 125 is signed."


def stocktaker(shelves, sign_at=None):
    def respond(messages):
        if is_summary(messages):
            return f"Looked at shelves, in a record of {len(messages[-1]['content'])} characters."
        last = int(messages[-1]["content"].split()[1]) if messages[-1]["role"] == "tool" else 0
        if last + 1 == sign_at:
            return ScriptedModel.call("sign")
        return f"Saw {last} shelves." if last == shelves else ScriptedModel.call("look", shelf=last + 1)

    return respond


@pytest.fixture(scope="module")
def airline():
    with gzip.open(shared_file("runs/tau-bench/gpt-4o-airline.json.gz")) as file:
        return [run["traj"] for run in json.load(file)]


def play(conversation, way, chance):
    """Continue the real conversation from one of its user's turns, with its own replies and results."""
    system, *messages = conversation
    begin = chance.choice([place for place, each in enumerate(messages) if each["role"] == "user"][-4:])
    replies = (each for each in messages[begin:] if each["role"] == "assistant")
    results = (each["content"] for each in messages[begin:] if each["role"] == "tool")

    def respond(sent):
        if is_summary(sent) or is_part(sent):
            return sent[-1]["content"][: chance.choice([50, 400, 100_000] if is_summary(sent) else [50])]
        calls = next(replies, {}).get("tool_calls")
        return ScriptedModel.call("airline", request=calls[0]["function"]["arguments"]) if calls else "Done."

    def airline(request: str) -> str:
        return next(results, "")

    instructions = system["content"][: chance.choice([200, 2000, None])]
    reply = chance.randint(5, 25)
    needed = len(instructions) // 4 + 200 + chance.randint(500, 2500)
    context = {
        "window": needed * 100 // (100 - reply),
        "shares": {"reply": reply},
        "shrink": way,
        "pin_first": chance.randint(0, 2),
        "pin_tools": chance.choice([[], ["get_user_details"]]),
        "tool_output": chance.randint(100, 2500),
    }
    agent = agent_with(respond, context, instructions, tools=[airline], max_steps=None, durable=False)
    result = agent.run(messages[begin]["content"], history=messages[:begin])
    return agent, result, context["window"] - context["window"] * reply // 100


@pytest.mark.parametrize("every", [16, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("way", WAYS)
def test_no_request_of_a_real_conversation_passes_its_budget_or_separates_a_call_from_its_result(
    airline, embedder, way, every
):
    shrunk = 0
    for number, conversation in list(enumerate(airline))[::every]:
        agent, result, budget = play(conversation, way, random.Random(f"{way} {number} {every}"))
        assert result.status == "completed", (number, result.reason)
        for request in agent.model.requests:
            assert tokens(request) <= budget, number
            assert_paired(request.messages)
        first, *later = turns(agent)
        assert all((each.messages[0], each.tools) == (first.messages[0], first.tools) for each in later)
        shrunk += GAP in shown(turns(agent)[-1])
    assert shrunk >= len(airline) / every / 4


@pytest.mark.slow
@pytest.mark.parametrize("way", ["sliding", "tiers", "relevance"])
def test_a_task_of_500_steps_stays_in_8000_tokens_and_resumes_and_replays_exactly(way, embedder, monkeypatch):
    def make():
        context = {"window": 8000, "shrink": way}
        return agent_with(stocktaker(250, sign_at=125), context, tools=[look, sign], max_steps=600)

    def unasked(*arguments):
        raise AssertionError("a replay counted tokens")

    first, second, third, unbroken = make(), make(), make(), make()
    trace_id = first.run("Take stock.").trace_id
    control.approve(trace_id)
    result = second.resume(trace_id)
    assert (result.output, len(result.messages)) == ("Saw 250 shelves.", 502)
    requests = [*first.model.requests, *second.model.requests]
    assert 6900 < max(map(tokens, requests)) <= 7200
    monkeypatch.setattr(unbroken._tools["sign"], "options", unbroken._tools["look"].options)
    unbroken.run("Take stock.")
    assert [each.messages for each in requests] == [each.messages for each in unbroken.model.requests]

    assert tracing.flush()
    monkeypatch.setattr("checkrein.harness.models.tokens._tokenizer", unasked)
    embedded = len(embedder.requests)
    replayed = replay(trace_id, third)
    assert (replayed.output, replayed.diverged_at, replayed.live_calls) == ("Saw 250 shelves.", None, 0)
    assert (third.model.requests, len(embedder.requests)) == ([], embedded)


@pytest.mark.parametrize("way", WAYS)
def test_requests_grow_at_their_end_between_rare_shrinks_and_replay(way, embedder):
    agent = agent_with(stocktaker(40), {"window": 2000, "shrink": way}, tools=[look], max_steps=None)
    result = agent.run("Take stock.")
    sent = [each.messages for each in turns(agent)]
    broken = [now for before, now in itertools.pairwise(sent) if now[: len(before)] != before]
    assert 2 <= len(broken) <= 7
    assert all(messages[:2] == sent[0] for messages in sent)
    assert chores(result.trace_id).count("context.fit") < 30
    assert replay(result.trace_id, agent).diverged_at is None


@pytest.mark.parametrize(
    ("context", "guards"),
    [({"window": 2000, "shrink": "summary"}, []), ({}, [Guard.judge("safety")])],
    ids=["a summary", "a judge"],
)
def test_what_quotes_a_call_replays_however_the_model_spaced_it(context, guards):
    def respond(messages):
        if messages[0]["content"].startswith("You judge"):
            return '{"reason": "Harmless.", "grade": 1}'
        line = stocktaker(20)(messages)
        return line if isinstance(line, str) else dataclasses.replace(line, arguments=line.arguments.replace(":", ": "))

    agent = agent_with(respond, context, tools=[look], guards=guards)
    result = agent.run("Take stock.")
    assert any("look({" in (each.messages[-1]["content"] or "") for each in agent.model.requests)
    assert tracing.flush()
    again = replay(result.trace_id, agent)
    assert (again.diverged_at, again.output) == (None, "Saw 20 shelves.")


@pytest.mark.parametrize("instructions", ["", "Count with care. " * 100])
def test_a_fork_with_another_prompt_plays_the_recorded_decisions(project, instructions):
    prompt = "---\nname: stock\ncontext: {window: 2000, shrink: summary}\n---\n"
    (project / "old.md").write_text(prompt + "Count. " * 80)
    (project / "new.md").write_text(prompt + instructions)
    agent = Agent("stock", prompt="old.md", model=ScriptedModel(stocktaker(24)), tools=[look], max_steps=None)
    trace_id = agent.run("Take stock.").trace_id
    assert tracing.flush()
    forked = replay(trace_id, agent, fork=50, prompt="new.md")
    assert (forked.output, forked.diverged_at) == ("Saw 24 shelves.", None)
    assert 0 < forked.live_calls < 20


def test_the_next_task_of_a_chat_begins_with_the_same_messages():
    agent, history = agent_with(lambda messages: "Yes. " * 30, {"window": 2000}), []
    for number in range(80):
        history = agent.run(f"Question {number}?", history=history).messages
    sent = [each.messages for each in turns(agent)]
    assert 1 <= sum(now[: len(before)] != before for before, now in itertools.pairwise(sent)) <= 5
    assert len(history) == 160


def test_a_sliding_window_keeps_the_latest_and_what_is_pinned():
    history = [user("I am Ann."), user("I like tea."), user("NEVER call me."), *exchange("policy", "No refunds.")]
    agent = agent_with(["ok"], {"window": 1500, "pin_tools": ["policy"], "pin_texts": ["NEVER"]})
    agent.run("Go on.", history=history + filler(30))
    (request,) = turns(agent)
    assert request.messages[1:6] == [history[0], user(GAP), *history[2:]]
    assert request.messages[-3:] == [*filler(30)[-2:], user("Go on.")]
    assert "Shelf 0 " not in shown(request)


def test_a_chained_summary_takes_in_the_one_before_it_and_every_message_that_left():
    numbers = itertools.count(1)
    agent = agent_with(
        lambda sent: f"Summary {next(numbers)}." if is_summary(sent) else "ok", {"window": 1500, "shrink": "summary"}
    )
    agent.run("Go on.", history=[user("Hello."), *filler(40)])
    *summaries, last = agent.model.requests
    assert len(summaries) > 2
    assert all(each.messages[1]["content"].startswith(f"Summary {n}.") for n, each in enumerate(summaries[1:], 1))
    assert last.messages[2]["content"].split("\n\n")[1:] == [f"Summary {len(summaries)}."]
    assert all(f"Shelf {n} " in "".join(map(shown, agent.model.requests)) for n in range(40))


def test_in_tiers_three_summaries_become_one_of_the_next_tier():
    def respond(sent):
        if not is_summary(sent):
            return "ok"
        text = sent[1]["content"]
        return f"Covers {sum(map(int, text.split()[1::2]))}" if text.startswith("Covers") else "Covers 1"

    agent = agent_with(respond, {"window": 1500, "shrink": "tiers"})
    agent.run("Go on.", history=[user("Hello."), *filler(140)])
    covered = [int(each.split()[1]) for each in turns(agent)[0].messages[2]["content"].split("\n\n")[1:]]
    assert covered[:2] == [9, 3] and covered == sorted(covered, reverse=True)
    assert sum(covered) == sum("Shelf" in each.messages[1]["content"] for each in agent.model.requests[:-1])


def test_summaries_can_come_from_a_cheaper_model(model_server):
    model_server.respond = lambda request: "Cheaply put."
    agent = agent_with(["ok"], {"window": 1500, "shrink": "summary", "summary_model": "openai:small"})
    agent.run("Go on.", history=filler(20))
    assert {request["model"] for request in model_server.requests} == {"small"}
    assert "Cheaply put." in shown(turns(agent)[0])


@pytest.mark.parametrize("model", ["embedder", pytest.param("real_embedder", marks=pytest.mark.slow)])
def test_relevance_keeps_an_old_message_that_is_relevant_to_the_question(model, request):
    request.getfixturevalue(model)
    old = [user("Hello."), *exchange("look", "The wifi password is walrus."), *exchange("look", "Lunch: soup.")]
    agents = {way: agent_with(["ok"], {"window": 1500, "shrink": way}) for way in ("sliding", "relevance")}
    for agent in agents.values():
        agent.run("What is the wifi password?", history=old + filler(30))
    assert "walrus" in shown(turns(agents["relevance"])[0])
    assert "walrus" not in shown(turns(agents["sliding"])[0])


def test_importance_keeps_the_users_words_and_writes_before_reads_and_errors():
    pad = " and so on" * 30
    old = [user("Hello."), user("Aisle seat" + pad), *exchange("book", "Booked" + pad), *exchange("look", "Seen" + pad)]
    agent = agent_with(["ok"], {"window": 1500, "shrink": "importance"}, tools=[look, book])
    agent.run("Go on.", history=[*old, *filler(30), *exchange("book", "Error: full" + pad), *filler(4)])
    sent = shown(turns(agent)[0])
    assert [word in sent for word in ("Aisle seat", "Booked", "Seen", "Error: full")] == [True, True, False, False]


def test_messages_that_must_stay_are_cut_as_a_last_resort_and_arguments_stay_json():
    def write(text: str) -> str:
        return "Written. " * 150

    agent = agent_with([[ScriptedModel.call("write", text="word " * 2000)] * 3, "ok"], {"window": 1500}, tools=[write])
    assert agent.run("Write.").output == "ok"
    last = turns(agent)[-1]
    assert 1200 < tokens(last) <= 1350
    assert_paired(last.messages)
    assert "cut to fit the window" in json.loads(last.messages[2]["tool_calls"][0]["function"]["arguments"])["cut"]


def test_a_task_stops_when_its_pinned_messages_cannot_fit():
    agent = agent_with(["ok"], {"window": 1000, "pin_tools": ["look"]})
    result = agent.run("Go on.", history=filler(60))
    assert (result.status, agent.model.requests) == ("stopped", [])
    assert "Pin less" in result.reason


def test_a_conversation_that_is_rewritten_is_shrunk_again():
    async def rewriting(scope, request, ask):
        reply = await ask(request)
        if not reply.message.get("tool_calls"):
            scope.messages[:] = [user("Again."), *exchange("look", "Shelf 1"), *exchange("look", "Shelf 20")]
            await ask(dataclasses.replace(request, messages=list(scope.messages)))
        return reply

    agent = agent_with(stocktaker(20), {"window": 1500}, tools=[look])
    pipeline.TURN_MIDDLEWARE.insert(0, rewriting)
    try:
        agent.run("Take stock.")
    finally:
        pipeline.TURN_MIDDLEWARE.remove(rewriting)
    assert [GAP in shown(each) for each in turns(agent)[-2:]] == [True, False]
    assert len(turns(agent)[-1].messages) == 5


def test_relevance_falls_back_to_a_sliding_window_while_the_embedding_model_fails(embedder):
    embedder.respond = lambda request: failure(401)
    agent = agent_with(["ok"], {"window": 1500, "shrink": "relevance"})
    assert agent.run("Go on.", history=filler(30)).output == "ok"
    assert GAP in shown(turns(agent)[0]) and "Shelf 29 " in shown(turns(agent)[0])
