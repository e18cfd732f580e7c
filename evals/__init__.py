"""Run an agent over a dataset, and find out whether a change made it better."""

from .comparing.comparison import Comparison, compare
from .dataset import Case
from .evaluation import evaluate
from .judging import judge
from .rescoring import score_run
from .run import Run, load_run
from .scorers import Scorer

__all__ = ["Case", "Comparison", "Run", "Scorer", "compare", "evaluate", "judge", "load_run", "score_run"]
