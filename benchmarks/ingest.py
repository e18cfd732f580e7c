"""How fast `checkrein serve` takes spans in, and what they cost it: python benchmarks/ingest.py

The load and the floor are ../shared/tools/otlp_load.py and ingest_floor.py. A rate runs from the first request until
a report has counted every token that was sent. Like the floor, the server has had one batch before the clock starts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from checkrein.core.remote import RemoteBackend
from checkrein.tracing.queries import CostQuery, TraceQuery
from checkrein.tracing.store import Store

TOOLS = Path(__file__).resolve().parents[2] / "shared" / "tools"
REDACTION = '[privacy]\nredact = ["keys", "emails", "cards", "phones"]\n'
IDLE_SECONDS = 6  # by then the server's jobs have run
AGENT = "from checkrein import tracing\ntracing.init()\nwith tracing.task('errand'): pass"

Figures = dict[str, Any]


class Server:
    def __init__(self, process: psutil.Popen, folder: Path) -> None:
        self.process, self.folder = process, folder
        self.url = json.loads(process.stdout.readline())["url"]
        self.store = RemoteBackend(self.url, "").open(Store)
        self._loads = self._tokens = 0

    def load(self, *options: str) -> Figures:
        self._loads += 1
        sent: Figures = json.loads(
            _tool("otlp_load.py", f"--url={self.url}/v1/traces", f"--seed={self._loads - 1}", *options)
        )
        self._tokens += sent["input_tokens"]
        return sent

    def report(self) -> None:
        if (counted := self.store.cost(CostQuery()).total.input_tokens) != self._tokens:
            raise SystemExit(f"{self._tokens:,} input tokens were sent, and the report counts {counted:,}.")

    def cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))

    def upkeep_cpu_seconds(self) -> float:
        """Of the processes that compact, once they have ended."""
        while self.process.children():
            time.sleep(0.1)
        return float(sum(self.process.cpu_times()[2:4]))


@contextmanager
def serving(settings: str = "") -> Iterator[Server]:
    command = [Path(sys.executable).with_name("checkrein"), "serve", "--json", "--no-dashboard"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "checkrein.toml").write_text(settings, encoding="utf-8")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with psutil.Popen([*command, "--port=0", "--grpc-port=0"], cwd=folder, env=_environment(), **pipes) as process:
            try:
                yield Server(process, Path(folder))
            finally:
                for each in (*process.children(), process):
                    each.kill()


def rate(shape: str, spans: int, settings: str = "") -> Figures:
    with serving(settings) as server:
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
            "idle_mb": round(server.process.memory_info().rss / 1e6),
        }


def against_floor(shape: str, spans: int) -> Figures:
    floor, ours = int(_tool("ingest_floor.py", shape, str(spans))), rate(shape, spans)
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
        before = min(read(server) for _ in range(3))
        write(server)
        server.upkeep_cpu_seconds()
        after = min(read(server) for _ in range(3))
        files = len(list(server.folder.rglob("*.parquet")))
    return {"read_seconds_before": round(before, 3), "read_seconds_after": round(after, 3), "files": files}


def one_span_requests(count: int) -> Figures:
    return after_small_writes(lambda server: server.load("--shape=lean", "--batch=1", f"--spans={count}"))


def short_lived_agents(count: int) -> Figures:
    """Each writes to the workspace itself, and exits."""

    def run(server: Server) -> None:
        for _ in range(count):
            subprocess.run([sys.executable, "-c", AGENT], cwd=server.folder, env=_environment(), check=True)

    return after_small_writes(run)


def measure(spans: int = 60_000, requests: int = 10_000, agents: int = 1_000) -> Figures:
    if not TOOLS.is_dir():
        return {"skipped": f"The load and the floor are in {TOOLS}, which is not there."}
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


def _tool(name: str, *arguments: str) -> bytes:
    return subprocess.run([sys.executable, TOOLS / name, *arguments], stdout=subprocess.PIPE, check=True).stdout


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(("CHECKREIN_", "OTEL_"))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=argparse.SUPPRESS, help="for each rate")
    parser.add_argument("--requests", type=int, default=argparse.SUPPRESS, help="of one span")
    parser.add_argument("--agents", type=int, default=argparse.SUPPRESS, help="short-lived processes")
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
