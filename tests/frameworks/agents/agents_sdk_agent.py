import shop
from agents import Agent, Runner, function_tool

from checkrein import harness, tracing

tracing.init(reads=["get_order"])


@function_tool
def get_order(order_id: str) -> str:
    """Look up an order."""
    return shop.status_of(order_id)


@function_tool
def refund(order_id: str) -> str:
    """Refund an order."""
    return shop.pay_back(order_id)


@tracing.task("support")
async def answer(question: str, user: str | None = None) -> str:
    instructions = harness.get_prompt("support@production").render()
    agent = Agent("support", instructions=instructions, model="gpt-5.4-mini", tools=[get_order, refund])
    return (await Runner.run(agent, question)).final_output
