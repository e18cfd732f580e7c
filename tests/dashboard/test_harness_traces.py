"""Traces in which the harness speaks too: strategies, summaries, memory and teams."""

import itertools
import re

from checkrein import tracing
from checkrein.core.messages import message_text
from checkrein.evals.scorers import JudgedAnswer
from checkrein.harness import Agent, Handoff, Peers, ScriptedModel
from checkrein.tracing.store import load_trace
from checkrein.tracing.traces import first_difference, turns
from support.judging import command
from support.pages import View
from support.remembering import Assistant
from support.windows import agent_with, is_summary


def trace_of(result):
    assert result.status == "completed" and tracing.flush()
    return load_trace(result.trace_id)


def users_words(trace):
    return [message_text(t.message) for t in turns(trace) if t.message["role"] == "user" and not t.inserted]


def speakers(page):
    return re.findall(r'class="byline"><b>(.*?)</b><span class="muted">(.*?)</span>', page.html)


def says(name, *lines, **options):
    return Agent(name, model=ScriptedModel(list(lines)), **options)


def test_a_votes_samples_are_on_branches_and_its_count_is_asked_by_the_harness():
    answers = itertools.count(1)
    model = ScriptedModel(lambda sent: '{"number": 1}' if len(sent) > 1 else f"It is {next(answers)}.")
    trace = trace_of(Agent("sums", model=model, strategy="vote(samples=2)").run("Add."))
    assert speakers(View(page="trace", id=trace.trace_id)) == [
        ("User", ""),
        ("Assistant", "on branch 1"),
        ("Assistant", "on branch 2"),
        ("Harness", "in the role of user"),
        ("Assistant", "on branch 3"),
        ("Assistant", ""),
    ]
    assert "Step 3 of 3, on branch 3" in View(page="replay", id=trace.trace_id, step="3").text
    assert "(branch 2)" in command("trace", trace.trace_id)
    assert "\nharness: Here are 2 independent" in JudgedAnswer.of(trace.output, trace).steps
    plain = trace_of(says("sums", trace.output).run("Add."))
    assert first_difference([*turns(plain)], [*turns(trace)])[1] == (None, None)


def test_a_summary_is_a_side_call_and_its_prompt_is_attributed_to_the_harness():
    agent = agent_with(lambda sent: "In short." if is_summary(sent) else "Done.", {"window": 1500, "shrink": "summary"})
    history = [{"role": role, "content": f"Earlier {n}. " * 60} for n in range(8) for role in ("user", "assistant")]
    trace = trace_of(agent.run("And now?", history=history))
    assert set(users_words(trace)) <= {"And now?", *(each["content"] for each in history)}
    (notice,) = (message_text(turn.message) for turn in turns(trace) if turn.inserted)
    assert notice.endswith("In short.") and "Summarise" not in View(page="trace", id=trace.trace_id).text
    page = View(page="replay", id=trace.trace_id, step=str(trace.model_calls[0].step))
    assert "a side call outside the conversation" in page.text
    assert [name for name, _ in speakers(page)] == ["System", "Harness", "Assistant"]
    assert "(side call)" in command("trace", trace.trace_id)


def test_memories_and_their_extraction_are_not_the_users_words(embedder):
    helper = Assistant()
    helper.run("I like tea.", notes=["Likes tea."])
    trace = trace_of(helper.run("Which tea do I like?"))
    told = [(turn.message["role"], turn.inserted) for turn in turns(trace)]
    assert told == [("system", False), ("user", True), ("user", False), ("assistant", False)]


def test_a_sub_agent_is_asked_by_its_supervisor_and_answers_before_its_result():
    boss = says("boss", ScriptedModel.call("finder", input="Find 7."), "Done.", tools=[says("finder", "In Leeds.")])
    trace = trace_of(boss.run("Where is it?"))
    page = View(page="trace", id=trace.trace_id)
    assert [name for name, _ in speakers(page)] == ["User", "Assistant", "Harness", "finder", "finder", "Assistant"]
    assert [turn.message["role"] for turn in turns(trace)][3:5] == ["assistant", "tool"]


def test_members_of_a_team_speak_under_their_names():
    peers = Peers("editors", [says("writer", "Shut."), says("critic", "Good.")], rounds=1)
    desk = Handoff("desk", [says("triage", ScriptedModel.call("transfer_to_bills")), says("bills", "Paid.")])
    expected = {peers: ["writer", "Harness", "critic"], desk: ["triage", "transfer_to_bills", "bills"]}
    for team, names in expected.items():
        page = View(page="trace", id=trace_of(team.run("Go.")).trace_id)
        assert [name for name, _ in speakers(page)] == ["User", *names]


def test_parallel_work_is_shown_in_the_same_order_whichever_is_quicker():
    async def both(scope):
        first, second = scope.branch(), scope.branch()
        await second.ask_model()
        await first.ask_model()
        return "Done."

    trace = trace_of(Agent("pair", model=ScriptedModel(lambda _: "Hm."), strategy=both).run("Go."))
    assert [turn.branch for turn in turns(trace)] == [None, "1", "2", None]
