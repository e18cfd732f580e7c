"""`DecidingSteps`, the service that stores the result of `checkrein why` for each trace."""

import time
from dataclasses import replace

from ...core.jsontext import from_json, to_json
from ...core.service import Service, operation
from .records import DecidingStep


class DecidingSteps(Service):
    """The operations on the results of `checkrein why`. A result is deleted when its trace is pruned."""

    @operation("ingest", also="read")
    def save(self, result: DecidingStep) -> None:
        """Store a result, replacing any earlier result for the same trace.

        As an exception, a result with the verdict "cannot_tell" never replaces one that has a different verdict.
        """
        row = (result.trace_id, result.verdict, to_json(replace(result, time_ns=time.time_ns())))
        with self.catalog.write() as db:
            db.execute(
                "INSERT INTO deciding_steps VALUES (?, ?, ?) ON CONFLICT (trace_id) DO UPDATE "
                "SET verdict = excluded.verdict, result = excluded.result "
                "WHERE excluded.verdict <> 'cannot_tell' OR verdict = 'cannot_tell'",
                row,
            )

    @operation("read")
    def results(self, trace_ids: list[str]) -> list[DecidingStep]:
        """Return the stored results for those of `trace_ids` that have one, newest first."""
        query = "SELECT result FROM deciding_steps WHERE trace_id IN (SELECT value FROM json_each(?))"
        with self.catalog.read() as db:
            found = [from_json(DecidingStep, row["result"]) for row in db.execute(query, (to_json(trace_ids),))]
        return sorted(found, key=lambda result: -(result.time_ns or 0))
