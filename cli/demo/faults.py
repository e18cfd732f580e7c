"""The failures that the demo injects into its models and tools, such as an overloaded model.

A fault happens only while `rates` has an entry for it. `history.py` sets those entries.
"""

import random
from typing import Literal

rates: dict[str, float] = {}  # the share of calls that have each fault
_chance = random.Random(0)


def happens(fault: Literal["overloaded", "order_timeout", "whole_catalogue"]) -> bool:
    """Decide at random whether the current call suffers `fault`, with the probability that `rates` gives."""
    return fault in rates and _chance.random() < rates[fault]
