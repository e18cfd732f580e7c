"""Reflexion: answer, review the attempt, draw a lesson from a failure, and try again with it."""

from ..loop import react
from ..memory import save_lesson
from ..scope import Scope
from .primitives import decide, stream_answer, tell

REVIEW = """Review your last attempt strictly. Is its answer right and complete, and was all done that was asked?
If not, draw a lesson: one sentence that would also prevent this mistake in other tasks.
Reply with JSON: {"critique": "...", "passed": true or false, "lesson": "..."}"""
RETRY = """That attempt fell short: {critique}
The lesson: {lesson}
Try again, and give the whole answer. What your tools have changed is still in effect, so do not repeat it."""


async def reflect(scope: Scope, *, attempts: int = 3) -> str:
    """Answer and review, up to `attempts` times. The last attempt is returned even if it fails its review."""
    from .schemas import Review

    on_text, scope.on_text = scope.on_text, None
    for attempt in range(1, attempts + 1):
        answer = await react(scope)
        review = await decide(scope, REVIEW, Review)
        if review.passed:
            break
        await save_lesson(scope, review.lesson)
        if attempt < attempts:
            tell(scope, RETRY.format(critique=review.critique, lesson=review.lesson))
    scope.on_text = on_text
    return stream_answer(scope, answer)
