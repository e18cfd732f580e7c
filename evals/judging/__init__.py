"""A model as a judge, and how far people agree with it."""

from .asking import PairVerdict
from .verdicts import judge, judge_pair

__all__ = ["PairVerdict", "judge", "judge_pair"]
