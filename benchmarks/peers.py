"""Phoenix and MLflow under the load of ingest.py, on their default SQLite stores: python benchmarks/peers.py

`make .tools/peers/ready` installs them. They run in a network namespace that has only loopback, which needs root, and
with their telemetry off. A rate runs from the first request until the peer's table of spans has every span. A round is
a few thousand chat spans and then lean ones, and a peer's rate is the median of the later half of its rounds. MLflow
needs the earlier ones, since each of its workers loads much of its code at its own first requests.
"""

import json
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from serving import IDLE_SECONDS, Figures, environment, megabytes, running, send_load

INSTALLED = Path(__file__).resolve().parents[1] / ".tools" / "peers"
ISOLATED = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
CHAT, LEAN = ("--once",), ("--shape=lean", "--spans=2000")
PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Peer:
    name: str
    arguments: tuple[str, ...]
    port: int
    health: str
    rounds: int
    options: tuple[str, ...] = ()


PEERS = (
    Peer("phoenix", ("serve",), 6006, "healthz", 2),
    Peer("mlflow", ("server",), 5000, "health", 8, ("--header=x-mlflow-experiment-id=0",)),
)


class Trial:
    def __init__(self, peer: Peer, folder: Path) -> None:
        self._peer, self._url, self._database = peer, f"http://127.0.0.1:{peer.port}", folder / f"{peer.name}.db"
        self._loads = self._spans = 0

    def wait_until_up(self) -> None:
        for _ in range(PATIENCE_SECONDS * 10):
            try:
                return urllib.request.urlopen(f"{self._url}/{self._peer.health}").close()
            except OSError:
                time.sleep(0.1)
        raise SystemExit(f"{self._peer.name} did not start.")

    def load(self, *options: str) -> Figures:
        """Send the load. Return its totals, and the `seconds` until all of it was stored."""
        options = (f"--url={self._url}/v1/traces", f"--seed={self._loads}", *self._peer.options, *options)
        sent = send_load(*options)
        self._loads, self._spans = self._loads + 1, self._spans + sent["spans"]
        while self._ask("SELECT count(*) FROM spans") < self._spans:
            if time.time() - sent["started_at"] > PATIENCE_SECONDS:
                raise SystemExit(f"{self._peer.name} did not store every span.")
            time.sleep(0.1)
        return sent | {"seconds": time.time() - sent["started_at"]}

    def disk_bytes(self) -> int:
        return self._ask("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")

    def _ask(self, query: str) -> int:
        with closing(sqlite3.connect(f"file:{self._database}?mode=ro", timeout=60, uri=True)) as db:
            return int(db.execute(query).fetchone()[0])


@contextmanager
def started(peer: Peer) -> Iterator[tuple[Trial, psutil.Process]]:
    with tempfile.TemporaryDirectory() as folder:
        programs, trial = INSTALLED / peer.name / "bin", Trial(peer, Path(folder))
        env = environment() | {"PHOENIX_TELEMETRY_ENABLED": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
        env |= {"PHOENIX_WORKING_DIR": folder, "HOME": folder, "PATH": f"{programs}:{env['PATH']}"}
        with running([programs / peer.name, *peer.arguments], Path(folder), env, subprocess.DEVNULL) as process:
            trial.wait_until_up()
            yield trial, process


def rate(sent: Figures) -> int:
    return round(float(sent["spans"] / sent["seconds"]))


def steady_rate(rounds: Sequence[Figures]) -> int:
    return round(statistics.median(map(rate, rounds[len(rounds) // 2 :])))


def measure_peer(peer: Peer) -> Figures:
    began = time.perf_counter()
    with started(peer) as (trial, process):
        start = time.perf_counter() - began + trial.load("--spans=1")["seconds"]
        empty, chat = trial.disk_bytes(), [trial.load(*CHAT)]
        size, lean = trial.disk_bytes() - empty, [trial.load(*LEAN)]
        for _ in range(peer.rounds - 1):
            chat.append(trial.load(*CHAT))
            lean.append(trial.load(*LEAN))
        time.sleep(IDLE_SECONDS)
        idle_mb = megabytes(process, *process.children(recursive=True))
    return {
        "chat_spans_a_second": steady_rate(chat),
        "lean_spans_a_second": steady_rate(lean),
        "chat_rounds": list(map(rate, chat)),
        "lean_rounds": list(map(rate, lean)),
        "bytes_a_chat_span": round(size / chat[0]["spans"]),
        "start_seconds": round(start, 1),
        "idle_mb": idle_mb,
    }


def measure() -> Figures:
    if not (INSTALLED / "ready").exists():
        raise SystemExit("The peers are not installed. Run `make .tools/peers/ready`.")
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        return {peer.name: measure_peer(peer) for peer in PEERS}
    isolated = subprocess.run([*ISOLATED, sys.executable, __file__], stdout=subprocess.PIPE, check=True)
    return dict(json.loads(isolated.stdout))


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
