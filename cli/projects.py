"""`checkrein projects`, and the option `--project`, which runs any command in a project."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..core.errors import CheckreinError
from . import filters
from .output import JsonFlag, note, print_json, show, show_table

app = typer.Typer(
    help="Create, list, back up and delete the server's projects, and show their cost.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

ProjectOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The project to use. Defaults to CHECKREIN_PROJECT, or the default project."),
]
_Name = Annotated[str, typer.Argument(metavar="NAME", help="The project's name.")]


def choose_project(ctx: typer.Context, project: ProjectOption = None) -> None:
    """Use a project until the command ends. The processes that the command starts use that project too."""
    if project is None:
        return
    from ..core.workspace import PROJECT_VARIABLE

    if not project.strip():  # as from an unset shell variable, which must not select the default project
        raise CheckreinError("--project is empty. Give a project's name, or leave the option out.")
    before, os.environ[PROJECT_VARIABLE] = os.environ.get(PROJECT_VARIABLE), project
    ctx.call_on_close(
        lambda: os.environ.pop(PROJECT_VARIABLE) if before is None else os.environ.update({PROJECT_VARIABLE: before})
    )


@app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Lower-case letters, digits and dashes.")],
    backup: Annotated[
        Path | None, typer.Option("--from", metavar="FOLDER", help="Start with a copy of this backup or workspace.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Create a project. A running server serves it at once."""
    from ..core.backend import use
    from ..core.workspace import SETTINGS_NAME
    from ..server.project_admin import Projects

    project = use(Projects).create(name, _on_host(backup) if backup else None)
    if as_json:
        print_json(project)
    else:
        show(
            f"Created the project {name}. Its settings are in {Path(project.folder, SETTINGS_NAME)}.",
            f"Give it a key with `checkrein keys create NAME --project {name}`.",
        )


@app.command("list")
def list_projects(as_json: JsonFlag = False) -> None:
    """List the projects, with their numbers of keys and their sizes."""
    from ..core.backend import use
    from ..server.project_admin import Projects

    projects = use(Projects).existing()
    if as_json:
        print_json(projects)
    else:
        headers = ["project", "keys", "MB", "folder", *["database"] * bool(projects[0].database)]
        rows = [[p.name, str(p.keys), f"{p.bytes / 1e6:,.1f}", p.folder, p.database or ""] for p in projects]
        show_table(headers, [row[: len(headers)] for row in rows], ["keys", "MB"])


@app.command()
def backup(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder on the server's host.")],
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Which projects to copy. Defaults to all.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Copy each project to FOLDER/NAME, and verify the copies. The projects may be in use."""
    from ..core.backend import current_backend, use
    from ..server.project_admin import Projects

    projects, done, errors = use(Projects).existing(), [], []
    for name in dict.fromkeys(names or [project.name for project in projects]):
        try:
            size = use(Projects).backup(name, target := _on_host(folder / name))
        except CheckreinError as error:  # one damaged project must not leave the others without a backup
            errors.append(f"The backup of {name} failed. {error}")
            continue
        done.append({"project": name, "folder": target, "bytes": size})
        if not as_json:
            show(
                f"Backed up {name} to {target}{' on the server' * bool(current_backend().urls)} ({size / 1e6:,.1f} MB)."
            )
    if projects[0].database:
        note("Spans and scores in ClickHouse are not in these backups. Use ClickHouse's BACKUP DATABASE for them.")
    if errors:
        raise CheckreinError("\n".join(errors))
    if as_json:
        print_json(done)


@app.command()
def delete(
    name: _Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Permanently delete a project, with its data, keys and settings. The server may keep running."""
    from ..core.backend import use
    from ..server.project_admin import Projects
    from .maintenance import confirm_deletion

    if not yes and any(project.name == name for project in use(Projects).existing()[1:]):
        note(f"This deletes the project {name}, with all its traces, runs, prompts, datasets, keys and settings.")
        confirm_deletion()
    use(Projects).delete(name)
    if as_json:
        print_json({"deleted": name})
    else:
        show(f"Deleted the project {name}.")


@app.command()
def cost(
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Also group by this key, such as model or month. May be repeated."),
    ] = None,
    where: filters.Where = None,
    since: filters.Since = None,
    until: filters.Until = None,
    month: filters.Month = None,
    tz: filters.Zone = "UTC",
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the groups as CSV.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what each project has spent, and the total. Each project's own price settings apply to its calls."""
    from dataclasses import replace

    from ..core.backend import use
    from ..core.display import count
    from ..server.project_admin import Projects
    from ..tracing.queries.cost_text import cost_csv, format_spend, key_values
    from ..tracing.queries.records import CostGroup, CostQuery, CostReport, Spend

    if as_csv and as_json:
        raise CheckreinError("--csv and --json cannot be combined. Give one of them.")
    keys = list(dict.fromkeys(by or ()))
    wanted = filters.make_filter(since, until, month, tz, where, None, None, None)
    reports = use(Projects).cost(CostQuery(keys, wanted))
    groups = [
        replace(group, key=[name, *key_values(group)[: len(keys)]])
        for name, report in reports.items()
        for group in (report.groups if keys else [CostGroup(**vars(report.total), key=None)])
    ]
    totals = [report.total for report in reports.values()]
    priced = [each.cost_usd for each in totals if each.cost_usd is not None]
    total = Spend(
        cost_usd=sum(priced) if priced else None,
        unpriced_calls=sum(each.unpriced_calls for each in totals),
        estimated_calls=sum(each.estimated_calls for each in totals),
        inexact_calls=sum(each.inexact_calls for each in totals),
        sources=sorted({source for each in totals for source in each.sources}),
    )
    if as_json:
        sums = {
            name: getattr(total, name) for name in ("cost_usd", "unpriced_calls", "estimated_calls", "inexact_calls")
        }
        print_json({"by": keys, "time_zone": wanted.time_zone, "total": sums, "projects": reports})
    elif as_csv:
        sys.stdout.buffer.write(cost_csv(CostReport(total, groups, [], []), ["project", *keys]).encode())
    else:
        show(f"Total: {format_spend(total)}.", "")
        numbers = ["traces", "calls", "input", "output", "cost"]
        rows = [
            [
                *(value or "(none)" for value in key_values(group)),
                *map(count, (group.traces, group.llm_calls, group.input_tokens, group.output_tokens)),
                format_spend(group),
            ]
            for group in groups
        ]
        show_table(["project", *keys, *numbers], rows, numbers)


def _on_host(folder: Path) -> str:
    """Return the path of `folder` in the form to pass to the `Projects` service.

    With a local workspace, the path is made absolute. In remote mode it is left as given, because it names a folder on
    the server, where this process's current folder means nothing.
    """
    from ..core.backend import current_backend

    return str(folder if current_backend().urls else folder.absolute())
