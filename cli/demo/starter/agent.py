"""A support agent to start from. Put your own tools here, your prompts in prompts/ and your cases in cases.csv."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from checkrein.cli.demo import SimulatedModel
from checkrein.evals import Case
from checkrein.harness import Agent, Context, tool


def new_orders() -> dict[str, dict[str, Any]]:
    return {
        "1001": {"status": "shipped", "tracking": "TR4471"},
        "1002": {"status": "shipped", "tracking": "TR9035"},
        "1003": {"status": "delivered", "days_since_delivery": 5},
        "1004": {"status": "delivered", "days_since_delivery": 45},
    }


def fresh_orders(case: Case) -> Iterator[dict[str, dict[str, Any]]]:
    """Each trial gets orders of its own as `ctx.deps`, so that one trial's refund is not seen by the next."""
    yield new_orders()


@tool(effect="read")
def get_order(ctx: Context, order_id: str) -> dict[str, Any]:
    """Look up an order by its number."""
    return dict(ctx.deps[order_id])


@tool(effect="write")  # an evaluation runs it only with --allow refund
def refund(ctx: Context, order_id: str) -> str:
    """Pay back the whole of an order."""
    ctx.deps[order_id]["status"] = "refunded"
    return "Refunded."


agent = Agent(
    "support",
    prompt=Path(__file__).parent / "prompts" / "support-1.0.0.md",
    model=SimulatedModel(),  # remove this line and set OPENAI_API_KEY to use the model that the prompt names
    tools=[get_order, refund],
    deps=new_orders,
)

if __name__ == "__main__":
    print(agent.run("Where is order 1001?").output)
