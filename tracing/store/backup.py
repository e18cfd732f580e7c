"""A consistent backup of a workspace, taken while agents and a server keep writing."""

import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

from ...core.errors import CheckreinError
from ...core.files import file_mode, make_private_folder, set_mode
from ...core.workspace import Workspace
from ..storage.checksums import find_fault
from ..storage.disk import sync_folder
from ..storage.manifest import read_segments, segment_folder
from ..storage.media import MediaFiles, digests_in
from .maintenance import maintenance_lock

# Given a number of files, opens a progress bar and yields the function that advances it by one.
Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]


def back_up(workspace: Workspace, folder: Path, progress: Progress) -> int:
    """Copy the workspace to `folder`, verify the copy, and return its size in bytes.

    The copy's catalog gets its final file name last, so an interrupted backup is not mistaken for a workspace.

    Raises:
        CheckreinError: The backup is incomplete. If the cause is a damaged file, all other files have been copied.
    """
    if not workspace.catalog.path.exists():
        raise CheckreinError(f"There is no workspace at {workspace.home}. Run this where it is, or set CHECKREIN_HOME.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CheckreinError(f"{folder} is not an empty folder, and a backup overwrites nothing. Name a new one.")
    copy, draft = Workspace(folder.absolute(), folder.absolute()), folder / "catalog.new"
    try:
        make_private_folder(folder)
        with (
            maintenance_lock(workspace),
            closing(sqlite3.connect(draft)) as copied,
        ):  # the lock keeps files from being replaced or swept
            with workspace.catalog.read() as live:
                live.backup(copied)
            if (verdict := copied.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(f"the catalog is damaged ({verdict.splitlines()[-1]})")
            faults = _copy_files(workspace, copy, copied, progress)
        set_mode(draft, file_mode(folder))
        draft.rename(copy.catalog.path)
        sync_folder(folder)
    except (OSError, sqlite3.Error) as error:
        raise CheckreinError(f"The backup in {folder} is incomplete: {error}. Remove it, and try again.") from error
    if faults:
        more = f", and {len(faults) - 1:,} more" if len(faults) > 1 else ""
        raise CheckreinError(
            f"The backup in {folder} is incomplete. It has everything except the damaged files: {faults[0]}{more}. "
            "Keep your earlier backups, and run `checkrein doctor`."
        )
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _copy_files(workspace: Workspace, copy: Workspace, copied: sqlite3.Connection, progress: Progress) -> list[str]:
    """Copy the files that the backup's catalog lists, and return a description of each damaged one.

    A damaged sums file or trace id index is left out of the backup, since maintenance can rebuild it.
    """
    segments, digests, media = read_segments(copied, segment_folder(copy)), digests_in(copied), MediaFiles(copy)
    faults = []

    def fetch(path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.copy2(workspace.home / path.relative_to(copy.home), path)
            with path.open("rb+") as file:
                os.fsync(file.fileno())

    with progress(len(segments) + len(digests)) as advance:
        for segment in segments:
            for path in segment.files:
                fetch(path)
            if fault := find_fault(segment, segment.path, thorough=True):
                faults.append(f"segments/{segment.path.name} ({fault})")
            for path in segment.derived_files:
                if path.name not in segment.checksums or find_fault(segment, path, thorough=True):
                    path.unlink(missing_ok=True)
            advance()
        for digest in digests:
            fetch(media.path(digest))
            if media.read(digest) is None:
                faults.append(f"media/{media.path(digest).name} ({media.fault(digest)})")
            advance()
    for made in filter(Path.exists, (segment_folder(copy), media.folder)):
        sync_folder(made)
    return faults
