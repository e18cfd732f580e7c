from .records import Finding, Problem, ProblemQuery, ProblemReport, ProblemState, ScoreContrast, Trend
from .service import Problems, with_problem

__all__ = [
    "Finding",
    "Problem",
    "ProblemQuery",
    "ProblemReport",
    "ProblemState",
    "Problems",
    "ScoreContrast",
    "Trend",
    "with_problem",
]
