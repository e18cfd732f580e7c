"""The agent harness: a loop in which every model call and tool call is a traced step that can be resumed or replayed.

To follow a task, read `agent.py` (configuration), `run.py` (the task from start to end) and `loop.py` (ask the model,
run its tools, repeat). The loop acts only through a `Scope`, which sends each step through the middleware listed in
`pipeline.py`, and then to `execute.py`. `run_mode.py` says what may run in an evaluation, replay, fork or shadow.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
