"""The stored records of a run: its trials, and the information about the run itself.

These dataclasses are stored as JSON, so their field names are part of the stored format.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from ...core.display import shorten
from ...versions.prompt import Prompt

# "failed": the agent crashed or hit a limit, which counts as a result. "missing": the fault was not the agent's.
Outcome = Literal["completed", "failed", "missing"]
Ending = Literal["goal_met", "gave_up", "turn_limit"]  # of a conversation with a simulated user
CostNote = Literal["unpriced", "inexact", "estimated", "simulated"]
NOT_RUN = "It has not run."  # the error of a trial that is only planned; stored runs are matched against this text


@dataclass(frozen=True)
class Trial:
    """One attempt at one case.

    Attributes:
        case: The case's id.
        trial: The repeat's number, from 0.
        scores: The scores by name. None marks a missing score.
        outcome: "completed", "failed" if the agent raised an error or hit a limit, or "missing" if the trial has not
            run or failed for another reason, such as a provider's outage.
        input: The case's input, or the list of its turns' inputs.
        expected: The case's expected value.
        output: The target's answer. In a conversation, its last answer.
        error: Why the trial did not complete.
        case_hash: A hash of the case's content, or None if an imported file does not include the case.
        trace_id: The id of the trial's trace.
        latency_ms: How long the target took, in milliseconds.
        cost_usd: The cost in dollars, or None if unknown. For a trial with a trace, it is computed from the trace when
            the run is loaded.
        reasons: The scorers' explanations by score name, including why a score is missing.
        turns: The `input`, `expected` and `output` of each turn of a conversation.
        goal: The case's goal, if a simulated user played it.
        ending: Why the simulated user stopped: "goal_met", "gave_up" or "turn_limit".
        user_cost_usd: The simulated user's cost in dollars, which `cost_usd` excludes. None if unknown.
        assertions: The case's own checks.
        reused_from: The run that made this trial, if `reuse` copied it. A reused trial has no latency.
        reused_ns: When that run began, in nanoseconds since the epoch.
        warm_up: Whether this was the first trial of a revision's process. Comparisons leave out its latency.
        stalled_ms: How long the threads of a revision's process waited for a CPU during the trial, if that is known.
    """

    case: str
    trial: int
    scores: dict[str, float | None]
    outcome: Outcome = "completed"
    input: Any = None
    expected: Any = None
    output: Any = None
    error: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    case_hash: str | None = None
    trace_id: str | None = None
    latency_ms: float | None = None
    cost_usd: float | None = None
    cost_notes: list[CostNote] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    turns: list[dict[str, Any]] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)
    user: str | None = None
    goal: str | None = None
    ending: Ending | None = None
    user_trace_ids: list[str] = field(default_factory=list)  # one for each call of the simulated user
    user_cost_usd: float | None = None
    user_cost_notes: list[CostNote] = field(default_factory=list)
    assertions: list[dict[str, Any]] = field(default_factory=list)
    reused_from: str | None = None
    reused_ns: int | None = None
    warm_up: bool = False
    stalled_ms: float | None = None

    def score(self, name: str) -> float | None:
        """Return a score as a finite number, or None if it is missing."""
        value = self.scores.get(name)
        return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class RunSpec:
    """How a run was made: its prompt, model, target, scorers and setup. `blame` uses this to run more trials like it.

    Each function or agent is stored as a reference such as `module:name`, or as "" if it cannot be imported by name.
    """

    prompt: Prompt | None
    model: str | None  # overrides the prompt's model
    model_is_object: bool  # the model was a `Model` object, which its name alone cannot recreate
    target: str
    scorers: dict[str, str]  # by scorer name
    setup: str | None
    stand_ins: dict[str, str]  # by tool name
    changed_requests: bool = False  # whether `--model` or `--param` changed a request that the target had made
    user_model: str | None = None  # the simulated user's model, unless it was a `Model` object
    options: dict[str, Any] | None = None  # the "prompt", "model" and "params" that overrode the target's own


@dataclass(frozen=True)
class Scoring:
    """Which scorer code produced one of a run's scores, and when.

    The scorer's setting, such as the `5%` in `numeric=5%`, is stored separately in `RunInfo.scorer_settings`.
    """

    code: str  # a digest of the scorer's code, rubric or schema; empty if it has none of its own
    ref: str  # the `--scorer` value that recreates the scorer; empty if it was given as an object
    needs_deps: bool  # the scorer reads `deps`, so only a new run can produce this score again
    made_ns: int


@dataclass(frozen=True)
class RunCode:
    """The code that a run used.

    Attributes:
        commit: The git commit, or None outside a repository.
        changed: Whether the working tree had changes that were not committed.
        digest: A hash of the code's files, without the dataset and the prompt under test. None if it is unknown.
        packages: The version of each installed Python package, and of "python" itself.
        folder: The folder in which the target ran, relative to the top of the repository.
        revision: The `--rev` value, if one was given.
        python: The `--python` value, if one was given.
        prompt_file: The `--prompt` value, if it named a file that was read from the revision.
    """

    commit: str | None
    changed: bool
    digest: str | None
    packages: dict[str, str]
    folder: str = "."
    revision: str | None = None
    python: str | None = None
    prompt_file: str | None = None

    @property
    def label(self) -> str | None:
        """A name for the code, such as "3f2a1bc" or "3f2a1bc with changes". None outside a repository."""
        return self.commit and self.commit[:7] + (" with changes" if self.changed else "")

    @property
    def package_list(self) -> str:
        return ", ".join(f"{name} {version}" for name, version in self.packages.items())

    def package_changes(self, later: "RunCode") -> list[str]:
        """List the packages whose version differs between this code and `later`, as texts like "openai 1.2 to 1.3".

        A package that only one of the two has is left out.
        """
        versions = ((name, old, later.packages.get(name, old)) for name, old in self.packages.items())
        return [f"{name} {old} to {new}" for name, old, new in versions if old != new]

    def difference(self, later: "RunCode") -> str | None:
        """Say how the code `later` differs from this code. Return None if no difference is known."""
        if self.digest != later.digest and self.digest and later.digest:
            moved = self.label and later.label and self.label != later.label
            return f"the code has changed from {self.label} to {later.label}" if moved else "the code has changed"
        changes = self.package_changes(later)
        return f"packages have changed ({shorten(', '.join(changes), 200)})" if changes else None

    def is_same(self, other: "RunCode | None") -> bool:
        """Return whether both runs are known to have had the same files and the same versions of their packages."""
        return bool(other and self.digest and other.digest and not self.difference(other))


@dataclass(frozen=True)
class RunInfo:
    """Everything that is stored about a run, apart from its trials."""

    name: str
    scores: list[str]  # the first is the primary score
    created_ns: int
    version: str | None = None
    target: str | None = None
    dataset: str | None = None
    dataset_hash: str | None = None
    source: str | None = None  # the file that an imported run came from
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # a score's lowest and highest, if declared
    fingerprint: str | None = None  # a digest of everything that must match for the run to be resumed
    stopped_against: str | None = None  # the baseline's name, if `--stop-on-harm` stopped this run
    until_decided: bool = False  # whether its results could ever stop it early; a resume never clears this
    stopped_early: bool = False  # whether `--until-decided` skipped the cases that have not run
    reuse_key: str | None = None  # a digest of everything but the cases and scorers that must match for `--reuse`
    other_files: str | None = None  # a digest of the files outside `code` that the target may read; None if unknown
    recipe: RunSpec | None = None  # None for a run that another tool made
    simulated_user: str | None = None  # its model, parameters and limit of turns, if a case has a goal
    scorer_settings: dict[str, str] = field(default_factory=dict)  # by scorer; an imported score has no entry
    scoring: dict[str, Scoring] = field(default_factory=dict)  # by score; empty in a run of format 1
    settings_used: dict[str, list[str]] = field(default_factory=dict)  # the models and parameters seen in its calls
    code: RunCode | None = None  # None for a run of format 1, or one that another tool made
