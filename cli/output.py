"""Output functions shared by all commands. Results go to stdout; progress and notes go to stderr."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any, Protocol

import typer

if TYPE_CHECKING:
    from rich.console import RenderableType

_MIN_COLUMN_WIDTH = 12
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]


class Printable(Protocol):
    """A result that can be printed either as a report or as JSON."""

    def to_dict(self) -> dict[str, Any]: ...
    def __rich__(self) -> RenderableType: ...


def print_json(document: Any) -> None:
    """Write `document` to stdout as one line of UTF-8 JSON."""
    from ..core.jsontext import to_json

    sys.stdout.buffer.write(to_json(document).encode() + b"\n")


def print_result(result: Printable, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        show(result)


def running_users_code() -> AbstractContextManager[object]:
    """Return a context that redirects stdout to stderr, so that the user's `print` calls do not mix with the result."""
    return redirect_stdout(sys.stderr)


def show(*renderables: RenderableType) -> None:
    """Print to stdout. Strings are printed literally, with no markup and no wrapping."""
    from ..core.terminal import console, literal_text

    for each in renderables:
        console().print(literal_text(each) if isinstance(each, str) else each, soft_wrap=isinstance(each, str))


def show_table(headers: Sequence[str], rows: Iterable[Sequence[str]], numbers: Sequence[str] = ()) -> None:
    """Print a table to stdout. The columns named in `numbers` are right-aligned."""
    from ..core.terminal import table

    show(table(headers, rows, numbers))


def show_wide_table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], numbers: Sequence[str], whole: Sequence[str]
) -> None:
    """Print a table in which the columns named in `numbers` or `whole` are never truncated or wrapped.

    The columns in `numbers` are also right-aligned. If the table does not fit, it is printed wider than the terminal.
    """
    from rich.cells import cell_len

    from ..core.terminal import console, table

    drawn, screen, needed = table(headers, rows, numbers), console(), 0
    for place, (header, column) in enumerate(zip(headers, drawn.columns, strict=True)):
        column.no_wrap = header in numbers or header in whole
        width = max(map(cell_len, [header, *(row[place] for row in rows)]))
        needed += (width if column.no_wrap else min(width, _MIN_COLUMN_WIDTH)) + 2
    screen.width = max(screen.width, needed)
    screen.print(drawn)


def note(text: str) -> None:
    """Print a message to stderr."""
    from ..core import terminal

    terminal.print_note(text)
