"""The page sections that the Label and Judge pages share.

One section selects a labelling sample, which is a random set of a judge's verdicts for people to check. The other
section is the form that creates a new sample.
"""

from collections.abc import Callable
from typing import TypeVar

import streamlit as st

from ...core.backend import use
from ...core.errors import AccessError, CheckreinError, NotFoundError, UnavailableError
from ...core.workspace import current_workspace
from ...evals.judges.judge_log import JudgeLog
from ...evals.judges.sample_log import SampleListing, SampleLog
from ...evals.judges.samples import draw_sample
from ...evals.runs.run_log import RunLog
from ...versions.rubrics import BUILT_IN, load_rubric
from .. import view
from ..actions import ActionResult, Fields, Form
from ..elements import heading, page_header, subpages, with_code
from ..markup import Content, show, tag

MAX_SIZE = 1000
REVIEW_PAGES = {
    "review": "Tasks and approvals",
    "decisions": "Decided calls",
    "label": "Label a sample",
    "judge": "The judge's calibration",
}

T = TypeVar("T")


def sample_in_view(question: str, read: Callable[[str], T]) -> tuple[SampleListing, T] | None:
    """Return the labelling sample to show, and the result of calling `read` with the sample's name.

    The sample is the one that the URL names, or else the newest one. If there is no such sample, or it cannot be read,
    draw a page that explains why, and return None. That page has the heading `question`, a selector for any other
    samples, and a form to create a sample.
    """
    listed = use(SampleLog).reviews()
    if not listed:
        show(page_header(question, "No sample has been drawn yet."), subpages(REVIEW_PAGES))
        new_sample_form()
        grading = "A sample needs answers that a judge graded, as with `checkrein score RUN --scorer judge:accuracy`."
        show(tag("div.muted", with_code(grading)))
        return None
    name = view.get("sample") or listed[0].review.name
    try:
        if not (found := next((each for each in listed if each.review.name == name), None)):
            raise NotFoundError(f"There is no sample named {name!r}. Choose another, or draw a new one.")
        return found, read(name)
    except (AccessError, UnavailableError):
        raise
    except CheckreinError as error:
        sample_header(question, f"The sample {name} cannot be shown.", name)
        show(tag("div.problem", with_code(str(error))))
        new_sample_form()
        return None


def sample_header(question: str, sentence: Content, name: str) -> None:
    show(page_header(question, sentence), subpages(REVIEW_PAGES, sample=name))
    options = {each.review.name: f"{each.review.name} ({each.review.score})" for each in use(SampleLog).reviews()}
    if set(options) != {name}:
        with st.container(width=420):
            view.select("Sample", "sample", options, default=name, resets=["item", "people", "judged"])


def new_sample_form() -> None:
    show(heading("Draw a random sample", "Your labels show how far a judge can be trusted, and correct its figures."))
    scores = {run.info.name: run.info.scores for run in use(RunLog).runs()}
    form = Form("sample", clears=True)
    columns = st.columns([3, 3, 3, 1.3, 2.2, 1.3], vertical_alignment="bottom")
    with columns[0]:
        first = form.select("From", "first", {run: run for run in scores} | {"": "Live traces"})
    with columns[1]:
        second = form.select("And a candidate", "second", {"": "None"} | {r: r for r in scores if first and r != first})
    verdicts = _verdicts([run for run in (first, second) if run], scores)
    with columns[2]:
        form.select("The judge's score", "score", {name: name for name in verdicts})
    columns[3].number_input("Cases", 1, MAX_SIZE, 50, key=form.field("size"))
    columns[4].text_input("Name", f"sample-{len(use(SampleLog).reviews()) + 1}", key=form.field("name"))

    def draw(fields: Fields) -> ActionResult:
        runs = [run for run in (fields["first"], fields["second"]) if run]
        if not (chosen := _verdicts(runs, scores).get(fields["score"])):
            raise CheckreinError(f"Those runs do not have the score {fields['score']}. Choose another.")
        name, (score, of_pairs) = fields["name"].strip(), chosen
        draw_sample(name, runs, score=score, pairs=of_pairs, size=fields["size"])
        return ActionResult(f"Drew {name}.", lambda: view.to("label", sample=name))

    columns[5].button("Draw", width="stretch", disabled=not verdicts, **form.button("draw", draw))


def _verdicts(runs: list[str], scores: dict[str, list[str]]) -> dict[str, tuple[str, bool]]:
    """Return the scores of `runs` from which a labelling sample can be drawn, as options for a select box.

    The result maps each caption to `(score name, whether the judge compared pairs of answers)`. If `runs` is empty, the
    options are the rubrics that grade production traces. Visitors must choose from these options and may not type a
    name, because a name could be a file path on the server.
    """
    if not runs:
        rubrics = current_workspace().settings.judge.live.rubrics or BUILT_IN
        return {rubric.name: (rubric.name, False) for rubric in map(load_rubric, rubrics)}
    pairs = use(JudgeLog).pairs(*runs) if len(runs) == 2 else {}
    grades = {name: (name, False) for name in reversed(scores[runs[0]]) if name in scores[runs[-1]]}
    return {f"{rubric}, in pairs": (rubric, True) for rubric in pairs} | grades
