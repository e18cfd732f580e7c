"""Rollouts: test a candidate version on live traffic, then promote it or roll it back.

Start with `service.Rollouts`. Its `check` evaluates a rollout once, using the `control.py` of the rollout's mode. A
server's timer calls it, or else the background process in `controller.py`.

- `plan`, `records`, `tables`: a rollout's settings, its evidence and decisions, and their rows in the catalog.
- `canary/`, `shadow/`, `watch/`: the three modes. To add a guard, see `canary/guards.py`.
- `display`, `report`: figures and reports for people.
- `alerts/`: notifications of decisions, and of production limits.

The agent's side, which assigns each task to an arm, is in `checkrein.versions`.
"""

from .plan import TASKS_TO_INSPECT, GuardedScore, RolloutPlan
from .records import Decision, GuardEvidence, RolloutCheck, RolloutStatus
from .service import Rollouts

__all__ = [
    "TASKS_TO_INSPECT",
    "Decision",
    "GuardEvidence",
    "GuardedScore",
    "RolloutCheck",
    "RolloutPlan",
    "RolloutStatus",
    "Rollouts",
]
