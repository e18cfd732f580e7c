import shop
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent

from checkrein import harness, tracing

tracing.init(reads=["get_order"])


def get_order(order_id: str) -> str:
    """Look up an order."""
    return shop.status_of(order_id)


def refund(order_id: str) -> str:
    """Refund an order."""
    return shop.pay_back(order_id)


@tracing.task("support")
def answer(question: str, user: str | None = None) -> str:
    instructions = harness.get_prompt("support@production").render()
    graph = create_react_agent(ChatOpenAI(model="gpt-5.4-mini"), [get_order, refund], prompt=instructions)
    return graph.invoke({"messages": [("user", question)]})["messages"][-1].content
