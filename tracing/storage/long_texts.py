"""A faster `take` for Arrow columns of long text, such as model calls' inputs, which copies each value only once.

Arrow's own `take` copies more often. It first joins the column's chunks, and then copies the values into a buffer that
it has to keep growing.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MIN_MEAN_BYTES = 1_000  # for shorter values, a Python statement for each row costs more than the copies that it saves


def take_texts(column: pa.ChunkedArray, rows: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the same values as `column.take(rows)`, for a column of the type `large_string`."""
    if not len(rows) or column.nbytes <= MIN_MEAN_BYTES * len(column):
        return column.take(rows)
    chunks, wanted = [chunk for chunk in column.chunks if len(chunk)], rows.to_numpy()
    sources = [memoryview(chunk.buffers()[2] or b"").cast("B") for chunk in chunks]
    source_of = np.repeat(np.arange(len(chunks)), list(map(len, chunks)))[wanted]
    starts = np.concatenate([np.frombuffer(c.buffers()[1], np.int64, len(c), 8 * c.offset) for c in chunks])[wanted]
    sizes = pc.binary_length(column).fill_null(0).to_numpy()[wanted]
    offsets = np.concatenate([[0], sizes.cumsum()])
    data = pa.allocate_buffer(int(offsets[-1]))
    target = memoryview(data).cast("B")
    for source, start, size, at in np.column_stack([source_of, starts, sizes, offsets[:-1]])[sizes > 0].tolist():
        target[at : at + size] = sources[source][start : start + size]
    is_valid = pa.array(np.asarray(column.is_valid())[wanted]).buffers()[1]
    return pa.Array.from_buffers(column.type, len(wanted), [is_valid, pa.py_buffer(offsets), data])
