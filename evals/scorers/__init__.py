"""Scorers, and the names that they go by."""

from .base import Scorer
from .registry import BUILT_IN, ScorerRef, scorers_named

__all__ = ["BUILT_IN", "Scorer", "ScorerRef", "scorers_named"]
