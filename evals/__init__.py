"""Run an agent over a dataset, and find out whether a change made it better."""

from .comparison import Comparison, compare
from .dataset import Case
from .evaluation import evaluate
from .rescoring import score_run
from .run import Run, load_run
from .scorers import Scorer

__all__ = ["Case", "Comparison", "Run", "Scorer", "compare", "evaluate", "load_run", "score_run"]
