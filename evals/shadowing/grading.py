"""Scores and a judge's verdict for a pair, from its two traces."""

import dataclasses
from collections.abc import Iterable

from ...core.errors import CheckreinError
from ...core.threads import run_sync
from ...harness.models import Model
from ...harness.prompts.choosing import PromptRef
from ...harness.shadowing.pairs import ShadowPair, Side
from ...tracing.observing import observe
from ...tracing.store.service import find_trace
from ...tracing.trace import Trace
from ..datasets.dataset import Case
from ..runs.trial import Trial
from ..scorers.llm_judge import Judge, judge_pair
from ..scorers.registry import ScorerRef, scorers_named
from ..scorers.scoring import has_failed, score_trial

OWN_SCORES = "tracing.score"  # stands in `graded_by` for the scores that the agent gave itself
WINS = "wins by "  # and the rubric: a score of 1 for the side that the judge prefers in both orders


class PairGrader:
    def __init__(
        self, scorers: Iterable[ScorerRef] = (), rubric: PromptRef | None = None, model: str | Model | None = None
    ) -> None:
        self._scorers, self._rubric, self._model = scorers_named(scorers), rubric, model
        for scorer in self._scorers:
            # With a setting, a built-in scorer reads no expected value.
            if scorer.needs_expected or ({"expected", "deps"} & set(scorer.needs) and not scorer.is_built_in):
                raise CheckreinError(
                    f"The scorer {scorer.name} needs an expected value or deps, and live tasks have neither. "
                    "Choose one that reads only `input`, `output`, `case` or `trace`."
                )
        self._wins = WINS + Judge(rubric, model).rubric.name if rubric else None
        self._names = [OWN_SCORES, *(scorer.name for scorer in self._scorers), *filter(None, [self._wins])]
        self.can_spend = bool(rubric) or any(scorer.source == "judge" for scorer in self._scorers)

    def wants(self, pair: ShadowPair) -> bool:
        return pair.sides is not None and not set(self._names) <= set(pair.graded_by)

    def grade(self, pair: ShadowPair) -> ShadowPair | None:
        """None while a trace is absent: it may be on its way."""
        assert pair.sides is not None
        traces = [find_trace(side.trace_id) for side in pair.sides]
        source = traces[0]
        absent = (not t or t.status == "incomplete" for s, t in zip(pair.sides, traces, strict=True) if s.trace_id)
        if source is None or any(absent):
            return None
        with observe("judge", source=source.trace_id) as judging:
            marked = [self._marked(s, t, source, pair.graded_by) for s, t in zip(pair.sides, traces, strict=True)]
        (old, new), failed = (side for side, _ in marked), [name for _, names in marked for name in names]
        graded_by = [name for name in self._names if name not in (self._wins, *failed)]  # a failure is tried again
        spent = [pair.spent_usd, *(trace.priced_usd for trace in judging.traces())]
        if self._wins and self._wins not in pair.graded_by:
            gain, usd = self._preference(old, new, source, traces[1])
            old, new = (
                dataclasses.replace(side, scores=side.scores | {self._wins: gain and float(gain == sign)})
                for side, sign in ((old, -1), (new, 1))
            )
            spent.append(usd)
            graded_by += [self._wins] * (gain is not None)  # a missing verdict is asked for again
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

    def _marked(self, side: Side, trace: Trace | None, source: Trace, done: list[str]) -> tuple[Side, list[str]]:
        """With the scorers that failed. A conversation's scores are left out, since both sides would get them."""
        own = {score.name: score.value for score in trace.all_scores if score.trace_id} if trace else {}
        case = Case(source.trace_id, source.input, user=source.top.facts.get("user"), metadata=source.metadata)
        trial = Trial(case.id, 0, {}, "completed", case.input, output=trace and trace.output)
        trial = trial if side.status == "completed" else dataclasses.replace(trial, outcome="failed")
        wanted = [scorer for scorer in self._scorers if scorer.name not in done]
        marked = run_sync(score_trial(trial, wanted, case, trace))
        failed = [scorer.name for scorer in wanted if has_failed(scorer, marked)]
        standing = {name: side.scores.get(name) for name in failed}
        return dataclasses.replace(side, scores=own | side.scores | marked.scores | standing), failed

    def _preference(self, old: Side, new: Side, source: Trace, shadow: Trace | None) -> tuple[int | None, float | None]:
        """An agent that fails loses to one that answers."""
        if shadow is None or not old.status == new.status == "completed":
            return (new.status == "completed") - (old.status == "completed"), None
        assert self._rubric is not None
        labels = {"judged_trace": source.trace_id}
        verdict = judge_pair(
            source, shadow, input=source.input or "", rubric=self._rubric, model=self._model, metadata=labels
        )
        return verdict.gain, verdict.cost_usd
