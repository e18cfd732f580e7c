"""Strategies in which the model proposes and rates lines of reasoning ("thoughts"): `tree`, `graph` and `mcts`.

A thought may be discarded, so while the model writes one it is offered only read tools. It gets the other tools once
the best thought has been chosen, to finish the task.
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
    """A line of reasoning, with the model's rating of it."""

    steps: tuple[str, ...] = ()
    score: float = 0  # from 0 to 1
    solved: bool = False

    def __str__(self) -> str:
        return _numbered(self.steps)


async def expand(scope: Scope, parents: Iterable[Thought], count: int) -> list[Thought]:
    """Have the model propose `count` next reasoning steps for each thought in `parents`, and rate each result.

    Return the extended thoughts, best first. Identical proposals are kept only once.
    """
    asked = [(parent, number) for parent in parents for number in range(1, count + 1)]
    proposals = await parallel(
        draft(scope.branch(read_only=True), PROPOSE.format(steps=parent, number=number, count=count))
        for parent, number in asked
    )
    lines = dict.fromkeys((*parent.steps, step.strip()) for (parent, _), step in zip(asked, proposals, strict=True))
    return best_first(await parallel(_rated(scope.branch(), steps) for steps in lines))


async def advance(scope: Scope, beam: list[Thought], count: int) -> list[Thought]:
    """Take one step of the beam search: extend each unsolved thought in `beam` with `count` proposed next steps.

    Return the extended thoughts together with the already solved ones, best first.
    """
    grown = await expand(scope, [thought for thought in beam if not thought.solved], count)
    return best_first([*grown, *(thought for thought in beam if thought.solved)])


async def merge(scope: Scope, thoughts: Iterable[Thought]) -> Thought:
    """Have the model merge several thoughts into one, and rate it."""
    lines = "\n".join(f"Line {number}:\n{thought}" for number, thought in enumerate(thoughts, 1))
    return await _rated(scope, ((await draft(scope.branch(read_only=True), MERGE.format(lines=lines))).strip(),))


async def conclude(scope: Scope, thought: Thought) -> str:
    """Give the chosen thought to the model, and run the loop for the final answer."""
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


async def tree(scope: Scope, *, depth: int = 3, proposals: int = 3, keep: int = 2) -> str:
    """Tree of Thoughts: run a beam search that keeps the best `keep` thoughts at each depth."""
    beam = [Thought()]
    for _ in range(depth):
        beam = (await advance(scope, beam, proposals))[:keep]
        if beam[0].solved:
            break
    return await conclude(scope, beam[0])


async def graph(scope: Scope, *, depth: int = 3, proposals: int = 3, keep: int = 2) -> str:
    """Graph of Thoughts: like `tree`, but also merge the best thoughts at each depth into a new candidate."""
    kept = [Thought()]
    for _ in range(depth):
        kept = (await advance(scope, kept, proposals))[:keep]
        if len(kept) > 1:
            kept = best_first([await merge(scope, kept), *kept])[:keep]
        if kept[0].solved:
            break
    return await conclude(scope, kept[0])


@dataclass
class _SearchNode:
    thought: Thought
    children: list[_SearchNode] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)  # of the rollouts that passed through this node
    exhausted: bool = False  # whether every path through this node has been explored

    def upper_bound(self, child: _SearchNode) -> float:
        """Return the upper confidence bound on the rewards of `child`.

        The search visits the child with the highest bound. The score of the child's own thought counts as its first
        reward.
        """
        seen = [child.thought.score, *child.rewards]
        return statistics.fmean(seen) + math.sqrt(2 * math.log(1 + len(self.rewards)) / len(seen))


async def mcts(scope: Scope, *, rollouts: int = 4, depth: int = 3, proposals: int = 2) -> str:
    """Reasoning by planning: run a Monte Carlo tree search, which can return to a thought that first looked weak."""
    root, ends = _SearchNode(Thought()), []
    for _ in range(rollouts):
        line = [node := root]
        while not node.thought.solved and len(node.thought.steps) < depth:
            node.children = node.children or [
                _SearchNode(each) for each in await expand(scope, [node.thought], proposals)
            ]
            line.append(node := max((child for child in node.children if not child.exhausted), key=node.upper_bound))
        ends.append(end := node.thought)
        for each in reversed(line):
            each.rewards.append(end.score)
            each.exhausted = all(child.exhausted for child in each.children)
        if root.exhausted or (end.solved and end.score == 1):
            break
    return await conclude(scope, best_first(ends)[0])
