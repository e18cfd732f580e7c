"""Each user's daily budget (`Agent(user_budget=...)`), counted across processes and agents. Days are in UTC."""

import contextlib
import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from ...core.backend import current_backend, use
from ...core.errors import UnavailableError
from ...core.service import Service, operation
from ...tracing.privacy.filters import workspace_filter
from ...tracing.privacy.rules import pseudonym
from ..budget import Budget, StepCharge
from ..requests import Answer, LimitError
from ..run_mode import current_mode
from ..step import Proceed, Step

logger = logging.getLogger("checkrein")


@dataclass(frozen=True)
class DailyUse:
    """What one user's tasks have used today."""

    user: str
    steps: int
    tokens: int
    usd: float | None  # None once a call lacked a price or a rate
    budget: Budget


class DailySpending(Service):
    """The table of each user's use by day."""

    @operation("ingest")
    def admit(self, user: str, budget: Budget, is_step: bool = True) -> str | None:
        """Return None if `user` may make another call today, or else a description of the limit reached.

        If the call is allowed and `is_step` is true, add one to the user's step count.
        """
        key, shown = (_today(), pseudonym(user)), self._redacted(user)
        with self.catalog.write() as db:
            steps, tokens, usd = db.execute(
                "INSERT INTO spending VALUES (?, ?, ?, 0, 0, 0, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "max_usd = excluded.max_usd, max_tokens = excluded.max_tokens, max_steps = excluded.max_steps "
                "RETURNING steps, tokens, usd",
                (*key, shown, budget.usd, budget.tokens, budget.steps),
            ).fetchall()[0]
            if not (limit := budget.reached(steps, tokens, usd)) and is_step:
                db.execute("UPDATE spending SET steps = steps + 1 WHERE day = ? AND owner = ?", key)
        return limit

    @operation("ingest")
    def add(self, user: str, tokens: int, usd: float | None) -> None:
        """Add a call's tokens and dollars to the user's total. Negative amounts are ignored."""
        with self.catalog.write() as db:
            db.execute(
                "UPDATE spending SET tokens = tokens + max(?, 0), usd = usd + max(?, 0) WHERE day = ? AND owner = ?",
                (tokens, usd, _today(), pseudonym(user)),
            )

    @operation("read")
    def today(self, limit: int = 100) -> list[DailyUse]:
        """Return the users who have spent the most today."""
        with self.catalog.read() as db:
            query = "SELECT * FROM spending WHERE day = ? ORDER BY usd DESC, tokens DESC LIMIT ?"
            rows = db.execute(query, (_today(), limit)).fetchall()
        return [DailyUse(user, steps, tokens, usd, Budget(*caps)) for _, _, user, steps, tokens, usd, *caps in rows]

    def _redacted(self, user: str) -> str:
        try:
            return str(workspace_filter(self.workspace).identity(user))
        except UnavailableError:  # the privacy rules are invalid, but the budget must still be enforced
            return pseudonym(user)


def _today() -> str:
    return datetime.now(UTC).date().isoformat()


async def daily_budget(step: Step, proceed: Proceed, *, is_step: bool = True, refuses: bool = True) -> Answer:
    """Stop the task if its user's daily budget is used up. Otherwise run the step, and charge it to that budget.

    If `is_step` is false, the call does not count toward the limit on steps. If `refuses` is false, the call runs and
    is charged even when the budget is used up.
    """
    scope, user = step.scope, step.scope.user or ""
    if scope.user_budget is None or not current_mode().is_production:
        return await proceed(step)
    try:
        limit = await current_backend().call(use(DailySpending).admit, user, scope.user_budget, is_step)
    except UnavailableError as error:
        logger.warning("checkrein cannot check the user's daily budget, and continues without it: %s", error)
        return await proceed(step)
    if limit and refuses:
        raise LimitError(f"This user's tasks reached {limit} for today.")
    answer = await proceed(step)
    charge = StepCharge(step.notes.charge)
    with contextlib.suppress(UnavailableError):
        if (usd := charge.usd(scope.ledger.prices)) != 0 or charge.tokens:
            await current_backend().call(use(DailySpending).add, user, charge.tokens, usd)
    return answer
