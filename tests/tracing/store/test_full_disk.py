"""A disk that is really full: a small file system in memory, with its last byte taken."""

import pytest

from support.disk import on_small_disk

pytestmark = [pytest.mark.slow, pytest.mark.one_engine]

PRELUDE = """
import multiprocessing, random, shutil
from pathlib import Path

from checkrein.core.backend import use
from checkrein.core.errors import UnavailableError
from checkrein.tracing import names
from checkrein.tracing.storage import manifest
from checkrein.tracing.store import Store
from support.commands import checkrein, checkrein_json
from support.disk import files_holding, fill_disk
from support.spans import NOON, SECOND, keep, task

manifest.COMPACTION_THRESHOLD = manifest.Backlog(*[10**12] * 4)  # so that the test decides what is compacted

def write(first, count):
    words = random.Random(first)
    keep(*(
        task(n, {names.USER: f"u{n % 2}", names.INPUT: f"said-by-u{n % 2} " + words.randbytes(1000).hex(" ", 4)},
             start=NOON + n * SECOND)
        for n in range(first, first + count)
    ))

def apart(function):
    '''In a process that ends, so that the catalog is closed, and opening it takes space again.'''
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join()
    assert process.exitcode == 0

def free():
    return shutil.disk_usage(".").free
"""


def test_prune_frees_space_wherever_the_spans_are_stored():
    source = """
def store():
    write(1, 3000)
    use(Store).compact()
    write(3001, 1000)  # a raw segment
    for first in range(4001, 5001, 100):  # and staged batches
        write(first, 100)

apart(store)
fill_disk()
assert free() == 0
assert "Deleted 2,500 traces" in checkrein("prune", "--user", "u1", "--yes").stdout
assert free() > 2_000_000, free()
assert files_holding(Path(".checkrein"), "said-by-u1") == []
assert checkrein_json("cost")["total"]["traces"] == 2500

fill_disk()  # the reserve is there for the next time
checkrein("prune", "--before", "2026-09-15T12:50", "--yes")
assert free() > 1_000_000, free()
checkrein("doctor")
"""
    on_small_disk(PRELUDE + source, 40)


def test_a_disk_that_spans_filled_takes_spans_again_after_a_prune():
    source = """
from support.server import Server

with Server(Path.cwd()) as server:
    assert server.request("/healthz").status == 200
    written = 0
    try:
        while True:
            write(written + 1, 50)
            written += 50
    except UnavailableError as error:
        assert "full" in str(error), error
    assert server.request("/healthz").status == 503
    assert checkrein_json("prune", "--user", "u0", "--yes")["traces"] == written // 2
    assert server.request("/healthz").status == 200
    write(written + 1, 50)
    assert checkrein_json("cost")["total"]["traces"] == written // 2 + 50
"""
    on_small_disk(PRELUDE + source, 16)
