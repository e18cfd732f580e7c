"""The public views `spans`, `traces` and `scores`, and running a user's own SQL over them."""

import re
import threading

import duckdb
import pyarrow as pa

from ...core.errors import CheckreinError
from ..cost.rates import EXTRAS
from ..span import STATUS_ERROR
from ..storage import engine, pricing
from ..storage.columns import score_arrow
from ..storage.engine import MAX_SQL_SECONDS
from ..storage.snapshot import Snapshot
from .filters import is_task
from .sql_text import with_listed_pivot_values, without_ending

MAX_PIVOT_COLUMNS = 1000

_LABELS = """agent, version, "user", conversation, env, release, purpose, run, "case", trial,
    metadata::JSON AS metadata"""
_ERROR = f"if(status_code = {STATUS_ERROR}, coalesce(nullif(status_message, ''), error_type, 'error'), NULL) AS error"
_READING_NODES = {"SELECT", "SET_OPERATION", "RECURSIVE_CTE", "CTE"}
_RUNNING_TEXT = ("query", "json_execute_serialized_sql")  # functions that run SQL which the parser has not seen

_VIEWS = f"""
    CREATE TEMP VIEW spans AS
    SELECT trace_id, span_id, parent_id, name, kind, call, step,
        make_timestamp(start_ns // 1000) AS start_time, greatest(end_ns - start_ns, 0) / 1e6 AS duration_ms,
        first_token_ms, {_ERROR}, error_type, provider, model, request_model, tool, tool_call_id,
        input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, reasoning_tokens,
        {", ".join(EXTRAS)}, service_tier,
        coalesce(usage_estimated, false) AS usage_estimated, cost_usd, cost_source, why_inexact AS inexact, {_LABELS},
        input, output, content::JSON AS content, attributes::JSON AS attributes, events::JSON AS events,
        links::JSON AS links, resource::JSON AS resource, sender, coalesce(truncated, false) AS truncated,
        coalesce(input_corrected, false) AS input_corrected, start_ns, end_ns
    FROM ({pricing.priced("whole", explained=True)});

    CREATE TEMP VIEW traces AS
    SELECT trace_id, name, make_timestamp(trace_start_ns // 1000) AS start_time,
        greatest(trace_end_ns - trace_start_ns, 0) / 1e6 AS duration_ms, status, {_ERROR}, {_LABELS},
        sums.* EXCLUDE (trace_id, purpose), input, output
    FROM task_tops JOIN (
        SELECT trace_id, purpose, (sum(count(*)) OVER (PARTITION BY trace_id))::BIGINT AS spans, {pricing.SPEND}
        FROM priced GROUP BY trace_id, purpose
    ) sums USING (trace_id, purpose);

    CREATE TEMP VIEW scores AS
    SELECT trace_id, conversation, name, value, low, high, source, comment, make_timestamp(time_ns // 1000) AS time
    FROM score_rows;
"""


def create_views(snapshot: Snapshot, with_scores: bool = True) -> None:
    """Create the public views. Without `with_scores`, the view `scores` is empty, which saves loading them."""
    snapshot.db.register("score_rows", score_arrow(snapshot.scores.rows() if with_scores else []))
    snapshot.db.execute(f"CREATE TEMP VIEW task_tops AS FROM whole WHERE is_top AND {is_task(snapshot)}; {_VIEWS}")


def run_sql(snapshot: Snapshot, query: str, max_rows: int, first_rows: int | None = None) -> pa.Table:
    """Run a user's read-only query, which may read the store and no other file.

    This locks the DuckDB settings, so `snapshot` must come from `with_snapshot(..., alone=True)`. If `first_rows` is
    given, only that many rows are returned. If the result would still have more than `max_rows` rows, CheckreinError is
    raised.
    """
    create_views(snapshot, with_scores="scores" in query.lower())
    segments = (*snapshot.manifest.finalized, *snapshot.manifest.raw)
    snapshot.db.execute(f"SET pivot_limit = {MAX_PIVOT_COLUMNS}")
    engine.confine(snapshot.db, segments)
    deadline = threading.Timer(MAX_SQL_SECONDS, snapshot.db.interrupt)
    deadline.start()
    try:
        limit = min(first_rows or max_rows + 1, max_rows + 1)
        table = snapshot.db.sql(_checked(snapshot, query, limit)).limit(limit).to_arrow_table()
    except duckdb.IOException:
        raise
    except duckdb.InterruptException as error:
        raise CheckreinError(f"The query was stopped after {MAX_SQL_SECONDS} seconds. Narrow it.") from error
    except duckdb.PermissionException as error:
        for segment in segments:  # a deleted file gives the same error; `stat` then raises, so the reader retries
            segment.path.stat()
        raise CheckreinError("A query cannot touch files. It may read the views spans, traces and scores.") from error
    except duckdb.Error as error:
        raise CheckreinError(
            f"{error}\nThe views are spans, traces and scores; DESCRIBE shows their columns."
        ) from error
    finally:
        deadline.cancel()
    if table.num_rows > max_rows:
        raise CheckreinError(f"The query gives more than {max_rows:,} rows. Add a LIMIT, or use `checkrein export`.")
    return table


def _checked(snapshot: Snapshot, query: str, limit: int) -> str:
    """Return the SQL to run for a user's query. Raise CheckreinError unless it is one query that only reads.

    If a PIVOT does not list its values, DuckDB runs it at once, before the caller can limit the number of rows. So such
    a query is returned with a LIMIT of `limit` rows in its text.
    """
    is_expanded = _statement_types(snapshot, query) == [duckdb.StatementType.MULTI]
    query = without_ending(query)
    single = with_listed_pivot_values(query) if is_expanded else query
    if _statement_types(snapshot, single) != [duckdb.StatementType.SELECT] or _writes(snapshot, single):
        raise CheckreinError("Give one query that only reads, such as SELECT, PIVOT, DESCRIBE or SUMMARIZE.")
    return f"FROM ({query}) LIMIT {limit:d}" if is_expanded else query


def _statement_types(snapshot: Snapshot, query: str) -> list[duckdb.StatementType]:
    return [statement.type for statement in snapshot.db.extract_statements(query)]


def _writes(snapshot: Snapshot, query: str) -> bool:
    """Return whether a SELECT may write. Its WITH clause can hold a COPY, which could overwrite a segment."""
    (parsed,) = snapshot.rows("SELECT json_serialize_sql(?) AS tree", [query])
    nodes = set(re.findall(r'"type":"(\w+)_NODE"', parsed["tree"]))
    functions = {name.lower() for name in re.findall(r'"function_name":"(\w+)"', parsed["tree"])}
    return not nodes or not nodes <= _READING_NODES or not functions.isdisjoint(_RUNNING_TEXT)
