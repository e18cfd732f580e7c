"""Running git's commands."""

import os
import subprocess
from pathlib import Path

from ...core.errors import CheckreinError

# Git sets these for a hook. They would point every command at the user's repository, whatever its folder.
_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")


class GitError(CheckreinError):
    """A git command failed, or git is not installed."""


def environment_without_repository() -> dict[str, str]:
    """Return this process's environment, without the variables that tie git to one repository."""
    return {name: value for name, value in os.environ.items() if name not in _LOCATIONS}


def git(folder: Path, *arguments: str) -> str:
    """Run git in `folder`, and return what it prints, without the last line break."""
    return os.fsdecode(git_bytes(folder, *arguments)).removesuffix("\n")


def git_bytes(folder: Path, *arguments: str) -> bytes:
    """Run git in `folder`, and return what it prints.

    Optional locks are off, because `git status` would otherwise rewrite the index.

    Raises:
        GitError: If the command fails.
    """
    variables = environment_without_repository() | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        raise GitError(f"git cannot be run in {folder}: {error.strerror}. Check that git is installed.") from error
    if done.returncode:
        raise GitError(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip() or arguments[0]}")
    return done.stdout


def git_records(folder: Path, command: str, *arguments: str) -> list[str]:
    """Run a git command with `-z`, and return its NUL-separated records. This is safe for any character in a path."""
    return [record for record in git(folder, command, "-z", *arguments).split("\0") if record]
