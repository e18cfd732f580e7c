"""The evaluations that the demo runs. Each one tests two versions of a prompt."""

import random
import shutil
from pathlib import Path

from ...core.backend import use
from ...core.files import write_text
from ...core.jsontext import to_json
from ...core.workspace import current_workspace
from ...evals import Comparison, compare, evaluate, judge
from ...versions import PromptRegistry, read_prompt_file
from ..options import confirm_cost
from . import advisor, shop
from .span_buffer import store_spans

SAMPLE = "advisor-answers"
SAMPLED_CASES, LABELLED_ITEMS = 20, 32
DISAGREEMENT = 0.25  # the share of the simulated labels that are one grade below the judge's


def register(file: Path, in_production: bool = False) -> str:
    """Register a prompt file as a version, and return its `name@version`.

    If `in_production` is true, also point the label `production` at that version.
    """
    registry, prompt = use(PromptRegistry), read_prompt_file(file)
    registry.add(prompt)
    if in_production:
        registry.label(prompt.ref, "production")
    return prompt.ref


def compare_support(old: str, new: str, repeats: int, model: str | None = None, concurrency: int = 8) -> Comparison:
    """Evaluate two versions of the support agent's prompt, on the real `model` if one is given, and compare them."""
    baseline, candidate = evaluate(
        shop.agent,
        shutil.copyfile(shop.CASES, _dataset_path(shop.CASES.name)),
        prompt=[old, new],
        model=model,
        scorers=[shop.resolved],
        repeats=repeats,
        setup=shop.fresh_database,
        allow=shop.agent.write_tools(),
        concurrency=concurrency,
        confirm=confirm_cost if model else None,
    )
    store_spans()
    return compare(baseline.name, candidate.name)


def judge_advisor(old: str, new: str) -> None:
    """Evaluate two versions of the advisor's prompt with a simulated judge, and make up labels to check the judge.

    A sample of the graded answers is drawn, and most of those answers get a simulated label in place of a person's. The
    rest of the sample stays unlabelled.
    """
    from ...evals.judges.sample_log import SampleLog
    from ...evals.judges.samples import draw_sample

    cases = [{"id": item.replace(" ", "-"), "input": text} for item, text in advisor.test_questions().items()]
    write_text(path := _dataset_path("advisor-questions.jsonl"), "".join(to_json(case) + "\n" for case in cases))
    scorer = judge("helpfulness", model=advisor.SimulatedJudge())
    runs = {run.name: run for run in evaluate(advisor.agent, path, prompt=[old, new], scorers=scorer, concurrency=1)}
    draw_sample(SAMPLE, list(runs), size=SAMPLED_CASES, seed=0)
    chance, labels = random.Random(0), {}
    for slot in use(SampleLog).load(SAMPLE)[1][:LABELLED_ITEMS]:
        grade = runs[slot.version].cases[slot.case][slot.trial].score(scorer.name)
        assert grade is not None
        labels[slot.id] = grade - (chance.random() < DISAGREEMENT)
    use(SampleLog).label(SAMPLE, labels)


def _dataset_path(name: str) -> Path:
    (folder := current_workspace().project / "datasets").mkdir(exist_ok=True)
    return folder / name
