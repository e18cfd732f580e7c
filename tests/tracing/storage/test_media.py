"""Images and other base64 are stored once, and come back wherever the text is read."""

import base64
import csv
import json
import random
import shutil
import tracemalloc
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkrein.core.backend import use
from checkrein.tracing import names
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.storage import media
from checkrein.tracing.store import Store, load_trace
from support.disk import files_holding
from support.in_process import checkrein
from support.spans import NOON, call, keep, select, task


def image(seed, size=30_000):
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()


def history(turns, size=30_000):
    parts = ([{"type": "blob", "mime_type": "image/png", "content": image(turn, size)}] for turn in range(turns))
    return json.dumps([{"role": "user", "parts": each} for each in parts])


def talk(turns, size=30_000, trace_of=lambda turn: 1):
    for turn in range(1, turns + 1):
        sent = {names.INPUT_MESSAGES: history(turn, size)}
        keep(task(trace_of(turn)), call(trace_of(turn), 1 + turn, more=sent, start=NOON + turn))


@pytest.mark.one_engine
@pytest.mark.parametrize("trace_of", [lambda turn: 1, lambda turn: turn], ids=["one task", "a task a turn"])
def test_a_conversation_stores_each_image_once(project, trace_of):
    talk(20, 100_000, trace_of)
    use(Store).compact()
    stored = [path for path in project.rglob("*") if path.is_file() and path.name != "reserve"]
    assert sum(path.stat().st_size for path in stored if "sqlite" not in path.name) < 1.1 * 20 * 100_000
    assert (project / ".checkrein" / "catalog.sqlite").stat().st_size < 1_000_000


@pytest.mark.both_engines
def test_every_read_and_export_restores_the_images(backend):
    talk(3)
    sent = [history(turn) for turn in (1, 2, 3)]
    for _ in ("uncompacted", "compacted"):
        assert [each.span.attributes[names.INPUT_MESSAGES] for each in load_trace("1").model_calls] == sent
        assert [row["input"] for row in select("SELECT input FROM spans WHERE kind = 'llm' ORDER BY start_ns")] == sent
        use(Store).compact()
    for name in ("all.jsonl", "all.csv", "all.parquet", "all.duckdb"):
        checkrein("export", name)
    inputs = "SELECT input FROM {} WHERE kind = 'llm' ORDER BY start_ns"
    with duckdb.connect("all.duckdb") as db:
        for source in ("spans", "'all.parquet'"):
            assert [text for (text,) in db.sql(inputs.format(source)).fetchall()] == sent
    with Path("all.csv").open(newline="") as file:
        assert [row["input"] for row in csv.DictReader(file) if row["kind"] == "llm"] == sent
    use(Store).prune(PruneRequest(trace_ids=["1"]))
    checkrein("import", "all.jsonl")
    assert [each.span.attributes[names.INPUT_MESSAGES] for each in load_trace("1").model_calls] == sent


@pytest.mark.one_engine
def test_an_export_holds_one_turn_in_memory_at_a_time():
    talk(40, 50_000)
    checkrein("export", "imports.jsonl", "--status", "failed")
    tracemalloc.start()
    try:
        checkrein("export", "all.jsonl")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < Path("all.jsonl").stat().st_size / 3


@pytest.mark.both_engines
@pytest.mark.parametrize("content_only", [False, True])
def test_an_image_leaves_the_disk_with_the_last_trace_that_has_it(project, content_only):
    keep(task(1, {names.USER: "ann", names.INPUT: f"{image(1)} {image(2)}"}))
    keep(task(2, {names.USER: "bob", names.INPUT: image(2)}))
    assert files_holding(project, image(1)[:99])
    use(Store).prune(PruneRequest(users=["ann"], content_only=content_only))
    assert (files_holding(project, image(1)[:99]), load_trace("2").input) == ([], image(2))
    use(Store).prune(PruneRequest(users=["bob"], content_only=content_only))
    assert files_holding(project, image(2)[:99]) == []


@pytest.mark.one_engine
def test_a_backup_has_the_images(monkeypatch):
    keep(task(1, {names.INPUT: image(1)}))
    checkrein("backup", "copy")
    Path(".checkrein").rename("lost")
    monkeypatch.setenv("CHECKREIN_HOME", "copy")
    assert load_trace("1").input == image(1)


@pytest.mark.slow
@pytest.mark.one_engine
def test_images_move_to_clickhouse_with_their_traces(project, clickhouse_url, monkeypatch):
    keep(task(1, {names.INPUT: image(1)}))
    monkeypatch.setenv("CHECKREIN_STORE", clickhouse_url)
    checkrein("copy", "--move")
    assert (load_trace("1").input, files_holding(project, image(1)[:99])) == (image(1), ["media"])


RUNS = st.builds(image, st.integers(0, 2), st.integers(6_000, 25_000))


@pytest.mark.one_engine
@given(st.lists(RUNS | st.sampled_from(["\n", "\x01", "é", '"', "\\", "Some words. " * 700]), max_size=6))
def test_references_keep_json_valid_and_lose_nothing(pieces):
    text = json.dumps("".join(pieces))
    (row,), found = media.extract_media([{"trace_id": "1", "input": text}])
    assert media.restore_text(row["input"], found.texts.get) == text
    assert isinstance(json.loads(row["input"]), str)
    assert not any(piece in row["input"] for piece in pieces if len(piece) > media.MIN_CHARACTERS + 10)


@pytest.mark.one_engine
def test_a_catalog_of_format_1_gives_its_free_pages_back(project):
    shutil.copytree(Path(__file__).parents[2] / "format" / "v1" / "workspace", project / ".checkrein")
    keep(*(task(number, {names.INPUT: "Some words. " * 50_000}) for number in range(1, 11)))
    use(Store).compact()
    assert (project / ".checkrein" / "catalog.sqlite").stat().st_size < 2_000_000
