"""Writing spans and scores from a process that has none of the query engine's libraries."""

import subprocess
import sys

from checkrein.core.backend import use
from checkrein.tracing.store import Store
from support.spans import select, total

HEAVY = ("duckdb", "numpy", "pandas", "pyarrow")
BURST = 12_000  # enough spans for several segments, and for compaction to be due

AGENT = """
import sys

sys.modules.update(dict.fromkeys(sys.argv[2:]))  # None makes an import fail, as if the package were not installed

from checkrein import tracing
from checkrein.core.backend import use
from checkrein.tracing.span import Span
from checkrein.tracing.store import SpanWriter

call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini", "gen_ai.usage.input_tokens": 10}
use(SpanWriter).append([Span(f"{n + 1:032x}", "1" * 16, None, "chat", 1, 2, call) for n in range(int(sys.argv[1]))])
with tracing.task("support"):
    tracing.score("resolved", 1)
assert tracing.flush()
"""


def run_agent(spans, blocked):
    done = subprocess.run([sys.executable, "-c", AGENT, str(spans), *blocked], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def assert_all_stored(spans):
    assert (total().llm_calls, total().input_tokens) == (spans, 10 * spans)
    assert select("SELECT agent, s.name FROM scores s JOIN traces USING (trace_id)") == [
        {"agent": "support", "name": "resolved"}
    ]


def test_a_burst_reaches_a_workspace_without_heavy_libraries(project):
    run_agent(BURST, HEAVY)
    assert not (project / ".checkrein" / "segments").exists()
    assert not (project / ".checkrein" / "upkeep.lock").exists()  # no maintenance was started, since it would fail
    assert_all_stored(BURST)
    assert use(Store).compact() == BURST + 1
    assert_all_stored(BURST)


def test_a_burst_reaches_a_server_without_heavy_libraries(server, monkeypatch):
    server.connect(monkeypatch)
    run_agent(BURST, HEAVY)
    assert_all_stored(BURST)


def test_pyarrow_alone_is_enough_to_write_a_large_batch_as_a_segment(project):
    run_agent(600, set(HEAVY) - {"pyarrow"})
    assert len(list((project / ".checkrein" / "segments").glob("*.parquet"))) == 1
    assert_all_stored(600)
