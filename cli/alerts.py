"""`checkrein alerts`: list alerts, check for new ones, and test the webhooks."""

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
    only_open: Annotated[bool, typer.Option("--open", help="List only unresolved alerts.")] = False,
    json: JsonFlag = False,
) -> None:
    """List alerts about rollouts, problems, errors, latency, spending, and agents that stopped sending traces."""
    if context.invoked_subcommand is None:
        _list(only_open, json)


@app.command()
def check(json: JsonFlag = False) -> None:
    """Check for alerts once, send any new ones, and list the open ones. `serve` does this automatically."""
    from ..core.backend import use
    from ..problems import Problems

    _alerts().watch_limits()
    try:
        use(Problems).watch()
    finally:
        _alerts().announce()
    _list(True, json)


@app.command()
def test(json: JsonFlag = False) -> None:
    """Send a test message to each webhook. Exits with 1 if any delivery fails."""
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
        show_table(["time (UTC)", "state", "subject", "alert", "delivery"], rows)
    else:
        show(
            "No alert is open."
            if only_open
            else "There are no alerts. `checkrein serve` checks for them while it runs."
        )
