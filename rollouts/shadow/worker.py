"""The worker behind `checkrein rollout shadow`.

It runs the candidate on the inputs of stored production traces, and scores each pair of production and candidate
answers.
"""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from ...core.backend import use
from ...core.concurrency import call_nonblocking, run_sync
from ...core.errors import AccessError, CheckreinError, UnavailableError
from ...core.terminal import print_note, progress
from ...evals.datasets.dataset import Case
from ...evals.runs.trial import Trial
from ...evals.scorers.llm_judge import Judge, judge_pair
from ...evals.scorers.registry import ScorerRef, scorers_named
from ...evals.scorers.scoring import has_failed, score_trial
from ...harness.models import Model
from ...harness.replays.firewall import AllowedHosts
from ...harness.run_mode import running_as
from ...harness.shadow.pairs import PairSide, ShadowLog, ShadowPair
from ...harness.shadow.runner import allow_only_reads
from ...harness.shadow.stored import ShadowRefusedError, StoredShadowRunner
from ...tracing import flush, names
from ...tracing.queries.records import Filter
from ...tracing.sdk.observation import observe
from ...tracing.store import Store
from ...tracing.store.service import find_trace
from ...tracing.traces.trace import Trace
from ...versions import resolve
from ...versions.lookup import PromptRef
from ..records import RolloutStatus
from .control import find_ignored_setting

OWN_SCORES = "tracing.score"  # the entry in `graded_by` for the scores that the agent recorded itself
WINS = "wins by "  # plus the rubric's name: a score of 1 for the side that the judge prefers in both orders
BATCH = 20  # tasks that the candidate repeats between two checks of the rollout
GRADERS = 4  # pairs graded concurrently
PAUSE_SECONDS = 2
T = TypeVar("T")


class PairGrader:
    """Scores a shadow's pairs. A pair has two sides: a production task, and the candidate's repeat of that task.

    Each side is scored from its trace. With a `rubric`, a judge is also asked which side is better.
    """

    def __init__(
        self, scorers: Iterable[ScorerRef] = (), rubric: PromptRef | None = None, model: str | Model | None = None
    ) -> None:
        self._scorers, self._rubric, self._model = scorers_named(scorers), rubric, model
        for scorer in self._scorers:
            # A built-in scorer that was given an argument does not read the expected value.
            if scorer.needs_expected or ({"expected", "deps"} & set(scorer.needs) and not scorer.is_built_in):
                raise CheckreinError(
                    f"The scorer {scorer.name} needs an expected value or deps, and live tasks have neither. "
                    "Choose one that reads only `input`, `output`, `case` or `trace`."
                )
        self._wins = WINS + Judge(rubric, model).rubric.name if rubric else None
        self._names = [OWN_SCORES, *(scorer.name for scorer in self._scorers), *filter(None, [self._wins])]
        self.can_spend = bool(rubric) or any(scorer.source == "judge" for scorer in self._scorers)

    def needs_grading(self, pair: ShadowPair) -> bool:
        return pair.sides is not None and not set(self._names) <= set(pair.graded_by)

    def grade(self, pair: ShadowPair) -> ShadowPair | None:
        """Return the pair with its new scores, or None if one of its traces has not fully arrived yet."""
        assert pair.sides is not None
        traces = [find_trace(side.trace_id) for side in pair.sides]
        source = traces[0]
        absent = (not t or t.status == "incomplete" for s, t in zip(pair.sides, traces, strict=True) if s.trace_id)
        if source is None or any(absent):
            return None
        with observe("judge", source=source.trace_id) as judging:
            scored = [self._score_side(s, t, source, pair.graded_by) for s, t in zip(pair.sides, traces, strict=True)]
        (old, new), failed = (side for side, _ in scored), [name for _, names in scored for name in names]
        graded_by = [name for name in self._names if name not in (self._wins, *failed)]  # failed ones are retried
        spent = [pair.spent_usd, *(trace.priced_usd for trace in judging.traces())]
        if self._wins and self._wins not in pair.graded_by:
            gain, usd = self._preference(old, new, source, traces[1])
            old, new = (
                dataclasses.replace(side, scores=side.scores | {self._wins: gain and float(gain == sign)})
                for side, sign in ((old, -1), (new, 1))
            )
            spent.append(usd)
            graded_by += [self._wins] * (gain is not None)  # a missing verdict is retried
        ranges = {name: each.range for each in self._scorers if each.range for name in (each.name, *each.score_names)}
        ranges |= {score.name: score.range for trace in traces if trace for score in trace.all_scores if score.range}
        known = [usd for usd in spent if usd is not None]
        return dataclasses.replace(
            pair,
            baseline=old,
            candidate=new,
            spent_usd=sum(known) if known else None,
            ranges=pair.ranges | ranges,
            graded_by=list(dict.fromkeys([*pair.graded_by, *graded_by])),
        )

    def _score_side(
        self, side: PairSide, trace: Trace | None, source: Trace, done: list[str]
    ) -> tuple[PairSide, list[str]]:
        """Score one side of a pair, which is either production's task or the candidate's repeat of it.

        `trace` is this side's trace. `source` is production's trace, which supplies the input. The scorers named in
        `done` are skipped. Scores already recorded on `trace` are included, except those given to a whole conversation,
        which both sides would share.

        Returns:
            A copy of `side` with its scores, and the names of the scorers that failed.
        """
        own = {score.name: score.value for score in trace.all_scores if score.trace_id} if trace else {}
        case = Case(source.trace_id, source.input, user=source.top.facts.get("user"), metadata=source.metadata)
        trial = Trial(case.id, 0, {}, "completed", case.input, output=trace and trace.output)
        trial = trial if side.status == "completed" else dataclasses.replace(trial, outcome="failed")
        wanted = [scorer for scorer in self._scorers if scorer.name not in done]
        scored = run_sync(score_trial(trial, wanted, case, trace))
        failed = [scorer.name for scorer in wanted if has_failed(scorer, scored)]
        previous = {name: side.scores.get(name) for name in failed}
        return dataclasses.replace(side, scores=own | side.scores | scored.scores | previous), failed

    def _preference(
        self, old: PairSide, new: PairSide, source: Trace, shadow: Trace | None
    ) -> tuple[int | None, float | None]:
        """Decide whether production's answer (`old`) or the candidate's (`new`) is better, and return `(winner, cost)`.

        `winner` is 1 for the candidate, -1 for production, 0 for a tie, or None if the judge gave no verdict. `cost` is
        the judge's cost in dollars, or None if it is unknown or the judge was not called. A task that failed loses to
        one that completed, without a call to the judge.
        """
        if shadow is None or not old.status == new.status == "completed":
            return (new.status == "completed") - (old.status == "completed"), None
        assert self._rubric is not None
        labels = {"judged_trace": source.trace_id}
        verdict = judge_pair(
            source, shadow, input=source.input or "", rubric=self._rubric, model=self._model, metadata=labels
        )
        return verdict.gain, verdict.cost_usd


class RolloutControl(Protocol):
    """The operations of the `Rollouts` service that a worker calls."""

    def status(self, name: str) -> RolloutStatus: ...

    def check(self, name: str) -> RolloutStatus: ...


class ShadowWorker:
    """Grades a shadow rollout's pairs of production and candidate answers.

    If it has a `runner`, it also makes new pairs by running the candidate on the inputs of stored traces. Each task is
    claimed by only one process. Several workers can therefore share a rollout with each other, and with agents that run
    the candidate on their own tasks.
    """

    def __init__(
        self,
        rollouts: RolloutControl,
        name: str,
        runner: StoredShadowRunner | None,
        grader: PairGrader,
        since_ns: int | None = None,
        allow_hosts: Sequence[str] = (),
    ) -> None:
        self._rollouts, self._runner, self._grader = rollouts, runner, grader
        self._status = rollouts.status(name)
        self._rollout = rollout = self._status.rollout
        if rollout.mode != "shadow":
            raise CheckreinError(
                f"The latest rollout of {name} is a {rollout.mode}. Start a shadow with "
                f"`checkrein rollout start {rollout.name}@VERSION --shadow`."
            )
        where: dict[str, list[str | None]] = {"purpose": [names.PRODUCTION], "version": [rollout.baseline_ref]}
        since_ns = rollout.started_ns if since_ns is None else since_ns
        self._filter = Filter(since_ns, where=where | ({"env": [rollout.env]} if rollout.env else {}))
        self._hosts = AllowedHosts([*self._status.plan.allow_hosts, *allow_hosts])
        self._seen: set[str] = set()
        self._graded: set[str] = set()

    def run(self, follow: bool = False) -> RolloutStatus:
        """Process the traces that are stored now. With `follow`, keep processing new ones until the rollout ends."""
        with running_as("shadow", whole_process=True, playback=allow_only_reads):
            while True:
                try:
                    self._run_once()
                except ShadowRefusedError as error:
                    flush()
                    self._check()
                    raise CheckreinError(
                        f"{error} This ends the shadow. Start another with `checkrein rollout start`."
                    ) from error
                except UnavailableError as error:
                    if not follow:
                        raise
                    print_note(f"{error} Retrying.")
                if not follow and self._runner and not self._has_ended:
                    self._end_if_untested()
                if not follow or self._has_ended:
                    return self._status
                time.sleep(PAUSE_SECONDS)

    @property
    def _has_ended(self) -> bool:
        return self._status.rollout.state != "running"

    def _run_once(self) -> None:
        if self._runner and not self._has_ended:
            self._shadow_all(self._runner)
        self._check()  # to notice the rollout's end before the last pairs are graded
        with progress("Grading", len(waiting := self._ungraded())) as advance:
            _for_each(self._grade, waiting, GRADERS, advance)
        flush()  # the judge's own spans, so that a cost report agrees with what the rollout has spent
        if waiting:
            self._check()

    def _shadow_all(self, runner: StoredShadowRunner) -> None:
        rollout = self._rollout
        self._seen |= {pair.trace_id for pair in use(ShadowLog).pairs(rollout.id)}
        sampled = use(Store).sample(self._filter, rollout.sample)
        waiting = [trace_id for trace_id in sampled if trace_id not in self._seen][: self._status.plan.pairs]

        def shadow(trace_id: str) -> None:
            if source := find_trace(trace_id):
                runner.shadow(rollout, source, self._hosts)
            self._seen.add(trace_id)

        with progress("Shadowing", len(waiting)) as advance:
            for start in range(0, len(waiting), BATCH):
                _for_each(shadow, waiting[start : start + BATCH], runner.concurrency, advance)
                flush()
                _for_each(self._grade, self._ungraded(), GRADERS)
                self._check()
                if self._has_ended:
                    return

    def _end_if_untested(self) -> None:
        """End the rollout if the agent ignored the model or a parameter that the candidate changes.

        The periodic check of a rollout looks for this only once it has `TASKS_TO_INSPECT` pairs of production and
        candidate answers. This method is called when no more pairs are coming, so it decides from the pairs that exist.
        """
        rollout, pairs = self._rollout, use(ShadowLog).pairs(self._rollout.id)
        if reason := find_ignored_setting(pairs, resolve(rollout.candidate_ref), resolve(rollout.baseline_ref)):
            use(ShadowLog).save_pair(rollout.id, dataclasses.replace(pairs[-1], refusal=reason))
            self._check()

    def _ungraded(self) -> list[ShadowPair]:
        pairs = use(ShadowLog).pairs(self._rollout.id)
        return [pair for pair in pairs if self._grader.needs_grading(pair) and pair.trace_id not in self._graded]

    def _grade(self, pair: ShadowPair) -> None:
        log, limit = use(ShadowLog), self._status.plan.max_usd
        if self._grader.can_spend and limit and (log.totals(self._rollout.id).spent_usd or 0) >= limit:
            return
        if graded := self._grader.grade(pair):
            log.save_pair(self._rollout.id, graded)
            self._graded.add(pair.trace_id)

    def _check(self) -> None:
        """Call `Rollouts.check` on the rollout, and remember the new status.

        If this process's API key is not allowed to call `check`, only read the status. That is enough, because the
        server checks the rollout itself.
        """
        try:
            self._status = self._rollouts.check(self._rollout.id)
        except AccessError:
            self._status = self._rollouts.status(self._rollout.id)


def _for_each(
    work: Callable[[T], None], items: Sequence[T], concurrency: int, advance: Callable[[], None] = lambda: None
) -> None:
    """Call `work` on each item, with at most `concurrency` calls at a time."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await call_nonblocking(work, item)
            advance()

    async def workers() -> None:
        await asyncio.gather(*(worker() for _ in range(concurrency)))

    run_sync(workers())
