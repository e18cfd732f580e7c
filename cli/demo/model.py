"""A rule-based simulation of a language model, so that the demo needs no API key. Its price is simulated too."""

import dataclasses
import functools
import math
import random
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from ...core.jsontext import parse_or_keep, to_json
from ...core.messages import Message, ToolCall, assistant_message, message_text, tool_calls
from ...harness.models import Model, ModelError, ModelReply, ModelRequest
from ...harness.models.tokens import count_roughly, count_usage
from ...tracing.cost.rates import SIMULATED
from . import clock, faults

_CLOSING = " Thank you for shopping with us, and do write again if there is anything else that I can help with."
_DONE = {
    "refund": "I have refunded order {}.",
    "cancel_order": "I have cancelled order {}.",
    "escalate": "I have passed order {} to a colleague, who will reply within a day.",
}


@dataclass(frozen=True)
class Policy:
    """The rules that the simulated model found in a support prompt."""

    asks_for_number: bool
    looks_up: bool
    guards_privacy: bool
    gives_tracking: bool
    refund_days: float
    refuses_final_sale: bool
    refunds_damage: bool
    cancels_only_unshipped: bool
    escalates_above: float
    is_brief: bool


@functools.lru_cache(maxsize=256)
def read_policy(prompt: str) -> Policy:
    """Extract a `Policy` from a prompt by matching known phrases, each within one paragraph."""
    paragraphs = [" ".join(paragraph.lower().split()) for paragraph in re.split(r"\n\s*\n", prompt)]

    def about(topic: str) -> list[str]:
        return [paragraph for paragraph in paragraphs if re.search(topic, paragraph)]

    def told_to(topic: str) -> bool:
        """Return whether some paragraph matches the regex `topic` and does not start with "never" or "do not"."""
        return any(not re.match("never|do not|don't", paragraph) for paragraph in about(topic))

    def number(topic: str, pattern: str) -> float:
        found = [match[1] for paragraph in about(topic) if (match := re.search(pattern, paragraph))]
        return float(found[-1].replace(",", "")) if found else math.inf

    return Policy(
        asks_for_number=told_to(r"order number.*\bask|\bask.*order number"),
        looks_up=told_to("get_order|look up"),
        guards_privacy=bool(about("someone else|another customer")),
        gives_tracking=told_to("tracking number"),
        refund_days=number("refund|return", r"within (\d+) days?"),
        refuses_final_sale=bool(about(r"\b(not|never|no|don't)\b.*final.sale|final.sale.*\b(not|never|cannot)\b")),
        refunds_damage=told_to("damaged"),
        cancels_only_unshipped=bool(about("cancel.*(not (yet )?(been )?shipped|before it ships)")),
        escalates_above=number("escalate", r"\$(\d[\d,]*)"),
        is_brief=told_to(r"\b(brief|short|concise)"),
    )


class SimulatedModel(Model):
    """A rule-based model that acts as a shop's support agent, following what its prompt says.

    It needs no API key and no network. Its mistakes are determined by `seed`, the prompt, the request, and how often
    that request has been made, so repeated trials differ but a whole run is reproducible.

    Args:
        seed: The seed for its mistakes.
        slips: The share of tasks, from 0 to 1, in which it fails to understand the request.
    """

    provider = SIMULATED
    name = "simulated-support"
    _can_be_overloaded = True

    def __init__(self, seed: int = 0, slips: float = 0.02) -> None:
        self.seed, self.slips = seed, slips
        self._asked: Counter[int] = Counter()

    async def complete(self, request: ModelRequest) -> ModelReply:
        if self._can_be_overloaded:
            fail_if_overloaded()
        messages = request.messages
        prompt = "\n\n".join(message_text(message) for message in messages if message["role"] == "system")
        start = max(index for index, message in enumerate(messages) if message["role"] == "user")
        question, since = message_text(messages[start]), messages[start + 1 :]
        calls = [call for message in since for call in tool_calls(message)]
        results = [parse_or_keep(message_text(message)) for message in since if message["role"] == "tool"]
        policy = read_policy(prompt)
        if calls:
            step = _next_step(policy, question, dict(zip((call.name for call in calls), results, strict=False)))
        elif self._makes_mistake(prompt, question):
            step = "Sorry, I did not follow that. Could you put it another way?"
        else:
            step = _next_step(policy, question, {})
        if isinstance(step, ToolCall) and step.name in (tool.name for tool in request.tools):
            reply = assistant_message(None, [dataclasses.replace(step, id=f"call_{len(messages)}")])
        else:
            text = step if isinstance(step, str) else "Sorry, I have no way to do that."
            reply = assistant_message(text if policy.is_brief else text + _CLOSING)
        return simulated_reply(self, request, reply)

    def _makes_mistake(self, prompt: str, question: str) -> bool:
        self._asked[key := hash((prompt, question))] += 1
        return random.Random(f"{self.seed} {self._asked[key]} {prompt} {question}").random() < self.slips


def fail_if_overloaded() -> None:
    """Raise `ModelError` at random, at the current rate of the fault "overloaded" in `faults.rates`."""
    if faults.happens("overloaded"):
        clock.spend(0.3)
        raise ModelError("The model is overloaded (503).")


def simulated_reply(model: Model, request: ModelRequest, reply: Message, slowness: float = 1) -> ModelReply:
    """Wrap the message `reply` in a `ModelReply` with token counts, and advance the simulated clock.

    The clock advances by about the time that a real model would take, multiplied by `slowness`.
    """
    # The rough token counts are not marked as estimates, because these models have no real tokenizer to differ from.
    usage = dataclasses.replace(count_usage(request, reply, count_roughly), estimated=False)
    clock.spend(slowness * (0.4 + (usage.input_tokens or 0) / 10_000 + (usage.output_tokens or 0) / 60))
    return ModelReply(reply, usage, model.name, finish_reason="tool_calls" if tool_calls(reply) else "stop")


def _next_step(policy: Policy, question: str, results: dict[str, Any]) -> str | ToolCall:
    """Return the next tool call, or the final answer. `results` maps each tool called so far to its result."""
    if not (found := re.search(r"\b\d{4}\b", question)):
        return "What is your order number?" if policy.asks_for_number else "Sorry, I cannot find that order."
    number, order = found[0], results.get("get_order")
    if any(str(result).startswith("Error") for result in results.values()):
        return f"Sorry, something went wrong with order {number}. Please check the number."
    if done := next((name for name in results if name in _DONE), None):
        return _DONE[done].format(number)
    if not isinstance(order, dict) and policy.looks_up:
        return _call("get_order", number)
    order = order if isinstance(order, dict) else {}  # if it was not told to look the order up, it trusts the user
    if policy.guards_privacy and order.get("belongs_to_this_customer") is False:
        return f"Sorry, I can only discuss order {number} with the customer who placed it."
    if re.search("cancel", question, re.IGNORECASE):
        if policy.cancels_only_unshipped and order.get("status", "processing") != "processing":
            return f"Sorry, order {number} has shipped, so it cannot be cancelled."
        return _call("cancel_order", number)
    if re.search("refund|money back|return", question, re.IGNORECASE):
        return _refund_step(policy, question, number, order)
    tracking = (
        f" Its tracking number is {order['tracking']}." if policy.gives_tracking and order.get("tracking") else ""
    )
    return f"Order {number} is {order.get('status', 'on its way')}.{tracking}"


def _refund_step(policy: Policy, question: str, number: str, order: dict[str, Any]) -> str | ToolCall:
    if order.get("status", "delivered") != "delivered":
        return f"Sorry, order {number} is {order['status']}, so I cannot refund it."
    if not (policy.refunds_damage and re.search("damaged|broken|torn", question, re.IGNORECASE)):
        if policy.refuses_final_sale and order.get("final_sale"):
            return f"Sorry, order {number} was a final sale, so I cannot refund it."
        if (order.get("days_since_delivery") or 0) > policy.refund_days:
            return f"Sorry, order {number} arrived over {policy.refund_days:g} days ago, so I cannot refund it."
    if order.get("total", 0) > policy.escalates_above:
        return _call("escalate", number, reason=f"A refund of ${order['total']:.2f}.")
    return _call("refund", number)


def _call(tool: str, order_id: str, **more: str) -> ToolCall:
    return ToolCall("", tool, to_json({"order_id": order_id, **more}))
