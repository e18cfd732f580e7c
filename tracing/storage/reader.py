"""Reading spans from a workspace. Readers take no lock: if a file has been replaced, the read is retried."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import duckdb
import pyarrow as pa

from ...core.errors import CheckreinError, NotFoundError, UnavailableError
from ...core.workspace import Workspace
from ..cost.prices import PriceList
from ..rows import Row, to_span
from ..span import LOG, Span
from . import engine
from .checksums import DamagedError
from .columns import to_dicts
from .manifest import Manifest, Segment, read_manifest
from .score_table import ScoreTable
from .snapshot import Snapshot, UncompactedSpans
from .trace_index import may_hold, may_hold_prefix

T = TypeVar("T")

_READ_ERRORS = (duckdb.Error, duckdb.IOException, duckdb.InvalidInputException)  # a missing or damaged file


class SpanReader:
    """Runs queries and trace look-ups on a workspace's spans. `ClickHouseReader` overrides the data access."""

    def __init__(self, workspace: Workspace, before_read: Callable[[Sequence[Segment]], None] | None = None) -> None:
        self._workspace, self._before_read = workspace, before_read
        self._uncompacted: UncompactedSpans | None = None

    def with_snapshot(self, prices: PriceList, function: Callable[[Snapshot], T], *, alone: bool = False) -> T:
        """Call `function` with a snapshot of the store, and return its result. A retry may call it again.

        A function that changes the engine's settings must pass `alone`, to get an engine of its own.
        """

        def on_snapshot(db: engine.Connection, manifest: Manifest) -> T:
            uncompacted = self._uncompacted = (self._uncompacted or UncompactedSpans.none(manifest)).updated(
                manifest, db
            )
            return function(Snapshot(db, uncompacted, prices, ScoreTable(self._workspace.catalog)))

        return self._read(on_snapshot, engine.connect_alone if alone else engine.connect)

    def free_memory(self) -> None:
        """Release the shared DuckDB engine.

        If compaction has run since the last query, also drop the cache of uncompacted spans.
        """
        engine.release()
        if (uncompacted := self._uncompacted) and uncompacted.manifest.finalized != read_manifest(
            self._workspace
        ).finalized:
            self._uncompacted = None

    def spans_of(self, prefix: str) -> list[Span]:
        """Return the spans of the one trace whose id starts with `prefix`."""
        return [to_span(row) for row in self.rows_of(prefix)]

    def rows_of(self, prefix: str) -> list[Row]:
        """Return the rows of the one trace whose id starts with `prefix`.

        A span that was stored twice may appear twice, with the earlier copy first.
        """
        prefix = prefix.strip().lower()
        if not re.fullmatch("[0-9a-f]{1,32}", prefix):
            raise CheckreinError(f"{prefix!r} is not a trace id. Give its hex digits, or the first few of them.")
        rows = self._rows_by_prefix(prefix)
        if all(row["kind"] == LOG for row in rows):
            raise NotFoundError(f"Only log records of the trace {prefix} have arrived, and none of its spans.")
        return rows

    def whole_id(self, prefix: str) -> str:
        """Return the full id of the one trace whose id starts with `prefix`.

        If `prefix` is already a full id, it is returned without checking that spans exist, because a trace may have
        scores and no spans.
        """
        return prefix.lower() if re.fullmatch("[0-9a-fA-F]{32}", prefix) else self.spans_of(prefix)[0].trace_id

    def stored_ids(self, trace_ids: set[str]) -> set[tuple[str, str]]:
        """Return the (trace id, span id) of every stored span of these traces."""

        def find(db: engine.Connection, manifest: Manifest) -> set[tuple[str, str]]:
            wanted = pa.array(trace_ids, pa.string())
            db.register("wanted", pa.table({"trace_id": wanted}))
            segments = engine.scan(may_hold((*manifest.finalized, *manifest.raw), wanted))
            found = db.sql(f"SELECT trace_id, span_id FROM {segments} WHERE trace_id IN (FROM wanted)").fetchall()
            staged = (row for batch in manifest.staged for row in batch.rows() if row["trace_id"] in trace_ids)
            return {*found, *((row["trace_id"], row["span_id"]) for row in staged)}

        return self._read(find)

    def _rows_by_prefix(self, prefix: str) -> list[Row]:
        return self._read(lambda db, manifest: _rows_in(db, manifest, prefix))

    def _read(
        self,
        read: Callable[[engine.Connection, Manifest], T],
        connect: Callable[[], engine.Connection] = engine.connect,
    ) -> T:
        manifest = read_manifest(self._workspace)
        if self._before_read:
            self._before_read((*manifest.finalized, *manifest.raw))
        while True:
            try:
                with connect() as db:
                    return read(db, manifest)
            except (DamagedError, OSError, duckdb.Error, pa.ArrowInvalid) as error:
                if isinstance(error, duckdb.Error) and type(error) not in _READ_ERRORS:
                    raise
                before, manifest = manifest, read_manifest(self._workspace)
                if {*before.finalized, *before.raw} <= {*manifest.finalized, *manifest.raw}:
                    if isinstance(error, DamagedError):
                        raise
                    raise UnavailableError(
                        f"The spans in {self._workspace.home} cannot be read: {error}. Run `checkrein doctor`."
                    ) from error


def _rows_in(db: engine.Connection, manifest: Manifest, prefix: str) -> list[Row]:
    segments = may_hold_prefix((*manifest.finalized, *manifest.raw), prefix)
    mentioning = (batch for batch in manifest.staged if f'"trace_id":"{prefix}'.encode() in batch.json)
    staged = [row for batch in mentioning for row in batch.rows() if row["trace_id"].startswith(prefix)]
    matching = f"trace_id BETWEEN '{prefix}' AND '{prefix.ljust(32, 'f')}'"
    query = f"SELECT trace_id, list(DISTINCT filename) FROM {engine.scan(segments)} WHERE {matching} GROUP BY 1 LIMIT 2"
    files = dict(db.execute(query).fetchall()) if segments else {}
    trace_id = only_one(prefix, {*files, *(row["trace_id"] for row in staged)})
    holding = engine.named(segments, files.get(trace_id, ()))
    return to_dicts(engine.rows_of_traces(db, holding, pa.array([trace_id]))) + staged


def only_one(prefix: str, matching: set[str]) -> str:
    """Return the only id in `matching`, or raise an error that says that `prefix` matches none or several."""
    ids = sorted(matching)
    if not ids:
        raise NotFoundError(f"No trace has an id that starts with {prefix}. `checkrein traces` lists them.")
    if len(ids) > 1:
        raise CheckreinError(f"Several traces start with {prefix}, such as {ids[0]} and {ids[1]}. Give more digits.")
    return ids[0]
