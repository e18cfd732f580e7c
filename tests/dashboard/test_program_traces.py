"""The Replay page never runs a command."""

import shlex
import sys
from pathlib import Path

from checkrein.evals import evaluate
from support.in_process import checkrein
from support.model_server import calls
from support.pages import View

AGENT = """
import json, os, urllib.request
print("ran", file=open("ran.txt", "a"))
body = json.dumps({"model": "gpt-5.4", "messages": [{"role": "user", "content": "Hi"}]}).encode()
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
"""


def test_a_commands_trace_shows_the_command_line_of_a_fork_and_no_button(model_server):
    Path("agent.py").write_text(AGENT)
    Path("checkrein.toml").write_text('[targets]\nagent = "cmd:touch ran:twice"\n')
    model_server.script = [calls(("refund", {}))]
    (trial,) = evaluate(f"cmd:{shlex.quote(sys.executable)} -S agent.py", [{"input": "Hi"}]).trials

    page = View(page="replay", id=trial.trace_id)

    assert not page.app.button and Path("ran.txt").read_text() == "ran\n"
    _, *arguments = shlex.split(page.app.code[0].value)
    assert arguments[-2:] == ["--fork=1", "--allow=refund"]
    assert "The fork at step 1 completed." in checkrein(*arguments).stdout
