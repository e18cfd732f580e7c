"""Keeping the store quick and small."""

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


_WITHOUT_TRACES = "any text that is left in the user's trials, queued tasks and cached answers"


def compact(as_json: JsonFlag = False) -> None:
    """Settle fresh spans into few sorted files now. This also happens by itself."""
    from ..core.backend import use
    from ..core.display import plural
    from ..core.terminal import progress
    from ..tracing.store import Store

    store, done = use(Store), 0
    waiting = store.fresh_spans()
    with progress("Compacting spans", waiting) as advance:
        while settled := store.compact(one_step=True):
            for _ in range(min(settled, waiting - done)):
                advance()
            done += settled
            if done >= waiting:  # agents may go on adding spans for ever
                break
    if as_json:
        print_json({"spans": done})
    else:
        show(f"Compacted {plural(done, 'span')}." if done else "There is nothing to compact.")


def backup(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")], as_json: JsonFlag = False
) -> None:
    """Copy the workspace, also while it is in use, and check the copy."""
    import functools

    from ..core.backend import current_backend
    from ..core.terminal import progress
    from ..tracing.clickhouse.address import store_url
    from ..tracing.store.backup import back_up

    workspace = current_backend().require_workspace("checkrein backup")
    if store_url():
        note("Spans and scores in ClickHouse are no part of this backup. Back them up with its BACKUP DATABASE.")
    size = back_up(workspace, folder, functools.partial(progress, "Copying files"))
    if as_json:
        print_json({"folder": str(folder), "bytes": size})
    else:
        show(f"{folder} is a whole workspace of {size / 1e6:,.1f} MB. To use it, set CHECKREIN_HOME to it.")


def copy(
    move: Annotated[
        bool, typer.Option("--move", help="Once they are checked, delete them from the workspace.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Copy the workspace's spans and scores into the ClickHouse of CHECKREIN_STORE, and check them there."""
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
            + (" They have left the workspace." if move else " --move deletes them from the workspace.")
        )


def prune(
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Traces that ended before an age (30d), a date, or a time.")
    ] = None,
    trace: Annotated[list[str] | None, typer.Option(metavar="ID", help="This trace. Repeat it for several.")] = None,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="This user's traces. Repeatable too.")] = None,
    content_only: Annotated[
        bool, typer.Option("--content-only", help="Delete only the text, and keep the tree, scores and bill.")
    ] = False,
    tz: filters.Zone = "UTC",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete traces and their scores from the disk, for good. Every option that is given must hold."""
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
        words = _in_words("This deletes", pruned, memories, content_only)
        note(words + " A task that has not ended can no longer be resumed.")
        yes = yes or _confirm()
    elif user and not dry_run and not yes:
        note(f"No trace matches. This deletes {_WITHOUT_TRACES}.")
        yes = _confirm()
    if yes and not dry_run:  # even with no match, which reaches tasks with no spans and finishes a killed prune
        pruned = use(Store).prune(pruning)
    if as_json:
        counts = {"traces": len(pruned.trace_ids), "memories": memories}
        print_json(counts | {"content_only": content_only, "dry_run": dry_run} | vars(pruned))
    elif pruned.spans or pruned.scores or memories:
        show(_in_words("This would delete" if dry_run else "Deleted", pruned, memories, content_only))
    else:
        rest = f" {'This would delete' if dry_run else 'Deleted'} {_WITHOUT_TRACES}." if user else ""
        show(("No trace that matches has content." if content_only else "No trace matches.") + rest)


def _confirm() -> bool:
    if not sys.stdin.isatty():
        raise CheckreinError("Nothing was deleted: there is no terminal to ask at. Add --yes to go ahead.")
    return typer.confirm("It cannot be undone. Go ahead?", abort=True, err=True)


def _in_words(verb: str, pruned: PruneResult, memories: int, content_only: bool) -> str:
    from ..core.display import plural, shorten

    traces = f"{plural(len(pruned.trace_ids), 'trace')} ({plural(pruned.spans, 'span')})"
    scores = plural(pruned.scores, "score")
    if content_only:
        comments = f" and the comments of {scores}" if pruned.scores else ""
        words = f"{verb} the content of {traces}{comments}. Tokens, costs and scores stay."
    else:
        words = f"{verb} {traces} and {scores}. Their spend leaves the cost reports."
    if memories:
        words += f" Agents lose {plural(memories, 'memory', 'memories')}."
    if pruned.runs:
        words += f" Trials of these runs lose their text: {shorten(', '.join(pruned.runs), 200)}."
    return words


# JOINED: Checking a workspace for damage.


def doctor(
    set_aside: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Move damaged files there, and go on without what they held."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check every stored file, and rebuild what can be rebuilt. Exits with 1 if a fault is left."""
    import functools

    from ..core.backend import current_backend
    from ..core.terminal import progress
    from ..tracing.store.doctor import diagnose

    workspace = current_backend().require_workspace("checkrein doctor")
    found = diagnose(workspace, functools.partial(progress, "Checking files"), set_aside)
    if as_json:
        print_json(found)
    else:
        show("\n".join(_lines(found, set_aside)))
    if found.other_faults or (found.damaged and not set_aside):
        raise typer.Exit(1)


def _lines(found: Diagnosis, set_aside: Path | None) -> list[str]:
    from ..core.display import plural

    lines = [
        f"Checked the catalog, {plural(found.segments, 'segment')} and {plural(found.media, 'media file')}. "
        f"The disk has {found.free_bytes / 1e6:,.0f} MB free.",
        *(f"Rebuilt {file} from its segment. Nothing was lost." for file in found.rebuilt),
        *(f"{each.file} is damaged: {each.fault}.\n  It held {_held(each)}." for each in found.damaged),
        *found.other_faults,
    ]
    if found.damaged and set_aside:
        lines.append(f"What was damaged is set aside in {set_aside}, where `prune` does not reach.")
    elif found.damaged:
        lines.append(
            "If a backup has a file of that name, copy it back, and nothing is lost. Otherwise, "
            "`checkrein doctor --set-aside FOLDER` goes on without what it held: those spans and their spend leave "
            "every report, and a trace shows a placeholder for lost media."
        )
    elif not found.other_faults:
        lines.append("Nothing is damaged.")
    return lines


def _held(damage: Damage) -> str:
    from ..core.display import plural, shorten
    from ..core.times import format_timestamp, parse_time_zone

    if damage.first_ns is None or damage.last_ns is None:
        traces = shorten(", ".join(trace_id[:8] for trace_id in damage.trace_ids), 100)
        return f"an image or other media of {plural(len(damage.trace_ids), 'trace')}: {traces}"
    first, last = (format_timestamp(moment, parse_time_zone("UTC")) for moment in (damage.first_ns, damage.last_ns))
    traces = f" of about {plural(damage.traces, 'trace')}" if damage.traces else ""
    return f"{plural(damage.spans, 'span')}{traces}, which began between {first} and {last} UTC"
