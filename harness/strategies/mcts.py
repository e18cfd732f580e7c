"""Reasoning by planning: a Monte Carlo tree search, which can go back to a thought that looked weak at first."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

from ..scope import Scope
from .search import Thought, best_first, conclude, expand


@dataclass
class _SearchNode:
    thought: Thought
    children: list[_SearchNode] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)  # of the rollouts that went through it
    spent: bool = False  # whether every line through it has been followed to its end

    def promise(self, child: _SearchNode) -> float:
        """The upper confidence bound. A thought's own score counts as its first reward."""
        seen = [child.thought.score, *child.rewards]
        return statistics.fmean(seen) + math.sqrt(2 * math.log(1 + len(self.rewards)) / len(seen))


async def mcts(scope: Scope, *, rollouts: int = 4, depth: int = 3, proposals: int = 2) -> str:
    root, ends = _SearchNode(Thought()), []
    for _ in range(rollouts):
        line = [node := root]
        while not node.thought.solved and len(node.thought.steps) < depth:
            node.children = node.children or [
                _SearchNode(each) for each in await expand(scope, [node.thought], proposals)
            ]
            line.append(node := max((child for child in node.children if not child.spent), key=node.promise))
        ends.append(end := node.thought)
        for each in reversed(line):
            each.rewards.append(end.score)
            each.spent = all(child.spent for child in each.children)
        if root.spent or (end.solved and end.score == 1):
            break
    return await conclude(scope, best_first(ends)[0])
