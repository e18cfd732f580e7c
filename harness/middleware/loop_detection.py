"""Detecting a model that repeats its tool calls. It is warned once, and stopped if it continues.

Calls are checked just before the next model call, in the order in which they were issued, so timing changes nothing.
"""

from collections import deque
from dataclasses import dataclass, field

from ...core.messages import Inserted
from ..requests import Answer, BoundError, StepPath, ToolRequest, ToolResult
from ..step import Proceed, Step

WINDOW = 5  # tool calls
REPEATS = 3  # identical calls within the window that count as a loop


@dataclass
class LoopDetector:
    """The recent tool calls of one scope."""

    unchecked: dict[StepPath, tuple[Step, ToolResult]] = field(default_factory=dict)
    recent: deque[tuple[str, ...]] = field(default_factory=lambda: deque(maxlen=WINDOW))
    seen: set[int] = field(default_factory=set)
    unproductive: int = 0  # consecutive calls that failed or repeated an earlier result
    warned: bool = False

    def check(self) -> str | None:
        """Check the calls made since the last check, and describe the first loop found. The model reads this text."""
        found = [self._check_call(*self.unchecked.pop(path)) for path in sorted(self.unchecked)]
        return next(filter(None, found), None)

    def _check_call(self, step: Step, result: ToolResult) -> str | None:
        assert isinstance(step.request, ToolRequest)
        name, arguments = step.request.key
        # A repeated read is not a loop while its result changes. A repeated write always is.
        self.recent.append((name, arguments) if step.writes else (name, arguments, result.content))
        outcome = hash((name, arguments, result.content))
        self.unproductive = self.unproductive + 1 if result.error_type or outcome in self.seen else 0
        self.seen.add(outcome)
        if self.recent.count(self.recent[-1]) >= REPEATS:
            return f"called {name} with the same arguments {REPEATS} times in the last {WINDOW} calls"
        if self.unproductive >= WINDOW:
            return f"learnt nothing new from the last {WINDOW} tool calls"
        self.warned = self.warned and self.unproductive > 0
        return None


async def detect_loops(step: Step, proceed: Proceed) -> Answer:
    """Warn the model before its next call if it is in a loop, or stop the agent if it was already warned."""
    if step.is_side_call or not step.scope.agent.detect_loops:
        return await proceed(step)
    detector = step.scope.state(LoopDetector)
    if not isinstance(step.request, ToolRequest) and (finding := detector.check()):
        if detector.warned:
            raise BoundError(f"It was in a loop: after a warning, it again {finding}.")
        detector.warned = True
        warning = Inserted(role="user", content=f"You have {finding}. Try another way, or give your final answer.")
        step.scope.messages.append(warning)
        step = step.changed(messages=[*step.request.messages, warning])
    answer = await proceed(step)
    if isinstance(answer, ToolResult):
        detector.unchecked[step.path] = step, answer
    return answer
