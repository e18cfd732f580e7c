"""Short blocks of time, within which the units of two releases are compared.

The canary's test needs each unit's probability of getting the candidate, which nothing records for a watch. But under a
random split, every way to divide a block's units between the releases is equally likely, given how many each release
got. So the units can be tested like draws from an urn, whose probabilities follow from the counts alone.
"""

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence

from ...tracing.queries import ReleaseTask

BLOCK_UNITS = 50  # a larger block wastes less information, but spans more time
FEW_UNITS = 10  # a block with fewer units stays open for longer than a window
MAX_BLOCK_SECONDS = 3600
SPLIT_CHANGE = 4  # the log-likelihood ratio at which the split is taken to have changed within a block


def split_into_blocks(
    tasks: Sequence[ReleaseTask], window_ns: int, until_ns: int, is_last: bool
) -> Iterator[list[ReleaseTask]]:
    """Split `tasks` into blocks of consecutive tasks, and yield each block that can take no more.

    `tasks` must be sorted by start time, and must have begun before `until_ns`. Only the start times decide where a
    block ends. With `is_last`, the final block is yielded even if it could take more tasks.
    """

    def ends_before(time_ns: int) -> bool:
        age_ns = time_ns - block[0].start_ns
        is_old = age_ns >= MAX_BLOCK_SECONDS * 1e9 or (age_ns >= window_ns and len(block) >= FEW_UNITS)
        return is_old or len(block) == BLOCK_UNITS

    block: list[ReleaseTask] = []
    for task in tasks:
        if block and ends_before(task.start_ns):
            yield block
            block = []
        block.append(task)
    if block and (is_last or ends_before(until_ns)):
        yield block


def draw(block: Sequence[ReleaseTask], salt: str) -> Iterator[tuple[ReleaseTask, float]]:
    """Yield `(task, probability)` for a block's tasks in a random order, like draws from an urn.

    `probability` is the chance that this draw is a task of the candidate: the candidate's fraction of the tasks that
    are left. If the tasks were drawn in order of time, any change of the traffic split within the block would make that
    probability wrong. In a random order, it is wrong only if the split and the outcomes both change within the block.
    So a block in which the split seems to change is drawn in two parts.
    """
    cut = _change_of_split(block)
    for part in (block[:cut], block[cut:]):
        candidates = sum(task.is_candidate for task in part)
        shuffled = sorted(part, key=lambda task: hashlib.sha256(f"{salt} {task.outcome.trace_id}".encode()).digest())
        for drawn, task in enumerate(shuffled):
            yield task, candidates / (len(part) - drawn)
            candidates -= task.is_candidate


def _change_of_split(block: Sequence[ReleaseTask]) -> int:
    """Return the number of tasks before the likeliest change of the split, or 0 if there is little sign of one."""
    before, size = [0, *itertools.accumulate(int(task.is_candidate) for task in block)], len(block)
    fits = [_fit(before[cut], cut) + _fit(before[-1] - before[cut], size - cut) for cut in range(size)]
    return fits.index(max(fits)) if max(fits) - fits[0] >= SPLIT_CHANGE else 0


def _fit(candidates: int, tasks: int) -> float:
    """Return the log-likelihood of these counts, at the share that fits them best."""
    return sum(count * math.log(count / tasks) for count in (candidates, tasks - candidates) if count)
