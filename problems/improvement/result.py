"""`Improvement`: the outcome of a search and of its final comparison, and its report."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ...core.display import dollars, plural
from ...evals.comparisons.comparison import Comparison
from ...evals.reports.blocks import Paragraph, Report
from ...evals.reports.reported import Reported
from .search import RESUME_HINT

ALPHA = 0.05
ImprovementVerdict = Literal["better", "worse", "equivalent", "inconclusive", "no_candidate", "unfinished"]


@dataclass(frozen=True, repr=False)
class Improvement(Reported):
    """The result of `improve`. Printing it shows the report.

    Attributes:
        prompt: The version that the search began with.
        draft: The file with the best prompt. None if no proposal beat the original in the search.
        diff: The draft's differences from the original.
        comparison: The comparison on the held-out cases. None if there is no draft, or too many results are missing.
        earlier_tests: How many earlier improvements tested a draft on any of these held-out cases.
        searched: The number of cases that the search could use.
        held_out: The ids of the held-out cases.
        left_out: The number of cases that were not used, because they have the same input as a held-out case or because
            an earlier improvement's comparison used them.
        proposals: The number of replies from the proposer.
        refusals: Why each unusable reply was refused.
        trials: The number of trials in the search.
        stopped: Why the search ended.
        cost_usd: The cost in dollars of the search, the proposer, the scorers and the comparison. None if unknown.
    """

    prompt: str
    draft: Path | None
    diff: str | None
    comparison: Comparison | None
    earlier_tests: int
    searched: int
    held_out: list[str]
    left_out: int
    proposals: int
    refusals: list[str]
    trials: int
    stopped: str | None
    cost_usd: float | None

    @property
    def verdict(self) -> ImprovementVerdict:
        """The verdict on the draft, from its comparison with the original on the held-out cases.

        It is "no_candidate" if there is no draft, and "unfinished" if the comparison must be resumed. Otherwise it is
        "better", "worse", "equivalent" or "inconclusive".

        "better" is downgraded to "inconclusive" if the missing scores could overturn it. It is also downgraded if these
        held-out cases have been tested before, unless its p-value is below 0.05 / N, where N counts this test and the
        earlier ones.
        """
        if self.comparison is None:
            return "unfinished" if self.draft else "no_candidate"
        primary = self.comparison.metrics[0]
        is_clear = not self.earlier_tests or (primary.p_value or 0) < ALPHA / (self.earlier_tests + 1)
        return "inconclusive" if primary.verdict == "better" and (primary.fragile or not is_clear) else primary.verdict

    @property
    def summary(self) -> str:
        """The outcome, in a sentence or two."""
        cases = f"{plural(len(self.held_out), 'case')} that the search never saw"
        if self.verdict == "better":
            return f"Found a better prompt than {self.prompt}, on {cases}."
        if self.verdict == "unfinished":
            return f"There is no verdict yet, because the final comparison lacks results. {RESUME_HINT}"
        if self.draft:
            why = f"On {cases}, the verdict on the best proposal is: {self.verdict}."
        elif self.proposals:
            why = "No proposal beat it in the search, so the held-out cases were not used."
        else:
            why = "It failed no training case, so nothing was proposed."
        return f"Nothing better than {self.prompt} was found. {why}"

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data.

        Returns:
            The object that `checkrein improve --json` prints.
        """
        nested = {"draft": self.draft and str(self.draft), "comparison": self.comparison and self.comparison.to_dict()}
        return {"verdict": self.verdict, "summary": self.summary} | vars(self) | nested

    def report(self) -> Report:
        report: Report = [Paragraph(self.summary, "good" if self.verdict == "better" else "open")]
        if self.earlier_tests:
            tests = self.earlier_tests + 1
            strict = f"This is test {tests} on these held-out cases, so `better` needs p below {ALPHA / tests:.3g}."
            report.append(Paragraph(f"{strict} The comparison below does not allow for the earlier tests.", "open"))
        if self.diff:
            report.append(Paragraph(self.diff.rstrip("\n")))
        if self.comparison:
            report += self.comparison.report()
        return [*report, Paragraph("\n".join(self._closing_lines()))]

    def _closing_lines(self) -> list[str]:
        lines = [
            f"The search tried {plural(self.proposals, 'proposal')} in {plural(self.trials, 'trial')} on "
            f"{plural(self.searched, 'case')}. It ended because {self.stopped}."
        ]
        if self.refusals:
            lines.append(f"{plural(len(self.refusals), 'proposal')} could not be used. The last: {self.refusals[-1]}")
        if self.left_out:
            lines.append(f"Left out {plural(self.left_out, 'case')}, as duplicates or as already tested.")
        lines.append(f"Cost in all: {'unknown' if self.cost_usd is None else dollars(self.cost_usd)}")
        if self.verdict == "better":
            lines.append(f"Read the draft, and then register it: checkrein prompts add {shlex.quote(str(self.draft))}")
        elif self.draft:
            lines.append(f"The draft is {self.draft}. This result gives no reason to release it.")
        return lines
