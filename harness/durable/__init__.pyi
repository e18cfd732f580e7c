from . import control
from .admin import TaskAdmin
from .journal import Journal
from .records import HumanDecision, JournalEntry, Question, Release, Start, TaskRecord, new_holder
from .run import DurableRun

__all__ = [
    "DurableRun",
    "HumanDecision",
    "Journal",
    "JournalEntry",
    "Question",
    "Release",
    "Start",
    "TaskAdmin",
    "TaskRecord",
    "control",
    "new_holder",
]
