"""The Datasets page, which lists the cases of a dataset file with their results in the latest runs."""

import streamlit as st

from ...core.backend import use
from ...core.display import plural, shorten
from ...core.errors import CheckreinError
from ...core.jsontext import to_text
from ...evals.datasets.dataset import Case
from ...evals.datasets.dataset_file import DatasetFile
from ...evals.runs.run_log import RunExcerpt, RunLog
from .. import view
from ..elements import error_box, heading, link, page_header, pager, table, with_code
from ..markup import Content, show, tag
from ..panels.case_results import result_badge
from ..panels.dataset_files import DATASETS, listed_datasets, open_dataset, read_only_note

QUESTION = "Which cases test the agent?"
PAGE_SIZE = 25
RUNS_SHOWN = 4
FIRST_CASES = f"checkrein dataset {DATASETS}/cases.jsonl --since 7d"


def draw() -> None:
    if not (names := listed_datasets()):
        show(page_header(QUESTION, f"The project's {DATASETS}/ folder has no dataset yet."))
        show(heading("Add cases", "Put a dataset file in that folder, use “Add to dataset” on a trace, or run this."))
        st.code(FIRST_CASES, "bash", width=700)
        return
    top = st.container()
    chooser, search = st.columns([2, 3])
    with chooser:
        name = view.select("Dataset", "dataset", {name: name for name in names}, default=names[0], resets=["find"])
    with search:
        wanted = view.text_input("Search", "find", "Words in any field, or a case's id")
    try:
        file = open_dataset(name)
    except CheckreinError as error:
        with top:
            show(page_header(QUESTION, f"{shorten(name, 80)} cannot be read.", "bad"))
        show(error_box(str(error)))
        return
    cases = file.search(wanted)
    matching = f"{len(cases):,} {'matches' if len(cases) == 1 else 'match'} the search." if wanted.strip() else None
    with top:
        show(page_header(QUESTION, [f"{name} has {plural(len(file.cases), 'case')}. ", tag("span.light", matching)]))
    show(read_only_note(file))
    if cases:
        _draw_cases(file, cases)


def _draw_cases(file: DatasetFile, cases: list[Case]) -> None:
    start, name = view.offset(), file.path.name
    shown = cases[start : start + PAGE_SIZE]
    runs = use(RunLog).case_results(name, {case.id: case.hash for case in shown}, RUNS_SHOWN)
    titles = [
        link(tag("span", shorten(each, 28), title=each), view.to("run", name=each))
        for each in (run.info.name for run in runs)
    ]
    if runs:
        remark = "Each column is the primary score in one of the latest runs of these cases, the newest first."
    else:
        remark = f"No run has these cases yet. Make one with `checkrein eval TARGET --dataset {DATASETS}/{name}`."
    show(
        tag("p.muted", with_code(remark)),
        table(["Case", "Input and expected value", *titles], (_row(name, case, runs) for case in shown), titles),
        pager(len(cases), PAGE_SIZE, start),
    )


def _row(dataset: str, case: Case, runs: list[RunExcerpt]) -> list[Content]:
    address = view.to("case", dataset=dataset, id=case.id, find=view.get("find"), offset=view.get("offset"))
    given = case.goal or " → ".join(map(to_text, [turn.input for turn in case.turns] or [case.input]))
    checks = [] if case.expected is None else [f"Expected: {to_text(case.expected)}"]
    checks += [plural(len(case.assertions), "assertion")] * bool(case.assertions)
    expected = shorten(" · ".join(checks), 300) or tag("i", "No expected value")
    return [
        link(tag("span", shorten(case.id, 24), title=case.id), address, "nowrap"),
        tag("div.preview", link(shorten(given, 300), address), tag("div.muted", expected)),
        *(result_badge(case, run) for run in runs),
    ]
