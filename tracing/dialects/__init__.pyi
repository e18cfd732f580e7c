from . import tables, usage_tables
from .content import SpanContent
from .facts import read_facts

__all__ = ["SpanContent", "read_facts", "tables", "usage_tables"]
