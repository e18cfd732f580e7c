"""Makes v1_hosted/files and v1_hosted/clickhouse: hosted tasks, memories and shadow pairs as format 1 stored them.

They must never be made again. This ran as `python tests/format/make_v1_hosted.py`, with commit 994ae76 installed.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1]))

from checkrein.core.catalog import FORMAT_VERSION
from checkrein.core.workspace import current_workspace
from checkrein.tracing.store.clickhouse.server import Server as ClickHouse
from support.clickhouse import running_clickhouse
from support.commands import CHECKREIN, checkrein, python
from support.embedders import by_words
from support.model_server import ModelServer, calls
from support.server import Server

SAMPLE = Path(__file__).resolve().with_name("v1_hosted")
MADE = ("files", "clickhouse")
# In every process that this starts, it is 15 January 2025 on the host "shop".
START_UP = f"""
import socket, time
socket.gethostname = lambda: "shop"
now_ns = time.time_ns
time.time_ns = lambda: now_ns() - {time.time_ns() - 1_736_942_400 * 10**9}
time.time = lambda: time.time_ns() / 1e9
"""
NOTICED = {
    "notes": [{"text": "Ann is allergic to peanuts.", "importance": 8}],
    "facts": [{"subject": "Ann", "relation": "lives in", "object": "Oslo"}],
    "outdated": [],
}


def respond(request):
    if "input" in request:
        return by_words(request)
    messages = request["messages"]
    if messages[0]["content"].startswith("You keep an assistant's"):
        return json.dumps(
            NOTICED if "peanuts" in messages[1]["content"] else {"notes": [], "facts": [], "outdated": []}
        )
    question = next(message["content"] for message in reversed(messages) if message["role"] == "user")
    order = re.search(r"\d+", question)[0]
    if messages[-1]["role"] == "user":
        return calls(("get_order", {"order_id": order}))
    if "Refund" in question:
        return calls(("refund", {"order_id": order, "amount": 20}))
    return f"It has shipped, as TR{order}." if "tracking" in messages[0]["content"] else "It has shipped."


def fill():
    for file in sorted(Path("prompts").iterdir()):
        checkrein("prompts", "add", file)
    checkrein("prompts", "label", "support@1.0.0", "production")
    with Server(Path.cwd()) as server:

        def submit(text, wait=120, headers=None, **fields):
            return server.request(
                f"/v1/tasks?wait={wait}", {"agent": "support", "input": text, **fields}, headers
            ).json()

        with subprocess.Popen([CHECKREIN, "worker"]) as worker:
            text, key = "I am allergic to peanuts. Where is order 1?", {"Idempotency-Key": "first"}
            first = submit(text, headers=key, user="ann", conversation="chat-1")
            ended = [first, submit("Where is order 2?"), submit("Where is order 3?")]
            assert [task["status"] for task in ended] == ["completed"] * 3, ended
            assert submit("Refund order 4.", user="bob")["status"] == "suspended"
            worker.terminate()
        assert submit("Where is order 5?", wait=0, priority=7)["status"] == "queued"
    score = f"score('resolved', 1, trace_id='{first['id']}', comment='Danke schön')"
    python(f"from checkrein.tracing import flush, score; {score}; assert flush()")
    checkrein("compact")  # the shadows' spans stay unsettled
    checkrein("rollout", "start", "support@1.1.0", "--shadow", "--sample", "1")
    checkrein("rollout", "shadow", "support", "--target", "shop_agent.py:agent", "--since", "1d")
    current_workspace().catalog.erase_deleted()


def dump(url, folder):
    """Each table as its definition and a Parquet file of its rows."""
    server, tables = ClickHouse(url), "FROM system.tables WHERE database = 'sample' ORDER BY name"
    for table in server.read(f"SELECT name, create_table_query {tables}").to_pylist():
        (folder / f"{table['name']}.sql").write_text(table["create_table_query"] + "\n")
        pq.write_table(server.read(f"SELECT * FROM sample.{table['name']}"), folder / f"{table['name']}.parquet")


def check_anonymous(folder):
    private = [tempfile.gettempdir(), str(Path.home()), sys.prefix, f'"{socket.gethostname()}']
    for file in filter(Path.is_file, folder.rglob("*")):
        text = str(pq.read_table(file).to_pylist()) if file.suffix == ".parquet" else file.read_text("latin-1")
        assert not (found := [word for word in private if word in text]), f"{file.name} holds {found}"


def main():
    assert FORMAT_VERSION == 1
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as model, running_clickhouse(scratch) as clickhouse:
        model.respond, model.usage = respond, lambda request: {"prompt_tokens": 1000, "completion_tokens": 100}
        os.environ.update(OPENAI_BASE_URL=model.url, OPENAI_API_KEY="none", LOGNAME="maker")
        Path(scratch, "sitecustomize.py").write_text(START_UP)
        os.environ["PYTHONPATH"] = scratch
        for name, store in zip(MADE, ("", f"{clickhouse}/sample"), strict=True):
            os.chdir(shutil.copytree(SAMPLE, Path(scratch, name), ignore=shutil.ignore_patterns(*MADE)))
            os.environ["CHECKREIN_STORE"] = store
            before = len(model.requests)
            fill()
            print(name, "chat calls:", sum("messages" in request for request in model.requests[before:]))
            checkrein("backup", "made/workspace")
            if store:
                dump(store, Path("made"))
            check_anonymous(Path("made"))
            shutil.rmtree(SAMPLE / name, ignore_errors=True)
            shutil.move("made", SAMPLE / name)


if __name__ == "__main__":
    main()
