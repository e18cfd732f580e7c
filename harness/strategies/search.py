"""One search over proposed and scored thoughts. A policy says which to go on from, and which is best.

A thought may be dropped, so it is offered only tools that read. The others wait for the conclusion.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..loop import react
from ..scope import Scope
from .primitives import decide, draft, parallel, tell

PROPOSE = """Think about the task above one step at a time. You can look things up, and change nothing yet.
The steps so far:
{steps}
Give only the next step and its result. This is proposal {number} of {count}: the higher that number, the less obvious \
your approach should be."""
MERGE = """Here are several lines of thought about the task above.
{lines}
Merge them into one that keeps what is right in each, and drops their mistakes. Change nothing yet."""
RATE = """Rate this line of thought about the task above.
{steps}
`score` runs from 0, a mistake or a dead end, to 10, sure to be right. `solved` says whether it needs no further step.
Reply with JSON: {{"reason": "...", "score": 5, "solved": true or false}}"""
CONCLUDE = """This is the most promising line of thought. Nothing in it has been carried out, apart from look-ups.
{steps}
Now finish the task, and give your final answer in the form that was asked for."""


@dataclass(frozen=True)
class Thought:
    steps: tuple[str, ...] = ()
    score: float = 0  # from 0 to 1
    solved: bool = False

    def __str__(self) -> str:
        return _numbered(self.steps)


async def expand(scope: Scope, parents: Iterable[Thought], count: int) -> list[Thought]:
    """The thoughts that go one step further, the best first. Equal proposals count as one."""
    asked = [(parent, number) for parent in parents for number in range(1, count + 1)]
    proposals = await parallel(
        draft(scope.branch(read_only=True), PROPOSE.format(steps=parent, number=number, count=count))
        for parent, number in asked
    )
    lines = dict.fromkeys((*parent.steps, step.strip()) for (parent, _), step in zip(asked, proposals, strict=True))
    return best_first(await parallel(_rated(scope.branch(), steps) for steps in lines))


async def advance(scope: Scope, beam: list[Thought], count: int) -> list[Thought]:
    """The thoughts that go on from the unsolved ones, with those that are solved. The best come first."""
    grown = await expand(scope, [thought for thought in beam if not thought.solved], count)
    return best_first([*grown, *(thought for thought in beam if thought.solved)])


async def merge(scope: Scope, thoughts: Iterable[Thought]) -> Thought:
    lines = "\n".join(f"Line {number}:\n{thought}" for number, thought in enumerate(thoughts, 1))
    return await _rated(scope, ((await draft(scope.branch(read_only=True), MERGE.format(lines=lines))).strip(),))


async def conclude(scope: Scope, thought: Thought) -> str:
    tell(scope, CONCLUDE.format(steps=thought))
    return await react(scope)


def best_first(thoughts: Iterable[Thought]) -> list[Thought]:
    return sorted(thoughts, key=lambda thought: (thought.score, thought.solved), reverse=True)


async def _rated(scope: Scope, steps: tuple[str, ...]) -> Thought:
    from .schemas import Rating

    rating = await decide(scope, RATE.format(steps=_numbered(steps)), Rating)
    return Thought(steps, rating.score / 10, rating.solved)


def _numbered(steps: tuple[str, ...]) -> str:
    return "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)) or "none"


# JOINED: Tree of Thoughts: a beam search, which keeps the best few thoughts at each depth.


async def tree(scope: Scope, *, depth: int = 3, proposals: int = 3, keep: int = 2) -> str:
    beam = [Thought()]
    for _ in range(depth):
        beam = (await advance(scope, beam, proposals))[:keep]
        if beam[0].solved:
            break
    return await conclude(scope, beam[0])


# JOINED: Graph of Thoughts: at each depth the best few thoughts are also merged into one, which competes with them.


async def graph(scope: Scope, *, depth: int = 3, proposals: int = 3, keep: int = 2) -> str:
    kept = [Thought()]
    for _ in range(depth):
        kept = (await advance(scope, kept, proposals))[:keep]
        if len(kept) > 1:
            kept = best_first([await merge(scope, kept), *kept])[:keep]
        if kept[0].solved:
            break
    return await conclude(scope, kept[0])


# JOINED: Reasoning by planning: a Monte Carlo tree search, which can go back to a thought that looked weak at first.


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
