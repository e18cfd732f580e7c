"""Which of two runs a judge prefers, and how sure that is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...core.display import dollars, plural, shorten
from ..comparing.pairing import Pairing
from ..figures import p_text
from ..report import Grid, Paragraph, Report, Tone
from ..reported import Reported
from .asking import NO_VERDICT, PairVerdict
from .log import JudgedPair

if TYPE_CHECKING:
    from ..statistics.decisions import Verdict

SHOWN_CASES = 5
TONES: dict[str | None, Tone] = {"better": "good", "worse": "bad"}


@dataclass(frozen=True)
class PositionBias:
    pairs: int
    consistent: int  # with the same verdict in both orders
    first_both_times: int
    second_both_times: int
    p_value: float
    biased: bool

    def paragraph(self) -> Paragraph:
        side = "first" if self.first_both_times > self.second_both_times else "second"
        finding = (
            f"Position bias: the judge favours the answer shown {side}" if self.biased else "No position bias found"
        )
        return Paragraph(
            f"{finding} (p {p_text(self.p_value)}). Of {plural(self.pairs, 'pair')}, it gave {self.consistent:,} the "
            f"same verdict in both orders, picked the first both times in {self.first_both_times:,}, and the second "
            f"in {self.second_both_times:,}. A pair that the order decides is a tie."
        )


def position_bias(verdicts: Iterable[PairVerdict]) -> PositionBias:
    from ..statistics.estimate import ALPHA
    from ..statistics.judges import position_p_value

    orders = Counter(verdict.orders for verdict in verdicts if verdict.winner)
    first, second = orders["baseline", "candidate"], orders["candidate", "baseline"]
    consistent = sum(count for (one, other), count in orders.items() if one == other)
    p_value = position_p_value(first, second)
    return PositionBias(orders.total(), consistent, first, second, p_value, p_value < ALPHA)


@dataclass(frozen=True, repr=False)
class Preference(Reported):
    baseline: str
    candidate: str
    rubric: str
    wins: int  # of the candidate
    losses: int
    ties: int
    missing: int  # cases with no verdict, or with no result in one of the runs
    changed: int  # cases whose content differs between the runs
    difference: float | None  # the share of cases won, less the share lost
    low: float | None
    high: float | None
    p_value: float | None
    verdict: Verdict
    fragile: bool  # the missing cases could change the verdict
    position_bias: PositionBias
    longer_won: int
    shorter_won: int
    cost_usd: float | None  # of the verdicts that were not stored already
    pairs: list[JudgedPair]

    def to_dict(self) -> dict[str, Any]:
        pairs = [
            {"case": p.case, "winner": p.verdict.winner, "orders": p.verdict.orders, "reasons": p.verdict.reasons}
            for p in self.pairs
        ]
        return vars(self) | {"pairs": pairs}

    def report(self) -> Report:
        report: Report = [self._headline()]
        if self.missing:
            failures = (r for pair in self.pairs for r in pair.verdict.reasons if r.startswith(NO_VERDICT))
            fragile = " They could change the verdict." if self.fragile else ""
            text = f"Missing, and left out: {plural(self.missing, 'case')}.{fragile} {shorten(next(failures, ''), 300)}"
            report.append(Paragraph(text.strip()))
        if self.changed:
            report.append(Paragraph(f"Left out, as their content differs: {plural(self.changed, 'case')}."))
        if self.position_bias.pairs:
            report.append(self.position_bias.paragraph())
        if lost := [pair for pair in self.pairs if pair.verdict.winner == "baseline"][:SHOWN_CASES]:
            rows = [[pair.case, shorten(pair.verdict.reasons[0], 200)] for pair in lost]
            report.append(Grid(["lost case", f"reason (A is {self.baseline})"], rows))
        ending = (
            f"The longer answer won {plural(self.longer_won, 'time')}, and the shorter {self.shorter_won:,}. "
            "Only people's labels can tell whether that is bias: see `checkrein judge sample --pairs`. "
            f"This judging cost: {'unpriced' if self.cost_usd is None else dollars(self.cost_usd)}."
        )
        return [*report, Paragraph(ending, "note")]

    def _headline(self) -> Paragraph:
        if self.difference is None or self.low is None or self.high is None:
            return Paragraph("Inconclusive: no pair has a verdict.", "heading")
        finding = {"better": "is better than", "worse": "is worse than"}.get(self.verdict, "cannot be told from")
        return Paragraph(
            f"By {self.rubric}, {self.candidate} {finding} {self.baseline}: it won {self.wins:,}, lost "
            f"{self.losses:,} and tied {self.ties:,}. Wins less losses: {self.difference:+.1%} of cases "
            f"(95% interval {self.low:+.1%} to {self.high:+.1%}, p {p_text(self.p_value)}).",
            TONES.get(self.verdict, "heading"),
        )


def preference(
    pairing: Pairing, rubric: str, pairs: list[JudgedPair], lengths: dict[str, tuple[int, int]]
) -> Preference:
    from ..statistics.decisions import verdict
    from ..statistics.pass_fail import mcnemar

    def decided(won: int, lost: int, cases: int) -> Verdict:
        if not cases:
            return "inconclusive"
        estimate = mcnemar(won, lost, cases)
        return verdict(estimate.value, estimate.p_value, estimate)

    gains = Counter(pair.verdict.gain for pair in pairs)
    wins, losses, ties, total = gains[1], gains[-1], gains[0], len(pairing.pairs)
    cases = wins + losses + ties
    missing, found = total - cases, mcnemar(wins, losses, cases) if cases else None
    result = decided(wins, losses, cases)
    by_judge = [pair for pair in pairs if pair.verdict.asked]
    leads = [(pair.verdict.gain or 0) * (lengths[pair.case][1] - lengths[pair.case][0]) for pair in by_judge]
    costs = [pair.verdict.cost_usd for pair in pairs]
    return Preference(
        baseline=pairing.baseline.name,
        candidate=pairing.candidate.name,
        rubric=rubric,
        wins=wins,
        losses=losses,
        ties=ties,
        missing=missing,
        changed=len(pairing.changed),
        difference=found.value if found else None,
        low=found.low if found else None,
        high=found.high if found else None,
        p_value=found.p_value if found else None,
        verdict=result,
        fragile={decided(wins + missing, losses, total), decided(wins, losses + missing, total)} != {result},
        position_bias=position_bias(pair.verdict for pair in by_judge),
        longer_won=sum(lead > 0 for lead in leads),
        shorter_won=sum(lead < 0 for lead in leads),
        cost_usd=None if None in costs else sum(cost or 0.0 for cost in costs),
        pairs=pairs,
    )
