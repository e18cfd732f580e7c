"""Read an input that is larger than the window.

Side calls take notes on each part of it. If the notes are still too long, they are read in parts too.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from ...core.display import plural
from ...core.messages import Message, message_text, part_of
from ..models import ModelRequest
from ..requests import LimitError
from ..scope import Scope
from .texts import INSTRUCTION_TOKENS, side_call, split, with_text

MAX_PARALLEL_CALLS = 4
EDGE_CHARACTERS = 1200  # kept from the input's start and its end, where people put their question
NOTHING = "NOTHING"

_PART = """An input is too long to read at once.
<start>{start}</start>
<end>{end}</end>
Here is part {number} of {parts} of {source}.
<part>{part}</part>
Do not answer yet. In at most {words} words, note all from this part that the answer needs, with exact names, \
numbers and quotes. If it needs nothing from this part, reply {nothing}."""

_NOTES = """{start}
[This input was too long to show. It was read in parts, and these notes on all of it stand for its middle.]
{notes}
[End of the notes.]
{end}"""


async def read_in_parts(scope: Scope, request: ModelRequest, message: Message, room: int, depth: int) -> Message:
    """Shorten an oversized message by having a model take notes on it, one chunk at a time.

    The returned message keeps the start and end of the original text, with the notes in between. `room` is the
    history's token limit, and each note-taking request stays within it too.
    """
    text = message_text(message)
    edges = [text[:EDGE_CHARACTERS], text[-EDGE_CHARACTERS:][::-1]]
    start, end = [(await split(scope, request.model, edge, room // 8))[0] for edge in edges]
    reader = _PartReader(scope, request, start, end[::-1], room, depth)
    notes = await reader.notes_on(text, 1)
    return with_text(message, _NOTES.format(start=reader.start, notes=notes or "None were needed.", end=reader.end))


@dataclass
class _PartReader:
    scope: Scope
    request: ModelRequest
    start: str
    end: str
    room: int
    max_depth: int

    async def notes_on(self, text: str, depth: int) -> str:
        if depth > self.max_depth:
            raise LimitError(
                f"Its input does not fit the window, and it reached the limit of {plural(self.max_depth, 'round')} "
                "of reading in parts. Raise `context.depth` or `context.window` in the prompt."
            )
        parts = await split(self.scope, self.request.model, text, self.room * 2 // 3 - INSTRUCTION_TOKENS)
        at_once, notes = self._parallelism(len(parts)), []
        for first in range(0, len(parts), at_once):
            batch = [self._note(parts, number, depth) for number in range(first, min(first + at_once, len(parts)))]
            for note in await asyncio.gather(*batch, return_exceptions=True):
                if isinstance(note, BaseException):
                    raise note
                notes.append(note)
        joined = "\n".join(
            f"Part {n}: {note}" for n, note in enumerate(notes, 1) if note.strip(".") not in ("", NOTHING)
        )
        fits = len(await split(self.scope, self.request.model, joined, self.room // 3)) == 1
        return joined if fits else await self.notes_on(joined, depth + 1)

    def _parallelism(self, parts: int) -> int:
        """Return how many chunks of a large input the model may read at once. `parts` is the number of chunks.

        Under a limit on tokens or dollars the calls run one at a time, so that the limit holds regardless of timing.
        Raises `LimitError` if reading all the chunks would exceed the step limit.
        """
        budgets = [ledger.budget for ledger in self.scope.ledger.with_parents()]
        if steps := min((budget.steps for budget in budgets if budget.steps and budget.steps <= parts), default=0):
            raise LimitError(
                f"Its input needs {parts:,} calls to read, which would pass the limit of {steps:,} steps. "
                "Raise `max_steps`."
            )
        return (
            1
            if self.scope.user_budget or any(budget.tokens or budget.usd for budget in budgets)
            else MAX_PARALLEL_CALLS
        )

    async def _note(self, parts: list[str], number: int, depth: int) -> str:
        asked = _PART.format(
            start=self.start,
            end=self.end,
            number=number + 1,
            parts=len(parts),
            source="the input" if depth == 1 else "the notes made on it",
            part=parts[number],
            words=min(self.room // 12, 500),
            nothing=NOTHING,
        )
        instructions = [each for each in self.request.messages if each["role"] == part_of(each) == "system"]
        return await side_call(self.scope, self.request, [*instructions, {"role": "user", "content": asked}])
