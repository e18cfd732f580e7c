"""Notices a model that goes round in circles. It is warned once, and stopped if it goes on.

Calls are judged in the order that they were issued, just before the next model call, so timing changes nothing.
"""

from collections import deque
from dataclasses import dataclass, field

from ...core.messages import Inserted
from ..requests import Answer, BoundError, StepPath, ToolRequest, ToolResult
from ..step import Proceed, Step

WINDOW = 5
REPEATS = 3  # of one call within the window


@dataclass
class LoopDetector:
    unjudged: dict[StepPath, tuple[Step, ToolResult]] = field(default_factory=dict)
    recent: deque[tuple[str, ...]] = field(default_factory=lambda: deque(maxlen=WINDOW))
    seen: set[int] = field(default_factory=set)
    fruitless: int = 0  # calls in a row that failed, or told nothing new
    warned: bool = False

    def finding(self) -> str | None:
        found = [self._judge(*self.unjudged.pop(path)) for path in sorted(self.unjudged)]
        return next(filter(None, found), None)

    def _judge(self, step: Step, result: ToolResult) -> str | None:
        assert isinstance(step.request, ToolRequest)
        name, arguments = step.request.key
        # Asking again is no loop while the answer changes, but writing again is.
        self.recent.append((name, arguments) if step.writes else (name, arguments, result.content))
        outcome = hash((name, arguments, result.content))
        self.fruitless = self.fruitless + 1 if result.error_type or outcome in self.seen else 0
        self.seen.add(outcome)
        if self.recent.count(self.recent[-1]) >= REPEATS:
            return f"called {name} with the same arguments {REPEATS} times in the last {WINDOW} calls"
        if self.fruitless >= WINDOW:
            return f"learnt nothing new from the last {WINDOW} tool calls"
        self.warned = self.warned and self.fruitless > 0
        return None


async def detect_loops(step: Step, proceed: Proceed) -> Answer:
    if step.is_side_call or not step.scope.agent.detect_loops:
        return await proceed(step)
    watch = step.scope.state(LoopDetector)
    if not isinstance(step.request, ToolRequest) and (finding := watch.finding()):
        if watch.warned:
            raise BoundError(f"It was in a loop: after a warning, it again {finding}.")
        watch.warned = True
        warning = Inserted(role="user", content=f"You have {finding}. Try another way, or give your final answer.")
        step.scope.messages.append(warning)
        step = step.changed(messages=[*step.request.messages, warning])
    answer = await proceed(step)
    if isinstance(answer, ToolResult):
        watch.unjudged[step.path] = step, answer
    return answer
