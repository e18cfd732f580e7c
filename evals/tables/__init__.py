"""The one reader behind datasets and result tables."""

from .numbers import column_numbers, is_missing, score_readings
from .reader import Source, parse_table, read_table
from .table import NoTableError, Row, Table, fold, key_columns, label, listed, rename

__all__ = [
    "NoTableError",
    "Row",
    "Source",
    "Table",
    "column_numbers",
    "fold",
    "is_missing",
    "key_columns",
    "label",
    "listed",
    "parse_table",
    "read_table",
    "rename",
    "score_readings",
]
