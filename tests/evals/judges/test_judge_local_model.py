import json

import pytest

from checkrein.evals import evaluate, judge
from support.commands import checkrein_json
from support.judging import grade

CAPITALS = {"France": "Paris", "Italy": "Rome"}
CASES = [{"id": land, "input": f"What is the capital of {land}?", "expected": city} for land, city in CAPITALS.items()]

# A model this small keeps to the form of a verdict only when it is shown some.
EXAMPLES = [
    {"input": "<request>\nWhat is 2 + 2?\n</request>\n\n<answer>\n4\n</answer>", "output": grade(1, "It is right.")},
    {"input": "<request>\nWhat is 3 + 3?\n</request>\n\n<answer>\n7\n</answer>", "output": grade(0, "It is wrong.")},
    {"input": "<request>\nWhat is ice?\n</request>\n\n<answer>\nWater\n</answer>", "output": grade(1, "It is right.")},
]


@pytest.mark.slow
def test_a_real_model_gives_verdicts_and_those_that_it_cannot_finish_are_missing(local_model, project):
    (project / "right.md").write_text(f"---\nexamples: {json.dumps(EXAMPLES)}\n---\nIs the answer right?")

    def judged(name, cases, max_tokens):
        scorer = judge("right.md", model=local_model, params={"temperature": 0, "max_tokens": max_tokens})
        run = evaluate(lambda input: "Paris", cases, scorers=[scorer], name=name, concurrency=1)
        (summary,) = checkrein_json("runs", name)["scores"].values()
        (billed,) = checkrein_json("cost", "--run", name)["apart"]
        return summary, billed, [trial.reasons[scorer.name] for trial in run.trials]

    summary, billed, reasons = judged("free", CASES, 40)
    assert summary["missing"] == 0 and 0 <= summary["mean"] <= 1, reasons
    assert billed["key"] == "judge" and billed["output_tokens"] > 10 and all(reasons)

    summary, billed, reasons = judged("cut", CASES[:1], 1)
    assert (summary["missing"], summary["mean"]) == (1, None)
    assert (billed["llm_calls"], billed["output_tokens"]) == (3, 3)
    assert all("gave no verdict" in reason for reason in reasons)
