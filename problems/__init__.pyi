from .model_reading import find_with_model
from .records import (
    Finding,
    ModelReading,
    Problem,
    ProblemQuery,
    ProblemReport,
    ProblemState,
    SampledProblem,
    ScoreContrast,
    Trend,
)
from .service import Problems, with_problem

__all__ = [
    "Finding",
    "ModelReading",
    "Problem",
    "ProblemQuery",
    "ProblemReport",
    "ProblemState",
    "Problems",
    "SampledProblem",
    "ScoreContrast",
    "Trend",
    "find_with_model",
    "with_problem",
]
