"""Pruning and retention: deleting traces, or only their content, so that the bytes are gone from the disk.

`queries/deletion_targets.py` finds what to delete, and each storage's `erase` deletes it.
"""

import time

import pyarrow as pa

from ...core.errors import UnavailableError
from ...core.workspace import Workspace
from ..clickhouse.address import store_url
from ..cost.prices import PriceList
from ..privacy.rules import pseudonym
from ..queries.deletion_targets import find_deletion_targets
from ..queries.records import PruneRequest, PruneResult
from ..storage.disk import is_disk_full
from ..storage.erasure import in_parts_that_fit
from ..storage.file_storage import FileStorage
from ..storage.manifest import sweep_segments
from ..storage.snapshot import Snapshot
from .remapping import remap
from .storages import Storage, storage_of

_DAY_NS = 86_400 * 10**9


def preview(storage: Storage, request: PruneRequest) -> tuple[PruneResult, list[str]]:
    """Return `(result, score_ids)`: a summary of what `request` would delete, and the ids of the scores to delete."""
    return storage.reader.with_snapshot(PriceList(), lambda snapshot: find_deletion_targets(snapshot, request))


def prune(workspace: Workspace, request: PruneRequest) -> PruneResult:
    """Delete the matching traces. The caller must hold the maintenance lock.

    The spans are deleted last, so a prune that was killed can be run again.
    """
    storages = [storage_of(workspace)]
    if store_url():  # the workspace may still hold spans that were copied to ClickHouse
        storages.insert(0, FileStorage(workspace))
    found = [_prune_in(workspace, storage, request) for storage in storages]
    if not request.trace_ids:
        spellings = [*request.users, *map(pseudonym, request.users)]
        rows = [(user, request.before_ns, request.content_only) for user in spellings or [""]]
        with workspace.catalog.write() as db:
            db.executemany("INSERT INTO pruned_broadly VALUES (nullif(?, ''), ?, ?)", rows)
    _erase_pending(workspace, storages)
    return found[-1]


def _prune_in(workspace: Workspace, storage: Storage, request: PruneRequest) -> PruneResult:
    """Prune one storage, and return what matched.

    Traces that were selected by age alone are erased here. Those selected by user or by id are only added to
    `pending_erasures`, and `_erase_pending` erases them.
    """
    catalog, content_only = workspace.catalog, request.content_only
    _try_to_compact(workspace, storage, with_remapping=bool(request.users))
    pruned, score_ids = preview(storage, request)
    named = [] if request.users or request.before_ns else request.trace_ids  # a queued task has no spans yet
    by_age_alone = request.is_by_age_alone

    def forget(trace_ids: list[str]) -> None:
        rows = [(trace_id, content_only) for trace_id in trace_ids]
        with catalog.write() as db:
            db.executemany("INSERT INTO pruned VALUES (?, ?)", rows)
            db.executemany("INSERT OR IGNORE INTO pending_erasures VALUES (?, ?)", [] if by_age_alone else rows)

    in_parts_that_fit(workspace, score_ids, lambda ids: storage.scores.forget(ids, content_only))
    in_parts_that_fit(workspace, sorted({*pruned.trace_ids, *named}), forget)
    if by_age_alone or not pruned.trace_ids:  # with no ids, this finishes the sweep of a prune that was killed
        storage.erase(pruned.trace_ids, content_only)
    return pruned


def erase_remains(workspace: Workspace) -> None:
    """Rewrite the catalog, since its unused pages may still hold fragments of deleted text."""
    try:
        workspace.catalog.erase_deleted()
    except UnavailableError as error:
        if not is_disk_full(error):
            raise
        workspace.catalog.empty_log()
        raise UnavailableError(
            "The matches were deleted, but the disk is too full to rewrite the catalog, which may still hold pieces "
            f"of their text. Prune more, or free {2 * workspace.catalog.path.stat().st_size / 1e6:,.0f} MB and "
            "run this again with --yes."
        ) from error


def apply_retention(workspace: Workspace) -> None:
    """Prune whatever is older than the retention settings allow. The caller must hold the maintenance lock."""
    retention, changed = workspace.settings.retention, False
    for days, content_only in ((retention.traces_days, False), (retention.content_days, True)):
        if days:
            before_ns = time.time_ns() - int(days * _DAY_NS)
            requests = [PruneRequest(before_ns, content_only=content_only)]
            if overdue := _future_traces_seen_before(workspace, before_ns):
                requests.append(PruneRequest(trace_ids=overdue, content_only=content_only))
            for request in requests:
                pruned = prune(workspace, request)
                changed |= bool(pruned.trace_ids or pruned.scores)
    if changed:
        erase_remains(workspace)
    else:
        workspace.catalog.empty_log()  # a trigger may have deleted rows that had no stored trace


def _future_traces_seen_before(workspace: Workspace, before_ns: int) -> list[str]:
    """Return the ids of the traces that are overdue for deletion, although their timestamps were in the future.

    Going by its timestamps, such a trace would be kept for too long. So this function records when it first sees each
    one, and returns those that it first saw before `before_ns`.
    """
    with workspace.catalog.read() as db:
        seen: dict[str, int] = dict(map(tuple, db.execute("SELECT trace_id, seen_ns FROM future_traces")))

    def still_stored(snapshot: Snapshot) -> set[str]:
        snapshot.db.register("noted", pa.table({"trace_id": pa.array(seen, pa.string())}))
        query = "SELECT trace_id FROM facts WHERE is_top AND (trace_end_ns >= ? OR trace_id IN (FROM noted))"
        return {row["trace_id"] for row in snapshot.rows(query, [snapshot.present_ns])}

    found, now = storage_of(workspace).reader.with_snapshot(PriceList(), still_stored), time.time_ns()
    with workspace.catalog.write() as db:
        db.executemany("DELETE FROM future_traces WHERE trace_id = ?", ((each,) for each in seen.keys() - found))
        db.executemany("INSERT INTO future_traces VALUES (?, ?)", ((each, now) for each in found - seen.keys()))
    return sorted(trace_id for trace_id in found if seen.get(trace_id, now) < before_ns)


def _try_to_compact(workspace: Workspace, storage: Storage, with_remapping: bool) -> None:
    """Compact before pruning, since finalized spans are faster to erase. Skip this if the disk is full.

    `with_remapping` also rebuilds outdated rows. A prune by user needs that, because the current dialects may find a
    user id that an earlier version missed.
    """
    try:
        storage.compact()
        if with_remapping:
            remap(storage)
    except (OSError, UnavailableError) as error:
        if not is_disk_full(error):
            raise
        workspace.catalog.empty_log()
        sweep_segments(workspace, grace_seconds=0)


def _erase_pending(workspace: Workspace, storages: list[Storage]) -> None:
    with workspace.catalog.read() as db:
        pending = db.execute("SELECT trace_id, content_only FROM pending_erasures").fetchall()
    for content_only in sorted({row["content_only"] for row in pending}):
        trace_ids = [row["trace_id"] for row in pending if row["content_only"] == content_only]
        for storage in storages:
            storage.erase(trace_ids, bool(content_only))
    with workspace.catalog.write() as db:
        db.execute("DELETE FROM pending_erasures")
