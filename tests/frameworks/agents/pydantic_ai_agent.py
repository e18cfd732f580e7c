import shop
from pydantic_ai import Agent

from checkrein import harness, tracing

tracing.init(reads=["get_order"])


def get_order(order_id: str) -> str:
    """Look up an order."""
    return shop.status_of(order_id)


def refund(order_id: str) -> str:
    """Refund an order."""
    return shop.pay_back(order_id)


agent = Agent("anthropic:claude-sonnet-5-5", tools=[get_order, refund])


@tracing.task("support")
def answer(question: str, user: str | None = None) -> str:
    instructions = harness.get_prompt("support@production").render()
    return agent.run_sync(question, instructions=instructions).output
