"""What a scorer is: a function that marks one trial, and asks by name for what it needs to see."""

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
EVIDENCE = ("input", "output", "expected", "case", "trace", "deps")


@dataclass(frozen=True)
class ScoreValue:
    value: float | None  # None is missing
    reason: str | None = None


@dataclass(frozen=True)
class Scorer:
    """A function, sync or async, that returns a number, a `(number, reason)` pair, None, or a dict of these.

    Higher is better. `range` is the lowest and highest score that it can give.
    """

    name: str
    function: Callable[..., Any]
    range: tuple[float, float] | None = None
    _: KW_ONLY
    needs_expected: bool = False  # a case with no expected value gets no score
    source: str = "scorer"  # as the score on the trace names it
    setting: str = ""  # what shapes its marks besides its name; only scores with the same are compared
    version: str = ""  # in place of the digest of its code: only scores with the same are compared
    ref: str = ""  # as `--scorer` named it

    def __post_init__(self) -> None:
        if self.range and not self.range[0] < self.range[1]:
            raise CheckreinError(f"The scorer {self.name} has the range {self.range}. Give it as (lowest, highest).")
        if unknown := [name for name in self.needs if name not in EVIDENCE]:
            raise CheckreinError(
                f"The scorer {self.name} takes `{unknown[0]}`, which is not available to scorers. "
                f"Name its parameters from: {', '.join(EVIDENCE)}."
            )

    @functools.cached_property
    def needs(self) -> list[str]:
        """The parameters that it cannot do without."""
        parameters = inspect.signature(self.function).parameters.values()
        return [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    @functools.cached_property
    def takes(self) -> list[str]:
        parameters = inspect.signature(self.function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        return [name for name in EVIDENCE if takes_all or name in parameters]

    @property
    def is_built_in(self) -> bool:
        return str(getattr(self.function, "__module__", "")).startswith("checkrein.evals.")

    @functools.cached_property
    def code(self) -> str:
        """A text that changes when the scorer's own code, rubric or schema does."""
        return self.version if self.version or self.is_built_in else code_digest(self.function)

    @functools.cached_property
    def score_names(self) -> set[str]:
        """Its own name, and those of the scores that it has so far returned in a dict."""
        return {self.name}

    def read(self, returned: Any) -> dict[str, ScoreValue]:
        """What the function returned, as marks by name. Anything that is not a score raises."""
        named = returned if isinstance(returned, Mapping) and returned else {self.name: returned}
        self.score_names.update(map(str, named))
        return {str(name): self._mark(value) for name, value in named.items()}

    def _mark(self, returned: Any) -> ScoreValue:
        value, reason = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
        if value is None:
            return ScoreValue(None, reason and str(reason))
        if not isinstance(value, SupportsFloat) or not math.isfinite(number := float(value)):
            raise TypeError(f"it returned {shorten(repr(value), 60)}, which is not a number, True or False")
        if self.range and not self.range[0] <= number <= self.range[1]:
            raise ValueError(f"it returned {number:g}, outside its range of {self.range[0]:g} to {self.range[1]:g}")
        return ScoreValue(number, reason and str(reason))
