"""Showing the error of a bad value beside the box that holds the value."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import AccessError, CheckreinError, UnavailableError
from .markup import show, tag


def show_beside(cause: str) -> None:
    """Show what is wrong with the value of the box that was just drawn."""
    show(tag("div.beside", tag("div.problem", cause, role="alert")))


@contextmanager
def beside_box(*, stops_page: bool = True) -> Iterator[None]:
    """Show a `CheckreinError` from the block beside the box that was just drawn.

    The page then ends, so draw every other box first. If `stops_page` is false, the page continues after the block.
    """
    try:
        yield
    except (AccessError, UnavailableError):
        raise
    except CheckreinError as error:
        show_beside(str(error))
        if stops_page:
            raise CheckreinError("Correct the value that is marked above.") from error
