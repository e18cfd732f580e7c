"""What the simulated model makes of a support prompt. It knows these phrases, each within one paragraph."""

import functools
import math
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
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
    paragraphs = [" ".join(paragraph.lower().split()) for paragraph in re.split(r"\n\s*\n", prompt)]

    def about(topic: str) -> list[str]:
        return [paragraph for paragraph in paragraphs if re.search(topic, paragraph)]

    def told_to(topic: str) -> bool:
        """A paragraph that opens with "never" or "do not" says the opposite."""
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
