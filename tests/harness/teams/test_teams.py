"""Supervisors, handoffs and peers, and what holds for every team."""

import asyncio
from pathlib import Path

import pytest
from pydantic import BaseModel

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.core.errors import CheckreinError
from checkrein.core.targets import load_target
from checkrein.evals import evaluate
from checkrein.harness import Agent, Guard, Handoff, ModelError, Node, Peers, Prompt, ScriptedModel, Workflow, control
from checkrein.harness.shadow import ShadowLog, shadows
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.tracing.store import load_trace
from checkrein.versions import PromptRegistry
from support import shop, ways
from support.hosting import name_targets, working
from support.in_process import checkrein, checkrein_json
from support.shop import call, get_policy, happened
from support.ways import ANSWER, TASK, WAYS, Claim, asking, lawyer, worker

TEAMS = {
    "hierarchy": lambda child: asking("head", [asking("manager", [child], "clerk")], "manager"),
    "handoff": lambda child: Handoff("desk", [asking("triage", [], "transfer_to_clerk"), child]),
    "peers": lambda child: Peers("panel", [lawyer(), child], rounds=1),
    "workflow": lambda child: Workflow(
        "claims", Claim, [Node("a", child, into="reply"), Node("b", lawyer())], start=["a", "b"], answer="reply"
    ),
}


def agent(name, script, **options):
    return Agent(name, instructions=f"You are {name}.", model=ScriptedModel(script, name="gpt-4o-mini"), **options)


def heard(agent, number=-1):
    return [(message["role"], message["content"]) for message in agent.model.requests[number].messages]


def offered(agent):
    return [spec.name for spec in agent.model.requests[0].tools]


@pytest.mark.parametrize("team", TEAMS)
def test_an_approval_deep_in_a_child_suspends_and_resumes_the_whole(team):
    cashier = agent("cashier", [call("refund", order_id="7", amount=20), ANSWER], tools=[shop.refund])
    whole = TEAMS[team](agent("clerk", [call("cashier", input="Pay"), ANSWER], tools=[cashier]))
    waiting = whole.run(TASK)
    before = happened()
    assert (waiting.status, len(control.tasks())) == ("suspended", 1) and "refund 20" not in before
    control.approve(waiting.trace_id)
    done = whole.resume(waiting.trace_id)
    assert (done.status, done.output, done.trace_id) == ("completed", ANSWER, waiting.trace_id)
    assert [event for event in happened()[len(before) :] if event != "model"] == ["refund 20"]


@pytest.mark.parametrize("team", TEAMS)
def test_cancelling_a_team_cancels_its_children(team):
    async def cancel_midway():
        began, cancelled = asyncio.Event(), asyncio.Event()

        class Hanging(ScriptedModel):
            async def complete(self, request):
                began.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    cancelled.set()

        task = asyncio.create_task(TEAMS[team](Agent("clerk", model=Hanging([]), strategy="vote")).arun(TASK))
        await began.wait()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        return task.cancelled(), cancelled.is_set(), len(asyncio.all_tasks())

    assert asyncio.run(cancel_midway()) == (True, True, 1)
    assert [task.status for task in control.tasks()] == ["interrupted"]


@pytest.mark.parametrize("team", TEAMS)
def test_a_persons_stop_reaches_the_children(team):
    def respond(messages):
        control.stop(control.tasks()[0].trace_id)
        return call("refund", order_id="7")

    result = TEAMS[team](agent("clerk", respond, tools=[ways.refund])).run(TASK)
    assert (result.status, result.reason) == ("stopped", "A person stopped it.") and "refund" not in happened()


def test_a_team_is_one_trace_whose_cost_shows_by_agent():
    panel = Peers("panel", [lawyer(), WAYS["handoff"]()], rounds=1)
    result = asking("head", [Workflow("manager", Claim, [Node("ask", panel, into="reply")], answer="reply")], "manager")
    result = result.run(TASK)
    assert result.output == ANSWER and tracing.flush()
    report = checkrein_json("cost", "--by", "agent")
    calls = {str(group["key"]): group["llm_calls"] for group in report["groups"] if group["llm_calls"]}
    assert calls == {"head": 2, "lawyer": 2, "triage": 1, "clerk": 3}
    assert (report["total"]["traces"], report["total"]["cost_usd"]) == (1, pytest.approx(result.cost_usd))


@pytest.mark.slow
@pytest.mark.parametrize("team", ["handoff", "peers", "workflow"])
def test_a_team_is_evaluated_as_an_agent_is(team):
    cases = [{"input": TASK, "expected": ANSWER}]
    whole = TEAMS[team](worker(prompt=Prompt("clerk", "1.0.0", "Help.")))
    with pytest.raises(CheckreinError, match="refund"):
        evaluate(whole, cases)
    with pytest.raises(CheckreinError, match="calls no model itself"):
        evaluate(whole, cases, allow=["refund"], params={"temperature": 0})
    versions = [Prompt("clerk", "1.0.0", "Help."), Prompt("clerk", "1.1.0", "Help.", strategy="vote")]
    plain, voting = evaluate(whole, cases, allow=["refund"], prompt=versions)
    assert plain.scores["exact"].mean == voting.scores["exact"].mean == 1
    assert voting.cost.per_trial_usd > 2 * plain.cost.per_trial_usd
    other = evaluate(whole, cases, allow=["refund"], model=ScriptedModel(lambda _: "No."))
    assert other.trials[0].output == "No."


@pytest.mark.parametrize("team", ["handoff", "peers", "workflow"])
def test_a_team_ends_as_its_member_does(team):
    outage = ModelError("down")
    failed = TEAMS[team](agent("clerk", [outage], retries=0)).run(TASK)
    assert (failed.status, failed.error) == ("failed", outage)
    stopped = TEAMS[team](worker(max_steps=1)).run(TASK)
    assert (stopped.status, stopped.reason) == ("stopped", "The agent clerk stopped. It reached the limit of 1 steps.")


DESK = """
from checkrein.harness import Agent, Handoff, ScriptedModel
from support import shop, ways

def reply(messages):
    return "Done" if messages[-1]["content"] == "paid" else shop.call("refund", order_id="7", amount=20)

clerk = Agent("clerk", model=ScriptedModel(reply), tools=[shop.refund])
desk = Handoff("desk", [ways.asking("triage", [], "transfer_to_clerk"), clerk])
"""


def test_the_command_line_finds_a_team_again():
    Path("front_desk.py").write_text(DESK)
    trace_id = load_target("front_desk.py:desk").run(TASK).trace_id
    checkrein("approve", trace_id)
    assert checkrein_json("resume", trace_id)["output"] == "Done"
    assert checkrein_json("replay", trace_id, "--target", "front_desk.py:desk")["diverged_at"] is None


@pytest.mark.slow
def test_teams_are_hosted_as_agents_are(server, monkeypatch):
    name_targets(server.folder, *TEAMS)
    server.connect(monkeypatch)
    with working(**{name: make(worker()) for name, make in TEAMS.items()}):
        for name in TEAMS:
            task = server.request("/v1/tasks", {"agent": name, "input": TASK}, scope="run").json()
            ended = server.request(f"/v1/tasks/{task['id']}?wait=100", scope="run").json()
            assert (ended["status"], ended["output"]) == ("completed", ANSWER)


@pytest.mark.parametrize("team", TEAMS)
def test_another_strategy_for_a_member_runs_in_shadow(team):
    for version, strategy in (("1.0.0", "react"), ("1.1.0", "tree(depth=1)")):
        use(PromptRegistry).add(Prompt("clerk", version, "Help.", strategy=strategy))
    use(PromptRegistry).label("clerk@1.0.0", "production")
    rollout = use(Rollouts).start("clerk@1.1.0", RolloutPlan(mode="shadow", sample=1)).rollout
    TEAMS[team](worker(prompt="clerk@production")).run(TASK)
    Handoff("desk", [agent("alone", ["Hi."]), worker(prompt="clerk@production")]).run("The clerk has no part in this.")
    assert shadows.wait(120) and tracing.flush()
    (pair,) = use(ShadowLog).pairs(rollout.id)
    assert (pair.left_out, load_trace(pair.candidate.trace_id).output) == (None, ANSWER)
    assert pair.candidate.cost_usd > pair.baseline.cost_usd and happened().count("refund") == 1


class Label(BaseModel):
    kind: str


def test_a_handoff_passes_the_whole_conversation_and_the_next_turn_stays_there():
    no_output = Guard(lambda text: True, on="output")
    triage = agent("triage", [call("transfer_to_billing", note="Charged twice")], output=Label, guards=[no_output])
    billing = agent("billing", ["Refunded.", "In 3 days."], description="Charges and refunds.")
    desk, streamed = Handoff("desk", [triage, billing, agent("tech", [])]), []
    first = desk.run("I paid twice", on_text=streamed.append)
    assert first.output == "".join(streamed) == "Refunded."
    assert (offered(triage), offered(billing)) == (
        ["transfer_to_billing", "transfer_to_tech"],
        ["transfer_to_triage", "transfer_to_tech"],
    )
    assert "Charges and refunds." in triage.model.requests[0].tools[0].description
    assert heard(billing)[:2] == [("system", "You are billing."), ("user", "I paid twice")]
    assert desk.run("When?", history=first.messages).output == "In 3 days."
    assert tracing.flush()
    trace = load_trace(first.trace_id)
    assert [span.name for span in trace.tool_calls] == ["transfer_to_billing"] and not any(s.error for s in trace.spans)


def test_routes_limit_a_handoff_and_the_first_of_two_transfers_counts():
    triage = agent("triage", [call("transfer_to_c"), [call("transfer_to_b"), call("transfer_to_d")]])
    b, c, d = (agent(name, [name]) for name in "bcd")
    assert Handoff("desk", [triage, b, c, d], routes={"triage": ["b", "d"], "b": "d"}).run("Hi").output == "b"
    assert offered(b) == ["transfer_to_d"]


def test_agents_that_pass_a_task_back_and_forth_are_stopped():
    a, b = agent("a", lambda _: call("transfer_to_b")), agent("b", lambda _: call("transfer_to_a"))
    result = Handoff("desk", [a, b], max_handoffs=3).run("Hi")
    assert (result.status, result.reason) == ("stopped", "It reached the limit of 3 handoffs.")


def test_a_member_keeps_its_strategy_and_an_outvoted_transfer_is_not_made():
    stays = agent("a", [call("transfer_to_b"), "Mine.", "Mine."], strategy="vote(samples=3)")
    goes = agent("a", ["Mine.", call("transfer_to_b"), call("transfer_to_b")], strategy="vote(samples=3)")
    assert [Handoff("desk", [a, agent("b", ["Yours."])]).run("Hi").output for a in (stays, goes)] == ["Mine.", "Yours."]


def test_an_instruction_reaches_the_agent_that_holds_the_conversation():
    def transfer(messages):
        control.instruct(control.tasks()[0].trace_id, "Be brief.")
        return call("transfer_to_b")

    b = agent("b", ["Hi."])
    Handoff("desk", [agent("a", transfer), b]).run("Hi")
    assert heard(b)[-1] == ("user", "Be brief.")


def test_peers_hear_each_other_and_keep_their_own_tool_calls():
    writer = agent("writer", [call("get_policy"), "Draft 1", "Draft 2"], tools=[get_policy])
    critic = agent("critic", ["Too long", "GOOD"])
    result = Peers("desk", [writer, critic], rounds=5, until=lambda said: said == "GOOD", answer="writer").run("Write")
    assert (result.output, result.messages[-1]["content"]) == ("Draft 2", "Draft 2")
    assert heard(critic)[1:] == [
        ("user", "Write"),
        ("user", "writer: Draft 1"),
        ("assistant", "Too long"),
        ("user", "writer: Draft 2"),
    ]
    assert heard(writer)[3:] == [
        ("tool", "Refunds are allowed."),
        ("assistant", "Draft 1"),
        ("user", "critic: Too long"),
    ]


def test_peers_end_after_their_rounds_and_stop_if_they_never_agree():
    def pair():
        return [agent("a", ["a1", "a2"]), agent("b", ["b1", "b2"])]

    assert Peers("desk", pair()).run("Talk").output == "b2"
    result = Peers("desk", pair(), until=lambda said: False).run("Talk")
    assert (result.status, result.reason, result.output) == ("stopped", "It reached the limit of 2 rounds.", "b: b2")


def test_a_guard_on_a_team_sees_its_input_before_any_member():
    a, b = agent("a", ["Hi."]), agent("b", [])
    Handoff("desk", [a, b], guards=[Guard.personal_data()]).run("I am ann@example.com")
    assert "ann@" not in heard(a)[-1][1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a, b: Handoff("t", [a]), "two or more"),
        (lambda a, b: Peers("t", [a, a]), "the same name"),
        (lambda a, b: Handoff("t", [a, b], routes={"a": ["c"]}), "name c, but its agents are: a, b"),
        (lambda a, b: Peers("t", [a, b], answer="c"), "one of its agents: a, b"),
        (lambda a, b: Peers("t", [a, b], until="DONE"), "must be a function"),
        (lambda a, b: Peers("t", [a, b], rounds=0), "one or more"),
        (lambda a, b: Peers("t", [a, b], instructions="Talk."), "takes no `instructions`"),
    ],
)
def test_a_mistake_in_a_team_is_named_at_once(make, message):
    with pytest.raises(CheckreinError, match=message):
        make(agent("a", []), agent("b", []))
