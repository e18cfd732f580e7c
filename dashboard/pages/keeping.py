"""What a person makes of a trace: a score, or a case in a dataset."""

import re
import threading
from functools import partial
from pathlib import Path

import streamlit as st

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.workspace import current_workspace
from ...evals.datasets.from_traces import add_traces
from ...tracing.scores import Score
from ...tracing.store import Store
from ...tracing.trace import Trace
from ..actions import ActionResult, Fields, Form
from ..markup import show, tag
from ..parts import heading

DATASETS = "datasets"
_DATASET_NAME = re.compile(r"(\w[\w-]{0,59})(\.jsonl|\.csv)?")
_WRITING = threading.Lock()  # or two visitors could both add a case, or a header, that the file lacks


def score_form(trace: Trace) -> None:
    show(heading("Give a score", "1 is a pass and 0 a fail, or give another range. The latest of a name counts."))
    form = Form(f"score-{trace.trace_id}", clears=True)
    with st.form(form.key, border=False):
        columns = st.columns([1.8, 1.3, 1.3, 1.3, 2.4, 1.6], vertical_alignment="bottom")
        columns[0].text_input("Name", "correct", key=form.field("name"))
        columns[1].number_input("Value", value=None, step=1.0, format="%g", key=form.field("value"))
        columns[2].number_input("Lowest", value=0.0, step=1.0, format="%g", key=form.field("low"))
        columns[3].number_input("Highest", value=1.0, step=1.0, format="%g", key=form.field("high"))
        columns[4].text_input("Comment", key=form.field("comment"))
        columns[5].form_submit_button("Save score", width="stretch", **form.button("save", partial(_save_score, trace)))


def dataset_form(trace: Trace) -> None:
    show(heading("Add to a dataset", f"The task's input becomes a case, in the project's {DATASETS}/ folder."))
    files = (current_workspace().project / DATASETS).glob("*.*")
    known = sorted(file.name for file in files if _DATASET_NAME.fullmatch(file.name))
    form = Form(f"dataset-{trace.trace_id}")
    with st.form(form.key, border=False):
        columns = st.columns([3.4, 4.7, 1.6], vertical_alignment="bottom")
        # A select box would drop a name that is typed without Enter.
        columns[0].text_input("Dataset, new or not", next(iter(known), "cases.jsonl"), key=form.field("name"))
        columns[1].checkbox("Its answer is right, so expect it", key=form.field("keeps_output"))
        columns[2].form_submit_button(
            "Add to dataset", width="stretch", **form.button("add", partial(_add_case, trace))
        )
    if known:
        show(tag("div.muted", f"The folder has {', '.join(known)}."))


def _save_score(trace: Trace, fields: Fields) -> ActionResult:
    name, value, comment = fields["name"].strip(), fields["value"], fields["comment"].strip()
    if value is None:
        raise CheckreinError("A score needs a value, such as 1 or 0.")
    score = Score(name, value, trace.trace_id, source="person", comment=comment or None)
    use(Store).add_scores([score.within((fields["low"], fields["high"]))])
    return ActionResult(f"Saved {name} = {value:g}.")


def _add_case(trace: Trace, fields: Fields) -> ActionResult:
    path = _dataset_path(fields["name"].strip())
    with _WRITING:
        cases = add_traces(path, [trace.trace_id], fields["keeps_output"])
    if cases.without_input:
        raise CheckreinError("This trace has no recorded input, so it cannot be a case.")
    shown = f"{DATASETS}/{path.name}"
    return ActionResult(f"Added this task to {shown}." if cases.added else f"{shown} has this task already.")


def _dataset_path(name: str) -> Path:
    """A visitor names a file in one folder, and never a path."""
    folder = (current_workspace().project / DATASETS).resolve()
    parts = _DATASET_NAME.fullmatch(name)
    if not parts or (path := folder / (name if parts[2] else _with_ending(folder, name))).is_symlink():
        raise CheckreinError(
            f"{name!r} is not a file of the folder {DATASETS}. Give a name of letters, digits and dashes, "
            "such as refunds.jsonl or refunds.csv."
        )
    return path


def _with_ending(folder: Path, name: str) -> str:
    """Return the name of the file that has this stem, or else of a new JSONL file."""
    return next((file for file in (f"{name}.jsonl", f"{name}.csv") if (folder / file).exists()), f"{name}.jsonl")
