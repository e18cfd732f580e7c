"""The traces that have spans which compaction has yet to settle, worked out in memory."""

from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from . import engine
from .columns import FACTS, SCHEMA, TRACE_IDS
from .inventory import Manifest
from .segments import concatenate, only_traces, read_rows, read_staged, without_traces
from .settled import finalize_table, remap_table


@dataclass(frozen=True)
class UncompactedSpans:
    inventory: Manifest
    staged: pa.Table  # as they came
    raw: pa.Table  # the facts of the raw segments, as they came
    facts: pa.Table  # of both, settled, and of the earlier spans of their traces
    reopened: pa.Table  # the ids of the traces that a settled segment also holds

    @classmethod
    def none(cls, inventory: Manifest) -> "UncompactedSpans":
        facts = FACTS.empty_table()
        return cls(Manifest(inventory.settled, (), ()), SCHEMA.empty_table(), facts, facts, TRACE_IDS.empty_table())

    def updated(self, inventory: Manifest, db: engine.Connection) -> "UncompactedSpans":
        """After appends, only what they added is read, and only the traces that gained a span are settled again."""
        known = self.inventory
        if inventory == known:
            return replace(self, inventory=inventory)  # whose checksums may be newer
        staged, raw = len(known.staged), len(known.raw)
        if Manifest(inventory.settled, inventory.raw[:raw], inventory.staged[:staged]) != known:
            return UncompactedSpans.none(inventory).updated(inventory, db)
        new_raw = read_rows(inventory.raw[raw:], FACTS)
        return self._with(inventory, read_staged(inventory.staged[staged:]), new_raw, db)

    def _with(
        self, inventory: Manifest, new_staged: pa.Table, new_raw: pa.Table, db: engine.Connection
    ) -> "UncompactedSpans":
        grown = pc.unique(concatenate([new_staged, new_raw], TRACE_IDS)["trace_id"])
        earlier = remap_table(engine.rows_of_traces(db, engine.segments_holding(db, inventory.settled, grown), grown))
        staged = concatenate([self.staged, new_staged]).combine_chunks()
        raw = concatenate([self.raw, new_raw], FACTS).combine_chunks()
        settled = finalize_table(only_traces(concatenate([earlier, staged, raw], FACTS), grown))
        facts = concatenate([without_traces(self.facts, grown), settled], FACTS).combine_chunks()
        reopened = pc.unique(concatenate([self.reopened, earlier], TRACE_IDS)["trace_id"])
        return UncompactedSpans(inventory, staged, raw, facts, pa.table({"trace_id": reopened}))
