"""A report is paragraphs and tables of plain text, which a terminal or a page draws. Users' text stays text."""

from dataclasses import dataclass, field
from typing import Literal

Tone = Literal["plain", "heading", "good", "bad", "open", "note"]


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Fields(Paragraph):
    """Labelled texts under a title."""

    fields: dict[str, str] = field(default_factory=dict)

    @property
    def lines(self) -> list[str]:
        return [f"{label:<10} {text}" for label, text in self.fields.items()]


@dataclass(frozen=True)
class Grid:
    headers: list[str]
    rows: list[list[str]]
    numbers: list[str] = field(default_factory=list)  # the headers of the columns that are set to the right


Report = list[Paragraph | Grid]
