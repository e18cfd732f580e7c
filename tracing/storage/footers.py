"""What the footer of a Parquet file says about its columns. A footer is read once, and again if its file changes."""

import functools
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from .checksums import DamagedError


class FooterSummary(NamedTuple):
    """The facts from a file's footer that let a query skip work.

    Attributes:
        columns: The names of the file's columns. A file omits the columns that are null in all of its rows.
        may_lack_is_task: Whether some top span in the file may have a null `is_task`. It is False only if the footer
            proves that none has.
    """

    columns: frozenset[str]
    may_lack_is_task: bool


def read_footer(path: Path) -> FooterSummary:
    """Return the summary of a file's footer."""
    return _read(path, path.stat().st_ctime_ns)


@functools.lru_cache(maxsize=16_384)
def _read(path: Path, _changed_ns: int) -> FooterSummary:
    try:
        with pq.ParquetFile(path) as file:
            footer, names = file.metadata, file.metadata.schema.names
    except UnicodeDecodeError as error:
        raise DamagedError(path, "it cannot be read as Parquet") from error
    if not {"is_top", "is_task"}.issubset(names):
        return _shared(frozenset(names), "is_top" in names)
    groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    tops, tasks = ([group.column(names.index(name)).statistics for group in groups] for name in ("is_top", "is_task"))
    agree = all(top and task and top.null_count == task.null_count for top, task in zip(tops, tasks, strict=True))
    return _shared(frozenset(names), not agree)


_shared = functools.lru_cache(maxsize=256)(FooterSummary)  # most files have equal summaries, so this saves memory
