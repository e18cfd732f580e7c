"""The storage in ClickHouse: spans, scores and media."""

import dataclasses
import itertools
import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import CheckreinError, UnavailableError
from ...core.workspace import Workspace
from ..rows import DIALECT_VERSION, FIRST_DIALECT_VERSION, Row
from ..scores import Score
from ..storage.columns import score_arrow, to_table
from ..storage.compaction import STEP_BYTES
from ..storage.engine import MAX_SQL_SECONDS
from ..storage.erasure import without_contents
from ..storage.finalize import finalize_table, remap_if_outdated, remap_table
from ..storage.manifest import Backlog, Outdated, compaction_is_due
from ..storage.media import Media, extract_media
from ..storage.score_table import COLUMNS, GRADED, ScoreTable
from ..storage.segments import concatenate
from .client import ClickHouseClient, batched, literal, packed_set
from .reader import ClickHouseReader
from .round_log import Batch, Change, LogState, RoundLog, among
from .tables import Tables

_DELETED_AT_A_TIME = 200  # limits the texts that are held in memory

GRACE_SECONDS = MAX_SQL_SECONDS  # replaced rows are kept this long, so that a long query need not be retried
_TRACES_AT_A_TIME = 1_000  # limits the content that is held in memory
_BACKLOG_INTERVAL_SECONDS = 2  # a writer measures the backlog at most this often
_LARGE_BATCH = 1_000  # but always after a batch of this many rows
_IS_OUTDATED = f"coalesce(dialect_version, {FIRST_DIALECT_VERSION}) < {DIALECT_VERSION}"


class ClickHouseMedia:
    """Stores the images, audio and documents from spans in ClickHouse.

    The table `media` has each item once, under its SHA-256 digest. `media_uses` lists the traces that use each item.
    """

    def __init__(self, tables: Tables) -> None:
        self._tables, self._server = tables, tables.server

    def add(self, media: Media) -> None:
        """Store the media's base64 texts, and record which traces use them.

        The `media_uses` rows are inserted first. A concurrent `forget` that deletes one of the texts then sees that it
        is in use, and puts it back.
        """
        if not media.uses:
            return
        uses = [{"trace_id": trace_id, "digest": digest} for trace_id, digest in media.uses]
        self._insert("media_uses", uses)
        known = self._present("media", list(media.texts))
        self._insert("media", [{"digest": key, "text": text} for key, text in media.texts.items() if key not in known])

    def load(self, digest: str) -> str | None:
        query = f"SELECT text FROM {self._tables['media']} WHERE digest = {literal(digest)} LIMIT 1"
        return next(iter(self._server.read(query)["text"].to_pylist()), None)

    def forget(self, trace_ids: list[str]) -> None:
        """Record that these traces no longer use any media, and delete the media that no trace uses.

        If another trace starts to use an item while it is being deleted, the item is inserted again.
        """
        tables = self._tables
        for part in batched(trace_ids):
            if self._server.read(f"SELECT digest FROM {tables['media_uses']} WHERE {among(part)} LIMIT 1").num_rows:
                tables.alter("media_uses", f"DELETE WHERE trace_id IN {packed_set(part)}")
        unused = f"SELECT digest FROM {tables['media']} WHERE digest NOT IN (SELECT digest FROM {tables['media_uses']})"
        for digests in batched(self._server.read(unused)["digest"].to_pylist(), _DELETED_AT_A_TIME):
            rows = self._server.read(f"SELECT digest, text FROM {tables['media']} WHERE digest IN {literal(digests)}")
            tables.alter("media", f"DELETE WHERE digest IN {literal(digests)}")
            used = self._present("media_uses", digests)
            self._insert("media", [row for row in rows.to_pylist() if row["digest"] in used])

    def _present(self, table: str, digests: list[str]) -> set[str]:
        query = f"SELECT DISTINCT digest FROM {self._tables[table]} WHERE digest IN {literal(digests)}"
        return set(self._server.read(query)["digest"].to_pylist())

    def _insert(self, table: str, rows: list[dict[str, str]]) -> None:
        """Insert rows, each with the current time in the column `written`.

        ClickHouse ignores an insert that is identical to a recent one, as a retry. Without the time, a deleted row
        could not be inserted again.
        """
        if rows:
            written = pa.repeat(time.time_ns(), len(rows))
            self._server.insert(self._tables[table], pa.Table.from_pylist(rows).append_column("written", written))


class ClickHouseScores(ScoreTable):
    """Stores scores in ClickHouse. If several rows have the same score id, the last one written is used."""

    _write_order = "written"

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def add(self, scores: Iterable[Score]) -> None:
        if rows := [dataclasses.astuple(score) for score in scores]:
            now = time.time_ns()
            table = score_arrow(rows).append_column("written", pa.arange(now, now + len(rows)))
            self._tables.server.insert(self._tables["scores"], table)

    def of(self, trace_ids: Iterable[str], conversations: Iterable[str | None]) -> list[Score]:
        traces, conversation_ids = (
            literal(list(trace_ids)),
            literal([each for each in conversations if each is not None]),
        )
        return [
            Score(*row)
            for row in self.rows(f"trace_id IN {traces} OR (conversation IN {conversation_ids} AND trace_id IS NULL)")
        ]

    def _select(self, clauses: str, parameters: Sequence[str | int]) -> list[tuple[Any, ...]]:
        clauses = clauses.replace("?", "{}").format(*map(literal, parameters)) if parameters else clauses
        query = f"SELECT {COLUMNS} FROM {self._tables['scores']} FINAL WHERE {clauses}"
        return list(zip(*self._tables.server.read(query).to_pydict().values(), strict=True))

    def graded_names(self) -> set[str]:
        query = f"SELECT DISTINCT name FROM {self._tables['scores']} FINAL WHERE {GRADED}"
        return set(self._tables.server.read(query).to_pydict()["name"])

    def forget(self, ids: list[str], only_comments: bool) -> None:
        change = "UPDATE comment = NULL" if only_comments else "DELETE"
        for part in batched(ids):
            self._tables.alter("scores", f"{change} WHERE id IN {literal(part)}")


class ClickHouseStorage:
    """Spans and scores in ClickHouse. The `Storage` protocol in `store/storages.py` documents the methods.

    The default project uses the database that `url` names. Every other project has its own database, whose name is that
    database's name followed by the project's name and id.
    """

    def __init__(self, workspace: Workspace, url: str) -> None:
        suffix = f"_{workspace.project_name.replace('-', '_')}_{workspace.project_id}" if workspace.project_id else ""
        self._workspace, self._tables = workspace, Tables(ClickHouseClient(url, suffix))
        self.database = self._tables.server.database
        self._next_measurement = 0.0
        self._is_up_to_date, self._last_remapped = False, ""
        self.name, self.round_log = self._tables.server.name, RoundLog(self._tables)
        self.scores = ClickHouseScores(self._tables)
        self.media = ClickHouseMedia(self._tables)
        self.reader = ClickHouseReader(self.round_log, self.scores)

    def exists(self) -> bool:
        return True

    def deliver(self, rows: list[Row]) -> None:
        """Store rows in ClickHouse, without reading or writing the local workspace.

        A server that only receives spans uses this instead of `append`.
        """
        rows, media = extract_media(rows)
        self.media.add(media)
        self.round_log.append(to_table(rows))

    def append(self, rows: list[Row]) -> Backlog:
        self._workspace.catalog.create()  # retention runs only where there is a workspace
        self.deliver(rows)
        if len(rows) < _LARGE_BATCH and time.monotonic() < self._next_measurement:
            return Backlog(0, 0, 0, 0)
        self._next_measurement = time.monotonic() + _BACKLOG_INTERVAL_SECONDS
        return self.backlog()

    def backlog(self) -> Backlog:
        return self.round_log.now().backlog

    def compact(self, one_step: bool = False) -> int:
        self.claim()
        waiting, done = self.round_log.now().batches, 0
        while waiting and not (done and one_step):
            step = _first_step(waiting)
            done += self._compact_batches(self.round_log.now(), step)
            waiting = waiting[len(step) :]
        self.round_log.sweep(GRACE_SECONDS)
        return done

    def compact_while_due(self) -> None:
        self.claim()
        while compaction_is_due((state := self.round_log.now()).backlog):
            self._compact_batches(state, _first_step(state.batches))
            self.round_log.sweep(GRACE_SECONDS)

    def outdated(self) -> Outdated:
        """Count the finalized rows that were built by an earlier version of the dialects.

        Uncompacted rows are not counted, because they are rebuilt whenever they are read. The count therefore never
        grows, so a count of 0 is cached.
        """
        if self._is_up_to_date:
            return Outdated(0, 0)
        round_log, query = self.round_log, f"SELECT toInt64(count()) AS spans {{}} AND {_IS_OUTDATED}"
        spans = round_log.read(lambda state: round_log.server.read(query.format(round_log.finalized(state))))["spans"][
            0
        ].as_py()
        self._is_up_to_date = not spans
        return Outdated(spans, bytes=0)

    def can_remap(self) -> bool:
        return self._workspace.catalog.path.exists() and self._owner() == self._identity()

    def remap_step(self) -> int:
        """Rebuild one batch of traces that an earlier version of the dialects parsed, and return the number of rows.

        Traces are taken in order of id, so that each call reads only one range of the table.
        """
        if self._is_up_to_date:
            return 0
        self.claim()
        round_log, state = self.round_log, self.round_log.now()
        trace_ids = self._outdated_after(state, self._last_remapped) or self._outdated_after(state, "")
        if not trace_ids:
            self._is_up_to_date = True
            return 0
        rows = round_log.read_finalized(state, trace_ids)
        round_log.commit(state, Change(finalize_table(remap_table(rows)), replaced=rows))
        round_log.sweep(GRACE_SECONDS)
        self._last_remapped = trace_ids[-1]
        return int(rows.num_rows)

    def erase(self, trace_ids: list[str], content_only: bool) -> None:
        """Erase traces, or only their content, in batches.

        Each batch commits atomically, so no trace is left half erased.
        """
        round_log = self.round_log
        self.media.forget(trace_ids)
        for part in batched(trace_ids, _TRACES_AT_A_TIME) if content_only else batched(trace_ids):
            state = round_log.now()
            if content_only:
                rows = round_log.read_finalized(state, part)
                round_log.commit(state, Change(without_contents(rows), replaced=rows))
            else:
                places = f"SELECT DISTINCT trace_id, round {round_log.finalized(state)} AND {among(part)}"
                round_log.commit(state, Change(replaced=round_log.server.read(places)))
        round_log.sweep(grace_seconds=0)
        for table in ("arrivals", "settled"):
            self._tables.alter(table, "APPLY DELETED MASK")

    def check_health(self) -> None:
        try:
            self._tables.server.read(f"SELECT round FROM {self._tables['rounds']} LIMIT 1")
        except UnavailableError as error:
            raise UnavailableError("ClickHouse cannot be read. `checkrein doctor` says why.") from error

    def free_memory(self) -> None:
        self.reader.free_memory()

    def claim(self) -> None:
        """Make this workspace the database's owner, or raise CheckreinError if another workspace owns it.

        The maintenance lock covers only one workspace. If two workspaces compacted the same spans, the spans would
        count twice.
        """
        server, owner = self._tables.server, self._tables["owner"]
        if self._owner() is None:
            server.run(f"INSERT INTO {owner} SELECT '{self._identity()}', toUnixTimestamp64Nano(now64(9))")
        if self._owner() != self._identity():
            raise CheckreinError(
                f"The store at {self.name} belongs to a workspace other than {self._workspace.home}. Set CHECKREIN_URL "
                f"to the server that has it. If that workspace is gone for good, run in ClickHouse: "
                f"TRUNCATE TABLE {self._tables.local('owner')}"
            )

    def drop(self) -> None:
        """Delete the database, with all its data."""
        self._tables.drop()

    def _owner(self) -> str | None:
        first = f"SELECT catalog FROM {self._tables['owner']} ORDER BY since_ns, catalog LIMIT 1"
        return next(iter(self._tables.server.read(first)["catalog"].to_pylist()), None)

    def _outdated_after(self, state: LogState, trace_id: str) -> list[str]:
        found = self.round_log.server.read(f"""
            SELECT DISTINCT trace_id {self.round_log.finalized(state)} AND {_IS_OUTDATED}
                AND trace_id > {literal(trace_id)}
            ORDER BY trace_id LIMIT {_TRACES_AT_A_TIME}
        """)
        return list(found["trace_id"].to_pylist())

    def _identity(self) -> str:
        with self._workspace.catalog.write() as db:
            db.execute("INSERT INTO identity SELECT ? WHERE NOT EXISTS (SELECT 1 FROM identity)", (uuid.uuid4().hex,))
            return str(db.execute("SELECT id FROM identity").fetchone()[0])

    def _compact_batches(self, state: LogState, batches: Sequence[Batch]) -> int:
        uncompacted = remap_if_outdated(self.round_log.read_arrived(batches))
        earlier = self.round_log.read_finalized(state, pc.unique(uncompacted["trace_id"]).to_pylist())
        self.round_log.commit(
            state, Change(finalize_table(concatenate([remap_table(earlier), uncompacted])), batches, earlier)
        )
        return int(uncompacted.num_rows)


def _first_step(batches: Sequence[Batch]) -> Sequence[Batch]:
    """Return the oldest batches that fit in one step of compaction. The first is included even if it is too large."""
    sizes = itertools.accumulate(batch.bytes for batch in batches)
    return batches[: max(sum(size <= STEP_BYTES for size in sizes), 1)]
