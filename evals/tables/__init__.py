"""Reading tables from CSV, TSV, Excel, JSON, JSONL, YAML, Parquet, DataFrames and lists of dicts.

Datasets, result tables, label sheets and providers' bills all go through `read_table`, which detects the format and
returns a `Table`. To add a format, write a function that returns a `Table`, and call it from `reader.parse_table`.
`rewrite_rows` changes single rows of a file.
"""

from .numbers import column_numbers, is_missing, score_readings
from .reader import Source, parse_table, read_table
from .rewriting import rewrite_rows
from .table import NoTableError, Row, Table, fold, key_columns, label, listed, rename, standard_name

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
    "rewrite_rows",
    "score_readings",
    "standard_name",
]
