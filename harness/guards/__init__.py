"""Guards: checks on an agent's input, its tool results and its output.

`guard.py` has the public `Guard`, `judge.py` the check behind `Guard.judge`, and `enforcement.py` applies an agent's
guards during a task. To add a built-in guard, add a static method to `Guard`, as `Guard.personal_data` does. The guards
of a canary are a different thing, in `checkrein.rollouts.canary`.
"""

from .enforcement import GuardBlockedError
from .guard import Guard

__all__ = ["Guard", "GuardBlockedError"]
