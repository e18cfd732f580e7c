"""The agent harness: a loop in which every model call and tool call is a traced step that can be resumed or replayed.

To follow a task, read `agent.py` (configuration), `run.py` (the task from start to end) and `loop.py` (ask the model,
run its tools, repeat). The loop acts only through a `Scope`, which sends each step through the middleware listed in
`pipeline.py`, and then to `execute.py`. `run_mode.py` says what may run in an evaluation, replay, fork or shadow.
"""

import lazy_loader

from ..core.distribution import IS_SDK_ONLY, FullPackageError

_IN_SDK = ("Context", "Prompt", "get_prompt", "tool")

# The names are in __init__.pyi, and each is loaded at its first use.
_load, _, _EXPORTED = lazy_loader.attach_stub(__name__, __file__)
__all__ = list(_IN_SDK if IS_SDK_ONLY else _EXPORTED)


def __getattr__(name: str) -> object:
    if name in _EXPORTED and name not in __all__:
        raise FullPackageError(f"{__name__}.{name}")
    return _load(name)


def __dir__() -> list[str]:
    return list(__all__)
