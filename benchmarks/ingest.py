"""The ingest rate of `checkrein serve`, and its memory and disk use: python benchmarks/ingest.py

../shared/tools/otlp_load.py generates the load. The "floor" is ../shared/tools/ingest_floor.py, a minimal receiver to
compare with. A rate is timed from the first request until a report has counted every token that was sent. Both servers
get one warm-up batch before the clock starts.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from serving import BATCH, IDLE_SECONDS, Figures, Server, environment, ingest_floor, megabytes, otlp_load, serving

from checkrein.tracing.queries import TraceQuery

ROUNDS, CONNECTIONS = 3, 4
NO_REDACTION = "[privacy]\nredact = []\n"
ALL_REDACTION = '[privacy]\nredact = ["keys", "emails", "cards", "phones"]\n'
AGENT = "from checkrein import tracing\ntracing.init()\nwith tracing.task('errand'): pass"


def floor_rate(bodies: list[bytes], spans: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        ingest_floor.store(bodies[0], folder)
        began = time.perf_counter()
        for body in bodies:
            ingest_floor.store(body, folder)
        return spans / (time.perf_counter() - began)


def our_rate(bodies: list[bytes], totals: otlp_load.Totals, settings: str = "") -> Figures:
    with serving(settings=settings) as server, ThreadPoolExecutor(CONNECTIONS) as pool:
        server.load("--spans=600")
        server.report()
        time.sleep(IDLE_SECONDS)
        cpu_before, began = server.cpu_seconds(), time.perf_counter()
        list(pool.map(server.send, (bodies[start::CONNECTIONS] for start in range(CONNECTIONS))))
        server.tokens += totals.input_tokens
        server.report()
        seconds, cpu = time.perf_counter() - began, server.cpu_seconds() - cpu_before
        return {
            "spans_a_second": round(totals.spans / seconds),
            "server_cpu_us_a_span": round(cpu / totals.spans * 1e6),
            "compactor_cpu_us_a_span": round(server.compaction_cpu_seconds() / totals.spans * 1e6),
        }


def rates(shape: str, spans: int) -> Figures:
    """Return median rates. The floor and the server alternate, because a shared machine's speed drifts."""
    totals, rounds = otlp_load.Totals(), []
    bodies = list(otlp_load.requests(spans, shape == "chat", BATCH, 1, totals))
    floors = [floor_rate(bodies, totals.spans)]
    for _ in range(ROUNDS):
        ours = our_rate(bodies, totals)
        floors.append(floor_rate(bodies, totals.spans))
        floor = statistics.mean(floors[-2:])
        rounds.append(
            ours | {"floor_a_second": round(floor), "share_of_floor": round(ours["spans_a_second"] / floor, 2)}
        )
        plain = our_rate(bodies, totals, NO_REDACTION)["spans_a_second"]
        rounds[-1]["share_kept_with_keys_redacted"] = round(ours["spans_a_second"] / plain, 2)
        if shape == "chat":
            redacted = our_rate(bodies, totals, ALL_REDACTION)["spans_a_second"]
            rounds[-1]["share_kept_with_all_redacted"] = round(redacted / plain, 2)
        print(shape, rounds[-1], file=sys.stderr)
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def idle() -> Figures:
    with serving() as server:
        server.load()
        server.report()
        server.compaction_cpu_seconds()
        time.sleep(2 * IDLE_SECONDS)
        return {"mb": megabytes(server.process)}


def disk() -> Figures:
    with serving() as server:
        sent = server.load("--once")
        server.store.compact()
        server.report()
        size = sum(path.stat().st_size for path in server.folder.glob("*/segments/*"))
    return {"bytes_a_chat_span": round(size / sent["spans"])}


def start() -> Figures:
    began = time.perf_counter()
    with serving() as server:
        listening = time.perf_counter() - began
        first = server.load("--spans=1")["seconds"]  # building the load is not the server's time
        return {"seconds": round(listening + first, 2), "cpu_seconds": round(server.cpu_seconds(), 2)}


def after_small_writes(write: Callable[[Server], object]) -> Figures:
    """Time a report and a page of traces, before and after many small writes."""

    def read(server: Server) -> float:
        server.load("--shape=lean", "--spans=1")  # so that nothing is answered from memory
        began = time.perf_counter()
        server.report()
        server.store.traces(TraceQuery())
        return time.perf_counter() - began

    with serving() as server:
        server.load("--shape=lean", "--spans=20000")
        server.store.compact()
        before = statistics.median(read(server) for _ in range(7))
        write(server)
        server.compaction_cpu_seconds()
        after = statistics.median(read(server) for _ in range(7))
        files = len(list(server.folder.rglob("*.parquet")))
    return {"read_seconds_before": round(before, 3), "read_seconds_after": round(after, 3), "files": files}


def one_span_requests(count: int) -> Figures:
    return after_small_writes(lambda server: server.load("--shape=lean", "--batch=1", f"--spans={count}"))


def short_lived_agents(count: int) -> Figures:
    """Measure many short-lived processes that each write to the workspace and exit."""

    def run(server: Server) -> None:
        def agent(_: int) -> None:
            subprocess.run([sys.executable, "-c", AGENT], cwd=server.folder, env=environment(), check=True)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(agent, range(count)))

    return after_small_writes(run)


def measure(spans: int = 200_000, requests: int = 10_000, agents: int = 1_000) -> Figures:
    return {
        "chat": rates("chat", spans),
        "lean": rates("lean", 2 * spans),  # twice the spans take about as long
        "idle": idle(),
        "disk": disk(),
        "start": start(),
        "one_span_requests": one_span_requests(requests),
        "short_lived_agents": short_lived_agents(agents),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=argparse.SUPPRESS, help="of chat; twice as many are lean")
    parser.add_argument("--requests", type=int, default=argparse.SUPPRESS, help="of one span")
    parser.add_argument("--agents", type=int, default=argparse.SUPPRESS, help="short-lived processes")
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
