"""Graph of Thoughts: at each depth the best few thoughts are also merged into one, which competes with them."""

from ..scope import Scope
from .search import Thought, advance, best_first, conclude, merge


async def graph(scope: Scope, *, depth: int = 3, proposals: int = 3, keep: int = 2) -> str:
    kept = [Thought()]
    for _ in range(depth):
        kept = (await advance(scope, kept, proposals))[:keep]
        if len(kept) > 1:
            kept = best_first([await merge(scope, kept), *kept])[:keep]
        if kept[0].solved:
            break
    return await conclude(scope, kept[0])
