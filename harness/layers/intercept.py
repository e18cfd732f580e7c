"""The layers that keep an evaluation, a replay or a shadow from touching the world."""

from ...core.errors import CheckreinError
from ...tracing.observing import LOADING
from ...tracing.recording import current_recording
from ..interception import current_interception
from ..steps import Answer, Proceed, Step
from ..tools.base import Tool


async def stand_in(step: Step, proceed: Proceed) -> Answer:
    interception, tool = current_interception(), step.tool
    if interception and tool and tool.name in interception.stand_ins:
        step = step.changed(tool=tool.replaced_by(interception.stand_ins[tool.name]))
    return await proceed(step)


async def play_recording(step: Step, proceed: Proceed) -> Answer:
    interception = current_interception()
    return await (interception.recording(step, proceed) if interception and interception.recording else proceed(step))


async def block_writes(step: Step, proceed: Proceed) -> Answer:
    if step.tool:
        refuse_write(step.tool)
    return await proceed(step)


def refuse_write(tool: Tool) -> None:
    """An evaluation may repeat an idempotent call. A fork or a shadow may only read."""
    interception, task = current_interception(), current_recording()
    if task and task.purpose == LOADING and tool.options.effect == "write":
        raise CheckreinError(
            f"A task that runs on import called the tool {tool.name}, which writes, and did not run. "
            'Move that call under `if __name__ == "__main__":`.'
        )
    harmless = ("read",) if interception and interception.recording else ("read", "idempotent")
    if interception and tool.options.effect not in harmless and tool.name not in interception.allowed:
        refusal = CheckreinError(
            f"The tool {tool.name} writes, and did not run. If it may, list it with --allow {tool.name}; "
            'if it changes nothing, declare it with @tool(effect="read").'
        )
        interception.refusals.append(refusal)
        raise refusal
