"""Listing, reading and adding to the dataset files in the project's `datasets` folder.

A visitor can give only the name of a file in that folder, and never a path.
"""

import re
import threading
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlencode

from ...core.access import DEFAULT_PROJECT, current_caller
from ...core.errors import CheckreinError, NotFoundError
from ...core.workspace import current_workspace
from ...evals.datasets.dataset_file import DatasetFile, read_dataset_file
from ...evals.datasets.from_traces import AddedCases, add_traces
from ...tracing.traces.trace import Trace
from ..actions import ActionResult
from ..elements import link
from ..markup import Html, tag

DATASETS = "datasets"
_NEW_NAME = re.compile(r"(\w[\w-]{0,59})(\.jsonl|\.csv)?")
_LISTED_NAME = re.compile(r"(?!\.|~\$).+\.(jsonl?|ndjson|csv|tsv|xlsx|parquet|ya?ml)(\.gz)?", re.IGNORECASE)
_WRITING = threading.Lock()  # keeps two visitors from both adding the same case or header


def listed_datasets() -> list[str]:
    """Return the names of the dataset files in the project's `datasets` folder, sorted.

    Symbolic links are left out, because they could lead out of the folder.
    """
    files = (file for file in _folder().glob("*.*") if _LISTED_NAME.fullmatch(file.name) and file.name.isprintable())
    return sorted(file.name for file in files if file.is_file() and not file.is_symlink())


def dataset_names() -> list[str]:
    """Return the names of the dataset files to which cases can be added, sorted."""
    return [name for name in listed_datasets() if name.endswith((".jsonl", ".csv"))]


def open_dataset(name: str) -> DatasetFile:
    """Read the dataset file `name`. Raise `NotFoundError` unless `listed_datasets` returns that name.

    The name comes from a visitor, so it is not trusted.
    """
    if name not in listed_datasets():
        raise NotFoundError(f"The folder {DATASETS} has no dataset named {name!r}.")
    return read_dataset_file(_folder() / name)


def read_only_note(file: DatasetFile) -> Html | None:
    """Return a note that says why `file` cannot be edited in the dashboard, or None if it can be edited."""
    formats = "Cases can be edited and removed here in JSONL, JSON, CSV and TSV files."
    return tag("p.warning", f"This file cannot be edited here. {file.read_only} {formats}") if file.read_only else None


def add_cases(name: str, trace_ids: Sequence[str], keep_output: bool = False) -> tuple[AddedCases, str]:
    """Add the traces `trace_ids` as cases to the dataset `name`, which a visitor typed.

    With `keep_output`, each trace's answer becomes its case's expected value. If the dataset already has the case, the
    answer replaces the old expected value, unless the case's input has been edited.

    Return a record of which traces were added, and the dataset's path relative to the project.
    """
    path = _path_to_add_to(name.strip())
    with _WRITING:
        return add_traces(path, trace_ids, keep_output, overwrite=True), f"{DATASETS}/{path.name}"


def add_task(name: str, trace: Trace, keep_output: bool) -> ActionResult:
    """Add `trace` as a case to the dataset `name`, and return a notice for the visitor with a link to the case.

    `keep_output` has the same meaning as in `add_cases`.
    """
    if keep_output and trace.output in (None, ""):
        raise CheckreinError("This task has no recorded answer to expect. Add it without one, and then edit the case.")
    cases, shown = add_cases(name, [trace.trace_id], keep_output)
    if cases.without_input:
        raise CheckreinError("This trace has no recorded input, so it cannot be a case.")
    if cases.updated:
        message = f"Saved this task's answer as the expected value in {shown}."
    elif cases.kept:
        message = f"This task's case in {shown} has an edited input, so its expected value was left as it is."
    else:
        message = f"Added this task to {shown}." if cases.added else f"{shown} has this task already."
    # An action runs outside Streamlit's thread, where `view.to` cannot read the current URL.
    project = {"project": current_caller().project} if current_caller().project != DEFAULT_PROJECT else {}
    address = "?" + urlencode({"page": "case"} | project | {"dataset": Path(shown).name, "id": trace.trace_id})
    return ActionResult([message, " ", link("Open the case →", address)])


def _folder() -> Path:
    return (current_workspace().project / DATASETS).resolve()


def _path_to_add_to(name: str) -> Path:
    """Return the path of the dataset `name`, which may be new, and may lack its extension."""
    folder = _folder()
    if name in dataset_names():
        return folder / name
    parts = _NEW_NAME.fullmatch(name)
    if not parts or (path := folder / (name if parts[2] else _with_extension(folder, name))).is_symlink():
        raise CheckreinError(
            f"{name!r} is not a file of the folder {DATASETS}. Give a name of letters, digits and dashes, "
            "such as refunds.jsonl or refunds.csv."
        )
    return path


def _with_extension(folder: Path, name: str) -> str:
    """Return the file name for the dataset `name` in `folder`.

    That is `NAME.csv` if only that file exists, and otherwise `NAME.jsonl`.
    """
    return next((file for file in (f"{name}.jsonl", f"{name}.csv") if (folder / file).exists()), f"{name}.jsonl")
