from .revisions import Revision
from .runner import IsolatedRunner, RevisionVersion

__all__ = ["IsolatedRunner", "Revision", "RevisionVersion"]
