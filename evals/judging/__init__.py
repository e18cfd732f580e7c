"""A model as a judge, and how far people agree with it."""

from .asking import PairVerdict
from .pairs import judge_runs
from .verdicts import judge, judge_pair

__all__ = ["PairVerdict", "judge", "judge_pair", "judge_runs"]
