"""Tree of Thoughts: a beam search, which keeps the best few thoughts at each depth."""

from ..scope import Scope
from .search import Thought, best_first, conclude, expand


async def tree(scope: Scope, *, depth: int = 3, proposals: int = 3, keep: int = 2) -> str:
    beam = [Thought()]
    for _ in range(depth):
        grown = await expand(scope, [thought for thought in beam if not thought.solved], proposals)
        beam = best_first([*grown, *(thought for thought in beam if thought.solved)])[:keep]
        if beam[0].solved:
            break
    return await conclude(scope, beam[0])
