"""What a person makes of a trace: a score, or a case in a dataset."""

import re
from pathlib import Path

import streamlit as st

from ...core.backend import use
from ...core.errors import CheckreinError
from ...core.workspace import current_workspace
from ...evals.from_traces import add_traces
from ...tracing.scores import Score
from ...tracing.store import Store
from ...tracing.trace import Trace
from ..actions import perform
from ..markup import show
from ..parts import heading

DATASETS = "datasets"
_DATASET_NAME = re.compile(r"(\w[\w-]{0,59})(\.jsonl|\.csv)?")


def score_form(trace: Trace) -> None:
    show(heading("Give a score", "1 is a pass and 0 a fail, or use any scale. The latest of a name is what counts."))
    with st.form(f"score-{trace.trace_id}-{len(trace.all_scores)}", border=False):
        columns = st.columns([2, 1.3, 4.6, 1.6], vertical_alignment="bottom")
        name = columns[0].text_input("Name", "correct").strip()
        value = columns[1].number_input("Value", value=None, step=1.0, format="%g")
        comment = columns[2].text_input("Comment").strip()
        if columns[3].form_submit_button("Save score", width="stretch"):
            perform(lambda _: _save_score(trace, name, value, comment))


def dataset_form(trace: Trace) -> None:
    show(heading("Add to a dataset", f"The task's input becomes a case, in the project's {DATASETS}/ folder."))
    files = (current_workspace().project / DATASETS).glob("*.*")
    known = sorted(file.name for file in files if _DATASET_NAME.fullmatch(file.name))
    with st.form(f"dataset-{trace.trace_id}", border=False):
        columns = st.columns([3.4, 4.7, 1.6], vertical_alignment="bottom")
        name = columns[0].selectbox("Dataset, or type a new name", known or ["cases.jsonl"], accept_new_options=True)
        keeps_output = columns[1].checkbox("Its answer is right, so expect it")
        if columns[2].form_submit_button("Add to dataset", width="stretch"):
            perform(lambda _: _add_case(trace, name or "", keeps_output))


def _save_score(trace: Trace, name: str, value: float | None, comment: str) -> str:
    if value is None:
        raise CheckreinError("A score needs a value, such as 1 or 0.")
    use(Store).add_scores([Score(name, value, trace.trace_id, source="person", comment=comment or None)])
    return f"Saved {name} = {value:g}."


def _add_case(trace: Trace, name: str, keeps_output: bool) -> str:
    path = _dataset_path(name.strip())
    outcome, shown = add_traces(path, [trace.trace_id], keeps_output), f"{DATASETS}/{path.name}"
    if outcome.without_input:
        raise CheckreinError("This trace has no recorded input, so it cannot be a case.")
    return f"Added this task to {shown}." if outcome.added else f"{shown} has this task already."


def _dataset_path(name: str) -> Path:
    """A visitor names a file in one folder, and never a path."""
    folder = (current_workspace().project / DATASETS).resolve()
    parts = _DATASET_NAME.fullmatch(name)
    if not parts or (path := folder / (parts[1] + (parts[2] or ".jsonl"))).is_symlink():
        raise CheckreinError(
            f"{name!r} is not a file of the folder {DATASETS}. Give a name of letters, digits and dashes, "
            "such as refunds.jsonl or refunds.csv."
        )
    return path
