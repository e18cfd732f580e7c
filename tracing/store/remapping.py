"""Deciding when to remap: to rebuild the stored rows that an earlier version of the dialects parsed.

If only a few spans are outdated, they are remapped before the next query runs. If there are many, a background process
remaps them. Each step replaces whole traces atomically, as compaction does, so a killed process loses only that step's
work.
"""

import time
from contextlib import suppress

from filelock import Timeout

from ...core.errors import UnavailableError, warn_once
from ...core.workspace import Workspace
from ..storage.disk import explaining_os_errors
from ..storage.manifest import Outdated
from .maintenance import BackgroundMaintenance, maintenance_lock
from .storages import Storage

SMALL = Outdated(spans=25_000, bytes=128 << 20)  # a few seconds of work
LOCK_WAIT_SECONDS = 30


def remap_or_schedule(workspace: Workspace, storage: Storage, background: BackgroundMaintenance) -> int:
    """Rebuild the rows that an earlier version of the dialects wrote: now if they are few, or else in the background.

    Return the number of spans that are still outdated.
    """
    outdated = storage.outdated()
    if not outdated.spans or not storage.can_remap():
        return outdated.spans
    if outdated.spans > SMALL.spans or outdated.bytes > SMALL.bytes:
        background.start_if_idle()
        return outdated.spans
    try:
        lock = maintenance_lock(workspace)
        with explaining_os_errors(workspace), suppress(Timeout), lock.acquire(LOCK_WAIT_SECONDS):
            remap(storage)
    except UnavailableError as error:  # a report on a full disk still works
        warn_once(f"Spans from an earlier version could not be updated. {error}")
    return storage.outdated().spans


def remap(storage: Storage, seconds: float = float("inf")) -> int:
    """Remap until no span is outdated or the time is up, and return the number of spans remapped.

    The caller must hold the maintenance lock.
    """
    deadline, done = time.monotonic() + seconds, 0
    while spans := storage.remap_step():
        done += spans
        if time.monotonic() >= deadline:
            break
    return done
