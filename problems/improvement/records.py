"""The stored progress of one `checkrein improve`. The field names are part of the stored format."""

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
    sources: list[str] = field(default_factory=list)  # the trace ids of the trials that the proposer read


@dataclass
class ImprovementRecord:
    """What one `checkrein improve` has done so far.

    Cases are stored only as hashes. A case's key is the hash of its input.
    """

    id: str
    prompt: str  # the name of the prompt
    fingerprint: str  # a digest of everything that must match for a resume
    searched: list[str]  # the keys of the cases that the search may use
    held_out: list[str]  # the keys of the cases of the final comparison
    score: str | None = None  # the primary score's name, known once a trial has completed
    has_asked: bool = False  # whether the target has loaded the prompt in any trial
    has_model_calls: bool = False  # whether any trial has recorded a model call; if not, the cost is unknown
    scores: dict[str, dict[str, SearchScore]] = field(default_factory=dict)  # by version, then by a hash of the case
    # By version, the cost of each trial, including its scorers.
    trial_usd: dict[str, list[float]] = field(default_factory=dict)
    proposals: list[PromptProposal] = field(default_factory=list)
    spent_usd: float = 0.0  # the cost of the search so far, including the proposer
    has_unknown_cost: bool = False
    stopped: str | None = None  # why the search ended
    chosen: str | None = None  # the template for the final comparison; once set, the held-out cases count as used
    has_verdict: bool = False
    is_pruned: bool = False  # whether `prune` has deleted the text of `proposals` and `chosen`
    earlier_tests: int = 0  # how many other improvements had used any of the held-out cases when the search ended
