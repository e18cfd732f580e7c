"""With --json, stdout is one document, whatever the user's code prints."""

import sys

from support.in_process import checkrein_json

NOISY = """
from checkrein.harness import Agent, ScriptedModel, tool

print("importing")


@tool(approval=True)
def pay() -> str:
    print("paying")
    return "paid"


def reply(messages):
    return "Done." if messages[-1]["role"] == "tool" else ScriptedModel.call("pay")


agent = Agent("noisy", model=ScriptedModel(reply), tools=[pay])
"""


def test_what_an_agent_prints_stays_out_of_run_and_resume(project, monkeypatch):
    monkeypatch.delitem(sys.modules, "noisy", raising=False)
    (project / "noisy.py").write_text(NOISY)
    trace_id = checkrein_json("run", "noisy.py:agent", "Pay", status=1)["trace_id"]
    checkrein_json("approve", trace_id)
    assert checkrein_json("resume", trace_id)["output"] == "Done."
