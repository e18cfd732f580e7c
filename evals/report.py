"""A report is paragraphs and tables of plain text, which a terminal or a page draws. Users' text stays text."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from rich.console import Group

Tone = Literal["plain", "heading", "good", "bad", "note"]
_TERMINAL_STYLES = {"plain": "", "heading": "bold", "good": "bold green", "bad": "bold red", "note": "dim"}
_PAGE_STYLES = {
    "plain": "",
    "heading": "font-weight:600",
    "good": "font-weight:600;color:#1a9850",
    "bad": "font-weight:600;color:#d73027",
    "note": "opacity:.7",
}


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Grid:
    headers: list[str]
    rows: list[list[str]]
    numbers: list[str] = field(default_factory=list)  # the headers of the columns that are set to the right


Report = list[Paragraph | Grid]


class Reported(ABC):
    """Prints as its report, in a terminal and in a notebook."""

    @abstractmethod
    def report(self) -> Report: ...

    def __rich__(self) -> Group:
        from rich.console import Group

        from ..core.terminal import plain, table

        drawn = [
            table(part.headers, part.rows, part.numbers)
            if isinstance(part, Grid)
            else plain(part.text, _TERMINAL_STYLES[part.tone])
            for part in self.report()
        ]
        return Group(*[piece for part in drawn for piece in ("", part)][1:])

    def __repr__(self) -> str:
        from ..core.terminal import console

        screen = console()
        text = "".join(segment.text for segment in screen.render(self))
        return "\n".join(line.rstrip() for line in text.splitlines())

    def _repr_html_(self) -> str:
        # Both classes keep a notebook from reading the text between two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, self.report()))}</div>'


def _html(part: Paragraph | Grid) -> str:
    if isinstance(part, Paragraph):
        return f'<p style="white-space:pre-wrap;{_PAGE_STYLES[part.tone]}">{escape(part.text)}</p>'
    sides = ["right" if header in part.numbers else "left" for header in part.headers]

    def row(tag: str, texts: list[str]) -> str:
        cells = (
            f'<{tag} style="white-space:pre-wrap;text-align:{side}">{escape(text)}</{tag}>'
            for text, side in zip(texts, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(row("td", texts) for texts in part.rows)
    return f"<table><thead>{row('th', part.headers)}</thead><tbody>{body}</tbody></table>"
