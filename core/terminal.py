"""Terminal output. Users' text is always shown literally, and is never read as markup or as an escape sequence.

Rich is imported on first use, because a trial process imports this module in an environment that may lack it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

PIPE_WIDTH = 160
_CONTROLS = {code: "\ufffd" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t"} | {0x0D: ""}


def console(stderr: bool = False) -> Console:
    """Return a console with markup off, and a fixed width if the output is piped."""
    from rich.console import Console

    result = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not result.is_terminal and not result.is_jupyter:
        result.width = PIPE_WIDTH
    return result


def literal_text(text: str, style: str = "") -> Text:
    """Return text for a console, with control characters replaced."""
    from rich.text import Text

    return Text(text.translate(_CONTROLS), style)


def print_note(text: str) -> None:
    """Print a line on stderr, where progress also goes."""
    console(stderr=True).print(literal_text(text), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]], numbers: Sequence[str] = ()) -> Table:
    """Return a table. The columns named in `numbers` are right-aligned and never wrapped."""
    from rich import box
    from rich.table import Table

    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        is_number = header in numbers
        result.add_column(
            literal_text(header), justify="right" if is_number else "left", no_wrap=is_number, overflow="fold"
        )
    for row in rows:
        result.add_row(*(literal_text(cell) if isinstance(cell, str) else cell for cell in row))
    return result


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar on stderr, and yield the function that advances it by one.

    If stderr is not a terminal, print a line at each tenth of the total, at most every two seconds.
    """
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    screen = console(stderr=True)
    animated = screen.is_terminal or screen.is_jupyter
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=screen, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=total)
    logged = 0.0

    def advance() -> None:
        nonlocal logged
        bar.advance(task)
        done, elapsed = int(bar.tasks[0].completed), bar.tasks[0].elapsed or 0
        if not animated and elapsed - logged >= 2 and done * 10 // total > (done - 1) * 10 // total:
            logged = elapsed
            screen.print(f"{title}: {done:,} of {total:,}")

    if animated:
        with bar:
            yield advance
    else:
        yield advance
