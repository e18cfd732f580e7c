"""Query times and ingest rates on the two workspaces that soak.py leaves: python benchmarks/scale.py FOLDER

Each query runs in this process, as in the dashboard, and its time is the median of seven. A "bare scan" is DuckDB alone
on the same files: it groups and sums the tokens, but does not price them or count traces.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
from serving import IDLE_SECONDS, Figures, serving

from checkrein.core.backend import use
from checkrein.core.workspace import current_workspace
from checkrein.tracing.queries import CostQuery, Filter, TraceQuery
from checkrein.tracing.storage import read_manifest
from checkrein.tracing.store import Store, load_trace

INGESTED_SPANS = 100_000
BARE_COST = """
    SELECT model, start_ns // 86400000000000, count(*), sum(input_tokens), sum(output_tokens)
    FROM read_parquet(?) GROUP BY ALL
"""
BARE_DEAREST = """
    SELECT trace_id, sum(input_tokens + 4 * output_tokens) AS spent
    FROM read_parquet(?) GROUP BY ALL ORDER BY spent DESC LIMIT 50
"""


def seconds(query: Callable[[], object]) -> float:
    def once() -> float:
        began = time.perf_counter()
        query()
        return time.perf_counter() - began

    return round(statistics.median(once() for _ in range(7)), 3)


def queries(folder: Path) -> Figures:
    os.environ["CHECKREIN_HOME"] = str(folder / ".checkrein")
    store = use(Store)
    store.compact()
    segments = read_manifest(current_workspace()).finalized
    files = [[str(segment.path) for segment in segments]]
    oldest = store.traces(TraceQuery(order="oldest", limit=1)).traces[0].trace_id
    return {
        "spans": sum(segment.spans for segment in segments),
        "bytes_on_disk": sum(path.stat().st_size for segment in segments for path in segment.files),
        "cost_by_model_and_day": seconds(lambda: store.cost(CostQuery(["model", "day"]))),
        "bare_cost": seconds(lambda: duckdb.execute(BARE_COST, files).fetchall()),
        "dearest_50": seconds(lambda: store.traces(TraceQuery(order="dearest", limit=50))),
        "bare_dearest": seconds(lambda: duckdb.execute(BARE_DEAREST, files).fetchall()),
        "filtered_page": seconds(lambda: store.traces(TraceQuery(Filter(where={"user": ["user-7"]})))),
        "one_trace": seconds(lambda: load_trace(oldest)),
    }


def ingest(folder: Path) -> Figures:
    """Time an ingest into a copy of the workspace, until the spans are acknowledged and compacted."""
    with tempfile.TemporaryDirectory() as copy, serving(shutil.copytree(folder, Path(copy, "copy"))) as server:
        server.load("--shape=lean", "--spans=600", "--seed=100")
        time.sleep(IDLE_SECONDS)
        sent = server.load("--shape=lean", f"--spans={INGESTED_SPANS}", "--seed=101")
        return {
            "acknowledged_a_second": round(sent["spans"] / sent["seconds"]),
            "compaction_cpu_seconds": round(server.compaction_cpu_seconds(), 1),
        }


def measure(folder: Path) -> Figures:
    return {name: queries(folder / name) | ingest(folder / name) for name in ("tenth", "whole")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print(json.dumps(measure(parser.parse_args().folder), indent=2))
