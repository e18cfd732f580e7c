"""Makes v1/workspace, v1/run.json and v1/trace.json: what users of the first release have on disk.

They must never be made again. This ran as `python tests/format/make_v1.py`, with the first release installed.
"""

# ruff: noqa: E402

import time

# Everything happens on 15 January 2025. The clock is set before any library takes its own reference to it.
_now_ns = time.time_ns
_SHIFT_NS = _now_ns() - 1_736_942_400 * 10**9
time.time_ns = lambda: _now_ns() - _SHIFT_NS
time.time = lambda: time.time_ns() / 1e9

import os
import re
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1]))

from checkrein import tracing
from checkrein.core.targets import load_target
from checkrein.core.workspace import current_workspace
from checkrein.tracing.store import files, segments
from support.in_process import checkrein
from support.model_server import ModelServer, calls, failure
from support.otlp import as_json
from support.spans import at, call, task

V1 = Path(__file__).resolve().with_name("v1")
MADE = ("workspace", "run.json", "trace.json")
SHOP = {"shop": "Acme"}
USAGE = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 400}}


def respond(request):
    """Looks the order up, and then refunds it or answers. Only the later prompts get the tracking number."""
    messages = request["messages"]
    question = next(message["content"] for message in reversed(messages) if message["role"] == "user")
    order = re.search(r"\d+", question)[0]
    if order == "404":
        return failure(400, "There is no such order.")
    if messages[-1]["role"] == "user":
        return calls(("get_order", {"order_id": order}))
    if "Refund" in question:
        return calls(("refund", {"order_id": order, "amount": 20}))
    return f"It has shipped, as TR{order}." if "tracking" in messages[0]["content"] else "It has shipped."


def serve(agent, orders):
    for order in orders:
        result = agent.run(f"Where is order {order}?", user=f"u{order}", variables=SHOP, metadata={"tenant": "acme"})
        tracing.score("resolved", order % 2, trace_id=result.trace_id, comment="Danke schön")
    tracing.flush()
    return result


def fill():
    """The settled segments first, then a raw one, and last the staged spans."""
    for file in sorted(Path("prompts").iterdir()):
        checkrein("prompts", "add", file)
    checkrein("prompts", "label", "support@1.0.0", "production")
    checkrein("keys", "create", "agents", "--scope", "ingest")
    evaluation = (
        "eval",
        "shop_agent.py:agent",
        "--dataset",
        "cases.jsonl",
        "--scorer",
        "contains",
        "--allow",
        "refund",
    )
    checkrein(*evaluation, "--prompt", "support@1.0.0", "--run", "old", "--out", "run.json")
    checkrein(*evaluation, "--prompt", "support@1.1.0", "--run", "new")

    agent = load_target("shop_agent.py:agent")
    agent.target = lambda: "shop_agent.py:agent"  # in place of its absolute path
    checkrein("trace", serve(agent, [11]).trace_id, "--save", "trace.json")
    assert agent.run("Where is order 404?", variables=SHOP).status == "failed"
    checkrein("rollout", "start", "support@1.1.0", "--canary", "50", "--metric", "resolved")
    checkrein("rollout", "promote", "support", "--force")
    tracing.flush()
    segments.MIN_SUMMED_SPANS = 1  # as in a large store, where a settled segment has a file of sums
    checkrein("compact")

    start = at("2025-01-14T12:00Z")
    spans = [task(1, agent="other", start=start), call(1, model="shop-model", start=start)]
    spans.append(call(1, 3, model="own-model", start=start + 2 * 10**9))
    Path("other.json").write_bytes(as_json(*spans))
    usual, files.MIN_SEGMENT_SPANS = files.MIN_SEGMENT_SPANS, 1
    checkrein("import", "other.json")
    files.MIN_SEGMENT_SPANS = usual

    assert agent.run("Refund order 12.", user="u12", variables=SHOP).status == "suspended"
    timing = ("--window", "5s", "--max-time", "1h")
    checkrein("rollout", "start", "support@1.2.0", "--canary", "25,50", "--metric", "resolved", *timing)
    serve(agent, range(20, 26))
    time.sleep(8)  # so that those users are tested, and the next ones are not
    serve(agent, range(26, 28))
    checkrein("rollout", "check", "support")
    current_workspace().catalog.erase_deleted()
    checkrein("backup", "workspace")


def check_anonymous(folder):
    private = [str(folder), str(V1.parents[2]), str(Path.home()), sys.prefix, socket.gethostname()]
    for file in (file for name in MADE for file in (folder / name, *(folder / name).rglob("*")) if file.is_file()):
        text = str(pq.read_table(file).to_pylist()) if file.suffix == ".parquet" else file.read_text("latin-1")
        assert not (found := [word for word in private if word in text]), f"{file.name} holds {found}"


def main():
    for name in [name for name in os.environ if name.startswith(("CHECKREIN_", "OTEL_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as model:
        folder = shutil.copytree(V1, Path(scratch, "project"), ignore=shutil.ignore_patterns(*MADE))
        model.respond, model.usage = respond, lambda request: USAGE
        os.environ.update(OPENAI_BASE_URL=model.url, OPENAI_API_KEY="none", LOGNAME="maker", CHECKREIN_ENV="prod")
        os.chdir(folder)
        fill()
        check_anonymous(folder)
        shutil.rmtree(V1 / "workspace", ignore_errors=True)
        for name in MADE:
            shutil.move(folder / name, V1 / name)


if __name__ == "__main__":
    main()
