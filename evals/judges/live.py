"""Grading a sample of production tasks with a judge, within a daily budget."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from ...core.backend import use
from ...core.concurrency import call_nonblocking, run_sync
from ...core.errors import CheckreinError, UnavailableError
from ...core.jsontext import parse_or_keep
from ...core.terminal import progress
from ...harness.models import Model, ModelError
from ...tracing import flush, names
from ...tracing.cost.prices import price_lines
from ...tracing.cost.rates import PriceKey, price_key
from ...tracing.queries.records import Filter
from ...tracing.scores import Score
from ...tracing.sdk.observation import observe
from ...tracing.store import SpanWriter, Store
from ...tracing.store.service import find_trace
from ...tracing.traces.trace import Trace
from ..scorers.llm_judge import NO_DOCUMENTS, Judge, JudgedAnswer, JudgedRequest
from .judge_log import JudgeLog, LiveGrade

LOOK_BACK_NS = 86_400 * 10**9
CONCURRENCY = 4


@dataclass
class LivePass:
    """The counts from one call of `judge_live`."""

    sampled: int  # traces in the sample, including those graded earlier
    daily_usd: float
    graded: int = 0
    missing: int = 0
    waiting: int = 0  # grades that did not fit the budget or the time limit
    spent_today_usd: float = 0
    last_failure: str | None = None


def judge_live(
    rubrics: Sequence[str],
    *,
    sample: float,
    daily_usd: float | None,
    wanted: Filter,
    model: str | Model | None = None,
    background_seconds: float | None = None,
) -> LivePass:
    """Have a judge grade a sample of finished production tasks, by default from the last 24 hours.

    `sample` is the share of tasks to grade, from 0 to 1. Tasks that already have a grade are skipped.

    Several processes may run this at once. They all pick the same sample, because it depends only on trace ids, and
    each process reserves a task before grading it.

    With `background_seconds`, no progress is shown, and no grading starts after that many seconds.
    """
    if not rubrics or daily_usd is None:
        raise CheckreinError(
            "Live judging needs a rubric and a daily budget. Give --rubric and --daily-usd, or in checkrein.toml:\n"
            '[judge.live]\nrubrics = ["helpfulness"]\ndaily_usd = 2.0'
        )
    judges = {judge.rubric.name: judge for judge in (Judge(rubric, model) for rubric in rubrics)}
    for judge in judges.values():
        _check_price(judge.model)
    since_ns = time.time_ns() - LOOK_BACK_NS if wanted.since_ns is None else wanted.since_ns
    production = replace(wanted, since_ns=since_ns, where=wanted.where | {"purpose": [names.PRODUCTION]})
    trace_ids = use(Store).sample(production, sample)
    queue = deque(use(JudgeLog).unjudged(trace_ids, list(judges)))
    done = LivePass(len(trace_ids), daily_usd)
    deadline = time.monotonic() + (background_seconds or math.inf)
    try:
        with nullcontext(lambda: None) if background_seconds else progress("Judging", len(queue)) as advance:
            run_sync(_LiveGrader(judges, queue, done, deadline, advance).run())
    finally:
        flush()
    return replace(done, waiting=len(queue), spent_today_usd=use(JudgeLog).spent_today())


@dataclass
class _LiveGrader:
    judges: dict[str, Judge]
    queue: deque[tuple[str, str]]
    done: LivePass
    deadline: float
    advance: Callable[[], None]
    has_paid: bool = False
    outage: UnavailableError | None = None

    async def run(self) -> None:
        """Grade the queued tasks.

        The daily budget cannot be enforced until the cost of a grade is known. Tasks are therefore graded one at a time
        until the judge's model has been called once, and concurrently after that.
        """

        async def work() -> None:
            while await self._step():
                pass

        while not self.has_paid:
            if not await self._step():
                break
        else:
            await asyncio.gather(*(work() for _ in range(CONCURRENCY)))
        if self.outage:
            raise self.outage

    async def _step(self) -> bool:
        """Claim and grade the next item in the queue. Return False if grading should stop."""
        if self.outage or not self.queue or time.monotonic() > self.deadline:
            return False
        log, claim = use(JudgeLog), self.queue.popleft()
        if (claimed := await call_nonblocking(log.claim, *claim, self.done.daily_usd)) is None:
            self.queue.appendleft(claim)
            return False
        try:
            if claimed:
                await self._grade(*claim)
        except UnavailableError as outage:
            self.outage = outage
            log.release(*claim)
        except (asyncio.CancelledError, KeyboardInterrupt):
            log.release(*claim)
            raise
        self.advance()
        return True

    async def _grade(self, trace_id: str, score: str) -> None:
        judge, trace = self.judges[score], await call_nonblocking(find_trace, trace_id)
        grade = LiveGrade(trace_id, score, None)
        usd: float | None = 0.0
        if trace and trace.status != "completed":
            grade, reason = (
                replace(grade, value=judge.rubric.scale[0]),
                f"The task {trace.status}, so it gets the worst grade.",
            )
        elif trace is None or trace.input is None or names.CONTENT_REMOVED in trace.top.span.attributes:
            reason = "The trace has no text to judge."
        elif judge.lacks_documents(answer := JudgedAnswer.of(trace.output, trace)):
            reason = NO_DOCUMENTS
        else:
            labels = {"judged_trace": trace_id}
            with observe("judge", source=trace_id):
                value, reason, result = await judge.grade(
                    live_question(trace), answer, user=trace.top.facts.get("user"), metadata=labels
                )
            if isinstance(result.error, ModelError) and result.error.is_outage and result.cost_usd == 0:
                raise UnavailableError(f"The judge's model cannot be used now: {result.error}")
            grade, usd, self.has_paid = LiveGrade(trace_id, score, value, len(answer.text)), result.cost_usd, True
        await call_nonblocking(use(JudgeLog).record_grade, grade, usd)
        if grade.value is None:
            self.done.missing, self.done.last_failure = self.done.missing + 1, reason
        else:
            graded = Score(score, grade.value, trace_id, source="judge", comment=reason).within(judge.rubric.scale)
            await call_nonblocking(use(SpanWriter).add_scores, [graded])
            self.done.graded += 1


def live_question(trace: Trace) -> JudgedRequest:
    return JudgedRequest.of(trace.input, variables=parse_or_keep(trace.top.span.attributes.get(names.VARIABLES)))


def _check_price(model: Model) -> None:
    priced = PriceKey(model.name, model.name, model.provider, model.server)
    if not use(Store).prices().rates(price_key({"call": "model", **priced._asdict()})):
        raise CheckreinError(
            f"The daily budget cannot be enforced, because the judge's model {model.name} has no price. "
            f"Give it in checkrein.toml, as 0 if it is free:\n{price_lines(model.name)}"
        )
