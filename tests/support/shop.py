"""A small agent with parallel reads, a write that needs approval, and a model that answers from the conversation."""

import asyncio
import json
import random
from pathlib import Path

from checkrein.harness import Agent, Context, ModelError, ScriptedModel, tool

call = ScriptedModel.call
ANSWER = "Refunded 20 for order 7: paid"
_timing = random.Random(0)


def note(event):
    """Record a tool call in a file, so that the record survives a killed process."""
    with Path("happened.txt").open("a") as log:
        log.write(f"{event}\n")


def happened():
    return Path("happened.txt").read_text().splitlines() if Path("happened.txt").exists() else []


@tool(effect="read")
async def get_order(order_id: str) -> dict:
    """Look up an order."""
    await asyncio.sleep(_timing.random() / 200)
    note("get_order")
    return {"order": order_id, "total": 20}


@tool(effect="read")
def get_policy() -> str:
    """The refund policy."""
    note("get_policy")
    return "Refunds are allowed."


@tool(approval=lambda amount: amount > 10, cost=0.002)
def refund(ctx: Context, order_id: str, amount: float) -> str:
    """Refund an order."""
    note(f"refund {amount:g}")
    return "paid"


def respond(messages):
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if len(results) == 2 and "outage" not in happened():
        note("outage")
        return ModelError("overloaded", retry_after=0)
    note(f"model {len(results)}")
    if not results:
        return [call("get_order", order_id="7"), call("get_policy")]
    total = json.loads(results[0])["total"]
    if len(results) == 2:
        return call("refund", order_id="7", amount=total)
    return f"Refunded {total} for order 7: {results[-1]}"


def shop(**changes):
    settings = {"model": ScriptedModel(respond, name="gpt-4o-mini"), "tools": [get_order, get_policy, refund]}
    if "prompt" not in changes:
        settings["instructions"] = "Help the customer."
    return Agent("shop", **settings | changes)


agent = shop()


def completed_task(agent=agent, **arguments):
    """Run a refund to its end. The steps are: 1 model, 2 and 3 reads, 4 model (retried), 5 approval, 6 refund, 7
    model.
    """
    from checkrein import tracing
    from checkrein.harness import control

    waiting = agent.run("Refund order 7", **arguments)
    control.approve(waiting.trace_id)
    done = agent.resume(waiting.trace_id)
    assert tracing.flush()
    return done
