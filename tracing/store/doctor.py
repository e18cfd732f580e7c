"""`checkrein doctor`: verifying everything that a workspace stores, and moving damaged files out of it."""

import shutil
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import CheckreinError
from ...core.files import make_private_folder
from ...core.workspace import Workspace
from ..clickhouse.address import store_url
from ..storage.disk import MIN_FREE_BYTES, explaining_os_errors, free_bytes, using_reserve
from ..storage.manifest import Segment, list_segments, replace_segments, sweep_segments
from ..storage.media import MediaFiles
from ..storage.reader import SpanReader
from ..storage.segments import check_segment
from ..storage.trace_index import read_index
from .backup import Progress
from .maintenance import maintenance_lock
from .storages import storage_of


@dataclass(frozen=True)
class Damage:
    """A damaged file, what is wrong with it, and what it held.

    For a segment, `spans`, `traces`, `first_ns` and `last_ns` describe the contents. For a media file, `trace_ids`
    lists the traces that use it.

    Attributes:
        file: The path within the workspace.
        traces: The number of traces, which is known only if the segment has an intact index.
        first_ns: The earliest start time of a span.
        last_ns: The latest start time of a span.
    """

    file: str
    fault: str
    spans: int = 0
    traces: int | None = None
    first_ns: int | None = None
    last_ns: int | None = None
    trace_ids: list[str] = field(default_factory=list)


@dataclass
class Diagnosis:
    """The result of `diagnose`: how many segments, spans and media files it verified, and the faults it found."""

    segments: int
    spans: int
    media: int
    free_bytes: int
    rebuilt: list[str] = field(default_factory=list)
    damaged: list[Damage] = field(default_factory=list)
    other_faults: list[str] = field(default_factory=list)  # problems that moving files does not fix


def diagnose(workspace: Workspace, progress: Progress, set_aside: Path | None = None) -> Diagnosis:
    """Verify every stored file, and report those that are damaged.

    A segment's file of precomputed sums and its trace id index are rebuilt if they are bad. If `set_aside` is given,
    damaged segments and media files are moved to that folder.
    """
    if not workspace.catalog.path.exists():
        raise CheckreinError(f"There is no workspace at {workspace.home}. Run this where it is, or set CHECKREIN_HOME.")
    if set_aside and set_aside.resolve().is_relative_to(workspace.home.resolve()):
        raise CheckreinError(f"{set_aside} is inside the workspace. Name a folder outside it.")
    free = free_bytes(workspace)
    with explaining_os_errors(workspace), maintenance_lock(workspace), using_reserve(workspace):
        _check_catalog(workspace)
        segments, media, users = list_segments(workspace), MediaFiles(workspace), defaultdict(list)
        for trace_id, digest in media.uses():
            users[digest].append(trace_id)
        found = Diagnosis(len(segments), sum(segment.spans for segment in segments), len(users), free)
        bad_segments, bad_media = [], []
        with progress(len(segments) + len(users)) as advance:
            for segment in segments:
                fault, rebuilt = check_segment(workspace, segment)
                found.rebuilt += [f"segments/{path.name}" for path in rebuilt]
                if fault:
                    bad_segments.append(segment)
                    found.damaged.append(_damage(segment, fault))
                advance()
            for digest, trace_ids in users.items():
                if media.read(digest) is None:
                    bad_media.append(digest)
                    file = f"media/{media.path(digest).name}"
                    found.damaged.append(Damage(file, media.fault(digest), trace_ids=trace_ids))
                advance()
        if set_aside and found.damaged:
            _set_aside(workspace, bad_segments, bad_media, set_aside)
    found.other_faults = _other_faults(workspace)
    return found


def _check_catalog(workspace: Workspace) -> None:
    """Raise an error if the catalog is damaged, since nothing can then be verified or safely changed."""
    with workspace.catalog.read() as db:
        (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        cause = verdict.splitlines()[-1]
        raise CheckreinError(f"{workspace.catalog.path} is damaged ({cause}). Restore it from a backup.")


def _damage(segment: Segment, fault: str) -> Damage:
    prefixes = read_index(segment)
    traces = None if prefixes is None else len(prefixes)
    return Damage(f"segments/{segment.path.name}", fault, segment.spans, traces, segment.first_ns, segment.last_ns)


def _other_faults(workspace: Workspace) -> list[str]:
    faults = []
    if free_bytes(workspace) <= MIN_FREE_BYTES:
        faults.append("The disk is full. Free some space, for example with `checkrein prune --before 30d`.")
    if store_url():
        try:
            storage_of(workspace).backlog()
        except CheckreinError as error:
            faults.append(str(error))
    return faults


def _set_aside(workspace: Workspace, segments: list[Segment], digests: list[str], folder: Path) -> None:
    """Move damaged segments and media files from the workspace to `folder`.

    The files are copied before they are removed from the catalog, so nothing is lost if the process is killed.
    """
    media = MediaFiles(workspace)
    _copy([*(path for segment in segments for path in segment.files), *map(media.path, digests)], folder)
    replace_segments(workspace, segments, [])
    media.forget_digests(digests)
    if segments:  # move the lost traces' media too, since no prune could find them later
        uses = media.uses()
        traces = {trace_id for trace_id, _ in uses}
        lost = traces - {trace_id for trace_id, _ in SpanReader(workspace).stored_ids(traces)}
        _copy({media.path(digest) for trace_id, digest in uses if trace_id in lost}, folder)
        media.forget(lost)
    sweep_segments(workspace, grace_seconds=0)
    media.sweep()


def _copy(paths: Iterable[Path], folder: Path) -> None:
    try:
        make_private_folder(folder)
        for path in filter(Path.exists, paths):
            shutil.copy2(path, folder / path.name)
    except OSError as error:
        raise CheckreinError(f"{folder} cannot be written: {error.strerror}. Name another folder.") from error
