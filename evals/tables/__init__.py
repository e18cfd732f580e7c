"""The one reader behind datasets and result tables."""

from .columns import key_columns, rename
from .reading import Source, parse_table, read_table
from .table import NoTableError, Row, Table, fold, label, listed

__all__ = [
    "NoTableError",
    "Row",
    "Source",
    "Table",
    "fold",
    "key_columns",
    "label",
    "listed",
    "parse_table",
    "read_table",
    "rename",
]
