"""What every kind of result file is read into."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...core.errors import CheckreinError, describe
from ..trial import RunInfo, Trial
from .episode import Episode


@dataclass(frozen=True)
class Results:
    """One file's results. Its trials are bare where the file does not say what happened in them."""

    info: RunInfo
    records: list[Trial] | list[Episode]
    notes: list[str] = field(default_factory=list)  # what the user should know about how it was read


def run_info(path: Path, scores: Iterable[str], **known: Any) -> RunInfo:
    """A run named after its file."""
    return RunInfo(Path(path.name.removesuffix(".gz")).stem, list(scores), time.time_ns(), source=path.name, **known)


def read_episodes(path: Path, what: str, records: list[Any], read: Callable[[Any], Episode]) -> list[Episode]:
    episodes = []
    for number, record in enumerate(records, 1):
        try:
            episodes.append(read(record))
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else describe(error)
            raise CheckreinError(
                f"{path}, {what} {number}: this cannot be read ({cause}). Import the file as its tool wrote it."
            ) from error
    return episodes
