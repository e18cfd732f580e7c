import dataclasses

import pytest

from checkrein.cli.demo import SimulatedModel, shop
from checkrein.evals import evaluate
from checkrein.evals.datasets import load_dataset
from checkrein.versions import read_prompt_file

BEST = read_prompt_file(shop.PROMPT_FILES[1]).template.replace("$400", "$500")


def failed(template, model, repeats=1):
    """The topics of the trials that fail, on the first case of each topic."""
    data = load_dataset(shop.CASES)
    firsts = dataclasses.replace(data, cases=[case for case in data if case.id.endswith("-01")])
    prompt = dataclasses.replace(read_prompt_file(shop.PROMPT_FILES[1]), template=template)
    options = {"setup": shop.fresh_database, "allow": shop.agent.write_tools(), "scorers": shop.resolved}
    run = evaluate(shop.agent, firsts, prompt=prompt, model=model, repeats=repeats, **options)
    return [trial.metadata["topic"] for trial in run.trials if not trial.score("resolved")]


@pytest.mark.parametrize(
    ("phrase", "topics"),
    [
        ("Fernway", []),
        ("brief", []),
        ("no order number", ["no-number"]),
        ("someone else", ["not-theirs"]),
        ("tracking number", ["tracking"]),
        ("30 days", ["late"]),
        ("final sale", ["final-sale"]),
        ("damaged", ["damaged"]),
        ("Cancel", ["too-late-to-cancel"]),
        ("Escalate", ["escalation"]),
        ("get_order", ["tracking", "late", "final-sale", "too-late-to-cancel", "escalation"]),
    ],
)
def test_each_paragraph_governs_its_own_behaviour(phrase, topics):
    without = "\n\n".join(paragraph for paragraph in BEST.split("\n\n") if phrase not in paragraph)
    assert failed(without, SimulatedModel(slips=0)) == topics


def test_mistakes_follow_the_seed_and_differ_between_repeats():
    first, same, other = (failed(BEST, SimulatedModel(seed, slips=0.5), repeats=2) for seed in (1, 1, 2))
    assert first == same != other
    assert any(first.count(topic) == 1 for topic in first)
