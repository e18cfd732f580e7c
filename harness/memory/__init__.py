"""What an agent keeps of one user across tasks: notes, a graph of facts, and lessons from failures."""

from .lifecycle import save_lesson, task_memory

__all__ = ["save_lesson", "task_memory"]
