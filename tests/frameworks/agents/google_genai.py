import shop
from google import genai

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


client = genai.Client()


@tracing.task("support")
def answer(question: str, user: str | None = None) -> str:
    instructions = harness.get_prompt("support@production").render()
    config = {"system_instruction": instructions, "tools": [get_order, refund]}
    return client.chats.create(model="gemini-3.8-flash", config=config).send_message(question).text
