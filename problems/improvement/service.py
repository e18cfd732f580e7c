"""`ImprovementLog`, the service that stores the progress of improvements."""

import json
from dataclasses import replace

from pydantic import TypeAdapter

from ...core.jsontext import to_json
from ...core.service import Service, operation
from .records import ImprovementRecord, PromptProposal

_RECORD = TypeAdapter(ImprovementRecord)


class ImprovementLog(Service):
    """The stored progress of each `checkrein improve` in a workspace."""

    @operation("ingest", also="read")
    def save(self, record: ImprovementRecord) -> None:
        """Store an improvement's progress, replacing its earlier record.

        The text of its proposals is stored separately, so that `prune` can delete that text. If `prune` has deleted it,
        saving the record again does not bring it back.
        """
        blank = [PromptProposal(None, cost_usd=each.cost_usd) for each in record.proposals]
        content = to_json(replace(record, proposals=blank, chosen=record.chosen and ""))
        proposals = to_json({"proposals": record.proposals, "chosen": record.chosen})
        with self.catalog.write() as db:
            db.execute(
                """
                INSERT INTO improvements VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
                SET content = excluded.content, proposals = iif(proposals IS NULL, NULL, excluded.proposals)
                """,
                (record.id, record.prompt, content, proposals),
            )
            sources = {(trace_id, record.id) for each in record.proposals for trace_id in each.sources}
            db.executemany("INSERT OR IGNORE INTO improvement_sources VALUES (?, ?)", sources)

    @operation("read")
    def records(self, prompt: str) -> list[ImprovementRecord]:
        """Return the stored improvements of the prompt named `prompt`, for all its versions, newest first."""
        with self.catalog.read() as db:
            query = "SELECT content, proposals FROM improvements WHERE prompt = ? ORDER BY rowid DESC"
            return [
                _RECORD.validate_python(json.loads(content) | (json.loads(text) if text else {"is_pruned": True}))
                for content, text in db.execute(query, (prompt,))
            ]
