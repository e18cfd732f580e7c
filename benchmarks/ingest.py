"""How fast `checkrein serve` takes spans in, and what they cost it: python benchmarks/ingest.py

The load and the floor are ../shared/tools/otlp_load.py and ingest_floor.py. A rate runs from the first request until
a report has counted every token that was sent. Like the floor, the server has had one batch before the clock starts.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from serving import IDLE_SECONDS, Figures, Server, environment, megabytes, run_tool, serving

from checkrein.tracing.queries import TraceQuery

REDACTION = '[privacy]\nredact = ["keys", "emails", "cards", "phones"]\n'
AGENT = "from checkrein import tracing\ntracing.init()\nwith tracing.task('errand'): pass"


def rate(shape: str, spans: int, settings: str = "") -> Figures:
    with serving(settings=settings) as server:
        server.load(f"--shape={shape}", "--spans=600")
        server.report()
        time.sleep(IDLE_SECONDS)
        cpu_before = server.cpu_seconds()
        sent = server.load(f"--shape={shape}", f"--spans={spans}")
        cpu_acknowledged, asked = server.cpu_seconds(), time.perf_counter()
        server.report()
        report_seconds, cpu_reported = time.perf_counter() - asked, server.cpu_seconds()
        upkeep = server.upkeep_cpu_seconds()
        time.sleep(IDLE_SECONDS)
        return {
            "spans_a_second": round(sent["spans"] / (sent["seconds"] + report_seconds)),
            "acknowledged_a_second": round(sent["spans"] / sent["seconds"]),
            "acknowledged_a_cpu_second": round(sent["spans"] / (cpu_acknowledged - cpu_before)),
            "report_cpu_seconds": round(cpu_reported - cpu_acknowledged, 2),
            "upkeep_cpu_seconds": round(upkeep, 2),
            "idle_mb": megabytes(server.process),
        }


def against_floor(shape: str, spans: int) -> Figures:
    floor, ours = int(run_tool("ingest_floor.py", shape, str(spans))), rate(shape, spans)
    return ours | {"floor_a_second": floor, "share_of_floor": round(ours["spans_a_second"] / floor, 2)}


def disk() -> Figures:
    with serving() as server:
        sent = server.load("--once")
        server.store.compact()
        server.report()
        size = sum(path.stat().st_size for path in server.folder.rglob("*.parquet"))
    return {"bytes_a_chat_span": round(size / sent["spans"])}


def start() -> Figures:
    began = time.perf_counter()
    with serving() as server:
        listening = time.perf_counter() - began
        first = server.load("--spans=1")["seconds"]  # building the load is not the server's time
        return {"seconds": round(listening + first, 2), "cpu_seconds": round(server.cpu_seconds(), 2)}


def after_small_writes(write: Callable[[Server], object]) -> Figures:
    """The seconds that a report and a page of traces take, before and after."""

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
        server.upkeep_cpu_seconds()
        after = statistics.median(read(server) for _ in range(7))
        files = len(list(server.folder.rglob("*.parquet")))
    return {"read_seconds_before": round(before, 3), "read_seconds_after": round(after, 3), "files": files}


def one_span_requests(count: int) -> Figures:
    return after_small_writes(lambda server: server.load("--shape=lean", "--batch=1", f"--spans={count}"))


def short_lived_agents(count: int) -> Figures:
    """Each writes to the workspace itself, and exits."""

    def run(server: Server) -> None:
        def agent(_: int) -> None:
            subprocess.run([sys.executable, "-c", AGENT], cwd=server.folder, env=environment(), check=True)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(agent, range(count)))

    return after_small_writes(run)


def measure(spans: int = 200_000, requests: int = 10_000, agents: int = 1_000) -> Figures:
    chat, redacted = against_floor("chat", spans), rate("chat", spans, REDACTION)
    return {
        "chat": chat,
        "lean": against_floor("lean", spans),
        "redacted": redacted | {"share_of_chat": round(redacted["spans_a_second"] / chat["spans_a_second"], 2)},
        "disk": disk(),
        "start": start(),
        "one_span_requests": one_span_requests(requests),
        "short_lived_agents": short_lived_agents(agents),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=argparse.SUPPRESS, help="for each rate")
    parser.add_argument("--requests", type=int, default=argparse.SUPPRESS, help="of one span")
    parser.add_argument("--agents", type=int, default=argparse.SUPPRESS, help="short-lived processes")
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
