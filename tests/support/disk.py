"""Searching a workspace's files for a text, and running a program on a disk that is small enough to fill."""

import gzip
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pyarrow.parquet as pq

from checkrein.tracing.clickhouse import ClickHouseClient
from support.outside import program


def files_holding(folder, text):
    """Return the files and ClickHouse tables that contain the text. Parquet and gzip files are also searched
    decompressed.
    """
    return _tables_holding(text) + [
        path.name
        for path in folder.rglob("*")
        if path.is_file()
        and (
            text.encode() in _content(path)
            or (path.suffix == ".parquet" and text in str(pq.ParquetFile(path).read().to_pylist()))
            or (path.suffix == ".gz" and text.encode() in gzip.decompress(path.read_bytes()))
        )
    ]


def _content(path):
    """Return a file's bytes. SQLite's files are read by a child process, since closing one here would drop our
    locks.
    """
    if ".sqlite" in path.name or path.suffix == ".lock":
        return subprocess.run(["cat", path], capture_output=True).stdout
    return path.read_bytes()


def _tables_holding(text):
    if "CHECKREIN_STORE" not in os.environ:
        return []
    server = ClickHouseClient(os.environ["CHECKREIN_STORE"])
    tables = server.read(f"SELECT name FROM system.tables WHERE database = '{server.database}'")["name"].to_pylist()
    every_row = "SELECT * FROM {}.{} SETTINGS apply_deleted_mask = 0"
    return [name for name in tables if text in str(server.read(every_row.format(server.database, name)).to_pylist())]


def on_small_disk(source, megabytes):
    """Run a Python program whose current folder, with its workspace, is a file system of that size."""
    disk = Path("small-disk").absolute()
    disk.mkdir()
    mount = ["--dev-bind", "/", "/", "--size", str(megabytes << 20), "--tmpfs", disk, "--chdir", disk]
    env = os.environ | {"CHECKREIN_HOME": str(disk / ".checkrein"), "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [program("bwrap"), *mount, "--die-with-parent", sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def fill_disk():
    """Use up all free space on the small disk."""
    assert Path.cwd().name == "small-disk"
    with Path("filler").open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError:
            return
