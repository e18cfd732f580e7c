"""The blocks that a report consists of: paragraphs and tables.

Blocks hold plain text and no markup. Each output format escapes the text, so users' content is never interpreted.
"""

from dataclasses import dataclass, field
from typing import Literal

Tone = Literal["plain", "heading", "good", "bad", "open", "note"]


@dataclass(frozen=True)
class Paragraph:
    """A block of text. `tone` selects its style: for example, "bad" is red, and "open" marks an undecided result."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Fields(Paragraph):
    """A title with labelled values below it."""

    fields: dict[str, str] = field(default_factory=dict)

    @property
    def lines(self) -> list[str]:
        return [f"{label:<10} {text}" for label, text in self.fields.items()]


@dataclass(frozen=True)
class Grid:
    """A table of text."""

    headers: list[str]
    rows: list[list[str]]
    numbers: list[str] = field(default_factory=list)  # the headers of the right-aligned columns


Report = list[Paragraph | Grid]
