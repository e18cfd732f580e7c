"""The result of `blame`, and its report."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Self

from ...core.display import plural, shorten
from ..comparisons.comparison import Comparison
from ..reports.blocks import Fields, Grid, Paragraph, Report
from ..reports.figures import cost_text, p_text, score_text
from ..reports.reported import Reported
from ..runner.trial_runner import Attempt
from .commit_search import CommitSearch
from .parts import Part
from .search import BlameSearch, Suspect

TEXT_WIDTH = 600


@dataclass(frozen=True, repr=False)
class Blame(Reported):
    """The result of `blame`. Printing it shows the report.

    Attributes:
        culprits: The confirmed causes. Each is a `Suspect` with its `parts` and the `cases` that reverting them fixes.
        commit: The id of the commit that made the cases worse, or "." for changes that are not committed. None if the
            runs differ only in their prompt, or if no single commit was confirmed.
    """

    comparison: Comparison
    worse: list[str]  # the ids of the cases that scored lower in the candidate run
    search: BlameSearch
    trials: int
    missing: int  # how many of the trials have no score
    cost_usd: float | None
    cost_notes: list[str]
    stopped: str | None  # the reason, if the search ended early

    @classmethod
    def of(
        cls,
        comparison: Comparison,
        worse: list[str],
        search: BlameSearch,
        attempts: list[Attempt],
        stopped: str | None,
        **more: Any,
    ) -> Self:
        traces = [trace for attempt in attempts for trace in attempt.traces]
        sources = {span.cost_source for trace in traces for span in trace.spans}
        costs = [trace.priced_usd for trace in traces if trace.priced_usd is not None]
        notes: list[str] = [source for source in ("inexact", "simulated", "unpriced") if source in sources]
        score, cost = comparison.metrics[0].name, sum(costs) if costs else None
        missing = sum(each.trial.outcome != "failed" and each.trial.score(score) is None for each in attempts)
        return cls(comparison, worse, search, len(attempts), missing, cost, notes, stopped, **more)

    @property
    def commit(self) -> str | None:
        return None

    @property
    def culprits(self) -> list[Suspect]:
        """The confirmed causes of the loss: each `Suspect` whose edits were shown by new trials to lower the score."""
        return [suspect for suspect in self.search.suspects if suspect.confirmed]

    @property
    def summary(self) -> str:
        old, new = self.comparison.baseline.name, self.comparison.candidate.name
        if self.culprits:
            names = "; and ".join(_names(culprit.parts) for culprit in self.culprits)
            return f"Cases got worse in {new} because of {names}."
        if self.stopped:
            return f"The search stopped before it had an answer. {self.stopped}"
        if not self.worse:
            return f"Nothing is to blame: no case is worse in {new} than in {old}."
        if not self.search.reproduced:
            return (
                f"No cause was found: in new trials, the version of {old} did no better on the cases that got worse. "
                "The loss was chance, or its cause is outside the prompt, model and parameters."
            )
        more = " A larger --max-trials would also try reverting parts together." if self.search.ran_out else ""
        return f"No cause was confirmed in new trials. The loss may be chance, or too rare to detect.{more}"

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data.

        Returns:
            The object that `checkrein blame --json` prints.
        """
        search = self.search
        return {
            "baseline": self.comparison.baseline.name,
            "candidate": self.comparison.candidate.name,
            "score": self.comparison.metrics[0].name,
            "verdict": self.comparison.verdict,
            "summary": self.summary,
            "commit": self.commit,
            "culprits": [asdict(culprit) for culprit in self.culprits],
            "unconfirmed": [asdict(suspect) for suspect in search.suspects if not suspect.confirmed],
            "parts": [asdict(part) | {"mended": search.fixed.get(part)} for part in search.parts],
            "worse": self.worse,
            "retried": search.retried,
            "reproduced": search.reproduced,
            "searched": search.searched,
            "trials": self.trials,
            "missing": self.missing,
            "cost_usd": self.cost_usd,
            "cost_notes": self.cost_notes,
            "stopped": self.stopped,
        }

    def report(self) -> Report:
        report: Report = [Paragraph(self.summary, "bad" if self.culprits else "heading")]
        for culprit in self.culprits:
            report += [_part(part) for part in culprit.parts]
            report.append(Paragraph(self._evidence(culprit)))
        if self.search.fixed:
            headers = ["part", "change", "text", "cases fixed by reverting it"]
            report.append(Grid(headers, [self._row(part) for part in self.search.parts], headers[-1:]))
        return [*report, Paragraph("\n".join(self._notes()), "note")] if self.trials else report

    @property
    def _first_search(self) -> BlameSearch | CommitSearch:
        """The search that ran first, whose `retried` and `reproduced` say which of the worse cases scored lower again.

        Here that is the search among prompt edits. In `CommitBlame`, it is the search among commits.
        """
        return self.search

    def _row(self, part: Part) -> list[str]:
        fixed = f"{len(self.search.fixed[part])} of {len(self.search.searched)}"
        return [part.name, part.change, shorten(part.after or part.before or "", 60), fixed]

    def _evidence(self, suspect: Suspect) -> str:
        metric = self.comparison.metrics[0]
        before, after = (score_text(value, metric.pass_fail) for value in (suspect.candidate, suspect.reverted))
        return (
            f"Reverting {_names(suspect.parts)} changed {metric.name} from {before} to {after} in "
            f"{plural(suspect.pairs, 'new pair')} of trials on {plural(len(suspect.tried), 'case')} "
            f"(p {p_text(suspect.p_value)}). Cases fixed: {shorten(', '.join(sorted(suspect.cases)), 200) or 'none'}."
        )

    def _notes(self) -> list[str]:
        search, verdict = self._first_search, self.comparison.verdict
        notes = [f"Not confirmed: {self._evidence(each)}" for each in self.search.suspects if not each.confirmed]
        if search.reproduced or not self.stopped:
            notes.append(
                f"{plural(len(self.worse), 'case')} scored lower in the candidate. Of {len(search.retried)} that were "
                f"run again, {len(search.reproduced)} scored lower again. The search used {len(search.searched)}."
            )
        if self.culprits:
            explained = {case for culprit in self.culprits for case in culprit.cases}
            if rest := [case for case in search.searched if case not in explained]:
                notes.append(f"Cases with no cause found: {shorten(', '.join(rest), 200)}")
            if verdict != "worse":
                notes.append(f"Over all cases the verdict is {verdict}, so this change may help other cases.")
        missing = f", {self.missing:,} of them with no score" if self.missing else ""
        return [*notes, f"{plural(self.trials, 'trial')}{missing}. Cost: {cost_text(self.cost_usd, self.cost_notes)}."]


@dataclass(frozen=True, repr=False)
class CommitBlame(Blame):
    """The result of `blame` when the two runs used different git revisions.

    `history` is the search for the commit that made cases worse. `search` is the later search among the files and
    prompt edits of that commit.
    """

    history: CommitSearch
    remarks: list[str]  # why the commit's files were not searched, or what else may explain the loss

    @property
    def commit(self) -> str | None:
        commits = self.history.commits
        return commits[0] if len(commits) == 1 and self.history.is_confirmed else None

    @property
    def summary(self) -> str:
        history, new = self.history, self.comparison.candidate.name
        if history.suspect and history.is_confirmed:
            within = "; and ".join(_names(culprit.parts) for culprit in self.culprits)
            cause = history.suspect.parts[0]
            subject = f" ({shorten(cause.after, 100)})" if cause.after else ""
            return f"Cases got worse in {new} because of {cause.name}{subject}" + (f", in {within}." if within else ".")
        if self.stopped or not self.worse:
            return super().summary
        if not history.reproduced:
            return (
                f"No cause was found: in new trials, the code of {self.comparison.baseline.name} did no better on the "
                "cases that got worse. The loss was chance, or its cause is outside the repository."
            )
        return "No commit was confirmed in new trials. The loss may be chance, or too rare to detect."

    def to_dict(self) -> dict[str, Any]:
        history = self.history
        return super().to_dict() | {
            "commits": history.commits if history.is_confirmed else [],
            "commit_test": history.suspect and asdict(history.suspect),
            "retried": history.retried,
            "reproduced": history.reproduced,
            "searched": history.searched,
        }

    def report(self) -> Report:
        report = super().report()
        if (suspect := self.history.suspect) and suspect.confirmed:
            evidence = (
                [] if len(self.search.parts) == 1 else [Paragraph(self._evidence(suspect))]
            )  # else it is the part's
            return [Paragraph(self.summary, "bad"), *evidence, *report[1:]]
        return report

    @property
    def _first_search(self) -> CommitSearch:
        return self.history

    def _notes(self) -> list[str]:
        history, notes = self.history, list(self.remarks)
        if history.suspect and not history.is_confirmed:
            notes.append(f"Not confirmed: {self._evidence(history.suspect)}")
        elif history.suspect and self.stopped:
            notes.append(f"The search among its files stopped before it had an answer. {self.stopped}")
        elif history.suspect and self.search.parts and not self.culprits:
            notes.append("No file was confirmed. Reverting one alone may not run, or may not be enough.")
        if history.is_confirmed and len(history.commits) > 1:
            reason = "--max-trials ran out" if history.ran_out else "the target cannot run at the commits between"
            notes.append(f"The search could not tell these commits apart, because {reason}.")
        return [*notes, *super()._notes()]


def _names(parts: list[Part]) -> str:
    return " together with ".join(part.name for part in parts)


def _part(part: Part) -> Fields:
    sides = {"baseline": part.before, "candidate": part.after}
    shown = {side: shorten(text, TEXT_WIDTH) for side, text in sides.items() if text is not None}
    return Fields(f"{part.name}, {part.change}", fields=shown)
