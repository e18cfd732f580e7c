"""`Scorer`: a function that scores one trial.

The names of the function's parameters, such as `output` and `expected`, say which data it receives.
"""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, SupportsFloat

from ...core.display import shorten
from ...core.errors import CheckreinError
from .code_digest import code_digest

PASS_FAIL = (0.0, 1.0)
SCORER_ARGUMENTS = ("input", "output", "expected", "case", "trace", "deps", "trial")


@dataclass(frozen=True)
class ScoreValue:
    """One score's value for one trial, with the scorer's reason."""

    value: float | None  # None is missing
    reason: str | None = None


@dataclass(frozen=True)
class Scorer:
    """A scoring function with a name and, optionally, a range. A plain function works as a scorer too.

    The function may be sync or async. It takes any of `input`, `output`, `expected`, `case`, `trace`, `deps` and
    `trial` by name. It returns a number or a bool, a `(number, reason)` pair, None for no score, or a dict of these to
    give several scores. Higher is better.

    Args:
        name: The name of the score.
        function: The function that scores one trial.
        range: The lowest and highest score that the function can give. A failed trial gets the lowest, and a value
            outside the range counts as a failure of the scorer.
        needs_expected: If true, a case with no expected value gets no score.
        needs_column: A column of the dataset that the function reads from `case.metadata`. An evaluation is refused
            if no case has it.
        source: The source that is recorded with the score on the trace.
        setting: Any configuration that affects the scores. Only scores with the same setting are compared.
        version: A version of your own, to use instead of a digest of the function's code. Only scores with the same
            version are compared.
        ref: The `--scorer` value that named this scorer. It is set when a scorer is loaded by name.

    Raises:
        CheckreinError: If `range` is not ascending, or the function requires a parameter that is not listed above.
    """

    name: str
    function: Callable[..., Any]
    range: tuple[float, float] | None = None
    _: KW_ONLY
    needs_expected: bool = False
    needs_column: str | None = None
    source: str = "scorer"
    setting: str = ""
    version: str = ""
    ref: str = ""

    def __post_init__(self) -> None:
        if self.range and not self.range[0] < self.range[1]:
            raise CheckreinError(f"The scorer {self.name} has the range {self.range}. Give it as (lowest, highest).")
        if unknown := [name for name in self.needs if name not in SCORER_ARGUMENTS]:
            raise CheckreinError(
                f"The scorer {self.name} takes `{unknown[0]}`, which is not available to scorers. "
                f"Name its parameters from: {', '.join(SCORER_ARGUMENTS)}."
            )

    @functools.cached_property
    def needs(self) -> list[str]:
        """The names of the scoring function's parameters that have no default."""
        parameters = inspect.signature(self.function).parameters.values()
        return [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    @functools.cached_property
    def takes(self) -> list[str]:
        """The names in `SCORER_ARGUMENTS`, such as `output` and `trace`, that the scoring function accepts."""
        parameters = inspect.signature(self.function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        return [name for name in SCORER_ARGUMENTS if takes_all or name in parameters]

    @property
    def is_built_in(self) -> bool:
        """Whether the function is defined in this package, which includes judges."""
        return str(getattr(self.function, "__module__", "")).startswith("checkrein.evals.")

    @functools.cached_property
    def code(self) -> str:
        """A version string that changes when the scorer's own code, rubric or schema changes."""
        return self.version if self.version or self.is_built_in else code_digest(self.function)

    @functools.cached_property
    def score_names(self) -> set[str]:
        """The scorer's own name, and the names of the scores that it has returned in a dict so far."""
        return {self.name}

    def parse(self, returned: Any) -> dict[str, ScoreValue]:
        """Convert the function's return value to scores by name. Raise if it is not a valid score."""
        named = returned if isinstance(returned, Mapping) and returned else {self.name: returned}
        self.score_names.update(map(str, named))
        return {str(name): self._parse_value(value) for name, value in named.items()}

    def _parse_value(self, returned: Any) -> ScoreValue:
        value, reason = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
        if value is None:
            return ScoreValue(None, reason and str(reason))
        if not isinstance(value, SupportsFloat) or not math.isfinite(number := float(value)):
            raise TypeError(f"it returned {shorten(repr(value), 60)}, which is not a number, True or False")
        if self.range and not self.range[0] <= number <= self.range[1]:
            raise ValueError(f"it returned {number:g}, outside its range of {self.range[0]:g} to {self.range[1]:g}")
        return ScoreValue(number, reason and str(reason))
