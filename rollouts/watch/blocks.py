"""Splitting a watch's tasks into short blocks of time. The two releases are compared within each block.

The canary's statistical test needs each unit's probability of getting the candidate, and nothing records that for a
watch. But if traffic is split at random, the probability can be worked out from how many of a block's units each
release got. The block is treated like an urn: its units are drawn one by one, and the probability at each draw is the
candidate's fraction of the units that are left.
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
    """Split `tasks` into blocks of consecutive tasks, and yield each block that is complete.

    A block is complete when it is too full or too old to take another task. Only the tasks' start times decide that.
    `tasks` must be sorted by start time, and must have begun before `until_ns`. With `is_last`, the final block is
    yielded even if it is not complete.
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
    """Find the point in `block` at which the traffic split between the two releases most likely changed.

    Return the number of tasks before that point, or 0 if there is little sign of a change.
    """
    before, size = [0, *itertools.accumulate(int(task.is_candidate) for task in block)], len(block)
    fits = [_fit(before[cut], cut) + _fit(before[-1] - before[cut], size - cut) for cut in range(size)]
    return fits.index(max(fits)) if max(fits) - fits[0] >= SPLIT_CHANGE else 0


def _fit(candidates: int, tasks: int) -> float:
    """Return the log-likelihood that the candidate got `candidates` of `tasks` tasks.

    The candidate's share of traffic is taken to be the one that fits best, which is `candidates / tasks`.
    """
    return sum(count * math.log(count / tasks) for count in (candidates, tasks - candidates) if count)
