"""Translating a `Filter` to SQL conditions, and the definition of a task that every query uses.

Values from users are passed as parameters, or quoted where SQL takes no parameter.
"""

import re
import uuid
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ...core.commit import COMMIT_PATTERN
from ...core.times import parse_time_zone
from .. import names
from ..privacy.rules import pseudonym
from ..span import trace_id_in
from ..storage.columns import score_arrow
from ..storage.engine import literal
from ..storage.snapshot import Snapshot
from ..storage.sums import QUARTER_HOUR_NS
from .failure_origins import FAILURES
from .records import METADATA_KEY_PREFIX, Filter, ScoreBound, check_key, check_status
from .text_search import has_text

# Spans compacted in format 1 lack `is_task`, so this repeats `makes_a_task` of traces/finalize.py in SQL.
_MAKES_A_TASK = "((call IS NOT NULL OR kind = 'agent' OR status = 'incomplete') IS TRUE)"

TIME_KEYS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "month": "%Y-%m"}
_COLUMNS = {"trace": "trace_id", "source": "cost_source"}
KEYS_OF_CALLS = ("model", "provider", "tool", "source")
_KEYS_OF_STEPS = (*KEYS_OF_CALLS, "agent", "version")  # these vary within a trace
_SHORT_COMMIT = "[0-9a-f]{7,39}"

# Priced spans, except those of a judge or a simulated user that ran within another task.
OWN_SPANS = "priced SEMI JOIN (SELECT trace_id, purpose FROM facts WHERE is_top) USING (trace_id, purpose)"


def is_task(snapshot: Snapshot, since_ns: int | None = None) -> str:
    """Return an SQL condition that a trace is a task, rather than something like a health check.

    Apply it to a trace's top span (the `is_top` row that represents the trace) in `facts` or `sums`. It is valid only
    for spans that start at or after `since_ns`.
    """
    marked = "coalesce(is_task, true)"
    unmarked = f"""
        SELECT trace_id FROM facts
        WHERE is_top AND is_task IS NULL AND start_ns >= {since_ns or 0:d} AND NOT {_MAKES_A_TASK}
    """
    if not (snapshot.may_lack_is_task() and snapshot.rows(f"{unmarked} LIMIT 1")):
        return marked
    with_steps = f"SELECT trace_id FROM facts WHERE {_MAKES_A_TASK}"
    return f"({marked} AND trace_id NOT IN (FROM ({unmarked}) ANTI JOIN ({with_steps}) USING (trace_id)))"


def task_duration(snapshot: Snapshot) -> str:
    """Return an SQL expression for a task's duration in nanoseconds. Evaluate it on the row of the top span.

    A task normally ends when its last span does. If that time is in the future, because a sender's clock is wrong, the
    end of the top span is used instead.
    """
    has_future_step = f"trace_start_ns < {snapshot.present_ns} AND trace_end_ns >= {snapshot.present_ns}"
    return f"greatest(if({has_future_step}, end_ns, trace_end_ns) - trace_start_ns, 0)"


@dataclass
class Conditions:
    """The conditions of a WHERE clause, and their parameters."""

    parts: list[str] = field(default_factory=list)
    parameters: list[Any] = field(default_factory=list)

    def add(self, sql: str, *parameters: Any) -> None:
        self.parts.append(f"({sql})")
        self.parameters += parameters

    @property
    def sql(self) -> str:
        return " AND ".join(self.parts) or "true"

    def and_also(self, sql: str) -> "Conditions":
        """Return a copy with one more condition."""
        return Conditions([*self.parts, f"({sql})"], [*self.parameters])


def key_sql(key: str, time_zone: str) -> str:
    """Return an SQL expression for a key to group or filter by, such as "model", "day" or "meta.NAME".

    The expression gives the key's value as text, for a row of the view `priced`.
    """
    if key.startswith(METADATA_KEY_PREFIX):
        pointer = "/" + key.removeprefix(METADATA_KEY_PREFIX).replace("~", "~0").replace("/", "~1")
        return f"json_extract_string(metadata, {literal(pointer)})"
    if key in TIME_KEYS:
        moment = f"to_timestamp(start_ns // {QUARTER_HOUR_NS} * 900)"
        return f"strftime(timezone({literal(parse_time_zone(time_zone).key)}, {moment}), '{TIME_KEYS[key]}')"
    check_key(key)
    return f'"{_COLUMNS.get(key, key)}"'


def period_end(snapshot: Snapshot, wanted: Filter) -> int | None:
    """Return the end of the time range that the filter `wanted` selects, in nanoseconds, or None if it has no end.

    If the filter has a start in the past and no `until_ns`, the end is the present.
    """
    is_current = wanted.until_ns is None and wanted.since_ns is not None and wanted.since_ns < snapshot.present_ns
    return snapshot.present_ns if is_current else wanted.until_ns


def call_conditions(snapshot: Snapshot, wanted: Filter) -> Conditions:
    """Return conditions on rows of `priced` that select the calls for a cost report."""
    conditions = _common(snapshot, wanted, "start_ns")
    if not wanted.all_traces:
        conditions.add(f"is_top IS NULL OR {is_task(snapshot, wanted.since_ns)}")
    for key, values in wanted.where.items():
        conditions.add(*_has_value(key, values, wanted.time_zone))
    if wanted.status:
        conditions.add("trace_id IN (SELECT trace_id FROM facts WHERE is_top AND status = ?)", wanted.status)
    return conditions


def top_span_conditions(snapshot: Snapshot, wanted: Filter) -> Conditions:
    """Return conditions on `facts` that select one row for each matching task: its `is_top` span."""
    conditions = _common(snapshot, wanted, "trace_start_ns")
    conditions.add("is_top" if wanted.all_traces else f"is_top AND {is_task(snapshot, wanted.since_ns)}")
    for key, values in wanted.where.items():
        sql, *parameters = _has_value(key, values, wanted.time_zone)
        if key in _KEYS_OF_STEPS:
            sql = f"trace_id IN (SELECT trace_id FROM {'priced' if key == 'source' else 'facts'} WHERE {sql})"
        conditions.add(sql, *parameters)
    if wanted.status:
        conditions.add("status = ?", wanted.status)
    if usual := _usual_purposes(wanted):
        conditions.add(usual)
    return conditions


def _usual_purposes(wanted: Filter) -> str | None:
    """Return an SQL condition that hides the traces which are not listed by default, or None to hide nothing.

    The traces of judges and simulated users are hidden. If `wanted` selects a conversation and no run, replays and
    shadows are hidden too, and so are the traces of an evaluation that reused the id of a production conversation.

    Nothing is hidden if `wanted` asks for all traces, or names trace ids or a purpose. Nothing is hidden either if it
    filters by model, provider or cost source, so that the traces behind each row of a cost report can be listed.
    """
    names_traces = wanted.trace_ids is not None or "trace" in wanted.where or trace_id_in(wanted.text or "")
    if wanted.all_traces or names_traces or not {"purpose", "model", "provider", "source"}.isdisjoint(wanted.where):
        return None
    if wanted.run is not None or "run" in wanted.where or not any(wanted.where.get("conversation", ())):
        return f"purpose NOT IN {names.SIDE_PURPOSES}"
    is_live = f"purpose = '{names.PRODUCTION}'"
    live = f"SELECT conversation FROM facts WHERE is_top AND {is_live} AND conversation IS NOT NULL"
    others = (*names.SIDE_PURPOSES, *names.COPY_PURPOSES)
    return f"{is_live} OR purpose NOT IN {others} AND coalesce(conversation, '') NOT IN ({live})"


def _common(snapshot: Snapshot, wanted: Filter, time_column: str) -> Conditions:
    check_status(wanted.status)
    conditions = Conditions()
    if wanted.since_ns is not None:
        conditions.add(f"{time_column} >= ?", wanted.since_ns)
    if (until_ns := period_end(snapshot, wanted)) is not None:
        conditions.add(f"{time_column} < ?", until_ns)
    if wanted.run is not None:
        conditions.add("run = ?", wanted.run)
    if wanted.min_cost_usd is not None:
        costly = f"SELECT trace_id FROM {OWN_SPANS} GROUP BY trace_id HAVING round(fsum(cost_usd), 12) >= ?"
        conditions.add(f"trace_id IN ({costly})", wanted.min_cost_usd)
    if wanted.trace_ids is not None:
        table = f"listed_{uuid.uuid4().hex}"
        snapshot.db.register(table, pa.table({"trace_id": pa.array(wanted.trace_ids, pa.string())}))
        conditions.add(f"trace_id IN (FROM {table})")
    if wanted.text:
        sql, *parameters = has_text(wanted.text)
        if pasted := trace_id_in(wanted.text):
            sql, parameters = f"starts_with(trace_id, ?) OR {sql}", [pasted, *parameters]
        conditions.add(f"trace_id IN (SELECT trace_id FROM stored WHERE {sql})", *parameters)
    if wanted.failure:
        conditions.add(f"trace_id IN (SELECT trace_id FROM ({FAILURES}) WHERE failure = ?)", wanted.failure)
    for bound in wanted.scores:
        conditions.add(f"trace_id IN (SELECT trace_id FROM ({score_outcomes(snapshot, bound)}) WHERE holds)")
    return conditions


def score_outcomes(snapshot: Snapshot, bound: ScoreBound) -> str:
    """Return a query for `(trace_id, holds)`, where `holds` is whether the trace's latest score meets `bound`.

    A score on the trace's conversation counts too. Traces that do not have the score are left out.
    """
    operator = {symbol: symbol for symbol in ("<", "<=", "=", "!=", ">=", ">")}[bound.operator]
    latest = latest_scores(snapshot, "(FROM facts WHERE is_top)", bound.name)
    return f"SELECT trace_id, value {operator} {literal(repr(float(bound.value)))}::DOUBLE AS holds FROM ({latest})"


def latest_scores(snapshot: Snapshot, tops: str, only: str | None = None) -> str:
    """Return a query for `(trace_id, name, value)`, with the latest value of each score on each trace.

    If `only` is given, only scores with that name are included. A score on a whole conversation is repeated for each of
    the conversation's traces in `tops`, which is SQL for a table with one row per trace.
    """
    table = f"scores_{uuid.uuid4().hex}"
    scores = score_arrow(snapshot.scores.rows() if only is None else snapshot.scores.rows("name = ?", only))
    snapshot.db.register(table, scores.append_column("place", pa.array(range(len(scores)), pa.int64())))
    return f"""
        SELECT trace_id, name, arg_max(value, place) AS value FROM (
            SELECT trace_id, name, value, place FROM {table} WHERE trace_id IS NOT NULL
            UNION ALL
            SELECT f.trace_id, s.name, value, place FROM {table} s JOIN {tops} f USING (conversation)
            WHERE s.trace_id IS NULL
        ) GROUP BY trace_id, name
    """


def _has_value(key: str, values: list[str | None], time_zone: str) -> tuple[Any, ...]:
    """Return `(sql, *parameters)` for the condition that the filter key `key` has one of `values`.

    Four keys match more loosely. "model" also matches the requested model's name, "version" also matches the prompt's
    name alone, "trace" matches a prefix of the id, and "release" also matches an abbreviated commit.
    """
    column = key_sql(key, time_zone)
    if key in ("user", "conversation"):
        values = [*values, *(pseudonym(value) for value in values if value)]
    test = {
        "model": "? IN (model, request_model)",
        "version": "? IN (version, split_part(version, '@', 1))",
        "trace": "starts_with(trace_id, lower(?))",
    }.get(key, f"{column} = ?")
    tests = [f"{column} IS NULL" if value is None else test for value in values]
    parameters = [value for value in values if value is not None]
    if key == "release":
        commits = [value for value in parameters if re.fullmatch(_SHORT_COMMIT, value)]
        tests += [f"(starts_with({column}, ?) AND regexp_matches({column}, '^({COMMIT_PATTERN})$'))"] * len(commits)
        parameters += commits
    return " OR ".join(tests) or "false", *parameters
