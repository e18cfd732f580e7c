"""The stored progress of one improvement. The field names are part of the stored format."""

from dataclasses import dataclass, field
from typing import Literal

# None: the scorer gave no score. "failed": the agent failed, which counts as the worst score.
SearchScore = float | Literal["failed"] | None


@dataclass(frozen=True)
class PromptProposal:
    """One reply of the proposer: a usable template, or the reason why the reply was refused."""

    template: str | None
    refusal: str | None = None
    cost_usd: float = 0.0


@dataclass
class ImprovementRecord:
    """What one improvement has done so far. A case appears only as its key, which is a hash of its input."""

    id: str
    prompt: str  # the name of the prompt
    fingerprint: str  # a digest of everything that must match for a resume
    searched: list[str]  # the keys of the cases that the search may use
    held_out: list[str]  # the keys of the cases of the final comparison
    score: str | None = None  # the primary score's name, known once a trial has completed
    has_asked: bool = False  # whether the target has asked for the prompt
    has_model_calls: bool = False  # whether a trial has recorded one; if none has, the cost is unknown
    scores: dict[str, dict[str, SearchScore]] = field(default_factory=dict)  # by version, then by a hash of the case
    trial_usd: dict[str, list[float]] = field(default_factory=dict)  # each trial's cost with its scorers', by version
    proposals: list[PromptProposal] = field(default_factory=list)
    spent_usd: float = 0.0  # on the search, with the proposer
    has_unknown_cost: bool = False
    stopped: str | None = None  # why the search ended
    chosen: str | None = None  # the template in the final comparison; once it is set, the held-out cases are used
    has_verdict: bool = False
    earlier_tests: int = 0  # how many other improvements had used any of the held-out cases by then
