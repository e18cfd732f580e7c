"""Rollouts: a candidate version meets live traffic, and a controller decides what becomes of it."""

from .plan import Metric, Plan
from .records import Check, Decision, GuardEvidence, Status
from .service import Rollouts

__all__ = ["Check", "Decision", "GuardEvidence", "Metric", "Plan", "Rollouts", "Status"]
