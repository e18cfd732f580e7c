"""What differs between the runs of one evaluation."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.jsontext import to_text
from ...harness.models import Model
from ...harness.prompts import Prompt


@dataclass(frozen=True)
class VersionSpec:
    """A prompt, and a model and parameters that replace its own. What is left out stays as the target has it."""

    prompt: Prompt | None = None
    model: str | Model | None = None
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def model_name(self) -> str | None:
        return self.model.name if isinstance(self.model, Model) else self.model

    @property
    def parts(self) -> list[str]:
        named = [self.prompt.ref if self.prompt else "", self.model_name or ""]
        return [*filter(None, named), *(f"{key}={to_text(value)}" for key, value in self.params.items())]

    @property
    def label(self) -> str:
        return "+".join(self.parts)

    def applied_to(self, prompt: Prompt) -> Prompt:
        return dataclasses.replace(prompt, model=self.model_name or prompt.model, params=prompt.params | self.params)


def every_version(
    prompts: Sequence[Prompt | None], models: Sequence[str | Model | None], params: Sequence[dict[str, Any] | None]
) -> list[VersionSpec]:
    return [VersionSpec(p, m, dict(given or {})) for p, m, given in itertools.product(prompts, models, params)]


def distinct_labels(versions: Sequence[VersionSpec]) -> list[str]:
    """For each version, only what tells it from the others, fit for a run's or a file's name."""
    shared = set.intersection(*(set(version.parts) for version in versions))
    labels = ["+".join(part.rpartition("@")[2] for part in v.parts if part not in shared) for v in versions]
    return labels if all(labels) and len(set(labels)) == len(labels) else [str(n + 1) for n in range(len(versions))]
