"""Damaged files: no answer is silently wrong, derived files are rebuilt, and `doctor` names the rest."""

import base64
import os
import random
import shutil
from pathlib import Path

import pytest

from checkrein.core.backend import use
from checkrein.core.errors import UnavailableError
from checkrein.core.workspace import current_workspace
from checkrein.tracing import names
from checkrein.tracing.queries import PruneRequest
from checkrein.tracing.storage import check_is_due, compaction, list_segments, segments
from checkrein.tracing.store import BackgroundMaintenance, Store, load_trace, start_due_maintenance
from support import commands
from support.disk import files_holding
from support.in_process import checkrein, checkrein_json
from support.server import Server, eventually
from support.spans import call, keep, task, total

pytestmark = pytest.mark.one_engine


def cut(path):
    os.truncate(path, path.stat().st_size // 16 * 8)


def rot(path):
    """One wrong byte, under the old size and time."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[min(len(content) // 3, 40)] ^= 0xFF
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def spans(numbers):
    return [
        span
        for number in numbers
        for span in (task(number, {names.USER: f"u{number}", names.INPUT: f"secret-{number}."}), call(number))
    ]


def as_format_1():
    with current_workspace().catalog.write() as db:
        db.execute("UPDATE segments SET checksums = '{}', checked_ns = 0")


@pytest.fixture
def first(monkeypatch):
    """The first of two large segments, which have ten traces each."""
    monkeypatch.setattr(segments, "MIN_SUMMED_SPANS", 10)
    monkeypatch.setattr(compaction, "STEP_BYTES", 0)
    monkeypatch.setattr(compaction, "SMALL_BYTES", 0)
    for numbers in (range(1, 11), range(101, 111)):
        keep(*spans(numbers))
        use(Store).compact()
    return list_segments(current_workspace())[0]


@pytest.fixture
def no_maintenance(monkeypatch):
    monkeypatch.setattr(BackgroundMaintenance, "start_if_idle", lambda self: None)


@pytest.fixture(params=["checksums", "format 1"])
def either_format(request, first):
    if request.param == "format 1":
        as_format_1()


@pytest.mark.parametrize("harm", [cut, rot, Path.unlink])
def test_no_answer_depends_on_a_damaged_derived_file(first, either_format, no_maintenance, project, harm):
    harm(first.ids_path)
    harm(first.sums_path)
    assert [load_trace(prefix).input for prefix in ("10", "40", "a0")] == ["secret-1.", "secret-4.", "secret-10."]
    assert use(Store).add_new(spans(range(1, 11))).spans == 0
    assert (total().traces, total().input_tokens) == (20, 20_000)
    assert use(Store).prune(PruneRequest(users=["u10"])).spans == 2
    assert (total().traces, files_holding(project, "secret-10.")) == (19, [])


@pytest.mark.slow
def test_derived_files_are_rebuilt_after_any_read(first, either_format):
    index = first.ids_path.read_bytes()
    cut(first.ids_path)
    first.sums_path.unlink()
    assert total().traces == 20
    eventually(lambda: not any(map(check_is_due, list_segments(current_workspace()))))
    assert first.ids_path.read_bytes() == index
    assert (checkrein_json("doctor")["rebuilt"], total().input_tokens) == ([], 20_000)


@pytest.mark.parametrize("harm", [cut, Path.unlink])
def test_a_damaged_segment_is_named_and_gives_no_figures(first, either_format, no_maintenance, harm):
    harm(first.path)
    for ask in (total, lambda: load_trace("10"), lambda: use(Store).prune(PruneRequest(users=["u1"]))):
        with pytest.raises(UnavailableError, match=f"{first.path.name} is damaged.*checkrein doctor"):
            ask()


def test_a_wrong_byte_never_passes_into_a_new_segment(first, no_maintenance):
    rot(first.path)
    keep(call(1, 9))
    assert "its checksum is wrong" in checkrein("compact", status=2).stderr


@pytest.mark.slow
def test_the_weekly_check_finds_a_wrong_byte(first):
    rot(first.path)
    with current_workspace().catalog.write() as db:
        db.execute("UPDATE segments SET checked_ns = checked_ns - 8 * 86400e9")
    start_due_maintenance()
    eventually(lambda: list_segments(current_workspace())[0].damaged)
    with pytest.raises(UnavailableError, match="its checksum is wrong"):
        total()


@pytest.mark.parametrize("harm", [cut, rot, Path.unlink])
def test_a_backup_with_a_damaged_segment_is_reported_incomplete(first, either_format, no_maintenance, harm):
    harm(first.path)
    error = checkrein("backup", "copy", status=2).stderr
    assert "is incomplete" in error and first.path.name in error
    assert Path("copy/segments", list_segments(current_workspace())[1].path.name).exists()


def test_a_backup_leaves_out_a_damaged_index_and_is_complete(first, no_maintenance, monkeypatch):
    cut(first.ids_path)
    assert "Backed up the workspace" in checkrein("backup", "copy").stdout
    monkeypatch.setenv("CHECKREIN_HOME", "copy")
    assert checkrein_json("doctor")["rebuilt"] == [f"segments/{first.ids_path.name}"]
    assert load_trace("a0").input == "secret-10."


def test_doctor_says_what_a_segment_held_and_sets_it_aside(first, no_maintenance):
    assert "Nothing is damaged." in checkrein("doctor").stdout
    cut(first.path)
    held = "It held 20 spans of about 10 traces, which began between 2026-09-15 12:00:00 and"
    assert held in checkrein("doctor", status=1).stdout
    assert "inside the workspace" in checkrein("doctor", "--set-aside", ".checkrein/bad", status=2).stderr
    remains = first.path.read_bytes()
    assert held in checkrein("doctor", "--set-aside", "bad").stdout
    assert Path("bad", first.path.name).read_bytes() == remains and not first.path.exists()
    assert (total().traces, checkrein_json("doctor")["damaged"]) == (10, [])
    assert use(Store).add_new(spans(range(1, 11))).spans == 20


def test_a_segment_that_is_copied_back_loses_nothing(first, no_maintenance):
    checkrein("backup", "copy")
    rot(first.path)
    checkrein("doctor", status=1)
    shutil.copyfile(Path("copy/segments", first.path.name), first.path)
    assert total().traces == 20
    checkrein("doctor")


def test_a_damaged_image_is_named_until_it_is_set_aside(project):
    image = base64.b64encode(random.Random(0).randbytes(30_000)).decode()
    keep(task(1, {names.INPUT: f"Look: {image}"}))
    (file,) = project.glob(".checkrein/media/*")
    rot(file)
    assert "checkrein doctor" in checkrein("export", "all.jsonl", status=2).stderr
    assert "is incomplete" in checkrein("backup", "copy", status=2).stderr
    assert "media of 1 trace: 10000000" in checkrein("doctor", status=1).stdout
    checkrein("doctor", "--set-aside", "bad")
    assert load_trace("1").input == f"Look: [base64:{file.stem}]"


@pytest.mark.slow
def test_a_damaged_catalog_fails_doctor_and_backup():
    commands.python("""
        from checkrein import tracing
        with tracing.task("support", input="Hello. " * 20_000):
            pass
    """)
    with Path(".checkrein/catalog.sqlite").open("r+b") as file:  # no process has it open
        file.seek(-3 * 4096, os.SEEK_END)
        file.write(b"\xff" * 3 * 4096)
    assert "is damaged" in commands.checkrein("doctor", status=2).stderr
    assert "is incomplete" in commands.checkrein("backup", "copy", status=2).stderr


@pytest.mark.slow
def test_healthz_fails_while_a_segment_is_damaged(first, either_format, project):
    with Server(project) as server:
        assert server.request("/healthz").status == 200
        cut(first.path)
        answer = server.request("/healthz")
        assert answer.status == 503 and "checkrein doctor" in answer.json()["message"]
        checkrein("doctor", "--set-aside", "bad")
        assert server.request("/healthz").status == 200
