"""Writing stored traces as OTLP JSON, CSV, Parquet or a DuckDB file, one page at a time."""

import functools
import gzip
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal, get_args

import orjson

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.spreadsheet import to_csv
from ..ingest.otlp_json import encode_scores, encode_traces
from ..queries.records import FIRST_PAGE, ExportPage, ExportView, Filter
from ..span import Span
from ..storage.media import REFERENCE, MediaLoader, restore_table, restore_text
from ..store import Store

if TYPE_CHECKING:
    import pyarrow as pa

Format = Literal["otlp", "csv", "parquet", "duckdb"]
_FORMATS: dict[str, Format] = {
    ".jsonl": "otlp",
    ".ndjson": "otlp",
    ".csv": "csv",
    ".parquet": "parquet",
    ".duckdb": "duckdb",
}
_NO_TRACES = ExportPage([], [], 0)  # gives each table its columns even if no trace matches
_CACHED_MEDIA = 128  # each turn of a conversation repeats those before it

_MAX_LINE_CHARACTERS = 8 << 20


def format_of(path: Path) -> Format:
    """Return the format that a file's extension implies."""
    if found := _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix):
        return found
    raise CheckreinError(
        f"{path}: cannot tell the format from the name. Use .jsonl, .csv, .parquet or .duckdb, or give --format."
    )


def matching_pages(wanted: Filter, on_written: Callable[[ExportPage], None]) -> Iterator[ExportPage]:
    """Yield the traces that match `wanted` in pages, which are batches small enough to fit in memory.

    `on_written(page)` is called when the caller has finished with a page.
    """
    after = FIRST_PAGE
    while pages := use(Store).export_pages(wanted, after):
        for page in pages:
            yield page
            on_written(page)
        after = pages[-1].end


def write_file(path: Path, pages: Iterable[ExportPage], form: Format, view: ExportView) -> None:
    """Write an export atomically. If the name ends in .gz, the file is compressed."""
    is_gzip = path.suffix.lower() == ".gz"
    if is_gzip and form in ("parquet", "duckdb"):
        raise CheckreinError(f"{path}: a {form} file is compressed already. Leave out the .gz.")
    if path.exists() and not path.is_file():
        raise CheckreinError(f"{path} is not a file. Give a file's path, or omit it to write to standard output.")
    try:
        with tempfile.TemporaryDirectory(prefix=".checkrein-export-", dir=path.parent) as folder:
            partial = Path(folder, f"export{path.suffix}")
            if form == "duckdb":
                _write_database(partial, pages)
            else:
                with gzip.open(partial, "wb", compresslevel=6) if is_gzip else partial.open("wb") as file:
                    write_stream(file, pages, form, view)
            partial.replace(path)
    except OSError as error:
        raise CheckreinError(f"{path}: {error.strerror or error}. Choose a writable location.") from error


def write_stream(file: IO[bytes] | gzip.GzipFile, pages: Iterable[ExportPage], form: Format, view: ExportView) -> None:
    """Write an export to an open file, in any format but `duckdb`."""
    if form == "otlp":
        file.writelines(_otlp_lines(pages))
    elif form == "csv":
        file.writelines(_csv_blocks(pages, view))
    else:
        from pyarrow.parquet import ParquetWriter

        with ParquetWriter(file, use(Store).export_table(_NO_TRACES, view).schema, compression="zstd") as writer:
            for _, table in _tables(pages, [view]):
                writer.write_table(table)


def _media_loader() -> MediaLoader:
    return functools.lru_cache(_CACHED_MEDIA)(use(Store).media)


def _tables(pages: Iterable[ExportPage], views: Iterable[ExportView]) -> Iterator[tuple[ExportView, "pa.Table"]]:
    """Yield `(view, rows)` for each page of traces and each SQL view in `views`.

    References to images and other media are replaced with the media themselves. To limit memory, a page's rows may be
    yielded in several slices.
    """
    load = _media_loader()
    for page in pages:
        for view in views:
            for table in restore_table(use(Store).export_table(page, view), load):
                yield view, table


def _otlp_lines(pages: Iterable[ExportPage]) -> Iterator[bytes]:
    """Yield lines of JSON, each of which is a valid OTLP request."""
    load = _media_loader()
    for page in pages:
        content = use(Store).export_content(page)
        for spans in _split_by_size(content.spans):
            yield from _span_lines(spans, load)
        if content.scores:
            yield orjson.dumps(encode_scores(content.scores), option=orjson.OPT_APPEND_NEWLINE)


def _span_lines(spans: list[Span], load: MediaLoader) -> Iterator[bytes]:
    """Yield `spans` as lines of OTLP JSON, with each reference to an image or other media replaced by its data.

    If no span has media, all of them go on one line. A span with media gets a line to itself, because the batch's size
    was chosen without counting media.
    """
    line = orjson.dumps(encode_traces(spans), option=orjson.OPT_APPEND_NEWLINE).decode()
    if len(spans) > 1 and REFERENCE.search(line):
        yield from _span_lines(spans[: len(spans) // 2], load)
        yield from _span_lines(spans[len(spans) // 2 :], load)
    else:
        yield restore_text(line, load).encode()


def _csv_blocks(pages: Iterable[ExportPage], view: ExportView) -> Iterator[bytes]:
    from .tables import plain_rows

    for place, (_, table) in enumerate(_tables(chain([_NO_TRACES], pages), [view])):
        headers, rows = plain_rows(table)
        yield to_csv(() if place else headers, rows).encode()


def _write_database(path: Path, pages: Iterable[ExportPage]) -> None:
    from .tables import write_database

    write_database(path, _tables(chain([_NO_TRACES], pages), get_args(ExportView)))


def _split_by_size(spans: list[Span]) -> Iterator[list[Span]]:
    """Split spans into batches that are small enough for a server to accept, however long the prompts are."""
    start = size = 0
    for index, span in enumerate(spans):
        length = 300 + sum(len(value) for value in span.attributes.values() if isinstance(value, str))
        if size and size + length > _MAX_LINE_CHARACTERS:
            yield spans[start:index]
            start, size = index, 0
        size += length
    yield spans[start:]
