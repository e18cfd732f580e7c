"""The agent that the manual's reader has."""

from checkrein.harness import Agent, tool


@tool(effect="read")
def get_order(order_id: str) -> dict:
    """Look up an order."""
    return {"status": "shipped"}


@tool(effect="read", approval=True)
def refund(order_id: str, amount: float = 20) -> str:
    """Say what a refund of an order would be."""
    return f"{amount:g} dollars."


agent = Agent("support", prompt="support@production", tools=[get_order, refund])
