"""A memory, as it is stored and as it is asked for."""

from dataclasses import dataclass, field
from typing import Literal

from ...core.audit import digest

Kind = Literal["note", "fact", "lesson"]

LONGEST_TEXT = 1000


@dataclass(frozen=True)
class Memory:
    kind: Kind
    text: str
    importance: float = 0.5  # from 0 to 1
    entities: list[str] = field(default_factory=list)  # of a fact: its subject and its object
    agent: str = ""
    trace_id: str = ""  # of the task that last wrote it
    time_ns: int = 0

    def id_for(self, owner: str) -> str:
        """The same words are the same memory. A lesson is its agent's alone."""
        agent = self.agent if self.kind == "lesson" else ""
        return digest(f"{owner}\n{self.kind}\n{agent}\n{self.text.casefold()}")[:16]


@dataclass(frozen=True)
class IndexedMemory:
    memory: Memory
    embedder: str
    vector: list[float]


@dataclass(frozen=True)
class MemoryChanges:
    kept: list[IndexedMemory] = field(default_factory=list)
    outdated: list[str] = field(default_factory=list)  # ids


@dataclass(frozen=True)
class RecallQuery:
    """What a task begins with."""

    text: str
    embedder: str
    vector: list[float]
    kinds: list[Kind]
    agent: str
    until_ns: int | None  # later memories do not exist for it


@dataclass(frozen=True)
class RecallResult:
    memories: dict[str, Memory]  # by id, the most useful first
    stale: list[Memory]  # whose vectors are another model's, and which were passed over
