"""One job done by every strategy and team: look an order up, refund it once, and say so."""

import asyncio
import json
import random
import re

from pydantic import BaseModel

from checkrein.harness import Agent, Handoff, Node, Peers, ScriptedModel, Workflow, tool
from checkrein.harness.strategies import draft, parallel, react, strategy, tell
from support.shop import call, get_order, get_policy, note

TASK, ANSWER = "Refund order 7", "Refunded."
STRATEGIES = ["react", "plan", "reflect", "vote", "tree", "graph", "mcts"]


@tool
def refund(order_id: str) -> str:
    """Refund an order."""
    note("refund")
    return "paid"


@strategy
async def second_opinion(scope, *, opinions=2):
    """A user's own."""
    views = await parallel(draft(scope.branch(read_only=True), "Give only the next step") for _ in range(opinions))
    tell(scope, f"Others think: {views}. Now finish.")
    return await react(scope)


class Uneven(ScriptedModel):
    """A model whose calls take uneven time, so that parallel calls finish in any order. `before` runs before each
    call.
    """

    before = staticmethod(lambda: None)
    _timing = random.Random(0)

    def __init__(self, script):
        super().__init__(script, name="gpt-4o-mini")

    async def complete(self, request):
        self.before()
        await asyncio.sleep(self._timing.random() / 300)
        note("model")
        return await super().complete(request)


def clerk(messages):
    """Act as a model that follows the strategy's latest instruction."""
    asked = next(message["content"] for message in reversed(messages) if message["role"] == "user")
    results = " ".join(message["content"] for message in messages if message["role"] == "tool")
    left = [step for step, sign in (("look it up", "total"), ("refund it", "paid")) if sign not in results]
    if '{"steps"' in asked:
        return json.dumps({"steps": left})
    if asked.startswith("Review"):
        passed = any("fell short" in str(message["content"]) for message in messages)
        return json.dumps({"critique": "Too curt.", "passed": passed, "lesson": "Say more."})
    if asked.startswith("Rate"):
        return json.dumps({"reason": "", "score": 9 - asked.count("idea 2"), "solved": "\n2. " in asked})
    if "Merge them" in asked:
        return "both ideas"
    if "look it up" in left:
        return call("get_order", order_id="7")
    if "Give only the next step" in asked:
        return "idea " + "".join(re.findall(r"proposal (\d)", asked))
    if asked.endswith("came of it: look it up"):
        return "It is 20."
    return call("refund", order_id="7") if left else ANSWER


def worker(name="clerk", **options):
    return Agent(name, model=Uneven(clerk), tools=[get_order, refund], **options)


def asking(name, of, tool_name, **options):
    """An agent that makes one call, and answers with its result."""

    def respond(messages):
        if messages[-1]["role"] == "tool":
            return messages[-1]["content"]
        return call(tool_name, input=TASK) if tool_name in ("clerk", "manager") else call(tool_name)

    return Agent(name, model=Uneven(respond), tools=of, **options)


class Claim(BaseModel):
    request: str
    order_id: str = "7"
    order: dict | None = None
    policy: str = ""
    reply: str = ""


def lawyer():
    return asking("lawyer", [get_policy], "get_policy")


def _workflow(**limits):
    nodes = [
        Node("order", get_order, into="order", then="settle"),
        Node("policy", lawyer(), input="request", into="policy", then="settle"),
        Node("settle", worker(), into="reply"),
    ]
    return Workflow("claims", Claim, nodes, start=["order", "policy"], answer="reply", **limits)


WAYS = {
    **{name: lambda name=name, **limits: worker(strategy=name, **limits) for name in [*STRATEGIES, "second_opinion"]},
    "supervisor": lambda **limits: asking("manager", [worker()], "clerk", **limits),
    "hierarchy": lambda **limits: asking("head", [asking("manager", [worker()], "clerk")], "manager", **limits),
    "handoff": lambda **limits: Handoff("desk", [asking("triage", [], "transfer_to_clerk"), worker()], **limits),
    "peers": lambda **limits: Peers("panel", [lawyer(), worker()], **limits),
    "workflow": _workflow,
}
