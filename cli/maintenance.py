"""`checkrein compact`, `backup`, `copy`, `prune` and `doctor`: maintain the workspace."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import CheckreinError
from . import filters
from .output import JsonFlag, note, print_json, show

if TYPE_CHECKING:
    from ..tracing.queries.records import PruneResult
    from ..tracing.store.doctor import Damage, Diagnosis


_OTHER_USER_DATA = "any text that is left in the user's trials, queued tasks and cached answers"


def compact(as_json: JsonFlag = False) -> None:
    """Merge recent spans into fewer, sorted files, which speeds up queries. This also happens automatically."""
    from ..core.backend import use
    from ..core.display import plural
    from ..core.terminal import progress
    from ..tracing.store import Store

    store, done = use(Store), 0
    waiting = store.uncompacted_spans()
    with progress("Compacting spans", waiting) as advance:
        while compacted := store.compact(one_step=True):
            for _ in range(min(compacted, waiting - done)):
                advance()
            done += compacted
            if done >= waiting:  # running agents may keep adding spans indefinitely
                break
    if as_json:
        print_json({"spans": done})
    else:
        show(f"Compacted {plural(done, 'span')}." if done else "There is nothing to compact.")


def backup(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")], as_json: JsonFlag = False
) -> None:
    """Copy the workspace to a folder, and verify the copy. The workspace may be in use."""
    import functools

    from ..core.backend import current_backend
    from ..core.projects import project_names
    from ..core.terminal import progress
    from ..tracing.clickhouse.address import store_url
    from ..tracing.store.backup import back_up

    workspace = current_backend().require_workspace("checkrein backup")
    if store_url():
        note("Spans and scores in ClickHouse are not in this backup. Use ClickHouse's BACKUP DATABASE for them.")
    if len(project_names()) > 1:
        note(f"This backs up only the project {workspace.project_name}. `checkrein projects backup` backs up all.")
    if workspace.project_id:  # its settings and datasets belong in the backup too
        from ..server.project_admin import Projects

        size = Projects(workspace).backup(workspace.project_name, str(folder.absolute()))
    else:
        size = back_up(workspace, folder, functools.partial(progress, "Copying files"))
    if as_json:
        print_json({"folder": str(folder), "bytes": size})
    else:
        show(
            f"Backed up the workspace to {folder} ({size / 1e6:,.1f} MB). To use the backup, set CHECKREIN_HOME to "
            "that folder."
        )


def copy(
    move: Annotated[
        bool, typer.Option("--move", help="Delete the spans and scores from the workspace once the copy is verified.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Copy the workspace's spans and scores to the ClickHouse database at CHECKREIN_STORE, and verify them."""
    import functools

    from ..core.backend import current_backend
    from ..core.display import plural
    from ..core.terminal import progress
    from ..tracing.clickhouse.address import STORE_VARIABLE, store_url
    from ..tracing.store.storages import open_clickhouse

    workspace = current_backend().require_workspace("checkrein copy")
    if not store_url():
        raise CheckreinError(f"There is no ClickHouse to copy to. Run this with {STORE_VARIABLE} set to its address.")
    target = open_clickhouse(workspace, store_url())
    from ..tracing.store.clickhouse_copy import copy_workspace

    copied = copy_workspace(workspace, target, functools.partial(progress, "Copying segments"), move)
    if as_json:
        print_json(copied)
    else:
        show(
            f"{copied.store} holds the workspace's {plural(copied.traces, 'trace')} ({plural(copied.spans, 'span')}) "
            f"and {plural(copied.scores, 'score')}. Counts, tokens and costs agree."
            + (" They were deleted from the workspace." if move else " --move deletes them from the workspace.")
        )


def prune(
    before: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Only traces that ended before this time: an age (30d), a date, or a date and time."
        ),
    ] = None,
    trace: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this trace. May be repeated.")] = None,
    user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this user's traces. May be repeated.")
    ] = None,
    content_only: Annotated[
        bool, typer.Option("--content-only", help="Delete only the text. Keep the span tree, scores, tokens and costs.")
    ] = False,
    tz: filters.Zone = "UTC",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be deleted, and delete nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Permanently delete traces and their scores. A trace is deleted only if it matches every option given."""
    from ..core.backend import use
    from ..core.times import parse_time_zone, parse_user_time
    from ..harness.memory.store import MemoryStore
    from ..tracing.queries.records import PruneRequest
    from ..tracing.store import Store

    before_ns = None if before is None else parse_user_time(before, parse_time_zone(tz))
    pruning = PruneRequest(before_ns, trace or [], user or [], content_only)
    pruned = use(Store).prune(pruning, dry_run=True)
    memories = use(MemoryStore).count_pruned(pruning, pruned.trace_ids)
    if not dry_run and (pruned.spans or pruned.scores or memories):
        text = _describe_pruned("This deletes", pruned, memories, content_only)
        note(text + " Unfinished tasks among them cannot be resumed afterwards.")
        yes = yes or confirm_deletion()
    elif user and not dry_run and not yes:
        note(f"No trace matches. This deletes {_OTHER_USER_DATA}.")
        yes = confirm_deletion()
    # Prune even if no trace matches: that deletes tasks with no spans, and finishes an interrupted prune.
    if yes and not dry_run:
        pruned = use(Store).prune(pruning)
    if as_json:
        counts = {"traces": len(pruned.trace_ids), "memories": memories}
        print_json(counts | {"content_only": content_only, "dry_run": dry_run} | vars(pruned))
    elif pruned.spans or pruned.scores or memories:
        show(_describe_pruned("This would delete" if dry_run else "Deleted", pruned, memories, content_only))
    else:
        rest = f" {'This would delete' if dry_run else 'Deleted'} {_OTHER_USER_DATA}." if user else ""
        show(("No trace that matches has content." if content_only else "No trace matches.") + rest)


def confirm_deletion() -> bool:
    """Ask the user to confirm a deletion, and return True if they do.

    If they decline, or if there is no terminal to ask at, raise an error that ends the command.
    """
    if not sys.stdin.isatty():
        raise CheckreinError("Nothing was deleted, because there is no terminal to confirm at. Add --yes to confirm.")
    return typer.confirm("This cannot be undone. Continue?", abort=True, err=True)


def _describe_pruned(verb: str, pruned: PruneResult, memories: int, content_only: bool) -> str:
    from ..core.display import plural, shorten

    traces = f"{plural(len(pruned.trace_ids), 'trace')} ({plural(pruned.spans, 'span')})"
    scores = plural(pruned.scores, "score")
    if content_only:
        comments = f" and the comments of {scores}" if pruned.scores else ""
        text = f"{verb} the content of {traces}{comments}. Tokens, costs and scores stay."
    else:
        text = f"{verb} {traces} and {scores}. Their cost is removed from the cost reports too."
    if memories:
        text += f" Agents also lose {plural(memories, 'memory', 'memories')}."
    if pruned.runs:
        text += f" Trials of these runs lose their text: {shorten(', '.join(pruned.runs), 200)}."
    return text


def doctor(
    set_aside: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Move damaged files to this folder, and continue without their data."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check every stored file for damage, and rebuild what can be rebuilt. Exits with 1 if a problem remains."""
    import functools

    from ..core.backend import current_backend
    from ..core.terminal import progress
    from ..tracing.store.doctor import diagnose

    workspace = current_backend().require_workspace("checkrein doctor")
    found = diagnose(workspace, functools.partial(progress, "Checking files"), set_aside)
    if as_json:
        print_json(found)
    else:
        show("\n".join(_diagnosis_lines(found, set_aside)))
    if found.other_faults or (found.damaged and not set_aside):
        raise typer.Exit(1)


def _diagnosis_lines(found: Diagnosis, set_aside: Path | None) -> list[str]:
    from ..core.display import plural

    lines = [
        f"Checked the catalog, {plural(found.segments, 'segment')} and {plural(found.media, 'media file')}. "
        f"The disk has {found.free_bytes / 1e6:,.0f} MB free.",
        *(f"Rebuilt {file} from its segment. Nothing was lost." for file in found.rebuilt),
        *(f"{each.file} is damaged: {each.fault}.\n  It held {_describe_contents(each)}." for each in found.damaged),
        *found.other_faults,
    ]
    if found.damaged and set_aside:
        lines.append(f"The damaged files were moved to {set_aside}. `prune` does not delete anything there.")
    elif found.damaged:
        lines.append(
            "If a backup has a file of that name, copy it back, and nothing is lost. Otherwise run `checkrein doctor "
            "--set-aside FOLDER` to continue without the file: its spans and their cost disappear from every report, "
            "and traces show a placeholder for lost media."
        )
    elif not found.other_faults:
        lines.append("Nothing is damaged.")
    return lines


def _describe_contents(damage: Damage) -> str:
    """Describe the data that a damaged file held."""
    from ..core.display import plural, shorten
    from ..core.times import format_timestamp, parse_time_zone

    if damage.first_ns is None or damage.last_ns is None:
        traces = shorten(", ".join(trace_id[:8] for trace_id in damage.trace_ids), 100)
        return f"an image or other media of {plural(len(damage.trace_ids), 'trace')}: {traces}"
    first, last = (format_timestamp(moment, parse_time_zone("UTC")) for moment in (damage.first_ns, damage.last_ns))
    traces = f" of about {plural(damage.traces, 'trace')}" if damage.traces else ""
    return f"{plural(damage.spans, 'span')}{traces}, which began between {first} and {last} UTC"
