from .blame_analysis.analysis import blame
from .comparisons.comparison import Comparison, assert_gate, compare
from .comparisons.stopping import StoppingRule
from .datasets.dataset import Case
from .judges.pairwise import judge_runs
from .runner.evaluation import evaluate
from .runner.rescoring import score_run
from .runs.run import Run, load_run
from .scorers import Scorer
from .scorers.llm_judge import judge, judge_pair

__all__ = [
    "Case",
    "Comparison",
    "Run",
    "Scorer",
    "StoppingRule",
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
