"""Recognising a result file by its content."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.errors import CheckreinError
from ..run import is_run_file, parse_run_file
from .inspect_log import read_inspect
from .result_table import read_result_table
from .results import Results
from .tau import read_tau2, read_tau_bench


def read_results(content: bytes, path: Path, mapping: Mapping[str, str]) -> Results:
    if path.suffix == ".eval":
        raise CheckreinError(f"{path} is Inspect's packed log. Convert it with `inspect log convert --to json`.")
    try:
        document: Any = json.loads(content)
    except (ValueError, RecursionError):
        document = None  # the table reader takes it, or says where it is broken
    if is_run_file(document):
        saved = parse_run_file(document, path)
        return Results(replace(saved.info, source=path.name), saved.trials)
    known = read_tau2(document, path) or read_tau_bench(document, path) or read_inspect(document, path)
    results = known or read_result_table(content, path, mapping)
    if not results.records:
        raise CheckreinError(f"{path} holds no results. Check that its run finished.")
    return results
