from .lifecycle import save_lesson, task_memory
from .records import IndexedMemory, Memory, MemoryChanges
from .store import MemoryStore

__all__ = ["IndexedMemory", "Memory", "MemoryChanges", "MemoryStore", "save_lesson", "task_memory"]
