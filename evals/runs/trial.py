"""What a run is made of, as it is stored."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from ...versions.prompt import Prompt

# failed: the agent crashed or hit a limit, which is a result. missing: the fault was not the agent's.
Outcome = Literal["completed", "failed", "missing"]
CostNote = Literal["unpriced", "inexact", "estimated", "simulated"]
NOT_RUN = "It has not run."  # the error of a planned trial, which is missing until it has


@dataclass(frozen=True)
class Trial:
    """One attempt at one case."""

    case: str
    trial: int  # from 0
    scores: dict[str, float | None]  # None is missing
    outcome: Outcome = "completed"
    input: Any = None
    expected: Any = None
    output: Any = None
    error: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    case_hash: str | None = None  # of the case's content; None where the source does not say what the case was
    trace_id: str | None = None
    latency_ms: float | None = None
    cost_usd: float | None = None  # only where no trace can say: a run's cost is derived from its traces when asked
    cost_notes: list[CostNote] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # why a score is as it is, or is missing
    turns: list[dict[str, Any]] = field(default_factory=list)  # of a conversation: each input, expected and output
    variables: dict[str, Any] = field(default_factory=dict)
    user: str | None = None

    def score(self, name: str) -> float | None:
        """A score as a finite number, or None where it is missing."""
        value = self.scores.get(name)
        return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class RunSpec:
    """How to make more trials like a run's. Code is named as `module:attribute`, or "" where it has no such name."""

    prompt: Prompt | None
    model: str | None  # in place of the prompt's
    model_is_object: bool  # so its name is not enough to make it again
    target: str
    scorers: dict[str, str]  # by name
    setup: str | None
    stand_ins: dict[str, str]  # by tool


@dataclass(frozen=True)
class Scoring:
    """How a score was made, besides its scorer's setting."""

    code: str  # a digest of the scorer's code, rubric or schema; empty if it has none of its own
    ref: str  # what `--scorer` takes to make it again; empty if the scorer was given as an object
    needs_deps: bool  # so only a new run can make it again
    made_ns: int


@dataclass(frozen=True)
class RunInfo:
    name: str
    scores: list[str]  # the first is the primary one
    created_ns: int
    version: str | None = None
    target: str | None = None
    dataset: str | None = None
    dataset_hash: str | None = None
    source: str | None = None  # the file that an imported run came from
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # a score's lowest and highest, if declared
    fingerprint: str | None = None  # of all that must be the same for the run to be resumed
    stopped_against: str | None = None  # the baseline, if the run was stopped early for being clearly worse than it
    recipe: RunSpec | None = None  # of a run that was made here
    scorer_settings: dict[str, str] = field(default_factory=dict)  # by scorer; an imported score has no entry
    scoring: dict[str, Scoring] = field(default_factory=dict)  # likewise; a run of format 1 has none
    settings_used: dict[str, list[str]] = field(default_factory=dict)  # the models and parameters that its calls had
