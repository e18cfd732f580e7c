"""`SpanWriter`, the service that stores spans and scores.

An agent's process imports this module, so appending must work without DuckDB, pyarrow, pandas and NumPy.
"""

from ...core.errors import CheckreinError
from ...core.jsontext import to_json
from ...core.service import Service, operation
from .. import names
from ..ingest.pipeline import Ingested, ingest
from ..privacy.filters import PrivacyFilter, workspace_filter
from ..privacy.rules import PrivacyRules
from ..scores import Score
from ..span import Span
from .maintenance import background_maintenance
from .storages import storage_of


class SpanWriter(Service):
    """Redacts and stores spans and scores. `Store` reads them."""

    @property
    def privacy_filter(self) -> PrivacyFilter:
        """The workspace's privacy filter, which is applied to everything that is stored."""
        return workspace_filter(self.workspace)

    @operation("ingest", split_argument="spans")
    def append(self, spans: list[Span]) -> None:
        """Store spans, and return once they are on disk. A duplicate of a stored span has no effect."""
        self.write(ingest(spans, self.privacy_filter))

    def write(self, ingested: Ingested) -> None:
        """Store the result of `ingest`, and start background maintenance if it is due.

        This is not exposed over HTTP with `@operation`, since its caller must have applied `privacy_filter`.
        """
        storage = storage_of(self.workspace)
        for rows in ingested.row_batches:
            background_maintenance(self.workspace).start_if_due(storage.append(rows))
        if ingested.scores:
            storage.scores.add(ingested.scores)

    @operation("ingest", "read", split_argument="spans")
    def append_replay(self, spans: list[Span]) -> None:
        """Store the spans of a replay, and raise CheckreinError if they are anything else.

        Every span must have the purpose "replay", and so must any spans that their traces already have. An API key that
        can only read traces may therefore save its replays, but cannot add spans to other traces.

        The check reads stored spans, so it needs DuckDB. Only a server runs this method. With a local workspace, a
        replay's spans go through `append`.
        """
        reader = storage_of(self.workspace).reader
        known = {trace_id for trace_id, _ in reader.stored_ids({span.trace_id for span in spans})}
        earlier = [span for trace_id in known for span in reader.spans_of(trace_id)]
        with self.catalog.read() as db:  # a task that has no span yet is not a replay either
            query = "SELECT 1 FROM tasks WHERE trace_id IN (SELECT value FROM json_each(?))"
            is_task = db.execute(query, (to_json([span.trace_id for span in spans]),)).fetchone()
        if is_task or any(span.attributes.get(names.PURPOSE) != names.REPLAY for span in (*spans, *earlier)):
            raise CheckreinError("These spans are not a replay's. Send them with a key that has the ingest scope.")
        self.append(spans)

    @operation("ingest", split_argument="scores")
    def add_scores(self, scores: list[Score]) -> None:
        """Store scores, whether or not their traces have arrived.

        If a score's time is in the future, it is stored with the current time instead.
        """
        self.write(ingest(scores, self.privacy_filter))

    @operation("ingest", "read")
    def privacy(self) -> PrivacyRules:
        """Return the privacy rules, so that an agent can apply them before it sends anything."""
        return self.privacy_filter.rules

    @operation("ingest", "read")
    def redact(self, texts: list[str]) -> list[str]:
        """Return the texts as they would be stored."""
        return list(map(self.privacy_filter.text, texts))
