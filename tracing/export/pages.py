"""What an export asks the store for."""

from dataclasses import dataclass
from typing import Literal

from ..scores import Score
from ..span import Span

ExportView = Literal["spans", "traces", "scores"]
FIRST_PAGE = (-1, "")


@dataclass
class ExportPage:
    """Whole traces that fit in memory together, with references in place of their media."""

    trace_ids: list[str]
    conversations: list[str]  # whose scores go with this page
    last_start_ns: int

    @property
    def end(self) -> tuple[int, str]:
        return self.last_start_ns, self.trace_ids[-1]


@dataclass(frozen=True)
class ExportContent:
    spans: list[Span]
    scores: list[Score]
