"""The process that does a workspace's upkeep. Its arguments are the folder to look for settings from, and the home."""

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
BUSY_SPANS = 250  # in a pause
REMAP_SECONDS = 10  # after which compaction, and others who wait for the lock, have their turn


def main(workspace: Workspace) -> None:
    with suppress(Timeout):
        has_remapped = _keep_up(workspace)
        while _falls_due_soon(workspace) or has_remapped:
            has_remapped = _keep_up(workspace, wait=has_remapped)


def _keep_up(workspace: Workspace, wait: bool = False) -> bool:
    """Return whether it remapped any spans, so that more may be left."""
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
    """While spans pour in, waiting is cheaper than another start. Meanwhile, others may take the lock."""
    storage = storage_of(workspace)
    now = storage.backlog()
    while True:
        time.sleep(PAUSE_SECONDS)
        before, now = now, storage.backlog()
        if compaction_is_due(now) or now.spans - before.spans < BUSY_SPANS:
            return compaction_is_due(now)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # rows are many, and form no cycles
    main(Workspace(Path(sys.argv[1]), Path(sys.argv[2])))
