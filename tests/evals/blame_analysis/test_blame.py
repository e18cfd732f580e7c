import dataclasses
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkrein.cli.demo import SimulatedModel, shop
from checkrein.core.backend import use
from checkrein.core.concurrency import run_sync
from checkrein.core.errors import CheckreinError
from checkrein.evals import blame, evaluate
from checkrein.evals.blame_analysis import BlameSearch, VersionDiff
from checkrein.evals.datasets import load_dataset
from checkrein.evals.runner import VersionSpec
from checkrein.evals.runs import RunLog
from checkrein.harness import Agent, Prompt, get_prompt
from checkrein.versions import Example, read_prompt_file
from support.runs import pass_fail_runs

CASES = [{"id": f"q{number}", "input": f"q{number}", "expected": "yes"} for number in range(4)]
WRITES = shop.agent.write_tools()


def prompt(*paragraphs, **settings):
    return Prompt("p", "1.0.0", "\n\n".join(paragraphs), **settings).as_draft()


def difference(old, new):
    return VersionDiff(VersionSpec(old), VersionSpec(new))


def runs_of(passes, old, new):
    """Runs of a function that answers rightly when `passes(prompt, input)`, and that function."""

    def target(input):
        return "yes" if passes(get_prompt("p"), input) else "no"

    return *evaluate(target, CASES, prompt=[old, new]), target


def named(found):
    return [[part.name for part in culprit.parts] for culprit in found.culprits]


def test_each_kind_of_edit_is_a_part():
    block = "{% if vip %}\nBe warm.\n\nOffer a call.\n{% endif %}"
    old = prompt(
        "Go last.", "Intro.", "Rules:\n- Be brief.\n- Refund within 30 days.", "Stay.", "Gone.", "Sign off.", block,
        model="openai:a", params={"temperature": 0, "seed": 1}, tools={"find": "Find."}, examples=[Example("a", "b")],
    )  # fmt: skip
    new = prompt(
        "Intro.", "Rules:\n- Be brief.\n- Cite.\n- Refund within 14 days.", "Stay.", "Sign off.",
        block.replace("call", "gift"), "Go last.",
        model="openai:b", params={"temperature": 1, "seed": 1}, only_tools=["find"], examples=[Example("a", "c")],
    )  # fmt: skip
    split = difference(old, new)
    assert [(part.name, part.change) for part in split.parts] == [
        ("paragraph 9", "moved"),
        ("paragraph 4", "added"),
        ("paragraph 5", "changed"),
        ("the baseline's paragraph 7", "removed"),
        ("paragraph 8", "changed"),
        ("example 1", "changed"),
        ("description of find", "removed"),
        ("parameter temperature", "changed"),
        ("only_tools", "added"),
        ("model", "changed"),
    ]
    assert split.parts[4].before == block
    assert (split.reverting([]).prompt, split.reverting(split.parts).prompt) == (new, old)
    assert split.reverting(split.parts[2:3]).prompt.template == new.template.replace("14", "30")


@given(*[st.lists(st.sampled_from(["a b c", "a b d", "e", "f g", "{% if x %}h\n\ni{% endif %}"]), max_size=7)] * 2)
def test_reverting_all_parts_gives_the_baseline_and_none_the_candidate(before, after):
    old, new = prompt(*before), prompt(*after)
    split = difference(old, new)
    assert (split.reverting(split.parts).prompt, split.reverting([]).prompt) == (old, new)


def test_two_edits_that_break_different_cases_are_both_named_and_leave_no_run():
    def passes(version, input):
        return "Rush." not in version.template if input < "q2" else not version.params.get("temperature")

    old, new, target = runs_of(passes, prompt("Help."), prompt("Help.", "Rush.", "Smile.", params={"temperature": 1}))
    found = blame(old, new, target=target, max_trials=90)
    assert named(found) == [["paragraph 2"], ["parameter temperature"]]
    assert [sorted(culprit.cases) for culprit in found.culprits] == [["q0", "q1"], ["q2", "q3"]]
    assert found.trials <= 90
    assert "Reverting paragraph 2 changed exact from 0.0% to 100.0%" in repr(found)
    assert len(use(RunLog).runs()) == 2


def test_edits_that_each_do_the_same_harm_are_named_together(backend):
    versions = prompt("Help."), prompt("Help.", "Rush.", "Smile.", "Rush more.")
    old, new, target = runs_of(lambda version, _: "Rush" not in version.template, *versions)
    assert named(blame(old.name, new.name, target=target, scorer="exact")) == [["paragraph 2", "paragraph 4"]]


def test_a_loss_that_the_versions_did_not_cause_names_nothing():
    versions = prompt("Help."), prompt("Help.", "Rush.")
    old, new, _ = runs_of(lambda version, _: "Rush" not in version.template, *versions)
    found = blame(old, new, target=lambda input: get_prompt("p") and "no")
    assert (found.culprits, found.search.reproduced) == ([], [])
    assert "outside the prompt" in found.summary
    assert blame(new, old, target=str).trials == 0


def test_instructions_and_a_model_that_changed_in_the_code_are_parts(model_server):
    model_server.respond = lambda request: "yes" if request["model"] == "large" else "no"
    old = evaluate(Agent("a", instructions="Help.", model="openai:large"), CASES[:2])
    agent = Agent("a", instructions="Help.\n\nSmile.", model="openai:small")
    found = blame(old, evaluate(agent, CASES[:2]), target=agent, max_trials=44)
    (culprit,) = found.to_dict()["culprits"]
    assert culprit["parts"] == [{"name": "model", "before": "openai:large", "after": "openai:small"}]


def test_a_scorer_that_fails_stops_the_search_and_clears_nothing():
    old, new, target = runs_of(lambda version, _: "Rush" not in version.template, prompt("Help."), prompt("Rush."))
    found = blame(old, new, target=target, scorer=lambda output: 1 / 0)
    assert "stopped before it had an answer" in found.summary
    assert "ZeroDivisionError" in found.stopped


def test_what_cannot_be_blamed_says_why():
    old, new, target = runs_of(lambda version, _: "Rush" not in version.template, prompt("Help."), prompt("Rush."))
    edited = dataclasses.replace(new, trials=[dataclasses.replace(trial, input="[EMAIL]") for trial in new.trials])
    refusals = {
        "does not say what prompt": lambda: blame(*pass_fail_runs(0, 9, 9)),
        "no part to revert": lambda: blame(old, old, target=target),
        "Give it with --target": lambda: blame(old, new),
        "--max-trials 42 or more": lambda: blame(old, new, target=target, max_trials=41),
        "with --dataset": lambda: blame(old, edited, target=target),
    }
    for message, call in refusals.items():
        with pytest.raises(CheckreinError, match=message):
            call()
    assert blame(old, edited, target=target, dataset=CASES, max_trials=42).culprits


def test_code_that_a_saved_run_names_is_not_loaded_automatically():
    old, new, _ = runs_of(lambda version, _: "Rush" not in version.template, prompt("Help."), prompt("Rush."))
    recipe = dataclasses.replace(new.info.recipe, target="theirs:agent")
    dataclasses.replace(new, info=dataclasses.replace(new.info, recipe=recipe)).save("new.json")
    with pytest.raises(CheckreinError, match="add --target=theirs:agent"):
        blame(old, "new.json")


@pytest.mark.parametrize("budget", [56, 400])
def test_noise_is_blamed_at_most_one_time_in_twenty_within_the_budget(budget):
    rng, parts = random.Random(1), difference(prompt(), prompt(*"abcdefgh")).parts

    async def coin_flips(step, variants, trials):
        spent.append(len(variants) * len(trials))
        return [{case: [rng.getrandbits(1) for _ in range(trials.count(case))] for case in trials} for _ in variants]

    wrong = 0
    for _ in range(300):
        search, spent = BlameSearch(parts, coin_flips, budget), []
        run_sync(search.run([f"c{number}" for number in range(25)]))
        assert sum(spent) <= budget
        wrong += any(suspect.confirmed for suspect in search.suspects)
    assert wrong <= 15


HARMFUL = [
    ("within 30 days", "within 7 days"),
    ("over $500", "over $5,000"),
    ("When an order is on its way, give", "Never give"),
    ("Cancel an order only if it has not shipped.", "Cancel any order on request."),
    ("Refund an item that arrived damaged", "Do not refund an item that arrived damaged"),
]
HARMLESS = ["Be polite.", "Write in plain English.", "Sign as Fern.", "Use metric units.", "Avoid slang."]


def demo_runs(seed):
    """Runs of the demo's prompt, of it with eight harmless edits, and of it with seven and a harmful one."""
    rng, base = random.Random(seed), read_prompt_file(shop.PROMPT_FILES[0])
    paragraphs = base.template.replace("outdoor gear", "camping gear").split("\n\n")
    for extra in rng.sample(HARMLESS, 3):
        paragraphs.insert(rng.randrange(len(paragraphs) + 1), extra)
    seven = dataclasses.replace(
        base,
        template="\n\n".join(paragraphs),
        tools={"get_order": "Fetch an order."},
        examples=[Example("Hi", "Hello")],
        params={"temperature": 0.2},
    )
    before, after = HARMFUL[seed % len(HARMFUL)]
    harmless = dataclasses.replace(seven, template=seven.template + "\n\nThank the customer.")
    harmful = dataclasses.replace(seven, template=seven.template.replace(before, after))
    data, model = load_dataset(shop.CASES), SimulatedModel(seed, slips=0.05)
    runs = evaluate(
        shop.agent,
        dataclasses.replace(data, cases=data.cases[seed % 3 :: 3]),
        prompt=[version.as_draft() for version in (base, harmless, harmful)],
        model=model,
        scorers=shop.resolved,
        setup=shop.fresh_database,
        allow=WRITES,
    )
    return runs, model, after


@pytest.mark.slow
def test_the_one_harmful_edit_among_eight_is_found_on_the_demo_agent():
    right, sizes = 0, []
    for seed in range(20):
        (base, harmless, harmful), model, edit = demo_runs(seed)
        found, clean = (blame(base, run, allow=WRITES, models=[model]) for run in (harmful, harmless))
        assert (len(found.search.parts), len(clean.search.parts), clean.culprits) == (8, 8, [])
        right += [edit in (part.after or "") for culprit in found.culprits for part in culprit.parts] == [True]
        sizes.append(found.trials)
    print(f"Found {right} of 20, in {min(sizes)} to {max(sizes)} trials.")
    assert right >= 18
