"""What each user's tasks have used on each day, across processes and agents. Days are in UTC."""

import contextlib
import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from ...core.backend import use
from ...core.errors import UnavailableError
from ...core.service import Service, operation
from ...tracing.privacy.filters import workspace_filter
from ...tracing.privacy.rules import pseudonym
from ..budget import Budget, StepCharge
from ..requests import Answer, LimitError
from ..run_mode import current_mode
from ..step import Proceed, Step
from ..waiting import ask_backend


@dataclass(frozen=True)
class DailyUse:
    user: str
    steps: int
    tokens: int
    usd: float | None  # None once a call lacked a price or a rate
    budget: Budget


class DailySpending(Service):
    @operation("ingest")
    def admit(self, user: str, budget: Budget, is_step: bool = True) -> str | None:
        """Return the limit that forbids a call, or None. An allowed call counts as one step, if it is one."""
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
        """Count what a call has used. No caller can take anything back."""
        with self.catalog.write() as db:
            db.execute(
                "UPDATE spending SET tokens = tokens + max(?, 0), usd = usd + max(?, 0) WHERE day = ? AND owner = ?",
                (tokens, usd, _today(), pseudonym(user)),
            )

    @operation("read")
    def today(self, limit: int = 100) -> list[DailyUse]:
        """The users who have spent the most."""
        with self.catalog.read() as db:
            query = "SELECT * FROM spending WHERE day = ? ORDER BY usd DESC, tokens DESC LIMIT ?"
            rows = db.execute(query, (_today(), limit)).fetchall()
        return [DailyUse(user, steps, tokens, usd, Budget(*most)) for _, _, user, steps, tokens, usd, *most in rows]

    def _redacted(self, user: str) -> str:
        try:
            return str(workspace_filter(self.workspace).identity(user))
        except UnavailableError:  # the rules are faulty, and the budget must still hold
            return pseudonym(user)


def _today() -> str:
    return datetime.now(UTC).date().isoformat()


# JOINED: A user's budget for the day, which all processes share.


logger = logging.getLogger("checkrein")


async def daily_budget(step: Step, proceed: Proceed, *, is_step: bool = True, refuses: bool = True) -> Answer:
    scope, user = step.scope, step.scope.user or ""
    if scope.user_budget is None or not current_mode().is_production:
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
