"""Noting how a run was made, so that `blame` can try its cases again."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from ...harness import Agent
from ...harness.models import Model
from ..scorers import ScorerRef
from ..trial import RunSpec
from .bench import TrialRunner
from .target import BoundTarget
from .versions import VersionSpec


def run_spec(
    bench: TrialRunner,
    version: VersionSpec,
    subject: BoundTarget,
    scorers: ScorerRef | Iterable[ScorerRef],
    setup: object,
    stand_ins: Mapping[str, object],
) -> RunSpec:
    target = bench.target.target
    agent = target if isinstance(target, Agent) else None
    model = version.model or (agent.model if agent else None)
    names = [scorer.name for scorer in bench.scorers]
    given = (
        list(dict.fromkeys(scorers)) if isinstance(scorers, Sequence) and not isinstance(scorers, str) else [scorers]
    )
    refs = [_place(ref) for ref in given] if scorers else names  # the default scorers are built in
    return RunSpec(
        prompt=subject.prompt or (agent.inline_prompt if agent else None),
        model=VersionSpec(model=model).model_name,
        model_is_object=isinstance(model, Model),
        target=bench.target.spec if ":" in bench.target.spec else (agent.target() or "") if agent else _place(target),
        scorers=dict(zip(names, refs, strict=True)) if len(refs) == len(names) else dict.fromkeys(names, ""),
        setup=_place(setup) if setup else None,
        stand_ins={tool: _place(function) for tool, function in stand_ins.items()},
    )


def _place(code: object) -> str:
    """Where another process can import it. A script is no such place: importing it would run it."""
    if isinstance(code, str):
        return code
    module, name = getattr(code, "__module__", ""), getattr(code, "__name__", "")
    return f"{module}:{name}" if module != "__main__" and getattr(sys.modules.get(module), name, None) is code else ""
