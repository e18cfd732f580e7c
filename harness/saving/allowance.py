"""A user's budget for the day, which all processes share."""

import contextlib
import logging

from ...core.backend import use
from ...core.errors import UnavailableError
from ..interception import current_interception
from ..ledger import StepCharge
from ..steps import Answer, LimitError, Proceed, Step
from ..waiting import ask_backend
from .spending import DailySpending

logger = logging.getLogger("checkrein")


async def daily_budget(step: Step, proceed: Proceed, *, is_step: bool = True, refuses: bool = True) -> Answer:
    scope, user = step.scope, step.scope.user or ""
    if scope.user_budget is None or current_interception():
        return await proceed(step)
    try:
        limit = await ask_backend(use(DailySpending).admit, user, scope.user_budget, is_step)
    except UnavailableError as error:
        logger.warning("checkrein cannot hold the user's daily budget now: %s", error)
        return await proceed(step)
    if limit and refuses:
        raise LimitError(f"This user's tasks reached {limit} for today.")
    answer = await proceed(step)
    charge = StepCharge(step.notes.charge)
    with contextlib.suppress(UnavailableError):
        if (usd := charge.usd(scope.ledger.prices)) != 0 or charge.tokens:
            await ask_backend(use(DailySpending).add, user, charge.tokens, usd)
    return answer
