import random

import pyarrow as pa
import pytest

from checkrein.tracing.storage import compaction

pytestmark = pytest.mark.one_engine


def test_long_texts_are_reordered_as_arrow_reorders_them():
    rng = random.Random(0)

    def chunk():
        texts = [rng.choice((None, "", "é" * 3, f"{rng.random()}请" * 900)) for _ in range(rng.randrange(9))]
        return rng.choice((pa.array(texts, pa.large_string()), pa.nulls(2, pa.large_string())))[rng.randrange(3) :]

    for _ in range(300):
        column = pa.chunked_array([chunk() for _ in range(rng.randint(1, 6))])
        rows = pa.chunked_array([rng.sample(range(len(column)), rng.randint(0, len(column)))], pa.int64())
        found = compaction.take_texts(column, rows)
        found.validate(full=True)
        assert found.to_pylist() == column.take(rows).to_pylist()
