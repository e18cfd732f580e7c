"""No acknowledged span is lost or doubled, whenever the server and its compaction are killed."""

import contextlib
import itertools
import random
import subprocess
import sys
import threading
import time

import psutil
import pytest
import urllib3

from checkrein.tracing.store import Store
from support.otlp import as_json
from support.server import Server, eventually
from support.spans import call, task

pytestmark = pytest.mark.slow

SERVER_KILLS = 26
COMPACTION_KILLS = 26
# It forks for each line that it reads, so a kill costs no second start-up, and lands in the work itself.
COMPACTOR = """
import os, sys
from pathlib import Path
import pandas  # which Arrow would import in each child
from checkrein.core.workspace import Workspace
from checkrein.tracing.storage import compaction
from checkrein.tracing.store import Store

compaction.STEP_BYTES = 1 << 20  # short steps, so that kills fall in every part of one
for _ in sys.stdin:
    if child := os.fork():
        print(os.waitpid(child, 0)[1], flush=True)
        continue
    store = Store(Workspace(Path(sys.argv[1]), Path(".checkrein")))
    print(os.getpid(), flush=True)
    while True:
        store.compact(one_step=True)
"""


class Sender(threading.Thread):
    """Sends each batch until it is acknowledged, and never again. Each trace's root comes in the next batch."""

    def __init__(self, server, first_trace):
        super().__init__(daemon=True)
        self.server, self.numbers, self.random = server, itertools.count(first_trace), random.Random(first_trace)
        self.acknowledged, self.cut_off, self.refusals = [], 0, []
        self.stopping = threading.Event()

    def run(self):
        earlier = []
        while not self.stopping.is_set():
            traces = list(itertools.islice(self.numbers, self.random.choice([1, 5, 20, 130])))  # staged, or a segment
            calls = [call(trace, number, tokens=(10, 1)) for trace in traces for number in range(2, 6)]
            batch, earlier = [*calls, *map(task, earlier)], traces
            body = as_json(*batch)
            while not self._delivered(body):
                time.sleep(0.05)
            self.acknowledged += [(span.trace_id, span.span_id) for span in batch]

    def _delivered(self, body):
        try:
            reply = self.server.request("/v1/traces", body)
        except urllib3.exceptions.HTTPError as error:
            self.cut_off += isinstance(error, urllib3.exceptions.ProtocolError)
            return False
        if reply.status != 200:
            self.refusals.append(reply.data)
        return reply.status == 200


def kill_compactions(folder, statuses):
    moments = random.Random(2)
    command = [sys.executable, "-c", COMPACTOR, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as compactor:
        for _ in range(COMPACTION_KILLS):
            compactor.stdin.write(b"\n")
            worker = psutil.Process(int(compactor.stdout.readline()))
            budget = moments.uniform(0.05, 0.8)  # of its own CPU time, so that a busy machine moves no kill
            while sum(worker.cpu_times()[:2]) < budget and worker.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.005)
            worker.kill()
            statuses.append(int(compactor.stdout.readline()))


def test_no_acknowledged_span_is_lost_or_doubled(project):
    moments, statuses = random.Random(1), []
    with Server(project / "host") as server:
        senders = [Sender(server, 1), Sender(server, 10**9)]
        compactions = threading.Thread(target=kill_compactions, args=(server.folder, statuses), daemon=True)
        for thread in (*senders, compactions):
            thread.start()

        def acknowledged():
            return [ids for sender in senders for ids in sender.acknowledged]

        kills = 0
        while kills < SERVER_KILLS or compactions.is_alive():
            kills += 1
            before = len(acknowledged())
            eventually(lambda before=before: len(acknowledged()) > before + 600)
            time.sleep(moments.uniform(0, 0.2))
            own_compactions = psutil.Process(server.process.pid).children()
            server.stop()
            for child in own_compactions:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            server.start()
        for sender in senders:
            sender.stopping.set()
            sender.join(300)

    assert statuses == [9] * COMPACTION_KILLS
    assert sum(sender.cut_off for sender in senders) >= SERVER_KILLS, "the kills did not land in requests"
    assert not any(sender.refusals for sender in senders)
    store, wanted = Store(server.workspace), sorted(acknowledged())
    assert store.uncompacted_spans() < len(wanted), "no compaction ever finished"
    for _ in ("as the kills left it", "compacted"):
        spans = store.sql("SELECT trace_id, span_id, input_tokens FROM spans ORDER BY ALL").to_pydict()
        assert list(zip(spans["trace_id"], spans["span_id"], strict=True)) == wanted
        assert sum(filter(None, spans["input_tokens"])) == 10 * sum(int(span, 16) > 1 for _, span in wanted)
        store.compact()
