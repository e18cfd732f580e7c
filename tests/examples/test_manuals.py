"""The code in the manuals of strategies and teams."""

import re
from pathlib import Path

from checkrein.harness import Agent, control

DOCS = Path(__file__).parents[2] / "docs" / "reference"


def names_after(manual):
    names = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / manual).read_text(), re.DOTALL):
        exec(compile(block, manual, "exec", dont_inherit=True), names)
    return names


def test_the_strategy_in_the_manual_works(model_server):
    names_after("strategies.md")
    model_server.script += ['{"is_hard": true}', "Slowly.", "Slowly.", "Slowly.", "Done."]
    assert Agent("a", model="openai:m", strategy="second_opinion(opinions=3)").run("Go").output == "Done."


def test_the_teams_in_the_manual_work(model_server, capsys):
    model_server.respond = lambda request: "APPROVED" if "Find faults" in str(request["messages"][0]) else "Fine."
    names = names_after("teams.md")
    assert (names["second"].output, capsys.readouterr().out) == ("Fine.", "Fine.\n")
    control.approve(trace_id := names["waiting"].trace_id, arguments={"total": 100})
    assert names["claims"].resume(trace_id).output == "Paid 100."
