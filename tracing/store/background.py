"""The process that does a workspace's upkeep. Its arguments are the folder to look for settings from, and the home."""

import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from ...core.workspace import Workspace
from .erasing import apply_retention
from .storage import storage_of
from .upkeep import note_retention, retention_is_due, upkeep_lock


def main(workspace: Workspace) -> None:
    with suppress(Timeout), upkeep_lock(workspace, wait=False):
        try:
            if retention_is_due(workspace):
                apply_retention(workspace)
                note_retention(workspace)
        finally:
            storage_of(workspace).settle_while_due()


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(5)  # agents and the server come first
    gc.set_threshold(100_000)  # rows are many, and form no cycles
    main(Workspace(Path(sys.argv[1]), Path(sys.argv[2])))
