"""The cost report."""

from typing import Any

from .. import names
from ..prices import price_lines
from ..queries import CostGroup, CostQuery, CostReport, InexactCalls, Spend, UnpricedModel, WhatIf
from .engine import literal
from .filters import KEYS_OF_CALLS, TIME_KEYS, call_conditions, key_sql
from .lumps import create_cost_groups
from .pricing import MAY_COST, SUMMED_SPEND, priced, rate_table
from .savings import savings
from .snapshot import Snapshot
from .sums import QUARTER_HOUR_NS
from .task_costs import per_task

_COUNTS = "(call IS NOT NULL OR is_top)"
_ON_THE_SIDE = f"purpose IN {names.SIDE_PURPOSES}"
_SUMS = f"{SUMMED_SPEND}, round(fsum(what_if_usd), 12) AS what_if_usd"


class Costs:
    """The spans are summed once, into lumps. Only the counts of traces go back to them."""

    def __init__(self, snapshot: Snapshot, query: CostQuery) -> None:
        wanted, prices = query.filter, snapshot.prices
        self._snapshot, self._query, self._spans = snapshot, query, call_conditions(snapshot, wanted)
        self._rows = "priced_sums" if "source" in (*query.by, *wanted.where) else "sums"
        self._agents = _COUNTS if "purpose" in wanted.where else f"{_COUNTS} AND NOT {_ON_THE_SIDE}"
        self._is_of_runs = wanted.run is not None or "run" in wanted.where
        self._picked = self._agents if self._is_of_runs else _COUNTS  # within runs, the sums are the agent's
        self._keys = {f"key_{place}": key for place, key in enumerate(query.by)}
        other = [prices.key_of_model(query.what_if)] if query.what_if else []
        rates = [rate for key in other for rate in prices.rates(key)]
        snapshot.sum_up(wanted.since_ns, snapshot.end_of(wanted), rates=rates)
        create_cost_groups(
            snapshot, self._rows, self._spans, self._columns(self._keys, of_time=False), [*snapshot.rates(), *rates]
        )
        self._lumps = self._with_what_if(*other)

    def report(self) -> CostReport:
        snapshot, query = self._snapshot, self._query
        (total,) = snapshot.rows(f"""
            SELECT {_SUMS},
                sum(calls) FILTER (call = 'model' AND what_if_usd IS NULL AND cost_source != 'failed') AS without_usage,
                sum(calls) FILTER (what_if_source = 'inexact') AS what_if_inexact
            FROM {self._lumps} WHERE {self._picked}
        """)
        without_usage, inexact = total.pop("without_usage") or 0, total.pop("what_if_inexact") or 0
        what_if = WhatIf(query.what_if or "", total.pop("what_if_usd"), without_usage, inexact_calls=inexact)
        (truncated,) = snapshot.rows("SELECT sum(calls) AS spans FROM lumps WHERE truncated")
        tasks = self._spans.and_also(self._agents)
        if "purpose" not in query.filter.where:  # a replay costs nothing, and is no task of the agent's
            tasks = tasks.and_also(f"purpose <> '{names.REPLAY}'")
        has_apart = self._is_of_runs and self._agents != _COUNTS
        return CostReport(
            total=Spend(traces=self._traces({}, self._picked)[()], **total),
            groups=self.groups() if query.by else [],
            apart=self._groups({"purpose": "purpose"}, f"{_COUNTS} AND {_ON_THE_SIDE}") if has_apart else [],
            unpriced=self._unpriced() if total["unpriced_calls"] else [],
            truncated_spans=truncated["spans"] or 0,
            per_task=per_task(snapshot, tasks, query.success) if query.per_task else None,
            what_if=what_if if query.what_if else None,
            savings=savings(snapshot, self._picked),
            inexact=self._inexact() if total["inexact_calls"] or total["unpriced_calls"] else [],
        )

    def groups(self) -> list[CostGroup]:
        picked, keys = self._picked, self._query.by
        if not set(keys).isdisjoint(KEYS_OF_CALLS):  # a task's own span, or a free tool, is no group of a model
            picked += " AND call IS NOT NULL" if "tool" in keys else f" AND {MAY_COST}"
        return self._groups(self._keys, picked)

    def _groups(self, keys: dict[str, str], picked: str) -> list[CostGroup]:
        """Time keys go in order, and the rest dearest first."""
        times = [name for name, key in keys.items() if key in TIME_KEYS]
        columns = [*self._columns(keys, of_time=True), *(name for name in keys if name not in times)]
        found = self._snapshot.rows(f"""
            SELECT {", ".join(columns)}, {_SUMS} FROM {self._lumps} WHERE {picked}
            GROUP BY {", ".join(keys)} ORDER BY {", ".join([*times, "cost_usd DESC NULLS LAST", *keys])}
        """)
        traces = self._traces(keys, picked) if found and "trace" not in keys.values() else {}
        groups = []
        for row in found:
            values = [row.pop(name) for name in keys]
            key = values if len(values) > 1 else values[0]
            groups.append(CostGroup(key=key, traces=traces.get(tuple(values), 1), **row))
        return groups

    def _traces(self, keys: dict[str, str], picked: str) -> dict[tuple[Any, ...], int]:
        """A time's name in a zone is dear to work out, so that is done once for each quarter of an hour."""
        rows, times = self._rows, self._columns(keys, of_time=True)
        if times:
            quarter = f"start_ns // {QUARTER_HOUR_NS}"
            rows += (
                f" JOIN (SELECT DISTINCT {quarter} AS quarter, {', '.join(times)} FROM lumps) ON quarter = {quarter}"
            )
        columns = [name if key in TIME_KEYS else key_sql(key, "UTC") for name, key in keys.items()]
        query = f"""
            SELECT {", ".join([*columns, "count(DISTINCT trace_id)"])} FROM {rows}
            WHERE {self._spans.sql} AND {picked} GROUP BY ALL
        """
        return {row[:-1]: row[-1] for row in self._snapshot.db.execute(query, self._spans.parameters).fetchall()}

    def _columns(self, keys: dict[str, str], of_time: bool) -> list[str]:
        zone = self._query.filter.time_zone
        return [f"{key_sql(key, zone)} AS {name}" for name, key in keys.items() if (key in TIME_KEYS) == of_time]

    def _with_what_if(self, key: str | None = None) -> str:
        """The lumps with what_if_usd: a model call's cost at the rates of `key`, and a tool call's as it is."""
        if key is None:
            return "(SELECT *, NULL::DOUBLE AS what_if_usd, NULL::VARCHAR AS what_if_source FROM lumps)"
        self._snapshot.db.register("other_rates", rate_table([key], self._snapshot.prices.rates))
        moved = f"""(
            SELECT * EXCLUDE (cost_usd, cost_source, cache_savings_usd)
                REPLACE ({literal(key)} AS price_key, NULL::DOUBLE AS billed_usd, NULL::DOUBLE AS recorded_usd),
                lumps AS real
            FROM lumps
        )"""
        return f"""(
            SELECT unnest(real), if(call = 'model', cost_usd, real.cost_usd) AS what_if_usd,
                cost_source AS what_if_source
            FROM ({priced(moved, "other_rates", summed=True)})
        )"""

    def _inexact(self) -> list[InexactCalls]:
        rows = self._snapshot.rows(f"""
            SELECT model, why_inexact AS reasons, sum(calls) AS calls, round(fsum(cost_usd), 12) AS cost_usd
            FROM lumps WHERE {self._picked} AND why_inexact IS NOT NULL
            GROUP BY model, why_inexact, cost_source ORDER BY 3 DESC, 1, 2, 4
        """)
        return [InexactCalls(**row | {"reasons": row["reasons"].split(", ")}) for row in rows]

    def _unpriced(self) -> list[UnpricedModel]:
        rows = self._snapshot.rows(f"""
            SELECT model, sum(calls) AS calls,
                sum(if(input_tokens IS NULL, calls, 0)) AS calls_without_usage
            FROM lumps WHERE {self._picked} AND cost_source = 'unpriced' GROUP BY model ORDER BY 2 DESC, model
        """)
        for row in rows:
            if row["model"] and row["calls"] > row["calls_without_usage"]:
                row["price_lines"] = price_lines(row["model"])
        return [UnpricedModel(**row) for row in rows]
