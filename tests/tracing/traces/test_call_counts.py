import math
import os
import random

import pytest

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import Filter
from checkrein.tracing.span import plain_value
from checkrein.tracing.storage import compaction, file_storage
from checkrein.tracing.store import Store, load_trace
from support.spans import NOON, SECOND, call, keep, select, span, task, tool_call, total, trace_id

pytestmark = pytest.mark.both_engines

COUNTS = (3_031, 4_421, 10_709, 11_738)
SUM = {names.INPUT_TOKENS: 29_899}


def calls(trace, parent):
    return [call(trace, 10 + n, parent, tokens=(count,), start=NOON + n * SECOND) for n, count in enumerate(COUNTS)]


SHAPES = {
    "under their total": lambda t: [task(t, SUM), *calls(t, 1)],
    "a span between": lambda t: [task(t, SUM), span(t, 2, 1, seconds=8), *calls(t, 2)],
    "the span between is missing": lambda t: [task(t, SUM), *calls(t, 2)],
    "the root is missing": lambda t: [span(t, 2, 1, SUM, seconds=8), *calls(t, 2)],
    "wrapped by a second instrumentation": lambda t: [
        task(t),
        *calls(t, 1),
        *(call(t, 20 + n, 10 + n, tokens=(count,), start=NOON + n * SECOND) for n, count in enumerate(COUNTS)),
    ],
    "reported beside by a second instrumentation": lambda t: [
        task(t),
        *calls(t, 1),
        *(
            call(t, 20 + n, 1, tokens=(count,), start=NOON + n * SECOND, scope={"name": "other"})
            for n, count in enumerate(COUNTS)
        ),
    ],
    "a tool under a model call calls a model": lambda t: [
        task(t),
        *calls(t, 1)[:3],
        tool_call(t, 3, "ask", parent=10),
        call(t, 4, 3, tokens=COUNTS[3:]),
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_tokens_count_once(shape):
    keep(*SHAPES[shape](1))
    for _ in ("fresh", "settled"):
        assert (total().input_tokens, total().llm_calls) == (29_899, 4)
        assert load_trace(trace_id(1)).tokens("input_tokens") == 29_899
        use(Store).compact()


@pytest.mark.parametrize("seed", range(4))
def test_totals_never_depend_on_arrival_or_compaction(seed, monkeypatch, project, engine):
    monkeypatch.setattr(file_storage, "MIN_SEGMENT_SPANS", 8)  # both files and staged batches
    monkeypatch.setattr(compaction, "SMALL_BYTES", seed * 5_000)  # so that unfinished traces are set apart
    spans = [each for trace, shape in enumerate(SHAPES.values(), 1) for each in shape(trace)]
    views = ["FROM traces ORDER BY trace_id", "FROM spans ORDER BY trace_id, span_id"]
    keep(*spans)
    in_order = [total(), *map(select, views)]
    assert in_order[0].input_tokens == 29_899 * len(SHAPES)

    monkeypatch.setenv("CHECKREIN_HOME", str(project / "shuffled"))
    if engine == "clickhouse":
        monkeypatch.setenv("CHECKREIN_STORE", os.environ["CHECKREIN_STORE"] + "_shuffled")
    draw = random.Random(seed)
    spans += draw.choices(spans, k=len(spans) // 2)
    draw.shuffle(spans)
    while spans:
        size = draw.randint(1, 14)
        batch, spans = spans[:size], spans[size:]
        for _ in range(draw.choice([1, 1, 2])):
            keep(*batch)
            if draw.random() < 0.35:
                use(Store).compact()
        if draw.random() < 0.4:
            use(Store).time_range(Filter())  # later answers build on what this one worked out
    assert [total(), *map(select, views)] == in_order
    use(Store).compact()
    assert [total(), *map(select, views)] == in_order


def test_an_answer_builds_on_the_last_without_counting_twice():
    keep(task(1, {names.INPUT_TOKENS: 500}), call(2))
    use(Store).compact()
    for more, tokens in [(call(1, tokens=(300, 1)), 1_300), (call(3), 2_300), (call(3), 2_300), (call(2, 3), 3_300)]:
        keep(more)
        assert total().input_tokens == tokens


@pytest.mark.one_engine
def test_a_late_root_rewrites_no_finished_trace(monkeypatch, project):
    monkeypatch.setattr(compaction, "SMALL_BYTES", 0)
    keep(*(each for trace in range(1, 21) for each in (task(trace), call(trace))), call(21))
    use(Store).compact()
    finished = max(project.rglob("*.parquet"), key=lambda path: path.stat().st_size)
    keep(task(21))
    use(Store).compact()
    assert finished.exists()
    assert select("SELECT count(*) AS n, sum(spans) AS spans FROM traces") == [{"n": 21, "spans": 42}]


def test_late_spans_reopen_a_finalized_trace():
    keep(task(1, {names.INPUT_TOKENS: 500, names.USER: "u7"}), call(2))
    use(Store).compact()
    assert total().input_tokens == 1_500
    keep(call(1, tokens=(300, 1)), call(1, 3, tokens=(250, 1)))
    for _ in ("fresh", "settled"):
        assert (total().input_tokens, total(where={"user": ["u7"]}).llm_calls) == (1_550, 2)
        use(Store).compact()


def test_cycles_and_impossible_times_break_nothing():
    keep(call(1, 2, 3), span(1, 3, 2), call(2, 2, 2), call(3, seconds=-5), call(4, start=2**64 - 2 * SECOND))
    keep(call(5, start=-SECOND * 10**10))
    for _ in ("fresh", "settled"):
        assert (total().traces, total().input_tokens) == (5, 5_000)
        assert [row["duration_ms"] for row in select("FROM traces ORDER BY trace_id")] == [1000, 1000, 0, 0, 0]
        assert [len(load_trace(trace_id(n)).spans) for n in range(1, 6)] == [2, 1, 1, 1, 1]
        use(Store).compact()


@pytest.mark.parametrize("count", [-5, "many", math.nan, math.inf, True, [1], 2**63 - 1])
def test_an_impossible_count_is_unknown(count):
    bad = plain_value(count)
    keep(call(1, tokens=(bad, bad), more={names.RECORDED_USD: bad}), call(2, tokens=("1000", 100.0)))
    spend = total()
    assert (spend.llm_calls, spend.input_tokens, spend.cost_usd, spend.unpriced_calls) == (2, 1_000, 0.00021, 1)
