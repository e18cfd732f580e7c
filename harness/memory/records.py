"""The records of memory: a memory, changes to a user's memories, and a query."""

from dataclasses import dataclass, field
from typing import Literal

from ...core.audit import digest

Kind = Literal["note", "fact", "lesson"]

LONGEST_TEXT = 1000


@dataclass(frozen=True)
class Memory:
    """One note, fact or lesson about a user."""

    kind: Kind
    text: str
    importance: float = 0.5  # from 0 to 1
    entities: list[str] = field(default_factory=list)  # a fact's subject and object
    agent: str = ""
    trace_id: str = ""  # the task that last wrote it
    time_ns: int = 0

    def id_for(self, owner: str) -> str:
        """Return this memory's id: a hash of its kind, its text and `owner`, the user's pseudonym.

        Saving the same text twice therefore gives one memory. A lesson's id also includes the agent's name, so each
        agent has its own lessons.
        """
        agent = self.agent if self.kind == "lesson" else ""
        return digest(f"{owner}\n{self.kind}\n{agent}\n{self.text.casefold()}")[:16]


@dataclass(frozen=True)
class IndexedMemory:
    """A memory with its vector, and the name of the embedding model that made it."""

    memory: Memory
    embedder: str
    vector: list[float]


@dataclass(frozen=True)
class MemoryChanges:
    """Memories to add, and the ids of memories to delete."""

    kept: list[IndexedMemory] = field(default_factory=list)
    outdated: list[str] = field(default_factory=list)  # ids


@dataclass(frozen=True)
class RecallQuery:
    """A search of one user's memories, made from a task's input."""

    text: str
    embedder: str
    vector: list[float]
    kinds: list[Kind]
    agent: str
    until_ns: int | None  # ignore later memories, as a fork or a shadow must


@dataclass(frozen=True)
class RecallResult:
    """The memories that a query found."""

    memories: dict[str, Memory]  # by id, the most useful first
    stale: list[Memory]  # skipped, because another embedding model made their vectors
