"""The dashboard."""

from contextlib import suppress
from typing import Annotated

import typer

from .output import note

DEFAULT_PORT = 8501


def dashboard(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port, on 127.0.0.1. 0 takes any free one.")
    ] = DEFAULT_PORT,
) -> None:
    """Look at verdicts, traces and costs in a browser."""
    _serve(port, {}, open_browser=False)


def open_comparison(baseline: str, candidate: str) -> None:
    """Open the Compare page for two runs in the user's browser, and wait for Ctrl-C."""
    from ..dashboard.launch import is_free

    view = {"page": "compare", "baseline": baseline, "candidate": candidate}
    _serve(DEFAULT_PORT if is_free(DEFAULT_PORT) else 0, view, open_browser=True)


def _serve(port: int, view: dict[str, str], *, open_browser: bool) -> None:
    import webbrowser

    from ..dashboard.launch import running

    with suppress(KeyboardInterrupt), running(port) as served:
        note(f"The dashboard is at {served.url(**view)}\nPress Ctrl-C to stop it.")
        if open_browser:
            webbrowser.open(served.url(**view))
        served.wait()
