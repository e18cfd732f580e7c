from . import tables, usage_tables
from .content import SpanContent
from .documents import RetrievedDocument
from .facts import read_facts

__all__ = ["RetrievedDocument", "SpanContent", "read_facts", "tables", "usage_tables"]
