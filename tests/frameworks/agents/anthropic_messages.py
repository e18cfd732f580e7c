import anthropic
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
SPECS = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
client = anthropic.Anthropic()


@tracing.task("support")
def answer(question: str, user: str | None = None) -> str:
    instructions = harness.get_prompt("support@production").render()
    messages = [{"role": "user", "content": question}]
    while True:
        with client.messages.stream(
            model="claude-sonnet-5-5", max_tokens=2000, system=instructions, messages=messages, tools=SPECS
        ) as stream:
            reply = stream.get_final_message()
        if reply.stop_reason != "tool_use":
            return reply.content[-1].text
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": TOOLS[block.name](**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
