"""One search over proposed and scored thoughts. A policy says which to go on from, and which is best.

A thought may be dropped, so it is offered only tools that read. The others wait for the conclusion.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from ..loop import react
from ..scope import Scope
from .moves import decide, draft, parallel, tell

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
    from .forms import Rating

    rating = await decide(scope, RATE.format(steps=_numbered(steps)), Rating)
    return Thought(steps, rating.score / 10, rating.solved)


def _numbered(steps: tuple[str, ...]) -> str:
    return "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)) or "none"
