import json

import litellm
import shop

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


TOOLS = {"get_order": get_order, "refund": refund}
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
SPECS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]


@tracing.task("support")
def answer(question: str, user: str | None = None) -> str:
    instructions = harness.get_prompt("support@production").render()
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": question}]
    while True:
        reply = litellm.completion("anthropic/claude-sonnet-5-5", messages, tools=SPECS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
