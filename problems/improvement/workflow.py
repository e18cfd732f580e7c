"""`improve`: split the cases, search for a better prompt, and compare it with the original once."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ...core.backend import use
from ...core.errors import CheckreinError, NotFoundError
from ...core.terminal import print_note
from ...evals.comparisons.comparison import Comparison, compare
from ...evals.comparisons.results import MAX_MISSING
from ...evals.datasets.dataset import Dataset, digest, load_dataset
from ...evals.runner.evaluation import evaluate, scorers_for
from ...evals.runner.scheduler import JobLimits, check_positive
from ...evals.runner.simulated_user import check_goals
from ...evals.runner.target import TargetRef, VersionSpec
from ...evals.runner.trial_runner import Setup, TrialRunner
from ...evals.runs import NOT_RUN, Run, stored_runs
from ...evals.scorers.registry import ScorerRef
from ...evals.scorers.scoring import check_cases
from ...evals.tables import Source
from ...harness.models import Model
from ...tracing import flush, names
from ...tracing.queries.records import CostQuery, Filter
from ...tracing.store import Store
from ...versions import Prompt, resolve
from ...versions.lookup import PromptRef
from ...versions.registry import diff_prompts
from .drafts import check_is_free, front_matter_of, write_draft
from .proposer import Proposer
from .records import ImprovementRecord
from .result import Improvement
from .search import PromptSearch, load_gepa
from .service import ImprovementLog
from .split import earlier_tests, group_cases, split_keys, training_and_validation
from .templates import with_template


def improve(
    target: TargetRef,
    dataset: Source | Dataset,
    *,
    prompt: PromptRef,
    scorers: ScorerRef | Iterable[ScorerRef] = (),
    proposer: str | Model | None = None,
    proposer_params: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    held_out: float = 0.5,
    repeats: int = 1,
    max_proposals: int = 15,
    max_cost: float | None = None,
    resume: bool = False,
    retest: bool = False,
    user_model: str | Model | None = None,
    setup: Setup | str | None = None,
    allow: Iterable[str] = (),
    stand_ins: Mapping[str, Callable[..., Any] | str] | None = None,
    mapping: Mapping[str, str] | None = None,
    concurrency: int = 8,
    rpm: float | None = None,
    timeout: float | None = None,
) -> Improvement:
    """Search for a better wording of a prompt's template, and test the best one on cases that the search never saw.

    No version is registered, and no label is moved. The arguments from `user_model` on are those of `evaluate`.

    Args:
        target: The agent or function to run, as for `evaluate`.
        dataset: The cases: the path of a file, a list of dicts, or a DataFrame.
        prompt: The version to improve, such as `"support@production"`, or a prompt file.
        scorers: One scorer or several. The first decides the verdict. The proposer reads every scorer's reasons.
        proposer: The model that writes new templates. Defaults to `[judge] model`, and then to the prompt's model.
        proposer_params: Parameters for the proposer's calls, such as `max_tokens`.
        out: The file to write the best prompt to. It must not exist yet. Defaults to `NAME-draft-HASH.md` in the
            current folder.
        held_out: The share of the inputs to keep for the final comparison. An input that an earlier improvement of this
            prompt has already held out, or searched on, stays on that side.
        repeats: The number of trials per case in the final comparison.
        max_proposals: The most templates to ask the proposer for.
        max_cost: The spending cap in dollars for the whole improvement, including what it spent before a resume.
            An unusually expensive trial or proposal can exceed it.
        resume: Continue the latest improvement with the same target, prompt, dataset, scorers and repeats.
        retest: Reuse the held-out cases on which earlier improvements were tested. The verdict "better" then needs
            stronger evidence.

    Returns:
        An `Improvement`, whose `verdict` is "better" only if the draft won on the held-out cases.

    Raises:
        CheckreinError: If an argument is invalid, if gepa is not installed, or if too few unused cases are left to hold
            out. Also if `max_cost` is too low for a search, or if a model's provider fails. After a cost or provider
            error, call again with `resume=True` to continue.
    """
    load_gepa()
    for name, value in {"repeats": repeats, "max_proposals": max_proposals, "timeout": timeout}.items():
        check_positive(name, value)
    if not 0 < held_out < 1:
        raise CheckreinError(f"--held-out is {held_out:g}. Give a share between 0 and 1, such as 0.5.")
    if out and not resume:
        check_is_free(Path(out))
    limits, data, original = JobLimits(concurrency, rpm, max_cost), load_dataset(dataset, mapping), resolve(prompt)
    front_matter = front_matter_of(prompt)  # read it now, because the file may be edited during the search
    scorers = list(scorers) if isinstance(scorers, Iterable) and not isinstance(scorers, str) else [scorers]
    chosen = scorers_for(data, scorers)
    check_cases(chosen, data.cases)
    check_goals(data, user_model)
    shared: dict[str, Any] = {"setup": setup, "stand_ins": stand_ins, "timeout": timeout}
    shared["allow"] = [allow] if isinstance(allow, str) else list(allow)
    runner = TrialRunner(target, chosen, user_model=user_model, **shared)
    runner.target.bind(VersionSpec(original), data.cases)
    writer = Proposer(proposer, proposer_params or {}, original)

    groups, log = group_cases(data), use(ImprovementLog)
    scoring = [[scorer.name, scorer.setting, scorer.code] for scorer in chosen]
    fingerprint = digest([runner.target.spec, original.ref, original.content, data.hash, scoring, repeats])
    if resume:
        record = _record_to_resume(log.records(original.name), fingerprint)
    else:
        sides = split_keys(list(groups), held_out, log.records(original.name), retest)
        record = ImprovementRecord(uuid.uuid4().hex[:8], original.name, fingerprint, *sides)
    unseen = [groups[key][0] for key in record.held_out]  # a duplicate would count as more evidence than it is
    searched = sum(len(groups[key]) for key in record.searched)

    if record.chosen is None:
        _count_earlier_tests(record, retest)
        print_note(f"Searching on {searched:,} cases. {len(unseen):,} others are held out for the verdict.")
        training, validation = training_and_validation(groups, record.searched)
        search = PromptSearch(
            record, original, runner, writer, limits, training, validation, max_proposals, len(unseen) * repeats
        )
        try:
            best = search.run()
        finally:
            flush()
        _count_earlier_tests(record, retest)  # another improvement may have ended in the meantime
        record.chosen = best
        log.save(record)

    path = diff = comparison = None
    if record.chosen is not None:
        draft = with_template(original, record.chosen)
        cases = Dataset(unseen, data.name, digest(sorted((case.id, case.hash) for case in unseen)))
        shared |= {
            "scorers": scorers or [each.ref or each for each in chosen],
            "repeats": repeats,
            "concurrency": concurrency,
            "rpm": rpm,
        }
        shared["user_model"] = user_model if any(case.goal for case in unseen) else None
        comparison = _compare_once(record, partial(evaluate, target, cases, **shared), [original, draft], max_cost)
        path = Path(out or re.sub(r"[^\w.-]", "_", f"{draft.name}-{draft.version}.md"))
        write_draft(path, draft, front_matter, diff := diff_prompts(original, draft))
    final_usd, is_known = _comparison_cost(record)
    is_known = is_known and record.has_model_calls and not record.has_unknown_cost
    return Improvement(
        prompt=original.ref,
        draft=path,
        diff=diff,
        comparison=comparison,
        earlier_tests=record.earlier_tests if path else 0,
        searched=searched,
        held_out=[case.id for case in unseen],
        left_out=len(data) - searched - len(unseen),
        proposals=len(record.proposals),
        refusals=[each.refusal for each in record.proposals if each.refusal],
        trials=sum(map(len, record.trial_usd.values())),
        stopped=record.stopped,
        cost_usd=record.spent_usd + final_usd if is_known else None,
    )


def _record_to_resume(records: list[ImprovementRecord], fingerprint: str) -> ImprovementRecord:
    if found := next((record for record in records if record.fingerprint == fingerprint), None):
        if found.is_pruned:
            raise CheckreinError(
                "This improvement cannot be resumed. Its proposals were deleted when trials that they may quote were "
                "pruned. Leave out --resume."
            )
        return found
    raise CheckreinError(
        "There is no improvement to resume with this target, prompt, dataset, scorers and repeats. "
        "Give the same ones as before, or leave out --resume."
    )


def _count_earlier_tests(record: ImprovementRecord, retest: bool) -> None:
    record.earlier_tests = earlier_tests(record, use(ImprovementLog).records(record.prompt))
    if record.earlier_tests and not retest:
        raise CheckreinError(
            "Another improvement has tested a draft on these held-out cases, so they are not unseen. "
            "Add --resume --retest to use them with a stricter test, or start again with new cases."
        )


def _run_names(record: ImprovementRecord) -> list[str]:
    return [f"improve-{record.id}-{side}" for side in ("original", "draft")]


def _compare_once(
    record: ImprovementRecord, run: Callable[..., list[Run]], prompts: list[Prompt], max_cost: float | None
) -> Comparison | None:
    """Run the remaining trials of the final comparison, and return the comparison, or None if it is still unfinished.

    An unfinished comparison gives no verdict, and a finished one runs no more trials. So resuming can never produce a
    second, different verdict.
    """
    try:
        runs = stored_runs(_run_names(record))
    except NotFoundError as error:
        if record.has_verdict:
            raise CheckreinError(
                "This improvement has ended, and its runs were deleted. Leave out --resume."
            ) from error
        runs = []
    room = max_cost and max_cost - record.spent_usd - _comparison_cost(record)[0]
    if not _is_finished(runs) and (room is None or room > 0):
        print_note("Comparing the best proposal with the original, on the held-out cases.")
        runs = run(prompt=prompts, name=_run_names(record), max_cost=room, resume=True)
    if not _is_finished(runs):
        return None
    record.has_verdict = True
    use(ImprovementLog).save(record)
    return compare(runs[0], runs[1])


def _is_finished(runs: list[Run]) -> bool:
    trials = [trial for run in runs for trial in run.trials]
    missing = [trial for trial in trials if trial.outcome == "missing"]
    return bool(trials) and len(missing) <= MAX_MISSING * len(trials) and all(t.error != NOT_RUN for t in missing)


def _comparison_cost(record: ImprovementRecord) -> tuple[float, bool]:
    """Return `(usd, is_known)` for the final comparison.

    `usd` is its cost so far, including judges and simulated users. `is_known` is False if any call has no price.
    """
    if record.chosen is None:
        return 0.0, True
    among = Filter(where={"run": [*_run_names(record)], "purpose": ["eval", *names.SIDE_PURPOSES]})
    groups = use(Store).cost_groups(CostQuery(by=["run"], filter=among))
    return sum(group.cost_usd or 0 for group in groups), not any(group.unpriced_calls for group in groups)
