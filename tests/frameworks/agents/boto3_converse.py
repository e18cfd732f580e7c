import boto3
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
SPECS = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in TOOLS]
client = boto3.client("bedrock-runtime", region_name="us-east-1")


@tracing.task("support")
def answer(question: str, user: str | None = None) -> str:
    instructions = harness.get_prompt("support@production").render()
    messages = [{"role": "user", "content": [{"text": question}]}]
    while True:
        reply = client.converse(
            modelId="us.anthropic.claude-sonnet-5-5",
            system=[{"text": instructions}],
            messages=messages,
            toolConfig={"tools": SPECS},
        )["output"]["message"]
        calls = [block["toolUse"] for block in reply["content"] if "toolUse" in block]
        if not calls:
            return reply["content"][-1]["text"]
        results = []
        for call in calls:
            result = TOOLS[call["name"]](**call["input"])
            results.append({"toolResult": {"toolUseId": call["toolUseId"], "content": [{"text": result}]}})
        messages += [reply, {"role": "user", "content": results}]
