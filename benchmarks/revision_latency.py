"""How often `eval --rev` finds a difference in latency that is not there: python benchmarks/revision_latency.py

Each comparison starts two new processes. The agent imports a package at its first call, as many frameworks do, and then
either waits for a model on loopback or only computes. The last scenario has a real difference.
"""

import argparse
import contextlib
import io
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from checkrein.evals import compare, evaluate
from support.model_server import ModelServer
from support.repositories import commit, write

AGENT = """
import functools, os, time

@functools.cache
def client():
    import httpx
    return httpx.Client(base_url=os.environ["OPENAI_BASE_URL"])

def asks(text):
    request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}
    return client().post("chat/completions", json=request).json()["choices"][0]["message"]["content"]

def computes(text):
    client()
    return str(sum(number * number for number in range(100_000)))
"""
SLOWER = AGENT.replace("    request =", "    time.sleep(0.03)\n    request =")
SCENARIOS = {
    "the same, waits for a model": ("asks", AGENT + "# A comment.\n"),
    "the same, only computes": ("computes", AGENT + "# A comment.\n"),
    "30 ms slower, waits for a model": ("asks", SLOWER),
}
CASES = [{"input": str(number)} for number in range(40)]


def respond(request: object) -> str:
    time.sleep(0.1 * random.lognormvariate(0, 0.2))
    return "ok"


def measure(function: str, runs: int) -> str:
    verdicts: Counter[str] = Counter()
    ratios = []
    for _ in range(runs):
        with contextlib.redirect_stderr(io.StringIO()):
            latency = compare(*evaluate(f"agent.py:{function}", CASES, rev=["main", "."])).metrics[-1]
        verdicts[latency.verdict] += 1
        ratios.append(latency.difference or 1)
    return (
        f"{verdicts['worse']} slower and {verdicts['better']} faster in {runs}, mean ratio {geometric_mean(ratios):.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), ModelServer() as server:
        os.environ.update(OPENAI_BASE_URL=server.url, CHECKREIN_HOME=str(Path(folder, ".checkrein")))
        server.respond = respond
        commit({"agent.py": AGENT})
        for name, (function, source) in SCENARIOS.items():
            write({"agent.py": source})
            print(f"{name}: {measure(function, runs if 'same' in name else max(runs // 4, 1))}", flush=True)


if __name__ == "__main__":
    main()
