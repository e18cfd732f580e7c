"""The faults that the demo's history plants in its models and tools. None happens until the history sets its rate."""

import random
from typing import Literal

rates: dict[str, float] = {}  # the share of calls that have each fault
_chance = random.Random(0)


def happens(fault: Literal["overloaded", "order_timeout", "whole_catalogue"]) -> bool:
    """Draw whether the current call has `fault`."""
    return fault in rates and _chance.random() < rates[fault]
