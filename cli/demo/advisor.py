"""The advisor, which is the demo's second agent and recommends products.

This module also has the product catalogue, the advisor's simulated model, and a simulated judge of its answers.
"""

import functools
import itertools
import random
import re
from typing import Any

from ... import tracing
from ...core.jsontext import parse_or_keep, to_json
from ...core.messages import ToolCall, assistant_message, message_text
from ...harness import Agent, tool
from ...harness.models import Model, ModelReply, ModelRequest
from ...tracing.cost.rates import SIMULATED
from . import clock, faults, shop
from .model import fail_if_overloaded, simulated_reply

PROMPT_FILES = [shop.DATA / "advisor-1.0.0.md", shop.DATA / "advisor-1.1.0.md"]
NOT_SOLD = ("snowshoes", "ice axe")
QUESTIONS = (
    "Which {} would you recommend for a week of hiking?",
    "I'm new to camping. What {} should I buy?",
    "What is the best {} that you sell?",
    "I need a present for a keen walker, perhaps the {}. Which one?",
)
WARRANTY = "How long is the warranty on the {}?"
RESULTS = 3
_LINES = {"Basecamp": (0.8, 1.2), "Trail": (1.0, 1.0), "Summit": (1.4, 0.7)}  # the factors of price and of weight
_COLOURS = ("moss", "slate", "rust", "sand", "navy", "black", "olive", "teal")


@functools.cache
def prices() -> dict[str, float]:
    """Return the price of each kind of item that the shop sells."""
    return {order["item"]: float(order["total"]) for order in shop.sample_orders()}


def test_questions() -> dict[str, str]:
    """Return the questions on which the advisor is evaluated: one for each kind of item, keyed by the item."""
    wordings = itertools.cycle([*QUESTIONS, *QUESTIONS, WARRANTY])
    return {item: next(wordings).format(item) for item in prices()}


@tool(effect="read")
async def search_products(query: str) -> list[str]:
    """Search the catalogue, and return the best matches."""
    with tracing.retrieval("catalogue", query=query) as search:
        clock.spend(0.12)
        matches = [
            product for product in _catalogue() if product["id"].startswith(f"{query}/".lower().replace(" ", "-"))
        ]
        others = [product for product in _catalogue() if product not in matches] if matches else []
        search.documents = found = [*matches, *others] if faults.happens("whole_catalogue") else matches[:RESULTS]
    return [product["text"] for product in found]


class SimulatedAdvisor(Model):
    """A rule-based model that recommends the first product that its search finds.

    It has two deliberate flaws, so that the demo has problems to show. It repeats a search that finds nothing, and it
    knows nothing about warranties.
    """

    provider = SIMULATED
    name = "simulated-large"

    async def complete(self, request: ModelRequest) -> ModelReply:
        fail_if_overloaded()
        prompt, question, *later = map(message_text, request.messages)
        results = [parse_or_keep(message_text(message)) for message in request.messages if message["role"] == "tool"]
        item = max((item for item in (*prices(), *NOT_SOLD) if item in question), key=len, default="outdoor gear")
        if "warranty" in question:
            reply = assistant_message("Sorry, I don't have any information about warranties.")
        elif results and isinstance(results[-1], list) and results[-1]:
            reply = assistant_message(_recommendation(results[-1][0], gives_figures="price and weight" in prompt))
        else:
            call = ToolCall(f"call_{len(later)}", "search_products", to_json({"query": item}))
            reply = assistant_message(None, [call])
        return simulated_reply(self, request, reply, slowness=1.6)


class SimulatedJudge(Model):
    """A rule-based model that grades the helpfulness of the advisor's answers, from 1 to 5."""

    provider = SIMULATED
    name = "simulated-small"

    async def complete(self, request: ModelRequest) -> ModelReply:
        material = message_text(request.messages[-1])
        answer = material.rpartition("<answer ")[2]
        if "recommend" not in answer:
            grade, reason = 2, "The answer is on the subject, but gives the customer nothing to act on."
        elif "$" not in answer:
            grade, reason = 3, "It names a product, but the customer must ask again for its price."
        else:
            grade, reason = 4, "It names a product with its price and weight, but offers no alternative."
        if grade > 2 and random.Random(material).random() < 0.4:
            grade, reason = grade + 1, "It names a product that suits the request, and says why."
        return simulated_reply(self, request, assistant_message(to_json({"reason": reason, "grade": grade})), 0.5)


agent = Agent(
    "demo-advisor",
    prompt="demo-advisor@production",
    model=SimulatedAdvisor(),
    tools=[search_products],
    retries=0,
    durable=False,
)


def _recommendation(product: str, gives_figures: bool) -> str:
    name, price, weight = re.split(": |; ", product)[:3]
    figures = f" It costs {price} and weighs {weight}." if gives_figures else ""
    return f"I recommend the {name}, which suits most trips and is in stock.{figures}"


@functools.cache
def _catalogue() -> list[dict[str, Any]]:
    return [
        {
            "id": f"{item}/{line}/{colour}".lower().replace(" ", "-"),
            "text": f"{line} {item} in {colour}: ${price * dearer:.2f}; {price * 3 * heavier + 60:.0f} g; in stock. "
            f"Part of the {line} range, and made for three seasons.",
        }
        for item, price in prices().items()
        for colour in _COLOURS
        for line, (dearer, heavier) in _LINES.items()
    ]
