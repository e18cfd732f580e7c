from .blaming.blame import blame
from .comparing.comparison import Comparison, compare
from .comparing.gates import assert_gate
from .dataset import Case
from .evaluation import evaluate
from .judging import judge, judge_pair, judge_runs
from .rescoring import score_run
from .run import Run, load_run
from .scorers import Scorer

__all__ = [
    "Case",
    "Comparison",
    "Run",
    "Scorer",
    "assert_gate",
    "blame",
    "compare",
    "evaluate",
    "judge",
    "judge_pair",
    "judge_runs",
    "load_run",
    "score_run",
]
