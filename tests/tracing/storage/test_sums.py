"""A large segment has its spans summed in a second file, and its ids in a third. No answer may depend on that."""

import dataclasses
import random
import shutil

import pyarrow.parquet
import pytest

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import CostQuery, Filter, PruneRequest, TraceQuery
from checkrein.tracing.storage import compaction, segments
from checkrein.tracing.store import Store, load_trace
from support.commands import checkrein
from support.spans import NOON, SECOND, call, keep, select, span, task, tool_call, total

HOUR = 3600 * SECOND


@pytest.fixture(autouse=True)
def small_segments(monkeypatch, project):
    monkeypatch.setattr(segments, "MIN_SUMMED_SPANS", 10)
    monkeypatch.setattr(compaction, "STEP_BYTES", 0)
    monkeypatch.setattr(compaction, "SMALL_BYTES", 0)
    (project / "checkrein.toml").write_text("[tool_prices]\nsearch = 0.5")


def traffic(first, start):
    chance = random.Random(first)
    for trace in range(first, first + 20):
        began = start + chance.randrange(HOUR)
        yield task(trace, {names.USER: f"user-{trace}"}, start=began, seconds=2000)
        for number in range(2, 14):
            more = {names.CACHE_READ_TOKENS: 5000} if chance.random() < 0.3 else {}
            tokens = chance.choice([(), (1000, 100), (7000, 5), (200_000, 100), (200_001, 900)])
            when = {"start": began + chance.randrange(1800) * SECOND, "status_code": chance.choice([0, 0, 2])}
            yield call(trace, number, 1, chance.choice(["claude-sonnet-4-5", "mine"]), tokens, more, **when)
            yield tool_call(trace, number + 20, chance.choice(["search", "free"]), **when)


def rounded(value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return round(value, 8) if isinstance(value, float) else value


def answers():
    store, cut = use(Store), Filter(since_ns=NOON + HOUR // 3 + 1, until_ns=NOON + 9 * HOUR)
    return rounded(
        [
            store.cost(CostQuery(["model", "hour"], per_task=True, what_if="gpt-4o")),
            store.cost(CostQuery(["user", "source"], cut)),
            store.cost(CostQuery(["tool"], Filter(where={"model": ["mine", None]}))),
            store.traces(TraceQuery(order="dearest", limit=30)),
            store.traces(TraceQuery(limit=3)),
            store.health(cut),
        ]
    )


def summed_files(project):
    return list(project.glob(".checkrein/segments/*.sums.parquet"))


def test_reports_are_the_same_from_sums_as_from_spans(project):
    keep(*traffic(1, NOON))
    keep(*traffic(101, NOON + 4 * HOUR))
    from_spans = answers()
    use(Store).compact()
    assert summed_files(project)
    assert answers() == from_spans

    keep(call(1, 99, tokens=(1, 1)), call(101, 2, tokens=(1, 1)))  # a late span, and a second copy
    reopened = answers()
    assert reopened[0]["total"]["llm_calls"] == from_spans[0]["total"]["llm_calls"] + 1
    use(Store).compact()
    assert answers() == reopened


def test_a_backup_holds_the_sums_and_pruning_reaches_them(project, monkeypatch):
    keep(*traffic(1, NOON))
    use(Store).compact()
    use(Store).prune(PruneRequest(users=["user-7"]))
    (file,) = summed_files(project)
    users = set(pyarrow.parquet.read_table(file)["user"].to_pylist())
    assert users == {f"user-{number}" for number in range(1, 21) if number != 7}

    before = total()
    checkrein("backup", "copy")
    shutil.rmtree(project / ".checkrein")
    monkeypatch.setenv("CHECKREIN_HOME", "copy")
    assert total() == before


def test_traces_are_found_through_the_index_of_ids(project):
    chance = random.Random(0)
    ids = ["0" * 31 + "1", "f" * 32, *(f"{chance.getrandbits(128):032x}" for _ in range(28))]

    def spans_of(trace_id, numbers=(2, 3)):
        spans = [task(1), *(call(1, number, tokens=(10, 1)) for number in numbers)]
        return [dataclasses.replace(span, trace_id=trace_id) for span in spans]

    for start in (0, 10, 20):
        keep(*(span for trace_id in ids[start : start + 10] for span in spans_of(trace_id)))
        use(Store).compact()
    assert len(list(project.glob(".checkrein/segments/*.ids"))) == 3
    for trace_id in ids:
        assert {load_trace(trace_id[:length]).trace_id for length in (5, 8, 32)} == {trace_id}

    added = use(Store).add_new([*spans_of(ids[1]), *spans_of(ids[15], (3, 4))])
    assert (added.spans, added.duplicates) == (1, 5)
    keep(*spans_of(ids[25]))
    use(Store).compact()
    assert (total().traces, total().input_tokens) == (30, 610)

    use(Store).prune(PruneRequest(trace_ids=[ids[15]]))
    assert total().traces == 29
    assert len(list(project.glob(".checkrein/segments/*.ids"))) == len(summed_files(project))


def test_a_few_long_calls_make_a_large_segment_and_are_read_back_whole(project, monkeypatch):
    monkeypatch.setattr(segments, "MIN_SUMMED_BYTES", 100_000)
    history = "Grüße, 世界. " * 2000
    inputs = [history + "é", history + "è", history, "", history + "end"]  # the first two part within a character
    calls = [call(1, 2 + n, more={names.INPUT_MESSAGES: text}, start=NOON + n) for n, text in enumerate(inputs)]
    keep(task(1), tool_call(1, 20, "search", start=NOON + 1), *calls)
    use(Store).compact()
    assert summed_files(project)
    assert [row["input"] for row in select("SELECT input FROM spans WHERE kind = 'llm' ORDER BY span_id")] == inputs


def test_a_large_segment_may_hold_only_logs_whose_spans_have_yet_to_come(project):
    keep(*(span(1, 100 + number, 2, {names.LOG_PLACE: number}) for number in range(10)))
    use(Store).compact()
    assert total().traces == 0
    keep(task(2), call(2))
    assert total().llm_calls == 1
    keep(task(1), call(1))
    use(Store).compact()
    assert total().llm_calls == 2
