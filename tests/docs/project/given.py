"""The names that examples take to be the reader's own."""

from checkrein.harness import Agent, tool

question, user_id, token = "Where is order 1042?", "u7", "Bearer none"


def my_framework(instructions, question, model, **params):
    return Agent("inner", instructions=instructions, model=model).run(question).output


def my_agent(question):
    return my_framework("Be brief.", question, "openai:gpt-6-luna")


def rate_answer(output):
    return 5


@tool(effect="read")
def get_order(order_id: str) -> dict:
    """Look up an order."""
    return {"status": "shipped"}
