"""The Case page, which shows one case of a dataset and its results in each run.

A visitor can also edit or remove the case there.
"""

from functools import partial

import streamlit as st

from ...core.backend import use
from ...core.display import plural, shorten
from ...core.errors import ConflictError, NotFoundError
from ...evals.datasets.dataset import FIELDS, Case, digest
from ...evals.datasets.dataset_file import DatasetFile, given_fields
from ...evals.runs.run_log import RunExcerpt, RunLog
from .. import view
from ..actions import ActionResult, Fields, Form
from ..elements import heading, link, page_header, text_block
from ..markup import Content, show, tag
from ..panels.case_results import own_trials, result_card
from ..panels.dataset_files import open_dataset, read_only_note

QUESTION = "How has this case done?"
RUNS_SHOWN = 10
ONE_LINE = 60  # characters


def draw() -> None:
    file = open_dataset(view.get("dataset"))
    back = tag("div.chips.spaced", link(f"← {file.path.name}", _list_address(file), "chip"))
    try:
        case = file.case(view.get("id"))
    except NotFoundError as error:
        return show(page_header(QUESTION, str(error)), back)
    runs = use(RunLog).case_results(file.path.name, {case.id: case.hash})
    show(page_header(QUESTION, _sentence(case, runs)), back)
    content, results = st.columns(2, gap="large")
    with content:
        if file.read_only:
            fields = [[tag("span.muted", name), text_block(value)] for name, value in given_fields(case).items()]
            show(heading("The case"), read_only_note(file), tag("div.fields", fields))
        else:
            _draw_form(file, case)
    with results:
        shown = runs if view.get("runs") == "all" else runs[:RUNS_SHOWN]
        rest = link(f"Show all {len(runs):,} runs", view.here(runs="all"))
        show(
            heading("Results", "The newest run first."),
            [result_card(case, run) for run in shown] or tag("div.card.muted", "No run has this case yet."),
            tag("p", rest) if len(shown) < len(runs) else None,
        )
    return None


def _list_address(file: DatasetFile) -> str:
    return view.to("datasets", dataset=file.path.name, find=view.get("find"), offset=view.get("offset"))


def _sentence(case: Case, runs: list[RunExcerpt]) -> Content:
    own = sum(bool(own_trials(case, run)) for run in runs)
    others = f"{plural(len(runs) - own, 'run')} used a different version of it." if own < len(runs) else None
    return [f"{shorten(case.id, 60)} is in {plural(own, 'run') if own else 'no run'}. ", tag("span.light", others)]


def _draw_form(file: DatasetFile, case: Case) -> None:
    shown, subject = file.fields(case.id), digest([str(file.path), case.id])
    # Each box's key depends on its field's stored text, so typed text is kept until that field changes in the file.
    boxes = {name: digest([name, text]) for name, text in shown.items()}
    form, removal = Form(f"case-{subject}"), Form(f"remove-{subject}")

    def save(fields: Fields) -> ActionResult:
        texts = {name: fields[box] for name, box in boxes.items()}
        try:
            saved = file.edit(case.id, texts)
        except ConflictError as error:
            typed = [f"\n{name}: {text}" for name, text in texts.items() if text != shown[name]]
            return ActionResult([f"{error} Check the case, and save again. You had typed:", typed], failed=True)
        if saved is None:
            return ActionResult("Nothing was changed.")
        renamed = f" Its id is {shorten(saved.id, 60)}." * (saved.id != case.id)
        return ActionResult(f"Saved the case in {file.path.name}.{renamed}", partial(view.here, id=saved.id))

    def remove(_: Fields) -> ActionResult:
        file.remove(case.id)
        return ActionResult(f"Removed {shorten(case.id, 60)} from {file.path.name}.", partial(_list_address, file))

    show(heading("The case", "After an edit, earlier results no longer count for this case."))
    with st.form(form.key, border=False, enter_to_submit=False):
        for number, (name, text) in enumerate(shown.items(), 1):
            label = name.capitalize() if name.lower() in FIELDS else f"Field {number}"  # a label is read as Markdown
            with st.container(gap=None):
                show(tag("div.muted", name))
                key = form.field(boxes[name])
                if name.lower() in ("input", "expected") or len(text) > ONE_LINE or not text.isprintable():
                    st.text_area(label, text, "content", key=key, label_visibility="collapsed")
                else:
                    st.text_input(label, text, key=key, label_visibility="collapsed")
        st.form_submit_button("Save", type="primary", **form.button("save", save))
    if file.table and file.table.header and not file.table.has("expected") and not case.turns:
        show(tag("div.muted", "To give an expected value, first add a column named expected to the file."))
    with st.popover("Remove", key=f"confirm-{subject}"):
        show("The case is removed from the file. Its results stay in their runs.")
        st.button("Yes, remove it", type="primary", **removal.button("remove", remove))
