"""Starting a `checkrein serve` for a benchmark, and sending it load with ../shared/tools/otlp_load.py."""

import importlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from checkrein.core.remote import RemoteBackend
from checkrein.tracing.queries import CostQuery
from checkrein.tracing.store import Store

TOOLS = Path(__file__).resolve().parents[2] / "shared" / "tools"
COMMAND = Path(sys.executable).with_name("checkrein")
BATCH = 512  # spans a request, as an SDK sends them
IDLE_SECONDS = 6  # by then the server's jobs have run

Figures = dict[str, Any]

if not TOOLS.is_dir():
    raise SystemExit(f"The load and the floor are in {TOOLS}, which is not there.")
sys.path.insert(0, str(TOOLS))
otlp_load, ingest_floor = map(importlib.import_module, ("otlp_load", "ingest_floor"))


class Server:
    def __init__(self, process: psutil.Popen, folder: Path) -> None:
        self.process, self.folder = process, folder
        self.url = json.loads(process.stdout.readline())["url"]
        self.store = RemoteBackend(self.url, "").open(Store)
        self.tokens = self._loads = 0

    def load(self, *options: str) -> Figures:
        """Send load to the server. A `--seed` in `options` overrides the default one."""
        sent = send_load(f"--url={self.url}/v1/traces", f"--seed={self._loads}", *options)
        self._loads += 1
        self.tokens += sent["input_tokens"]
        return sent

    def send(self, bodies: list[bytes]) -> None:
        otlp_load.send(f"{self.url}/v1/traces", bodies, {"Content-Type": "application/x-protobuf"}, math.inf)

    def report(self) -> None:
        if (counted := self.store.cost(CostQuery()).total.input_tokens) != self.tokens:
            raise SystemExit(f"{self.tokens:,} input tokens were sent, and the report counts {counted:,}.")

    def cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))

    def compaction_cpu_seconds(self) -> float:
        """Wait for the compaction processes to end, and return the CPU seconds that they used."""
        while self.process.children():
            time.sleep(0.1)
        return float(sum(self.process.cpu_times()[2:4]))


@contextmanager
def serving(folder: Path | None = None, settings: str = "") -> Iterator[Server]:
    """Start a server on the workspace in `folder`, or on a new workspace."""
    command = [COMMAND, "serve", "--json", "--no-dashboard", "--port=0", "--grpc-port=0"]
    with tempfile.TemporaryDirectory() as temporary:
        folder = folder or Path(temporary)
        (folder / "checkrein.toml").write_text(settings, encoding="utf-8")
        with running(command, folder, environment(), subprocess.PIPE) as process:
            yield Server(process, folder)


@contextmanager
def running(command: list[Any], folder: Path, env: dict[str, str], stdout: int) -> Iterator[psutil.Popen]:
    with psutil.Popen(command, cwd=folder, env=env, stdout=stdout, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            for each in (process, *process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    each.kill()


def megabytes(*processes: psutil.Process) -> int:
    """Return resident memory in megabytes."""
    size = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            size += process.memory_info().rss
    return round(size / 1e6)


def send_load(*options: str) -> Figures:
    sender = subprocess.run([sys.executable, TOOLS / "otlp_load.py", *options], stdout=subprocess.PIPE, check=True)
    return dict(json.loads(sender.stdout))


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(("CHECKREIN_", "OTEL_"))}
