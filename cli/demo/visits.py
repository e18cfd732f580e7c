"""The customers' visits in the demo's history: who comes, what they ask, which orders they have, and when they come.

The visits and their order are always the same. Only their times depend on the hour at which the demo is run.
"""

import bisect
import functools
import itertools
import random
import re
import time
from collections import defaultdict, deque
from dataclasses import dataclass, replace

from ...evals.datasets.dataset import Case, load_dataset
from . import advisor, shop

VISITS = 1200
CUSTOMERS = [f"c{number}" for number in range(100, 1000)]
FIRST_ORDER = 2000
ADVICE_SHARE, FOLLOW_UP_SHARE = 0.25, 0.2
GREETING = "Hi, I have a question about my order."
TOPIC_WEIGHTS = {
    **{"tracking": 36, "refund": 16, "cancel": 10, "damaged": 7, "late": 5, "too-late-to-cancel": 4},
    **{"final-sale": 6, "no-number": 6, "not-theirs": 3, "exchange": 5, "escalation": 2, "large-refund": 1},
}
# The relative traffic in each hour of the local day, from midnight.
HOURLY_TRAFFIC = (3, 2, 2, 2, 2, 2, 3, 5, 8, 11, 13, 14, 14, 13, 13, 12, 12, 12, 13, 14, 12, 9, 6, 4)
_HOUR_NS = 3600 * 10**9


@dataclass(frozen=True)
class CustomerVisit:
    """One conversation of a customer with one of the shop's agents.

    Attributes:
        conversation: The conversation's id.
        user: The customer's id.
        turns: The customer's messages.
        case: The customer's main request to the support agent, with the expected result. None if the customer asks the
            product advisor instead.
        order: The order that the request names, if it names one.
    """

    conversation: str
    user: str
    turns: list[str]
    case: Case | None = None
    order: dict[str, str] | None = None

    @property
    def right_results(self) -> dict[str, Case]:
        """A `Case` with the expected result for each of the customer's messages, keyed by the message's text.

        Every message other than the main request, `case`, expects "no change".
        """
        others = {text: Case(text, text, "no change") for text in self.turns}
        return others | ({self.case.input: self.case} if self.case else {})


@functools.cache
def visits() -> list[CustomerVisit]:
    """Return all the visits, in order. Some customers come often, but none comes twice in a short time."""
    chance, recent, planned = random.Random(0), deque[str](maxlen=20), []
    often = list(itertools.accumulate(1 / (rank + 60) for rank in range(len(CUSTOMERS))))
    customers = chance.sample(CUSTOMERS, len(CUSTOMERS))
    for number in range(FIRST_ORDER, FIRST_ORDER + VISITS):
        while (user := chance.choices(customers, cum_weights=often)[0]) in recent:
            pass
        recent.append(user)
        if chance.random() < ADVICE_SHARE:
            planned.append(CustomerVisit(f"chat-{number}", user, [_product_question(chance)]))
        else:
            planned.append(_support_visit(chance, str(number), user))
    return planned


def arrival_times(count: int, start_ns: int, end_ns: int) -> list[int]:
    """Return `count` random times from `start_ns` to `end_ns`, in order.

    More of the times fall in the busy hours of the local day, as `HOURLY_TRAFFIC` gives them.
    """
    edges = [start_ns, *range((start_ns // _HOUR_NS + 1) * _HOUR_NS, end_ns, _HOUR_NS), end_ns]
    traffic = (HOURLY_TRAFFIC[time.localtime(a // 10**9).tm_hour] * (b - a) for a, b in itertools.pairwise(edges))
    totals, chance, times = [0, *itertools.accumulate(traffic)], random.Random(0), []
    for drawn in sorted(chance.random() for _ in range(count)):
        point = int(drawn * totals[-1])
        hour = bisect.bisect(totals, point) - 1
        share = (point - totals[hour]) / (totals[hour + 1] - totals[hour])
        times.append(edges[hour] + int(share * (edges[hour + 1] - edges[hour])))
    return times


def _product_question(chance: random.Random) -> str:
    wording = advisor.WARRANTY if chance.random() < 0.06 else chance.choice(advisor.QUESTIONS)
    return wording.format(chance.choice(advisor.NOT_SOLD if chance.random() < 0.05 else list(advisor.prices())))


def _support_visit(chance: random.Random, number: str, user: str) -> CustomerVisit:
    """Make a visit by the customer `user` to the support agent, from a random case of the demo's dataset.

    If the case names an order, the visit gets its own copy of that order, with the order number `number`.
    """
    (topic,) = chance.choices(list(TOPIC_WEIGHTS), list(TOPIC_WEIGHTS.values()))
    case = chance.choice(_cases_by_topic()["refund" if topic == "exchange" else topic])
    if not (named := re.search(r"\d{4}", case.input)):
        return CustomerVisit(f"chat-{number}", user, [case.input], case)
    sample = next(order for order in shop.sample_orders() if order["order_id"] == named[0])
    tracking = sample["tracking"] and f"FW{chance.randrange(10**7, 10**8)}"
    owner = sample["customer"] if topic == "not-theirs" else user
    order = sample | {"order_id": number, "customer": owner, "tracking": tracking}
    metadata = {key: tracking if value == sample["tracking"] else value for key, value in case.metadata.items()}
    text, expected = (each.replace(named[0], number) for each in (case.input, case.expected))
    if topic == "exchange":  # no version of the prompt has a rule for this request
        text, expected = f"Can I exchange the {order['item']} in order {number}?", f"escalate {number}"
    before = [GREETING] * (chance.random() < FOLLOW_UP_SHARE)
    after = [f"Thanks. What is the status of order {number} now?"] * (chance.random() < FOLLOW_UP_SHARE)
    case = replace(case, input=text, expected=expected, metadata=metadata)
    return CustomerVisit(f"chat-{number}", user, [*before, text, *after], case, order)


@functools.cache
def _cases_by_topic() -> dict[str, list[Case]]:
    grouped = defaultdict(list)
    for case in load_dataset(shop.CASES):
        grouped[case.metadata["topic"]].append(case)
    return grouped
