"""A copy of a workspace at one moment, taken while agents and a server go on writing."""

import shutil
import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from pathlib import Path

from ...core.errors import CheckreinError
from ...core.workspace import Workspace
from .inventory import read_segments, segment_folder
from .upkeep import upkeep_lock

Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]  # of a number of files


def back_up(workspace: Workspace, folder: Path, progress: Progress) -> int:
    """Make `folder` a workspace of its own, and return its size in bytes. Its catalog is the last to appear."""
    if not workspace.catalog.path.exists():
        raise CheckreinError(f"There is no workspace at {workspace.home}. Run this where it is, or set CHECKREIN_HOME.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CheckreinError(f"{folder} is not an empty folder, and a backup overwrites nothing. Name a new one.")
    copy, draft = Workspace(folder.absolute(), folder.absolute()), folder / "catalog.new"
    try:
        segment_folder(copy).mkdir(parents=True)
        with upkeep_lock(workspace):  # no segment is replaced or swept meanwhile
            with workspace.catalog.read() as live, closing(sqlite3.connect(draft)) as copied:
                live.backup(copied)
                names = [path.name for segment in read_segments(copied, folder) for path in segment.files]
            with progress(len(names)) as advance:
                for name in names:
                    shutil.copyfile(segment_folder(workspace) / name, segment_folder(copy) / name)
                    advance()
        draft.rename(copy.catalog.path)
    except (OSError, sqlite3.Error) as error:
        raise CheckreinError(f"The backup in {folder} is not whole: {error}. Remove it, and try again.") from error
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
