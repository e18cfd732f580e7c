"""Start-up times of a new process, each the median of nine runs: python benchmarks/startup.py

The sources must already be compiled to bytecode, as they are after `make setup` or an install.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = {
    "help": [str(Path(sys.executable).with_name("checkrein")), "--help"],
    "import_harness": [sys.executable, "-c", "import checkrein.harness"],
    "import_agent": [sys.executable, "-c", "from checkrein.harness import Agent, tool"],
}


def seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


if __name__ == "__main__":
    times = {name: statistics.median(seconds(command) for _ in range(9)) for name, command in COMMANDS.items()}
    print(json.dumps({name: round(time_taken, 2) for name, time_taken in times.items()}, indent=2))
