"""Rollouts: a candidate version meets live traffic, and a controller decides what becomes of it."""

from .plan import GuardedScore, RolloutPlan
from .records import Decision, GuardEvidence, RolloutCheck, RolloutStatus
from .service import Rollouts

__all__ = ["Decision", "GuardEvidence", "GuardedScore", "RolloutCheck", "RolloutPlan", "RolloutStatus", "Rollouts"]
