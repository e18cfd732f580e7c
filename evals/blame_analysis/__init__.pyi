from .analysis import blame
from .findings import Blame
from .parts import Part, VersionDiff
from .search import BlameSearch, Suspect

__all__ = ["Blame", "BlameSearch", "Part", "Suspect", "VersionDiff", "blame"]
