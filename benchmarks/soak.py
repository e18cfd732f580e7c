"""The server's memory while it takes ten million lean spans and answers queries: python benchmarks/soak.py FOLDER

The spans are spread over 20 minutes, or longer if the server cannot keep up. Every five seconds it is asked for a cost
report, a page of traces, a trace or its metrics. FOLDER keeps the workspace as it was after a tenth of the spans and
after all of them, for scale.py.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import BATCH, COMMAND, Figures, Server, environment, megabytes, otlp_load, serving

from checkrein.tracing.queries import CostQuery, Filter, TraceQuery

QUERY_PAUSE_SECONDS = 5
PARTS = 5  # memory is reported for each fifth of the run


def send(server: Server, spans: int, seconds: float, tenth: Path) -> None:
    totals, began = otlp_load.Totals(), time.monotonic()
    for body in otlp_load.requests(spans, False, BATCH, 0, totals):
        server.send([body])
        if totals.spans >= spans // 10 and not tenth.exists():
            backup = [COMMAND, "backup", tenth / ".checkrein"]
            subprocess.run(backup, cwd=server.folder, env=environment(), check=True, capture_output=True)
        time.sleep(max(began + seconds * totals.spans / spans - time.monotonic(), 0))
    server.tokens += totals.input_tokens


def ask(server: Server, done: threading.Event) -> int:
    store = server.store
    queries = itertools.cycle(
        [
            lambda: store.cost(CostQuery(["model", "day"])),
            lambda: store.traces(TraceQuery(Filter(where={"user": ["user-7"]}))),
            lambda: store.trace(store.traces(TraceQuery(order="dearest")).traces[0].trace_id),
            lambda: urllib.request.urlopen(f"{server.url}/metrics").read(),
        ]
    )
    asked = 0
    while not done.wait(QUERY_PAUSE_SECONDS):
        next(queries)()
        asked += 1
    return asked


def watch(server: Server, done: threading.Event) -> list[tuple[int, int]]:
    """Sample the memory of the server and of its compaction process, five times a second."""
    samples = []
    while not done.wait(0.2):
        samples.append((megabytes(server.process), megabytes(*server.process.children())))
        print(f"\rserver {samples[-1][0]:4} MB, compactor {samples[-1][1]:4} MB", end="", file=sys.stderr)
    print(file=sys.stderr)
    return samples


def measure(folder: Path, spans: int = 10_000_000, minutes: float = 20) -> Figures:
    (folder / "whole").mkdir(parents=True)
    done, began = threading.Event(), time.monotonic()
    with serving(folder / "whole") as server, ThreadPoolExecutor() as pool:
        asking, watching = pool.submit(ask, server, done), pool.submit(watch, server, done)
        try:
            send(server, spans, minutes * 60, folder / "tenth")
            server.report()
        finally:
            done.set()
        samples, queries = watching.result(), asking.result()
    own, size = [server_mb for server_mb, _ in samples], -(-len(samples) // PARTS)
    parts = [own[start : start + size] for start in range(0, len(own), size)]
    return {
        "minutes": round((time.monotonic() - began) / 60, 1),
        "queries": queries,
        "median_mb_over_time": [round(statistics.median(part)) for part in parts],
        "peak_mb_over_time": list(map(max, parts)),
        "peak_mb_with_compactor": max(map(sum, samples)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--spans", type=int, default=argparse.SUPPRESS)
    parser.add_argument("--minutes", type=float, default=argparse.SUPPRESS)
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
