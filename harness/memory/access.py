"""Reading and writing a user's memories during a task.

Only production tasks store what they write. In any other task, such as an evaluation's, a write is visible only for the
rest of that trace.
"""

from __future__ import annotations

import dataclasses
import time

from ...core.backend import current_backend, use
from ...core.concurrency import call_nonblocking
from ...tracing.privacy.rules import pseudonym
from ...tracing.sdk.delivery import outgoing_filters, redact_all
from ...tracing.sdk.task_context import active_task
from ..context.embeddings import LONGEST_TEXT as LONGEST_QUERY
from ..context.embeddings import current_embedder, embed
from ..run_mode import current_mode
from ..scope import Scope
from .records import LONGEST_TEXT, IndexedMemory, Kind, Memory, MemoryChanges, RecallQuery
from .store import MemoryStore


async def may_store() -> bool:
    """Return whether the privacy rules allow storing memories.

    Memories hold message text, so none is stored when `capture_content` is off.
    """
    return all(privacy.rules.capture_content for privacy in await call_nonblocking(outgoing_filters, current_backend()))


async def read(scope: Scope, user: str, text: str, kinds: list[Kind]) -> dict[str, Memory]:
    """Return the user's memories that are relevant to `text`, by id, the most useful first."""
    store, unsaved = use(MemoryStore), _unsaved(user)
    # Redacted like the memories, so that they match.
    (text,) = await call_nonblocking(redact_all, [text[: 2 * LONGEST_QUERY]])
    (vector,) = await embed(scope, [text])
    query = RecallQuery(
        text, current_embedder().name, vector.tolist(), kinds, scope.agent.name, current_mode().source_start_ns
    )
    recalled = await call_nonblocking(store.recall, user, query, unsaved)
    if recalled.stale:
        renewed = await _embed_memories(scope, recalled.stale)
        if current_mode().uses_shared_state:
            await call_nonblocking(store.reindex, user, renewed)
        else:
            unsaved.kept.extend(renewed)
        recalled = await call_nonblocking(store.recall, user, query, unsaved)
    return dict(recalled.memories)


async def write(scope: Scope, user: str, memories: list[Memory], outdated: list[str]) -> None:
    """Store new memories and delete outdated ones. Text is redacted before it is embedded or leaves the process."""
    clean = iter(
        await call_nonblocking(redact_all, [text for each in memories for text in (each.text, *each.entities)])
    )
    redacted = [
        dataclasses.replace(
            each,
            text=next(clean)[:LONGEST_TEXT],
            entities=[next(clean) for _ in each.entities],
            agent=scope.agent.name,
            trace_id=scope.context.trace_id,
            time_ns=time.time_ns(),
        )
        for each in memories
    ]
    # A task that used up its budget may still save what it learned. A task that the budget never let start may not.
    kept = await _embed_memories(scope, redacted, past_limits=bool(scope.ledger.charges))
    if current_mode().uses_shared_state:
        await call_nonblocking(use(MemoryStore).change, user, MemoryChanges(kept, outdated))
        return
    unsaved, owner = _unsaved(user), pseudonym(user)
    unsaved.kept[:] = [*(each for each in unsaved.kept if each.memory.id_for(owner) not in outdated), *kept]
    unsaved.outdated.extend(outdated)


async def _embed_memories(scope: Scope, memories: list[Memory], past_limits: bool = False) -> list[IndexedMemory]:
    vectors = await embed(scope, [memory.text for memory in memories], past_limits=past_limits)
    embedder = current_embedder().name
    return [IndexedMemory(memory, embedder, vector.tolist()) for memory, vector in zip(memories, vectors, strict=True)]


def _unsaved(user: str) -> MemoryChanges:
    """Return the changes that this trace has made to a user's memory without storing them."""
    task = active_task()
    assert task is not None
    changes: MemoryChanges = task.shared.setdefault((MemoryChanges, pseudonym(user)), MemoryChanges())
    return changes
