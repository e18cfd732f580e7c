"""Resolving scorer references, such as `exact`, `numeric=5%`, `judge:accuracy` or `file.py:function`, to scorers."""

import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ...core.errors import CheckreinError
from ...core.targets import load_target
from .base import Scorer
from .built_in import BUILT_IN

ScorerRef = str | Scorer | Callable[..., Any]


def scorers_named(refs: ScorerRef | Iterable[ScorerRef]) -> list[Scorer]:
    """Return a `Scorer` for each reference in `refs`.

    Scorers that would share a name are renamed. One given as a string is named by the whole string, such as
    `numeric=5%`. One given as a function or an object gets its position in `refs` as a suffix, such as `check_2`.
    """
    listed = [refs] if isinstance(refs, str | Scorer) or callable(refs) else list(dict.fromkeys(refs))
    scorers = [dataclasses.replace(_scorer(ref), ref=ref) if isinstance(ref, str) else _scorer(ref) for ref in listed]
    uses = Counter(scorer.name for scorer in scorers)
    return [
        dataclasses.replace(scorer, name=ref if isinstance(ref, str) else f"{scorer.name}_{place}")
        if uses[scorer.name] > 1
        else scorer
        for place, (ref, scorer) in enumerate(zip(listed, scorers, strict=True), 1)
    ]


def _scorer(ref: ScorerRef) -> Scorer:
    found = _look_up(ref) if isinstance(ref, str) else ref
    if isinstance(found, Scorer):
        return found
    if not callable(found):
        raise CheckreinError(f"The scorer {ref} is a {type(found).__name__}. Give a function.")
    function = getattr(found, "func", found)  # unwrap a `functools.partial`
    return Scorer(getattr(function, "__name__", type(function).__name__).strip("<>"), found)


def _look_up(ref: str) -> Any:
    name, has_setting, setting = ref.partition("=")
    if factory := BUILT_IN.get(name):
        if has_setting and not inspect.signature(factory).parameters:
            raise CheckreinError(f"The scorer {name} takes no setting. Write it without `={setting}`.")
        return dataclasses.replace(factory(setting), setting=setting) if has_setting else factory()
    if name.startswith("judge:"):
        from .llm_judge import judge

        return judge(name.removeprefix("judge:"), model=setting or None)
    if ":" in ref and ref.partition(":")[0] not in BUILT_IN:
        return load_target(ref)
    raise CheckreinError(
        f"There is no scorer {ref!r}. The built-in scorers, with any setting after `=`, are: {', '.join(BUILT_IN)}. "
        "Name a judge as judge:helpfulness, and a function of your own as file.py:function."
    )
