"""The background process that maintains a workspace: verification, retention, compaction and remapping.

`BackgroundMaintenance` runs it with `python -m`. Its arguments are the folder from which to search for settings, and
the workspace's home.
"""

import gc
import sys
import time
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from ...core.workspace import Workspace
from ..storage.disk import using_reserve
from ..storage.manifest import compaction_is_due
from ..storage.segments import check_due_segments
from .maintenance import maintenance_lock, note_retention, retention_is_due
from .pruning import apply_retention
from .remapping import remap
from .storages import storage_of

PAUSE_SECONDS = 0.25
BUSY_SPANS = 250  # the process keeps waiting while at least this many spans arrive during each pause
REMAP_SECONDS = 10  # remapping then pauses, for compaction and for other processes that need the lock


def main(workspace: Workspace) -> None:
    """Run maintenance until none is due. Exit at once if another process holds the maintenance lock."""
    with suppress(Timeout):
        has_remapped = _run_once(workspace)
        while _falls_due_soon(workspace) or has_remapped:
            has_remapped = _run_once(workspace, wait=has_remapped)


def _run_once(workspace: Workspace, wait: bool = False) -> bool:
    """Do the maintenance that is due. Return whether any spans were remapped, in which case more may remain."""
    with maintenance_lock(workspace, wait):
        try:
            check_due_segments(workspace)
            if retention_is_due(workspace):
                with using_reserve(workspace):
                    apply_retention(workspace)
                    note_retention(workspace)
        finally:
            storage_of(workspace).compact_while_due()
        return remap(storage_of(workspace), REMAP_SECONDS) > 0


def _falls_due_soon(workspace: Workspace) -> bool:
    """Wait to see whether compaction becomes due again, and return whether it did.

    The wait ends with False as soon as new spans stop arriving quickly. Keeping this process waiting is cheaper than
    starting another one. The maintenance lock is not held during the wait.
    """
    storage = storage_of(workspace)
    now = storage.backlog()
    while True:
        time.sleep(PAUSE_SECONDS)
        before, now = now, storage.backlog()
        if compaction_is_due(now) or now.spans - before.spans < BUSY_SPANS:
            return compaction_is_due(now)


class _NoPandas:
    """An import hook that hides pandas. pyarrow would import it at first use, which doubles the time to start."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("Maintenance runs without pandas.", name=name)


if __name__ == "__main__":
    sys.meta_path.insert(0, _NoPandas)
    gc.set_threshold(100_000)  # rows are many, and form no cycles
    main(Workspace(Path(sys.argv[1]), Path(sys.argv[2])))
