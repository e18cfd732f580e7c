"""`Score`, a named number on a trace or on a whole conversation."""

import math
import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ..core.errors import CheckreinError


@dataclass(frozen=True)
class Score:
    """A named number that rates a trace or a whole conversation.

    A trace can have several scores with one name. All are stored, and reports use the latest. The exception is a score
    that has the same `id` as a stored score, which replaces the stored one.
    """

    name: str
    value: float
    trace_id: str | None = None
    conversation: str | None = None
    source: str = "application"  # or "scorer", "judge", "person"
    comment: str | None = None
    time_ns: int = field(default_factory=time.time_ns)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    low: float | None = None  # with `high`, the range of possible values, if one was declared
    high: float | None = None

    def __post_init__(self) -> None:
        if not self.name:
            raise CheckreinError("A score needs a name.")
        if not math.isfinite(self.value):
            raise CheckreinError(f"The score {self.name!r} is {self.value}. Give a finite number, or no score.")
        if not self.trace_id and not self.conversation:
            raise CheckreinError(
                f"The score {self.name!r} belongs to nothing. Record it in a task, or pass trace_id or conversation."
            )
        if self.trace_id:
            if not re.fullmatch("[0-9a-fA-F]{32}", self.trace_id):
                raise CheckreinError(f"The trace id {self.trace_id!r} of the score {self.name!r} is not 32 hex digits.")
            object.__setattr__(self, "trace_id", self.trace_id.lower())

    @property
    def range(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)

    def within(self, range: Sequence[float] | None) -> Self:
        """Return a copy of this score that records `range`, its lowest and highest possible values.

        If `range` is None or has an infinite end, return the score unchanged.

        Raises:
            CheckreinError: The range is not (lowest, highest), or the value is outside it.
        """
        if range is None:
            return self
        try:
            low, high = map(float, range)
        except (TypeError, ValueError):
            low = high = math.nan
        if not low < high:
            raise CheckreinError(f"The score {self.name!r} has the range {range!r}. Give it as (lowest, highest).")
        if not low <= self.value <= high:
            raise CheckreinError(
                f"The score {self.name!r} is {self.value:g}, outside its range of {low:g} to {high:g}."
            )
        return replace(self, low=low, high=high) if math.isfinite(high - low) else self
