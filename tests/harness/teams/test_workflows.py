"""The workflow graph."""

import asyncio
import datetime
import re

import pytest
from pydantic import BaseModel

from checkrein import tracing
from checkrein.core.errors import CheckreinError
from checkrein.harness import Agent, Approval, Context, Node, ScriptedModel, Workflow, control, replay, tool
from support.shop import happened, note


class State(BaseModel):
    text: str
    amount: float = 0
    count: int = 0
    day: datetime.date | None = None
    reply: str = ""


def step(name, gives=None, **options):
    return Node(name, tool(effect="read", name=name)(lambda: note(name) or gives), **options)


@tool(effect="read")
def count_up(count: int) -> int:
    note("count")
    return count + 1


@tool
def pay(ctx: Context, amount: float) -> str:
    note(f"pay {amount:g} to {ctx.user}")
    return "007"


def flow(*nodes, **options):
    return Workflow("flow", State, nodes, **options)


def test_agents_and_tools_fill_a_typed_state():
    class Read(BaseModel):
        amount: float
        day: datetime.date

    model = ScriptedModel(['{"amount": 20, "day": "2026-03-01"}'])
    reader = Node("read", Agent("reader", model=model, output=Read), input=lambda s: s.text.upper(), then="pay")
    result = flow(reader, Node("pay", pay, into="reply")).run("owed", user="ann")
    assert result.output == State(text="owed", amount=20, day=datetime.date(2026, 3, 1), reply="007")
    assert (model.requests[0].messages[-1]["content"], happened()) == ("OWED", ["pay 20 to ann"])


@pytest.mark.parametrize(("amount", "way"), [(500, ["large", "audit"]), (50, ["medium"]), (5, [])])
def test_the_first_true_condition_chooses_the_next_node(amount, way):
    choices = {("large", "audit"): lambda s: s.amount > 100, "medium": lambda s: s.amount > 10}
    sorting = flow(step("sort", then=choices), step("large"), step("audit"), step("medium"))
    assert sorting.run({"text": "", "amount": amount}).status == "completed"
    assert sorted(happened()[1:]) == sorted(way)


def test_a_cycle_repeats_until_its_condition_or_its_limit():
    again = {"count": lambda s: s.count < s.amount, "done": True}
    counting = flow(Node("count", count_up, into="count", then=again, max_visits=4), step("done"), answer="count")
    assert counting.run({"text": "", "amount": 4}).output == 4
    result = counting.run({"text": "", "amount": 5})
    assert (result.status, result.reason) == ("stopped", "It reached the limit of 4 visits to count.")
    assert happened() == [*["count"] * 4, "done", *["count"] * 4]


def test_branches_run_at_the_same_time():
    meeting = asyncio.Barrier(2)

    @tool(effect="read")
    async def meet() -> int:
        await meeting.wait()
        return 3

    both = flow(Node("a", meet, into="count"), Node("b", meet, into="amount"), start=["a", "b"], max_seconds=120)
    assert both.run("Go").output == State(text="Go", count=3, amount=3)


def test_a_join_waits_for_its_longer_branch_even_within_cycles():
    result = flow(
        step("fork", then=["short", "count"], max_visits=2),
        step("short", then="join"),
        Node("count", count_up, into="count", then={"back": lambda s: s.count % 2, "join": True}, max_visits=4),
        step("back", then="count"),
        step("join", then={"fork": lambda s: s.count < 4}),
    ).run("Go")
    assert result.status == "completed"
    assert [event for event in happened() if event != "short"] == ["fork", "count", "back", "count", "join"] * 2


def paying(**options):
    return flow(
        Approval("sign_off", show=["text", "amount"], then="pay", **options),
        Node("pay", pay, into="reply"),
        *([step("decline", "Sorry.", into="reply")] if options else []),
    )


def test_an_approval_node_waits_and_a_person_may_change_what_it_shows():
    waiting = paying().run({"text": "Lunch.\nFor two.", "amount": 20}, user="ann")
    (question,) = control.tasks()[0].waiting
    assert (waiting.status, question.tool, happened()) == ("suspended", "sign_off", [])
    assert question.arguments == '{"text":"Lunch.\\nFor two.","amount":20.0}'
    with pytest.raises(CheckreinError, match="'lots' is not of type 'number'"):
        control.approve(waiting.trace_id, arguments={"amount": "lots"})
    control.approve(waiting.trace_id, arguments={"amount": 15.5})
    done = paying().resume(waiting.trace_id)
    assert (done.output.text, happened()) == ("Lunch.\nFor two.", ["pay 15.5 to ann"])
    assert tracing.flush()
    again = replay(done.trace_id, paying())
    assert (again.output, again.diverged_at, again.live_calls) == (done.output, None, 0)


def test_an_approval_holds_only_for_what_the_person_saw():
    class Dearer(State):
        amount: float = 900

    def make(state):
        return Workflow("w", state, [Approval("sign_off", show="amount", then="pay"), Node("pay", pay, into="reply")])

    waiting = make(State).run("Lunch")
    control.approve(waiting.trace_id)
    with pytest.raises(CheckreinError, match="step 1 differs from its first run in its arguments"):
        make(Dearer).resume(waiting.trace_id)
    assert happened() == []


def test_a_rejection_goes_to_otherwise_or_fails_the_task():
    def rejected(workflow):
        waiting = workflow.run("Lunch")
        control.reject(waiting.trace_id, "Too dear.")
        return workflow.resume(waiting.trace_id)

    assert rejected(paying(otherwise="decline")).output.reply == "Sorry."
    failed = rejected(paying())
    assert failed.status == "failed" and "sign_off" in failed.reason and "Too dear." in failed.reason
    assert happened() == ["decline"]


def test_an_approval_that_nobody_answers_in_time_is_rejected():
    hasty = paying(otherwise="decline", seconds=0)
    assert hasty.resume(hasty.run("Lunch").trace_id).output.reply == "Sorry."


@pytest.mark.parametrize(
    ("nodes", "given", "reason"),
    [
        ([step("a")], {"amount": 1}, "The input does not fit State: text: Field required"),
        ([step("a")], {"text": "", "amout": 1}, "The input has amout, which is no field of State"),
        ([step("a", "many", into="count")], "Go", "The result of a does not fit State: count:"),
        ([step("a", {"cuont": 1})], "Go", "The result of a has cuont"),
        ([Node("a", tool(name="a")(lambda: 1 / 0))], "Go", "The node a failed: ZeroDivisionError"),
        ([step("f", then=["a", "b"]), step("a", {"count": 1}), step("b", {"count": 2})], "Go", "both set count"),
    ],
)
def test_what_does_not_fit_the_state_fails_the_task(nodes, given, reason):
    result = flow(*nodes).run(given)
    assert result.status == "failed" and reason in result.reason


@pytest.mark.parametrize("text", ["007", "[1]", "null", '"quoted"'])
def test_text_stays_text(text):
    assert flow(step("a"), answer="text").run(text).output == text


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([], "one or more Nodes"),
        ([step("a"), step("a")], "two nodes with the same name"),
        ([step("a", then="c"), step("b")], "goes from a to 'c', which is not one of its nodes: a, b"),
        ([step("a"), step("b")], "never reaches the node b"),
        ([step("a", then="b"), step("b", otherwise="a")], "cycle with no limit"),
        ([step("a", into="cuont")], "the `into` of a is cuont, which is no field"),
        ([Node("a", tool(name="a")(lambda total: 1))], "a parameter of a is total"),
        ([Approval("a", show="total")], "a parameter of a is total"),
        ([step("a", input="text")], "Leave its `input` out"),
    ],
)
def test_a_mistake_in_the_graph_is_named_at_once(nodes, message):
    with pytest.raises(CheckreinError, match=re.escape(message)):
        flow(*nodes)
