"""Canary rollouts: the candidate answers a growing share of users, and sequential tests compare the two arms.

Start with `control.step`. It loads the assigned tasks (`ledger`), groups them into units (`units`), turns their
outcomes into losses (`guards`), tests the losses (`evidence`), and decides (`control.CanaryRules`, `ramp`).
`start` reads the tasks before a canary, for a `forecast` of its length and for its users' `earlier_results`.

To add a guard, write a function in `guards.py` that returns a `CanaryGuard`, and list it in `build_guards`. If its
loss is not a share of tasks, also give it a scale in `rollouts.display.GuardScale.of`.
Add its name to the built-in ones in `rollouts/plan.py`, so that no `--metric` can take it.
"""

from .control import CanaryRules, step
from .guards import CALIBRATION_TASKS, BaselineProfile, build_guards
from .ledger import SettingsFinding
from .ramp import MAX_UNITS
from .units import Unit

__all__ = [
    "CALIBRATION_TASKS",
    "MAX_UNITS",
    "BaselineProfile",
    "CanaryRules",
    "SettingsFinding",
    "Unit",
    "build_guards",
    "step",
]
