from .base import Scorer
from .built_in import BUILT_IN
from .llm_judge import Judge, JudgedAnswer, JudgedRequest, PairVerdict, judge, judge_pair
from .registry import ScorerRef, scorers_named
from .scoring import has_failed, score_trial

__all__ = [
    "BUILT_IN",
    "Judge",
    "JudgedAnswer",
    "JudgedRequest",
    "PairVerdict",
    "Scorer",
    "ScorerRef",
    "has_failed",
    "judge",
    "judge_pair",
    "score_trial",
    "scorers_named",
]
