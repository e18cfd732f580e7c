"""Graph of Thoughts: at each depth the best few thoughts are also merged into one, which competes with them."""

from ..scope import Scope
from .search import Thought, best_first, conclude, expand, merge


async def graph(scope: Scope, *, depth: int = 3, proposals: int = 3, keep: int = 2) -> str:
    kept = [Thought()]
    for _ in range(depth):
        grown = await expand(scope, [thought for thought in kept if not thought.solved], proposals)
        kept = best_first([*grown, *(thought for thought in kept if thought.solved)])[:keep]
        if len(kept) > 1:
            kept = best_first([await merge(scope, kept), *kept])[:keep]
        if kept[0].solved:
            break
    return await conclude(scope, kept[0])
