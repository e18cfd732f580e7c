"""The search for a better template, using the gepa package.

gepa picks the template to rewrite and the cases to try. This module runs the trials and calls the proposer.

gepa's choices depend only on its random seed and on the scores and proposals that it is given. checkrein stores those
scores and proposals. To resume a search, it starts gepa from the beginning and feeds it the stored values, so gepa
makes the same choices again. gepa writes no file, and nothing is pickled.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from ...core.backend import use
from ...core.concurrency import run_on_persistent_loop, run_sync
from ...core.display import dollars, plural
from ...core.errors import CheckreinError
from ...core.terminal import print_note, progress
from ...evals.datasets.dataset import Case, digest
from ...evals.runner.scheduler import JobLimits, JobUsage, run_jobs
from ...evals.runner.target import VersionSpec
from ...evals.runner.trial_runner import Attempt, TrialJob, TrialRunner
from ...evals.scorers.scoring import score_names
from ...tracing.cost.prices import price_lines
from ...tracing.traces.trace import Trace
from ...versions import Prompt
from .proposer import Proposer, proposal_request
from .records import ImprovementRecord, PromptProposal
from .service import ImprovementLog
from .templates import with_template

BATCH_SIZE = 5  # the number of training cases that gepa tries before it asks for a proposal
RESERVE_FACTOR = 1.25  # the search sets aside this multiple of the estimated cost of the final comparison
IDLE_PASSES = 3  # the search ends after this many passes over the training cases with no failure to read
RESUME_HINT = "To continue, give the same command with --resume."
_TEXT = "template"  # gepa optimizes a dict of named texts; this is the only key


class _SearchEnded(BaseException):
    """Raised to end gepa's loop.

    It derives from `BaseException`, because gepa would catch an `Exception` and call the proposer again.
    """

    def __init__(self, reason: str = "", error: Exception | None = None) -> None:
        self.reason, self.error = reason, error


def load_gepa() -> Callable[..., Any]:
    """Return gepa's `optimize`, or raise `CheckreinError` if the extra is not installed."""
    try:
        from gepa.api import optimize
    except ImportError as error:
        raise CheckreinError(
            "`checkrein improve` needs the gepa package. Install it with: pip install 'checkrein[improve]'"
        ) from error
    found: Callable[..., Any] = optimize
    return found


class PromptSearch:
    """One search for a better template. This object is also the adapter whose methods gepa calls.

    The search is never given the held-out cases. It is told only `final_trials`, the number of trials that each version
    will have in the final comparison, so that it can set money aside for that comparison.

    `limits.max_cost` is the spending cap for the whole improvement. What was spent before a resume (`record.spent_usd`)
    counts toward it.
    """

    def __init__(
        self,
        record: ImprovementRecord,
        original: Prompt,
        runner: TrialRunner,
        proposer: Proposer,
        limits: JobLimits,
        training: list[Case],
        validation: list[Case],
        max_proposals: int,
        final_trials: int,
    ) -> None:
        self._record, self._original, self._runner, self._proposer = record, original, runner, proposer
        self._training, self._validation, self._limits = training, validation, limits
        self._max_proposals, self._final_trials = max_proposals, final_trials  # `final_trials` is per version
        self._cap = limits.max_cost
        self._proposed = self._idle_rounds = 0
        self._last_error = ""
        self._lowest, self._highest = runner.scorers[0].range or (0.0, 1.0)
        self._attempts: dict[tuple[str, str], Attempt] = {}  # the training trials of this process, by version and case
        self._training_ids = {case.id for case in training}

    def run(self) -> str | None:
        """Search, and return the template that scored best on the validation cases.

        Return None if no proposal beat the original.
        """
        if self._cap and self._proposer.estimate_usd("") is None:
            raise CheckreinError(
                "The spending cap cannot be enforced, because the price of the proposer's model is not known. "
                f"Leave out --max-cost, or give its price in checkrein.toml:\n{price_lines(self._proposer.model.name)}"
            )
        try:
            self._start()
            load_gepa()(
                seed_candidate={_TEXT: self._original.template},
                trainset=self._training,
                valset=self._validation,
                adapter=self,
                reflection_lm=str,  # never called, but old releases require one
                reflection_minibatch_size=BATCH_SIZE,
                skip_perfect_score=False,
                max_metric_calls=sys.maxsize,
                logger=SimpleNamespace(log=lambda message: None),
            )
        except _SearchEnded as ended:
            if ended.error:
                raise ended.error from ended.error.__cause__
            self._record.stopped = ended.reason
        finally:
            use(ImprovementLog).save(self._record)
        gains = {each.template: self._gain(each.template) for each in self._record.proposals if each.template}
        best = max(gains, key=gains.__getitem__, default=None)
        return best if best and gains[best] > 0 else None

    def evaluate(self, batch: list[Case], candidate: Mapping[str, str], capture_traces: bool = False) -> Any:
        """Return a template's scores on the cases in `batch`, for gepa. Run only the trials that are not yet stored."""
        from gepa.core.adapter import EvaluationBatch

        with _ending_on_error():
            prompt = with_template(self._original, candidate[_TEXT])
            self._run_trials(prompt, [case for case in batch if not self._has_run(prompt, case)])
            known = [score for case in batch if (score := self._score(prompt, case)) is not None]
            self._lowest, self._highest = min([self._lowest, *known]), max([self._highest, *known])
            # gepa needs a number. The original's score on the case makes a missing score count as no change.
            options = ((self._score(prompt, case), self._score(self._original, case), self._lowest) for case in batch)
            scores = [next(score for score in each if score is not None) for each in options]
            return EvaluationBatch([None] * len(batch), scores, list(batch) if capture_traces else None)

    def make_reflective_dataset(self, candidate: Mapping[str, str], eval_batch: Any, components_to_update: Any) -> Any:
        """Return the cases that gepa has just evaluated. gepa passes this value on to `propose_new_texts`."""
        return {_TEXT: [{"case": case} for case in eval_batch.trajectories]}

    def propose_new_texts(
        self, candidate: Mapping[str, str], reflective_dataset: Any, components_to_update: Any
    ) -> dict[str, str]:
        """Return the next template for gepa to try.

        If no case failed, or if the proposer's reply was unusable, return `candidate` unchanged. That costs nothing:
        the candidate's scores are already stored, so no trial runs, and gepa discards it as no improvement.
        """
        with _ending_on_error():
            prompt = with_template(self._original, candidate[_TEXT])
            cases = {each["case"].id: each["case"] for each in reflective_dataset[_TEXT]}.values()
            scores = [(self._score(prompt, case), case) for case in cases]
            failed = [case for score, case in scores if score is not None and score < self._highest]
            self._idle_rounds = 0 if failed else self._idle_rounds + 1
            if self._idle_rounds >= IDLE_PASSES * math.ceil(len(self._training) / BATCH_SIZE):
                raise _SearchEnded("no training case was left that fails")
            if not failed:
                return dict(candidate)
            if self._proposed >= self._max_proposals:
                raise _SearchEnded("it reached --max-proposals")
            if self._proposed == len(self._record.proposals):
                self._propose(prompt, failed)
            self._proposed += 1
            return {_TEXT: self._record.proposals[self._proposed - 1].template or candidate[_TEXT]}

    def _start(self) -> None:
        """Run the original prompt on the validation cases, to check that a search can work.

        Raise `CheckreinError` if no trial gets a score, or if the target never loads the prompt.
        """
        record, original = self._record, self._original
        for cases in (self._validation[:BATCH_SIZE], self._validation):  # the first few show what a trial costs
            self._run_trials(original, [case for case in cases if not self._has_run(original, case)])
        # No trial was scored or even called a model, which a new prompt cannot fix.
        is_broken = record.score is None and not record.has_model_calls
        if is_broken or all(self._score(original, case) is None for case in self._validation):
            record.scores.clear()
            raise CheckreinError(f"No trial of {original.ref} completed with a score. {self._last_error}".strip())
        if not record.has_asked:
            record.scores.clear()
            raise CheckreinError(
                f"{self._runner.target.name} never used the prompt {original.name}, so a new version would change "
                f'nothing. Call get_prompt("{original.name}") each time the target runs, not once on import.'
            )

    def _propose(self, prompt: Prompt, failed: list[Case]) -> None:
        """Ask the proposer for a better version of `prompt`, and store its reply."""
        record = self._record
        self._run_trials(prompt, [case for case in failed if (prompt.version, case.id) not in self._attempts])
        attempts = [self._attempts[prompt.version, case.id] for case in failed]
        request = proposal_request(
            prompt.template, attempts, record.proposals[-1].refusal if record.proposals else None
        )
        most_usd = max([self._proposer.estimate_usd(request) or 0.0, *(each.cost_usd for each in record.proposals)])
        # The cap must cover the proposal's trials as well as the proposer's call.
        self._check_room(prompt, BATCH_SIZE + len(self._validation), most_usd)
        sources = [attempt.trial.trace_id for attempt in attempts if attempt.trial.trace_id]
        reply, failure, traces = self._proposer.ask(request, sources)
        cost = self._add_cost(traces)
        if reply is not None:
            template, refusal = self._proposer.read(reply, traces)
            record.proposals.append(PromptProposal(template, refusal, cost, sources))
            use(ImprovementLog).save(record)
            about = f"was refused. {refusal}" if refusal else f"is based on {plural(len(failed), 'failed trial')}."
            print_note(f"Proposal {len(record.proposals)} of at most {self._max_proposals} {about}")
        self._limits.count(JobUsage(traces, "missing" if reply is None else "completed", failure))
        if reply is None:
            raise CheckreinError(f"The proposer gave no reply: {failure} {RESUME_HINT}")

    def _run_trials(self, prompt: Prompt, cases: list[Case]) -> None:
        """Run one trial of each case, and store the scores."""
        if not (cases := list({case.id: case for case in cases}.values())):
            return
        self._check_room(prompt, len(cases))
        record, bound = self._record, self._runner.target.bind(VersionSpec(prompt), cases)
        done: list[Attempt] = []

        async def on_done(job: TrialJob, attempt: Attempt) -> None:
            done.append(attempt)
            self._store(prompt, job.case, attempt)
            advance()

        # `JobLimits` estimates the next trial from its own spending, so it gets only what is left of the cap.
        limits = self._limits
        limits.max_cost = self._cap and max(self._cap - record.spent_usd + limits.spent_usd, sys.float_info.min)
        try:
            with progress(f"Trials of {prompt.ref}", len(cases)) as advance:
                jobs = [TrialJob(bound, case) for case in cases]
                run_sync(run_jobs(self._runner.attempt, jobs, limits, on_done), run_on_persistent_loop)
        finally:
            use(ImprovementLog).save(record)
        if limits.stopped:
            raise CheckreinError(f"The search stopped. {limits.stopped} {RESUME_HINT}")

    def _store(self, prompt: Prompt, case: Case, attempt: Attempt) -> None:
        record, trial = self._record, attempt.trial
        cost = self._add_cost(attempt.traces)
        self._last_error = trial.error or next(iter(trial.reasons.values()), self._last_error)
        if case.id in self._training_ids:
            self._attempts[prompt.version, case.id] = attempt
        if trial.outcome == "missing":  # it is tried again when gepa next asks for it
            return
        record.has_asked |= attempt.asked
        record.has_model_calls |= bool(attempt.trace and attempt.trace.model_calls)
        record.trial_usd.setdefault(prompt.version, []).append(cost)
        if trial.outcome == "completed" and any(trial.score(name) is not None for name in trial.scores):
            record.score = record.score or score_names(self._runner.scorers, [trial])[0]
        scores = record.scores.setdefault(prompt.version, {})
        scores.setdefault(digest(case.id), "failed" if trial.outcome == "failed" else trial.score(record.score or ""))

    def _add_cost(self, traces: Sequence[Trace]) -> float:
        cost = sum(trace.priced_usd or 0.0 for trace in traces)
        self._record.spent_usd += cost
        self._record.has_unknown_cost |= any(c.cost_source == "unpriced" for t in traces for c in t.model_calls)
        return cost

    def _check_room(self, prompt: Prompt, trials: int, more_usd: float = 0.0) -> None:
        """End the search if its next step would leave too little of the spending cap for the final comparison.

        The next step is `trials` trials of `prompt`, plus `more_usd` dollars of other costs. If the money runs short
        before the first proposal, raise `CheckreinError` instead, since the cap is too low for any search.
        """
        record = self._record
        means = {version: fmean(costs) for version, costs in record.trial_usd.items()}
        if not self._cap or self._original.version not in means:
            return
        original = means[self._original.version]
        reserve = RESERVE_FACTOR * self._final_trials * (original + max(means.values()))
        needed = record.spent_usd + more_usd + trials * means.get(prompt.version, max(means.values())) + reserve
        if needed > self._cap and not record.proposals:
            each = (BATCH_SIZE + len(self._validation)) * original + more_usd
            raise CheckreinError(
                f"--max-cost {self._cap:g} leaves no room for a search. The final comparison needs about "
                f"{dollars(reserve)}, and each proposal about {dollars(each)}. "
                f"{dollars(record.spent_usd)} was spent. Raise --max-cost, and add --resume."
            )
        if needed > self._cap:
            raise _SearchEnded("the rest of --max-cost was kept for the final comparison")

    def _has_run(self, prompt: Prompt, case: Case) -> bool:
        return digest(case.id) in self._record.scores.get(prompt.version, {})

    def _score(self, prompt: Prompt, case: Case) -> float | None:
        score = self._record.scores.get(prompt.version, {}).get(digest(case.id))
        return self._lowest if score == "failed" else score

    def _gain(self, template: str) -> float:
        """Return the template's score minus the original's score, summed over the validation cases.

        Return 0 unless the template has run on more than half of those cases.
        """
        prompt = with_template(self._original, template)
        if sum(self._has_run(prompt, case) for case in self._validation) <= len(self._validation) / 2:
            return 0
        pairs = [(self._score(self._original, case), self._score(prompt, case)) for case in self._validation]
        return sum(new - old for old, new in pairs if old is not None and new is not None)


@contextmanager
def _ending_on_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _SearchEnded(error=error) from error
