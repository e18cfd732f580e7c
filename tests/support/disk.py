"""Searching everything that a workspace has on disk."""

import pyarrow.parquet as pq


def files_holding(folder, text):
    """Parquet is searched both as it lies and decompressed."""
    return [
        path.name
        for path in folder.rglob("*")
        if path.is_file()
        and (
            text.encode() in path.read_bytes()
            or (path.suffix == ".parquet" and text in str(pq.ParquetFile(path).read().to_pylist()))
        )
    ]
