"""Verifying segments, and rebuilding the files that are derived from them. The caller holds the upkeep lock."""

import time
from dataclasses import replace
from pathlib import Path

from ...core.workspace import Workspace
from .checksums import checksum_of, find_fault
from .columns import FACTS
from .disk import write_file
from .inventory import Segment, list_segments, record_check
from .reserve import fit_reserve
from .segments import derived_content, read_rows
from .upkeep import check_is_due

_RUN_SECONDS = 10  # after which compaction has its turn


def check_due_segments(workspace: Workspace) -> None:
    deadline = time.monotonic() + _RUN_SECONDS
    for segment in filter(check_is_due, list_segments(workspace)):
        check_segment(workspace, segment)
        if time.monotonic() > deadline:
            break
    fit_reserve(workspace, list_segments(workspace))


def check_segment(workspace: Workspace, segment: Segment) -> tuple[str | None, list[Path]]:
    """Read all of a segment's files, and record the result. Return its fault, and the derived files that were rebuilt.

    Derived files of format 1 have no checksum, and so are always rebuilt.
    """
    if fault := find_fault(segment, segment.path, thorough=True):
        record_check(workspace, replace(segment, damaged=True))
        return fault, []
    stale = [
        path
        for path in segment.derived_files
        if path.name not in segment.checksums or find_fault(segment, path, thorough=True)
    ]
    if stale:
        content = derived_content(segment, read_rows([segment], FACTS))
        for path in stale:
            path.unlink(missing_ok=True)
            write_file(path, content[path])
    checksums = {path.name: checksum_of(path) for path in segment.files}
    record_check(workspace, replace(segment, checksums=checksums, damaged=False))
    return None, stale
