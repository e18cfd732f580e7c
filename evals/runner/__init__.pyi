from .evaluation import evaluate, scorers_for
from .rescoring import score_run
from .session import RunEstimate
from .target import VersionSpec

__all__ = ["RunEstimate", "VersionSpec", "evaluate", "score_run", "scorers_for"]
