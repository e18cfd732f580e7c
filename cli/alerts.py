"""`checkrein alerts`: what needs a person's attention."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from .output import JsonFlag, print_json, show, show_table

if TYPE_CHECKING:
    from ..rollouts.alerts import Alerts

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def alerts(
    context: typer.Context,
    only_open: Annotated[bool, typer.Option("--open", help="Only those that are not resolved.")] = False,
    json: JsonFlag = False,
) -> None:
    """List alerts on rollouts, errors, latency, spend and silence."""
    if context.invoked_subcommand is None:
        _list(only_open, json)


@app.command()
def check(json: JsonFlag = False) -> None:
    """Raise and send alerts once, as `serve` does by itself, and list the open ones."""
    _alerts().watch_limits()
    _alerts().announce()
    _list(True, json)


@app.command()
def test(json: JsonFlag = False) -> None:
    """Send a message to each webhook. The exit status is 1 if one does not take it."""
    faults = _alerts().test()
    if json:
        print_json(faults)
    else:
        show(*(f"alerts.{channel}: {fault or 'Delivered.'}" for channel, fault in faults.items()))
    raise typer.Exit(any(faults.values()))


def _alerts() -> Alerts:
    from ..core.backend import use
    from ..rollouts.alerts import Alerts

    return use(Alerts)


def _list(only_open: bool, as_json: bool) -> None:
    from ..core.times import format_timestamp, parse_time_zone

    found, utc = _alerts().recent(only_open), parse_time_zone("UTC")
    if as_json:
        print_json(found)
    elif found:
        rows = (
            [
                format_timestamp(a.opened_ns, utc),
                a.state,
                a.subject,
                a.text,
                f"{a.delivery or 'no webhook'} {a.fault or ''}",
            ]
            for a in found
        )
        show_table(["time (UTC)", "state", "subject", "alert", "message"], rows)
    else:
        show("No alert is open." if only_open else "There are no alerts. `checkrein serve` raises them.")
