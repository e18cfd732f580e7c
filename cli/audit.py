"""`checkrein audit`: list the audit log, and verify that it has not been altered."""

from typing import Annotated

import typer

from .output import JsonFlag, print_json, show, show_table

app = typer.Typer(help="Read and verify the audit log.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_events(
    subject: Annotated[
        str, typer.Argument(help="Only entries about this trace (the start of its id) or this prompt name.")
    ] = "",
    limit: Annotated[int, typer.Option(min=1, help="How many of the latest entries to list.")] = 50,
    json: JsonFlag = False,
) -> None:
    """List recorded tool calls, approvals, label changes and other interventions."""
    from ..core.audit import AuditLog
    from ..core.backend import use
    from ..core.display import shorten
    from ..core.times import format_timestamp, parse_time_zone

    events = use(AuditLog).events(subject, limit)
    if json:
        print_json(events)
        return
    rows = (
        [
            *(format_timestamp(each.time_ns, parse_time_zone("UTC")), each.kind, shorten(each.subject, 20), each.actor),
            " ".join(
                f"{name}={shorten(value, 12 if len(value) == 64 else 200)}" for name, value in each.detail.items()
            ),
        ]
        for each in events
    )
    show_table(["time (UTC)", "event", "subject", "by", "detail"], rows) if events else show("There are no entries.")


@app.command()
def verify(
    head: Annotated[
        str | None,
        typer.Option(
            metavar="HASH",
            help="Also verify that the log still contains this hash, which an earlier check printed as the head.",
        ),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Verify the log's hash chain, to detect changed or removed entries. Exits with 1 if it is broken."""
    from ..core.audit import AuditLog
    from ..core.backend import use

    found = use(AuditLog).verify(head)
    if json:
        print_json({"valid": not found.fault} | vars(found))
    elif found.fault:
        show(f"The audit log is broken. {found.fault}")
    else:
        show(f"The audit log is intact. Entries: {found.entries:,}. Head: {found.head or 'none'}.")
    raise typer.Exit(1 if found.fault else 0)
