import shop
from crewai import Agent, Crew, Task
from crewai.tools import tool

from checkrein import harness, tracing

tracing.init()


@tool
@harness.tool(effect="read")
def get_order(order_id: str) -> str:
    """Look up an order."""
    return shop.status_of(order_id)


@tool
@harness.tool(effect="write")
def refund(order_id: str) -> str:
    """Refund an order."""
    return shop.pay_back(order_id)


@tracing.task("support")
def answer(question: str, user: str | None = None) -> str:
    instructions = harness.get_prompt("support@production").render()
    agent = Agent(role="Support", goal="Help.", backstory=instructions, llm="gpt-5.4-mini", tools=[get_order, refund])
    task = Task(description=question, expected_output="A short answer.", agent=agent)
    return Crew(agents=[agent], tasks=[task]).kickoff().raw
