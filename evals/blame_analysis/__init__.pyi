from .analysis import blame
from .commit_search import CommitSearch
from .findings import Blame
from .parts import Part, VersionDiff
from .search import BlameSearch, Suspect

__all__ = ["Blame", "BlameSearch", "CommitSearch", "Part", "Suspect", "VersionDiff", "blame"]
