"""The job that grades live traces. A server that judges nothing never loads the judge."""

import logging

from ..core.workspace import current_workspace
from ..tracing.queries.records import Filter

PASS_SECONDS = 50  # so that a change to the settings soon takes hold

logger = logging.getLogger("checkrein.server")


def keep_judging() -> None:
    live = current_workspace().settings.judge.live
    if live.rubrics:
        from ..evals.judges.live import judge_live

        wanted = Filter(where={key: [value or None] for key, value in live.where.items()})
        done = judge_live(
            live.rubrics, sample=live.sample, daily_usd=live.daily_usd, wanted=wanted, background_seconds=PASS_SECONDS
        )
        if done.missing:
            logger.warning("Some live grades are missing.", extra={"job": "judge", "missing": done.missing})
