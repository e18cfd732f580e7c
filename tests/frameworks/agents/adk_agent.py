import shop
from google.adk import Agent
from google.adk.runners import InMemoryRunner

from checkrein import harness, tracing

tracing.init()


@harness.tool(effect="read")
def get_order(order_id: str) -> str:
    """Look up an order."""
    return shop.status_of(order_id)


@harness.tool(effect="write")
def refund(order_id: str) -> str:
    """Refund an order."""
    return shop.pay_back(order_id)


@tracing.task("support")
async def answer(question: str, user: str | None = None) -> str:
    instructions = harness.get_prompt("support@production").render()
    agent = Agent(name="support", model="gemini-3.8-flash", instruction=instructions, tools=[get_order, refund])
    events = await InMemoryRunner(agent).run_debug(question, quiet=True)
    return events[-1].content.parts[-1].text
