"""`ImprovementLog`, the service that stores the progress of improvements."""

from pydantic import TypeAdapter

from ...core.jsontext import to_json
from ...core.service import Service, operation
from .records import ImprovementRecord

_RECORD = TypeAdapter(ImprovementRecord)


class ImprovementLog(Service):
    """The stored progress of each `checkrein improve` in a workspace."""

    @operation("ingest", also="read")
    def save(self, record: ImprovementRecord) -> None:
        """Store an improvement's progress, in place of what was stored for it before."""
        with self.catalog.write() as db:
            db.execute(
                "INSERT INTO improvements VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET content = excluded.content",
                (record.id, record.prompt, to_json(record)),
            )

    @operation("read")
    def records(self, prompt: str) -> list[ImprovementRecord]:
        """Return the stored improvements of the prompt named `prompt`, for all its versions, newest first."""
        with self.catalog.read() as db:
            rows = db.execute("SELECT content FROM improvements WHERE prompt = ? ORDER BY rowid DESC", (prompt,))
            return [_RECORD.validate_json(content) for (content,) in rows]
