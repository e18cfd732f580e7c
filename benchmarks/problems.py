"""Time and memory of `checkrein problems --score` on planted traffic: python benchmarks/problems.py [TASKS...]

Each size adds to one workspace. Half of the tasks are in OpenInference's attributes. A task has 5.4 spans on average,
and each model call is sent 2 KB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from serving import COMMAND

from checkrein.core.backend import use
from checkrein.core.terminal import progress
from checkrein.tracing.store import Store

BATCH = 5_000


def add_tasks(stored: int, wanted: int) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    from support.planted import plant

    batches = range(stored, wanted, BATCH)
    with progress("Storing batches of tasks", len(batches)) as advance:
        for first in batches:
            start_ns = (1_750_000_000 + 10 * first) * 10**9
            plant(BATCH, first // BATCH % 2 == 1, start_ns, first=16**7 + first, users=wanted // 5, seed=first)
            use(Store).compact()
            advance()


def measure() -> dict[str, object]:
    began = time.perf_counter()
    with subprocess.Popen([COMMAND, "problems", "--score", "resolved<1", "--json"], stdout=subprocess.PIPE) as process:
        assert process.stdout
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return {
        "tasks": report["tasks"],
        "seconds": round(time.perf_counter() - began, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": usage.ru_maxrss // 1024,
        "largest": [problem["tasks"] for problem in report["problems"][:4]],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--keep", metavar="FOLDER", help="a new folder in which to leave the workspace")
    arguments, stored = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["CHECKREIN_HOME"] = arguments.keep or temporary
        for wanted in sorted(arguments.tasks):
            add_tasks(stored, wanted)
            stored = wanted
            print(json.dumps(measure()), flush=True)


if __name__ == "__main__":
    main()
