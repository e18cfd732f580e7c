"""Showing an error message beside the input box that holds an invalid value."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import AccessError, CheckreinError, UnavailableError
from .markup import show, tag


def show_beside(cause: str) -> None:
    """Show the error message `cause` beside the input box that was just drawn."""
    show(tag("div.beside", tag("div.problem", cause, role="alert")))


@contextmanager
def beside_box(*, stops_page: bool = True) -> Iterator[None]:
    """Catch a `CheckreinError` from the `with` block, and show its message beside the input box that was just drawn.

    By default, a new `CheckreinError` is then raised, so the rest of the page is not drawn. The caller should therefore
    draw all its input boxes first. If `stops_page` is false, the page continues after the block instead.

    `AccessError` and `UnavailableError` pass through unchanged, because the box's value did not cause them.
    """
    try:
        yield
    except (AccessError, UnavailableError):
        raise
    except CheckreinError as error:
        show_beside(str(error))
        if stops_page:
            raise CheckreinError("Correct the value that is marked above.") from error
