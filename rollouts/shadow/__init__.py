"""Shadow rollouts: the candidate repeats a sample of production's tasks, and no user sees its answers.

`checkrein.harness.shadow` runs the candidate, and records each production task together with its repeat, as a pair.
This package evaluates the pairs: `worker` scores them, `control` decides when the rollout ends, and `comparison`
reports on them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
