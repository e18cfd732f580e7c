"""A named number on a trace, or on a whole conversation."""

import math
import re
import time
import uuid
from dataclasses import dataclass, field

from ..core.errors import CheckreinError


@dataclass(frozen=True)
class Score:
    """Every score is kept, and reports use the latest of each name. Sending one `id` again replaces that score."""

    name: str
    value: float
    trace_id: str | None = None
    conversation: str | None = None
    source: str = "application"  # or "scorer", "judge", "person"
    comment: str | None = None
    time_ns: int = field(default_factory=time.time_ns)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        if not self.name:
            raise CheckreinError("A score needs a name.")
        if not math.isfinite(self.value):
            raise CheckreinError(f"The score {self.name!r} is {self.value}. Give a finite number, or no score.")
        if not self.trace_id and not self.conversation:
            raise CheckreinError(
                f"The score {self.name!r} belongs to nothing. Give it inside a task, or pass trace_id or conversation."
            )
        if self.trace_id:
            if not re.fullmatch("[0-9a-fA-F]{32}", self.trace_id):
                raise CheckreinError(f"The trace id {self.trace_id!r} of the score {self.name!r} is not 32 hex digits.")
            object.__setattr__(self, "trace_id", self.trace_id.lower())
