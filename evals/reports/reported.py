"""The base class of results that print as a report."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from .blocks import Fields, Grid, Report

if TYPE_CHECKING:
    from rich.console import Group

_STYLES = {
    "plain": "",
    "heading": "bold",
    "good": "bold green",
    "bad": "bold red",
    "open": "bold yellow",
    "note": "dim",
}


class Reported(ABC):
    """A result that displays its report in a terminal and in a notebook."""

    @abstractmethod
    def report(self) -> Report:
        """Build the report, sized for a terminal."""

    def full_report(self) -> Report:
        """Build the report for an HTML page, which can show more detail."""
        return self.report()

    def __rich__(self) -> Group:
        from rich.console import Group

        from ...core.terminal import literal_text, table

        rendered = [
            table(part.headers, part.rows, part.numbers)
            if isinstance(part, Grid)
            else literal_text(
                "\n  ".join([part.text, *(part.lines if isinstance(part, Fields) else ())]), _STYLES[part.tone]
            )
            for part in self.report()
        ]
        return Group(*[piece for part in rendered for piece in ("", part)][1:])

    def __repr__(self) -> str:
        from ...core.terminal import console

        screen = console()
        text = "".join(segment.text for segment in screen.render(self))
        return "\n".join(line.rstrip() for line in text.splitlines())

    def _repr_html_(self) -> str:
        from .html import fragment

        return fragment(self.report())
