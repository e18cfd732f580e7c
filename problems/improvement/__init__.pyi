from .result import Improvement
from .service import ImprovementLog
from .workflow import improve

__all__ = ["Improvement", "ImprovementLog", "improve"]
