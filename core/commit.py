"""Finds the git commit that a folder has checked out.

The commit is read from git's own files. That needs no subprocess, and works in a container that has the checkout but
not git.
"""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

COMMIT_PATTERN = "[0-9a-f]{40}|[0-9a-f]{64}"  # SHA-1 or SHA-256
_GIT_SECONDS = 5


def current_commit(folder: Path | None = None) -> str | None:
    """Return the full hash of the commit that is checked out in `folder`, by default the working folder.

    Return None if the folder is in no repository, the repository has no commit yet, or its files cannot be read.
    """
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        start = (folder or Path.cwd()).resolve()
        for place in (start, *start.parents):
            if (place / ".git").exists():
                commit = _read_head(place)
                return commit if re.fullmatch(COMMIT_PATTERN, commit) else None
    return None


def abbreviate_commit(release: str) -> str:
    """Shorten `release` to 7 characters if it is a git commit's full hash. Otherwise return it unchanged."""
    return release[:7] if re.fullmatch(COMMIT_PATTERN, release) else release


def _read_head(checkout: Path) -> str:
    own = checkout / ".git"
    if own.is_file():  # a linked worktree or a submodule
        own = checkout / _read(own).removeprefix("gitdir: ")
    head = _read(own / "HEAD")
    if not head.startswith("ref: "):
        return head
    ref = head.removeprefix("ref: ")
    shared = own / _read(own / "commondir") if (own / "commondir").exists() else own
    if (shared / "reftable").is_dir():  # a binary format, which only git reads
        command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
        done = subprocess.run(command, cwd=checkout, capture_output=True, text=True, timeout=_GIT_SECONDS)
        return done.stdout.strip()
    if (shared / ref).is_file():
        return _read(shared / ref)
    packed = (line.partition(" ") for line in _read(shared / "packed-refs").splitlines())
    return next((commit for commit, _, name in packed if name == ref), "")


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="surrogateescape").strip()
