from .records import DecidingStep, ForkRate
from .report import conclusion, rate_text
from .service import DecidingSteps

__all__ = ["DecidingStep", "DecidingSteps", "ForkRate", "conclusion", "rate_text"]
