"""Answers finished steps from the task's journal, and notes the outcome of each new one."""

from ..ledger import StepCharge
from ..models import ModelError
from ..steps import Answer, Proceed, Step, parse_path


async def journal(step: Step, proceed: Proceed) -> Answer:
    run = step.run
    if run is None:
        return await proceed(step)
    step = step.instructed(run.instructions_for(step))
    if (answer := run.recall(step)) is not None:
        for inner in run.entries_inside(step):  # they are not asked again, and still count
            if not (inner.is_internal or inner.stop):
                step.scope.ledger.count(parse_path(inner.path))
            if inner.charge:
                step.scope.ledger.enter(StepCharge(inner.charge))
        return answer
    run.obey_signals()
    try:
        answer = await proceed(step)
    except ModelError as error:
        await run.note(step, error)
        raise
    await run.note(step, answer)
    return answer
