"""An agent that does arithmetic, with a scripted model so that it needs no key.

No language model is called. The script below makes mistakes at invented rates, whatever the strategy. The scores show
how each strategy copes with such mistakes, and say nothing about a real model. The token prices are invented too.
"""

import json
import random
import re
from pathlib import Path
from typing import Any

from checkrein.harness import Agent, ScriptedModel

MISTAKE_RATE = 0.35  # the share of its answers that are wrong
CATCH_RATE = 0.6  # the share of its wrong answers that it catches when asked to review them

chance = random.Random(0)


def reply(messages: list[dict[str, Any]]) -> str:
    a, b, c = map(int, re.findall(r"\d+", messages[1]["content"]))
    right, asked = a * b + c, messages[-1]["content"]
    if asked.startswith("Review"):
        passed = messages[-2]["content"] == str(right) or chance.random() > CATCH_RATE
        return json.dumps(
            {"critique": "" if passed else "A carry is lost.", "passed": passed, "lesson": "Check carries."}
        )
    if answers := re.findall(r"Response \d+: (\d+)", asked):
        return json.dumps({"number": answers.index(max(answers, key=answers.count)) + 1})
    return str(right + chance.choice([-1000, -100, -10, 10, 100, 1000]) if chance.random() < MISTAKE_RATE else right)


model = ScriptedModel(reply, name="scripted-sums")
model.provider = "simulated"  # so that every report marks its cost as simulated

agent = Agent("sums", prompt=Path(__file__).parent / "react.md", model=model)
