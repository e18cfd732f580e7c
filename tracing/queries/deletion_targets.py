"""Finding the traces and scores that a pruning names."""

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

# A task is a trace of its own, whose root links to the span that it began in, such as an HTTP request's.
# A copy links to its source instead.
_REQUESTS = f"""
    CREATE TEMP TABLE requests AS
    SELECT DISTINCT trace_id, regexp_extract(links, '"trace_id":"(\\w+)"', 1) AS request
    FROM stored WHERE parent_id IS NULL AND links IS NOT NULL AND NOT contains(attributes, '"{names.SOURCE}":')
"""

# A turn that names no user still repeats their conversation, and a task holds the text of their request.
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

# A request holds the text that it gave its task. It stays if it is also someone else's work.
_ADD_REQUESTS = """
    INSERT INTO chosen SELECT DISTINCT request FROM requests
    WHERE trace_id IN (FROM chosen) AND request NOT IN (SELECT trace_id FROM facts WHERE {stays})
"""
_HAS_OTHER_TASKS = "trace_id IN (SELECT request FROM requests WHERE trace_id NOT IN (FROM chosen))"

# Replays, forks, shadows and judges' tasks hold the text of the trace that they work from.
_ADD_COPIES = f"""
    INSERT INTO chosen SELECT DISTINCT trace_id FROM stored ANTI JOIN chosen USING (trace_id)
    WHERE regexp_extract(attributes, '"{names.SOURCE}":"(\\w+)"', 1) IN (FROM chosen)
"""


def find_deletion_targets(snapshot: Snapshot, pruning: PruneRequest) -> tuple[PruneResult, list[str]]:
    """What would go, and the ids of the scores among it. The trace ids in `pruning` must be whole."""
    db, traces = snapshot.db, Conditions(["is_top"])
    db.execute(_SUBJECTS)
    db.register("named", pa.table({"trace_id": pa.array(pruning.trace_ids, pa.string())}))
    if pruning.before_ns is not None:
        traces.add("trace_end_ns < ?", pruning.before_ns)
    if pruning.trace_ids:
        traces.add("trace_id IN (FROM named)")
    if not pruning.is_by_age_alone:
        db.execute(_REQUESTS)
    if pruning.users:
        spellings = [*pruning.users, *map(pseudonym, pruning.users)]
        for table, test in (("labelled", 'list_contains(?, "user")'), ("others", 'NOT list_contains(?, "user")')):
            query = f'SELECT DISTINCT trace_id FROM subjects WHERE "user" IS NOT NULL AND {test}'
            db.execute(f"CREATE TEMP TABLE {table} AS {query}", [spellings])
        db.execute(_USERS_TRACES)
        traces.add("trace_id IN (FROM theirs)")
    db.execute(f"CREATE TEMP TABLE chosen AS SELECT trace_id FROM subjects WHERE {traces.sql}", traces.parameters)
    if not pruning.is_by_age_alone:
        stays = (
            f"trace_id IN (FROM others) OR (call IS NOT NULL AND {_HAS_OTHER_TASKS})"
            if pruning.users
            else "call IS NOT NULL"
        )
        db.execute(_ADD_REQUESTS.format(stays=stays))
        while db.execute(_ADD_COPIES).fetchall() != [(0,)]:
            pass  # a copy may have copies of its own

    changing = "FROM chosen"
    if pruning.content_only:
        changing = f"""
            SELECT trace_id FROM stored
            WHERE trace_id IN (FROM chosen) AND NOT contains(attributes, '"{names.CONTENT_REMOVED}":true')
        """
    (found,) = snapshot.rows(f"""
        SELECT coalesce(list(DISTINCT trace_id), []) AS trace_ids, count(*) FILTER (is_span) AS spans,
            coalesce(list(DISTINCT run) FILTER (run IS NOT NULL), []) AS runs
        FROM subjects WHERE trace_id IN ({changing})
    """)
    score_ids = _doomed_scores(snapshot, pruning)
    return PruneResult(sorted(found["trace_ids"]), found["spans"], len(score_ids), sorted(found["runs"])), score_ids


def _doomed_scores(snapshot: Snapshot, pruning: PruneRequest) -> list[str]:
    """A conversation's score goes with its user, or with its last trace. One whose trace never came goes by itself."""
    scores = snapshot.scores.rows("comment IS NOT NULL" if pruning.content_only else "true")
    snapshot.db.register("candidates", score_arrow(scores))
    alone = Conditions(["false"] if pruning.users else [])
    if pruning.before_ns is not None:
        alone.add("time_ns < ?", pruning.before_ns)
    if pruning.trace_ids:
        alone.add("s.trace_id IN (FROM named)")
    found = snapshot.rows(
        f"""
        SELECT id FROM candidates s
        LEFT JOIN (
            SELECT trace_id, trace_id IN (FROM chosen) AS trace_goes FROM facts WHERE is_top
        ) t ON t.trace_id = s.trace_id
        LEFT JOIN (
            SELECT conversation, {"bool_or" if pruning.users else "bool_and"}(trace_id IN (FROM chosen)) AS talk_goes
            FROM facts WHERE conversation IS NOT NULL GROUP BY conversation
        ) c ON c.conversation = s.conversation AND s.trace_id IS NULL
        WHERE coalesce(trace_goes, talk_goes, {alone.sql})
        """,
        alone.parameters,
    )
    return [row["id"] for row in found]
