"""An agent that does sums, on a scripted model so that it needs no key.

No language model is called. The script below slips at rates that were made up, whatever the strategy. So the scores
show how each strategy copes with such slips, and say nothing about any real model. The token prices are made up too.
"""

import json
import random
import re
from pathlib import Path
from typing import Any

from checkrein.harness import Agent, ScriptedModel

SLIPS = 0.35  # the share of its answers that are wrong
NOTICES = 0.6  # the share of its wrong answers that it finds fault with, when asked to review

chance = random.Random(0)


def reply(messages: list[dict[str, Any]]) -> str:
    a, b, c = map(int, re.findall(r"\d+", messages[1]["content"]))
    right, asked = a * b + c, messages[-1]["content"]
    if asked.startswith("Review"):
        passed = messages[-2]["content"] == str(right) or chance.random() > NOTICES
        return json.dumps(
            {"critique": "" if passed else "A carry is lost.", "passed": passed, "lesson": "Check carries."}
        )
    if answers := re.findall(r"Response \d+: (\d+)", asked):
        return json.dumps({"number": answers.index(max(answers, key=answers.count)) + 1})
    return str(right + chance.choice([-1000, -100, -10, 10, 100, 1000]) if chance.random() < SLIPS else right)


model = ScriptedModel(reply, name="scripted-sums")
model.provider = "simulated"  # so that every report marks its cost as simulated

agent = Agent("sums", prompt=Path(__file__).parent / "react.md", model=model)
