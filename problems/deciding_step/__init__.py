"""Finding the step that decided a failure, by forking its trace.

Start with `search.py`, which runs forks until it has a verdict or reaches a limit.

- `bisection.py` chooses the step of each fork, and draws the conclusion. It works on plain numbers.
- `forks.py` runs and scores one fork, and `origin.py` finds the case and the settings of the recorded task.
- `records.py` has the result, `service.py` stores it, and `report.py` puts it into words.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
