"""Run an agent over a dataset, and find out whether a change made it better."""

from .comparison import Comparison, compare
from .run import Run, load_run

__all__ = ["Comparison", "Run", "compare", "load_run"]
