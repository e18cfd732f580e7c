"""Tree of Thoughts: a beam search, which keeps the best few thoughts at each depth."""

from ..scope import Scope
from .search import Thought, advance, conclude


async def tree(scope: Scope, *, depth: int = 3, proposals: int = 3, keep: int = 2) -> str:
    beam = [Thought()]
    for _ in range(depth):
        beam = (await advance(scope, beam, proposals))[:keep]
        if beam[0].solved:
            break
    return await conclude(scope, beam[0])
