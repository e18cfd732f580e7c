import json

import openai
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
SPECS = [{"type": "function", "name": name, "parameters": SCHEMA} for name in TOOLS]
client = openai.OpenAI()


@tracing.task("support")
def answer(question: str, user: str | None = None) -> str:
    instructions = harness.get_prompt("support@production").render()
    turn = {"input": question}
    while True:
        reply = client.responses.create(model="gpt-5.4-mini", instructions=instructions, tools=SPECS, **turn)
        calls = [item for item in reply.output if item.type == "function_call"]
        if not calls:
            return reply.output_text
        turn = {"previous_response_id": reply.id, "input": []}
        for call in calls:
            result = TOOLS[call.name](**json.loads(call.arguments))
            turn["input"].append({"type": "function_call_output", "call_id": call.call_id, "output": result})
