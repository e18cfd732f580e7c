"""The code that a run uses, and git's revisions of it.

`code_record` describes the code in a folder, and `git` runs git's commands. Nothing here writes to the user's
repository.
"""

from .code_record import record_code

__all__ = ["record_code"]
