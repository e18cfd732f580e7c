"""Recording which code a run used, and checking out git revisions. Nothing here writes to the user's repository.

| module        | job                                                                  |
| ------------- | -------------------------------------------------------------------- |
| `code_record` | Describes the code in a folder, for a run to store.                  |
| `other_files` | Finds the files outside that description which the code may read.    |
| `repository`  | Finds a revision's commit, and what changed between two revisions.   |
| `checkout`    | Puts a revision's files in a temporary folder, in which it can run.  |
| `git`         | Runs git's commands.                                                 |
"""

from .checkout import Checkout, check_out
from .code_record import edited_prompts, record_code
from .git import GitError, environment_without_repository
from .other_files import OtherFiles
from .repository import WORKING_TREE, Repository

__all__ = [
    "WORKING_TREE",
    "Checkout",
    "GitError",
    "OtherFiles",
    "Repository",
    "check_out",
    "edited_prompts",
    "environment_without_repository",
    "record_code",
]
