"""promptfoo itself and checkrein pass and fail the same tests of one file, against one agent."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from checkrein.evals import load_run
from support.in_process import checkrein
from support.outside import CHECKOUT, absent, program

HERE = Path(__file__).parent
CONFIG = HERE / "promptfooconfig.yaml"
TOOLS = CHECKOUT / ".tools" / "promptfoo"


class Parrot(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        answer = asked.removeprefix("Say ").encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def agent_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Parrot) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def promptfoo_results(url):
    """Return the prompt and the verdict of each test, in the file's order."""
    if not (TOOLS / "ready").exists():
        absent("needs promptfoo: run `make .tools/promptfoo/ready`")
    off = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
    variables = {f"PROMPTFOO_DISABLE_{name}": "1" for name in off} | {
        "PATH": os.environ["PATH"],
        "HOME": str(Path.cwd()),
        "NODE_PATH": str(TOOLS / "native" / "node_modules"),
        "AGENT_URL": url,
    }
    command = [program("node"), "--require", HERE / "loopback-only.cjs", TOOLS / "node_modules" / ".bin" / "promptfoo"]
    command += ["eval", "--config", CONFIG, "--output", "results.json", "--no-cache", "--no-table", "--no-share"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 100, done.stdout + done.stderr  # some tests failed
    results = sorted(json.loads(Path("results.json").read_text())["results"]["results"], key=lambda r: r["testIdx"])
    assert all(result["gradingResult"] for result in results)  # none failed for an error
    return [(result["prompt"]["raw"], result["success"]) for result in results]


@pytest.mark.slow
def test_promptfoo_and_checkrein_agree_on_every_test(agent_url, monkeypatch):
    monkeypatch.setenv("CHECKREIN_SPAN_WAIT_SECONDS", "0")
    theirs = promptfoo_results(agent_url)
    checkrein("eval", agent_url, "--dataset", CONFIG, "--run", "ours", "--concurrency", 4)

    trials = load_run("ours").trials
    assert {trial.outcome for trial in trials} == {"completed"}
    assert [(trial.input, trial.scores["assertions"]) for trial in trials] == theirs
    passes = sum(passed for _, passed in theirs)
    assert passes > 40 and len(theirs) - passes > 40
