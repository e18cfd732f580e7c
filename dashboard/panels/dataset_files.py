"""The dataset files to which visitors may add cases."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import CheckreinError
from ...core.workspace import current_workspace
from ...evals.datasets.from_traces import AddedCases, add_traces

DATASETS = "datasets"
_DATASET_NAME = re.compile(r"(\w[\w-]{0,59})(\.jsonl|\.csv)?")
_WRITING = threading.Lock()  # keeps two visitors from both adding the same case or header


def dataset_names() -> list[str]:
    """Return the names of the dataset files in the project's `datasets` folder, sorted."""
    files = (current_workspace().project / DATASETS).glob("*.*")
    return sorted(file.name for file in files if _DATASET_NAME.fullmatch(file.name))


def add_cases(name: str, trace_ids: Sequence[str], keep_output: bool = False) -> tuple[AddedCases, str]:
    """Add the traces `trace_ids` as cases to the dataset `name`, which a visitor typed.

    Return a record of which traces were added, and the dataset's path relative to the project.
    """
    path = _dataset_path(name.strip())
    with _WRITING:
        return add_traces(path, trace_ids, keep_output), f"{DATASETS}/{path.name}"


def _dataset_path(name: str) -> Path:
    """Return the path of a dataset. A visitor may only name a file in the datasets folder, never a path."""
    folder = (current_workspace().project / DATASETS).resolve()
    parts = _DATASET_NAME.fullmatch(name)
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
