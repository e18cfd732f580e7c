"""What an agent keeps of one user across tasks: notes, a graph of facts, and lessons from failures."""

from .remembering import keep_lesson, remembering

__all__ = ["keep_lesson", "remembering"]
