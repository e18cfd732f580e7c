from .revisions import Revision
from .runner import IsolatedRunner, RevisionVersion, prompt_in

__all__ = ["IsolatedRunner", "Revision", "RevisionVersion", "prompt_in"]
