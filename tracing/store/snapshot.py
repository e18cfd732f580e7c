"""The store at one moment, as DuckDB views. Fresh spans look the same as settled ones.

facts   every span once, settled, with the small columns only
priced  facts with cost_usd, cost_source and cache_savings_usd
whole   facts with the bulky columns too
stored  the rows as they lie in files and staging, second copies and logs included: the quick way to bulky columns
"""

from typing import Any

import pyarrow as pa

from ..prices import PriceList
from ..span import LOG
from . import engine, pricing
from .columns import BULK, FACTS
from .fresh import Fresh
from .score_table import ScoreTable
from .segments import price_keys


class Snapshot:
    def __init__(self, db: engine.Connection, fresh: Fresh, prices: PriceList, scores: ScoreTable) -> None:
        self.db, self.inventory, self.prices, self.scores = db, fresh.inventory, prices, scores
        settled, raw = self.inventory.settled, self.inventory.raw
        self.price_keys = {*price_keys(fresh.facts), *(key for segment in settled for key in segment.price_keys)}
        db.register("fresh_rows", fresh.facts)
        db.register("staged", fresh.staged)
        db.register("reopened", fresh.reopened)
        db.register("rates", pricing.rate_table(self.price_keys, prices.rates))
        facts, bulk = (", ".join(f'"{name}"' for name in schema.names) for schema in (FACTS, BULK))
        is_reopened = "trace_id IN (FROM reopened)" if fresh.reopened.num_rows else "false"
        db.execute(f"""
            CREATE TEMP VIEW settled AS FROM {engine.scan(settled)};
            CREATE TEMP VIEW unsettled AS FROM {engine.scan(raw)} UNION ALL FROM staged;
            CREATE TEMP VIEW stored AS FROM settled UNION ALL FROM unsettled;
            CREATE TEMP VIEW settled_spans AS FROM settled WHERE kind <> '{LOG}' AND NOT ({is_reopened});
            CREATE TEMP VIEW fresh_facts AS FROM fresh_rows WHERE kind <> '{LOG}';
            CREATE TEMP VIEW facts AS SELECT {facts} FROM settled_spans UNION ALL FROM fresh_facts;
            CREATE TEMP VIEW priced AS {pricing.priced("facts")};
            CREATE TEMP VIEW whole AS
                FROM settled_spans
                UNION ALL BY NAME
                FROM fresh_facts JOIN (
                    SELECT DISTINCT ON (trace_id, span_id) trace_id, span_id, {bulk}
                    FROM (FROM unsettled UNION ALL FROM settled WHERE {is_reopened})
                ) USING (trace_id, span_id);
        """)

    def narrow(self, trace_ids: list[str]) -> None:
        """Make the views read only these traces, which become the table `page`, at the same cost in any store."""
        db, wanted = self.db, pa.array(trace_ids, pa.string())
        settled, raw = (engine.segments_holding(db, s, wanted) for s in (self.inventory.settled, self.inventory.raw))
        db.register("page", pa.table({"trace_id": wanted}))
        db.execute(f"""
            CREATE OR REPLACE TEMP VIEW settled AS FROM {engine.scan(settled)} WHERE trace_id IN (FROM page);
            CREATE OR REPLACE TEMP VIEW unsettled AS
                FROM (FROM {engine.scan(raw)} UNION ALL FROM staged) WHERE trace_id IN (FROM page);
        """)

    def rows(self, query: str, parameters: list[Any] | None = None) -> list[dict[str, Any]]:
        cursor = self.db.execute(query, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
