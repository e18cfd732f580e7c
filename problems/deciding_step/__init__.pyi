from .bisection import Bisection
from .forks import ForkRunner
from .records import DecidingStep, ForkCount, ForkRate
from .report import caveats, conclusion, findings, rate_text
from .search import find_deciding_step
from .service import DecidingSteps

__all__ = [
    "Bisection",
    "DecidingStep",
    "DecidingSteps",
    "ForkCount",
    "ForkRate",
    "ForkRunner",
    "caveats",
    "conclusion",
    "find_deciding_step",
    "findings",
    "rate_text",
]
