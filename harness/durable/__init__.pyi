from . import control
from .admin import TaskAdmin
from .journal import Journal
from .records import HumanDecision, JournalEntry, LeaseRelease, Question, TaskRecord, TaskStart, new_holder
from .run import DurableRun

__all__ = [
    "DurableRun",
    "HumanDecision",
    "Journal",
    "JournalEntry",
    "LeaseRelease",
    "Question",
    "TaskAdmin",
    "TaskRecord",
    "TaskStart",
    "control",
    "new_holder",
]
