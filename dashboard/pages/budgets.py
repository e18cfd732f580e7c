"""Today's use of the daily budgets."""

from collections.abc import Callable
from typing import Any

from ...core.backend import use
from ...core.display import count, dollars, shorten
from ...core.workspace import current_workspace
from ...evals.judges.judge_log import JudgeLog
from ...harness.saving.spending import DailyUse, Spending
from .. import view
from ..filters import condition
from ..markup import Content, show, tag
from ..parts import badge, cost_badge, heading, link, meter, table

USERS_SHOWN = 10


def budgets() -> None:
    rows = [_user_row(used) for used in use(Spending).today(USERS_SHOWN)]
    if (limit := current_workspace().settings.judge.live.daily_usd) is not None:
        judge = link("The live judge", view.to_unfiltered("traces", where=condition("purpose", "judge"), since="24h"))
        rows.append([judge, _of(use(JudgeLog).spent_today(), limit, dollars), "-", "-"])
    if not rows:
        none = ["No user has drawn on one today. Set it with ", tag("code", "Agent(user_budget=Budget(usd=2))"), "."]
        return show(heading("Daily budgets", none))
    remark = "Today in UTC, whatever the filters. The users who spent the most come first."
    return show(heading("Daily budgets", remark), table(["Who", "Spend", "Tokens", "Steps"], rows))


def _user_row(used: DailyUse) -> list[Content]:
    budget, tasks = used.budget, view.to_unfiltered("traces", where=condition("user", used.user), since="24h")
    limit = budget.reached(used.steps, used.tokens, used.usd)
    return [
        [link(shorten(used.user, 40), tasks), limit and badge("used up", "bad", f"Tasks stop at {limit}.")],
        cost_badge("unpriced") if used.usd is None else _of(used.usd, budget.usd, dollars),
        _of(used.tokens, budget.tokens, count),
        _of(used.steps, budget.steps, count),
    ]


def _of(used: float, limit: float | None, text: Callable[[Any], str]) -> Content:
    if limit is None:
        return text(used)
    return [text(used), tag("span.muted", f" of {text(limit)}"), meter(used, limit, "bad" if used >= limit else "")]
