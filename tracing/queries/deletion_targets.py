"""Finding the traces and scores that a prune deletes."""

import pyarrow as pa

from .. import names
from ..privacy.rules import pseudonym
from ..span import LOG
from ..storage.columns import score_arrow
from ..storage.snapshot import Snapshot
from .filters import Conditions
from .records import PruneRequest, PruneResult

# Spans, and the log records of traces whose spans never arrived.
_SUBJECTS = f"""
    CREATE TEMP VIEW subjects AS
    SELECT trace_id, is_top, trace_end_ns, "user", conversation, run, true AS is_span FROM facts
    UNION ALL
    SELECT trace_id, true, max(end_ns) OVER (PARTITION BY trace_id), "user", conversation, run, false
    FROM stored ANTI JOIN facts USING (trace_id) WHERE kind = '{LOG}'
"""

# A task is a trace of its own, whose root links to the span in which it began, such as an HTTP request.
# A copy (see _ADD_COPIES) links to its source instead.
_REQUESTS = f"""
    CREATE TEMP TABLE requests AS
    SELECT DISTINCT trace_id, regexp_extract(links, '"trace_id":"(\\w+)"', 1) AS request
    FROM stored WHERE parent_id IS NULL AND links IS NOT NULL AND NOT contains(attributes, '"{names.SOURCE}":')
"""

# A user's text can also be in traces that name no user: other turns of the user's conversations, and tasks that were
# started by the user's HTTP requests.
_USERS_TRACES = """
    CREATE TEMP TABLE theirs AS
    SELECT trace_id FROM labelled
    UNION ALL
    SELECT trace_id FROM subjects
    WHERE conversation IN (SELECT conversation FROM subjects WHERE trace_id IN (FROM labelled))
        AND conversation NOT IN (
            SELECT conversation FROM subjects WHERE conversation IS NOT NULL AND trace_id IN (FROM others)
        )
    UNION ALL
    SELECT trace_id FROM requests
    WHERE request IN (FROM labelled) AND request NOT IN (FROM others) AND trace_id NOT IN (FROM others)
"""

# The trace of the HTTP request that started a task holds the task's input, so it is deleted too, unless it also holds
# other work.
_ADD_REQUESTS = """
    INSERT INTO chosen SELECT DISTINCT request FROM requests
    WHERE trace_id IN (FROM chosen) AND request NOT IN (SELECT trace_id FROM facts WHERE {stays})
"""
_HAS_OTHER_TASKS = "trace_id IN (SELECT request FROM requests WHERE trace_id NOT IN (FROM chosen))"

# Replays, forks, shadows and judges' tasks are copies: they hold text from their source trace.
_ADD_COPIES = f"""
    INSERT INTO chosen SELECT DISTINCT trace_id FROM stored ANTI JOIN chosen USING (trace_id)
    WHERE regexp_extract(attributes, '"{names.SOURCE}":"(\\w+)"', 1) IN (FROM chosen)
        OR trace_id IN (SELECT trace_id FROM several_sources WHERE source IN (FROM chosen))
"""
_SEVERAL_SOURCES = f"""'"{names.SOURCE}":"(\\w+ [\\w ]+)"'"""


def find_deletion_targets(snapshot: Snapshot, request: PruneRequest) -> tuple[PruneResult, list[str]]:
    """Return `(result, score_ids)`: a summary of what `request` would delete, and the ids of the scores to delete.

    `request.trace_ids` must be full ids, not prefixes.
    """
    db, traces = snapshot.db, Conditions(["is_top"])
    db.execute(_SUBJECTS)
    db.register("named", pa.table({"trace_id": pa.array(request.trace_ids, pa.string())}))
    if request.before_ns is not None:
        traces.add("trace_end_ns < ?", request.before_ns)
    if request.trace_ids:
        traces.add("trace_id IN (FROM named)")
    if not request.is_by_age_alone:
        db.execute(_REQUESTS)
    if request.users:
        spellings = [*request.users, *map(pseudonym, request.users)]
        for table, test in (("labelled", 'list_contains(?, "user")'), ("others", 'NOT list_contains(?, "user")')):
            query = f'SELECT DISTINCT trace_id FROM subjects WHERE "user" IS NOT NULL AND {test}'
            db.execute(f"CREATE TEMP TABLE {table} AS {query}", [spellings])
        db.execute(_USERS_TRACES)
        traces.add("trace_id IN (FROM theirs)")
    db.execute(f"CREATE TEMP TABLE chosen AS SELECT trace_id FROM subjects WHERE {traces.sql}", traces.parameters)
    if not request.is_by_age_alone:
        stays = (
            f"trace_id IN (FROM others) OR (call IS NOT NULL AND {_HAS_OTHER_TASKS})"
            if request.users
            else "call IS NOT NULL"
        )
        db.execute(_ADD_REQUESTS.format(stays=stays))
        db.register("several_sources", _several_sources(snapshot))
        while db.execute(_ADD_COPIES).fetchall() != [(0,)]:
            pass  # a copy may have copies of its own

    changing = "FROM chosen"
    if request.content_only:
        changing = f"""
            SELECT trace_id FROM stored
            WHERE trace_id IN (FROM chosen) AND NOT contains(attributes, '"{names.CONTENT_REMOVED}":true')
        """
    (found,) = snapshot.rows(f"""
        SELECT coalesce(list(DISTINCT trace_id), []) AS trace_ids, count(*) FILTER (is_span) AS spans,
            coalesce(list(DISTINCT run) FILTER (run IS NOT NULL), []) AS runs
        FROM subjects WHERE trace_id IN ({changing})
    """)
    score_ids = _target_scores(snapshot, request)
    return PruneResult(sorted(found["trace_ids"]), found["spans"], len(score_ids), sorted(found["runs"])), score_ids


def _several_sources(snapshot: Snapshot) -> pa.Table:
    """Return a table of `(trace_id, source)` for the traces that hold text copied from several other traces.

    `trace_id` is the trace that holds the copies. It has one row for each trace that it copied from, whose id is
    `source`.
    """
    copies = snapshot.rows(f"""
        SELECT DISTINCT trace_id, regexp_extract(attributes, {_SEVERAL_SOURCES}, 1) AS sources
        FROM stored WHERE regexp_matches(attributes, {_SEVERAL_SOURCES})
    """)
    rows = [{"trace_id": copy["trace_id"], "source": source} for copy in copies for source in copy["sources"].split()]
    return pa.Table.from_pylist(rows, pa.schema({"trace_id": pa.string(), "source": pa.string()}))


def _target_scores(snapshot: Snapshot, request: PruneRequest) -> list[str]:
    """Return the ids of the scores that a prune deletes.

    A trace's scores are deleted with the trace. A score on a whole conversation is deleted if the conversation's user
    is pruned, or if all of the conversation's traces are pruned.

    A score may belong to a trace that was never stored. That score is deleted if its own time and trace id match
    `request`, and `request` names no users.
    """
    scores = snapshot.scores.rows("comment IS NOT NULL" if request.content_only else "true")
    snapshot.db.register("candidates", score_arrow(scores))
    alone = Conditions(["false"] if request.users else [])
    if request.before_ns is not None:
        alone.add("time_ns < ?", request.before_ns)
    if request.trace_ids:
        alone.add("s.trace_id IN (FROM named)")
    found = snapshot.rows(
        f"""
        SELECT id FROM candidates s
        LEFT JOIN (
            SELECT trace_id, trace_id IN (FROM chosen) AS trace_is_chosen FROM facts WHERE is_top
        ) t ON t.trace_id = s.trace_id
        LEFT JOIN (
            SELECT conversation,
                {"bool_or" if request.users else "bool_and"}(trace_id IN (FROM chosen)) AS conversation_is_chosen
            FROM facts WHERE conversation IS NOT NULL GROUP BY conversation
        ) c ON c.conversation = s.conversation AND s.trace_id IS NULL
        WHERE coalesce(trace_is_chosen, conversation_is_chosen, {alone.sql})
        """,
        alone.parameters,
    )
    return [row["id"] for row in found]
