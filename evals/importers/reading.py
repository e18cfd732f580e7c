"""Recognising a result file by its content."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ...core.errors import CheckreinError
from ...core.jsontext import parse_or_keep
from ..run import is_run_file, parse_run_file
from .episode import Episode
from .inspect_log import read_inspect
from .result_table import read_result_table
from .results import Results
from .tau import read_tau2, read_tau_bench


def read_results(content: bytes, path: Path, mapping: Mapping[str, str]) -> Results:
    if path.suffix == ".eval":
        raise CheckreinError(f"{path} is Inspect's packed log. Convert it with `inspect log convert --to json`.")
    results = _read_document(content, path) or read_result_table(content, path, mapping)
    if not results.records:
        raise CheckreinError(f"{path} holds no results. Check that its run finished.")
    for trial in (record.trial if isinstance(record, Episode) else record for record in results.records):
        if abs(trial.trial) >= 2**31:
            raise CheckreinError(
                f"{path}: the case {trial.case!r} has the trial {trial.trial}. Count its trials from 0."
            )
    return results


def _read_document(content: bytes, path: Path) -> Results | None:
    """None leaves the file to the table reader, which takes it or says where it is broken."""
    try:
        document = parse_or_keep(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return None
    if is_run_file(document):
        saved = parse_run_file(document, path)
        return Results(replace(saved.info, source=path.name), saved.trials)
    return read_tau2(document, path) or read_tau_bench(document, path) or read_inspect(document, path)
