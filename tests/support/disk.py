"""Searching everything that a workspace has on disk."""

import os

import pyarrow.parquet as pq

from checkrein.tracing.store.clickhouse.server import Server


def files_holding(folder, text):
    """Parquet is searched both as it lies and decompressed. ClickHouse's tables count as files."""
    return _tables_holding(text) + [
        path.name
        for path in folder.rglob("*")
        if path.is_file()
        and (
            text.encode() in path.read_bytes()
            or (path.suffix == ".parquet" and text in str(pq.ParquetFile(path).read().to_pylist()))
        )
    ]


def _tables_holding(text):
    if "CHECKREIN_STORE" not in os.environ:
        return []
    server = Server(os.environ["CHECKREIN_STORE"])
    tables = server.read(f"SELECT name FROM system.tables WHERE database = '{server.database}'")["name"].to_pylist()
    every_row = "SELECT * FROM {}.{} SETTINGS apply_deleted_mask = 0"
    return [name for name in tables if text in str(server.read(every_row.format(server.database, name)).to_pylist())]
