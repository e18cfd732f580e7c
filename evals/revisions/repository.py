"""Reading the user's git repository: a revision's commit, and the commits and files between two revisions."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import CheckreinError
from .code_record import changed_files
from .git import GitError, git, git_bytes, git_records

WORKING_TREE = "."  # used in place of a commit's id, to mean the files as they are on disk
_DEEPEN = "This clone is shallow. Run `git fetch --unshallow`, or in GitHub Actions give the checkout `fetch-depth: 0`."


@dataclass(frozen=True)
class Repository:
    """The user's git repository.

    Attributes:
        root: The top of its working tree.
        folder: The folder in the working tree in which the target runs.
    """

    root: Path
    folder: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        """Return the repository that contains `folder`, or raise `CheckreinError`."""
        try:
            return cls(Path(git(folder, "rev-parse", "--show-toplevel")).resolve(), folder.resolve())
        except GitError as error:
            raise CheckreinError(f"Revisions need a git repository. Run this from inside yours. {error}") from error

    def commit_of(self, revision: str) -> str:
        """Return the id of the commit that `revision` names, such as a branch or a tag.

        If there is no local branch of that name, `origin/<revision>` is tried. `WORKING_TREE` is returned unchanged.
        """
        if revision == WORKING_TREE:
            return revision
        for name in () if revision.startswith("-") else (revision, f"origin/{revision}"):
            with suppress(GitError):
                return git(
                    self.root, "rev-parse", "--verify", git(self.root, "rev-parse", "--verify", name) + "^{commit}"
                )
        advice = _DEEPEN if self._is_shallow() else "Give a branch, a tag, a commit, or . for the working tree."
        raise CheckreinError(f"The repository {self.root} has no revision {revision!r}. {advice}")

    def parents(self, commit: str) -> list[str]:
        return git(self.root, "rev-parse", "HEAD" if commit == WORKING_TREE else f"{commit}^@").split()

    def subject(self, commit: str) -> str:
        return git(self.root, "log", "-1", "--no-show-signature", "--format=%s", commit, "--")

    def fork_point(self, one: str, other: str) -> str:
        """Return the latest commit that is in the history of both commits."""
        try:
            return git(self.root, "merge-base", one, other)
        except GitError as error:
            advice = _DEEPEN if self._is_shallow() else "Compare two revisions of one project."
            raise CheckreinError(f"The commits {one[:7]} and {other[:7]} have no common history. {advice}") from error

    def route(self, start: str, end: str) -> list[str]:
        """Return a chain of commits from `start` to `end`, in which each commit is a parent or a child of the next.

        If `start` is not an ancestor of `end`, the chain first goes back to their latest common ancestor.
        """
        if end == WORKING_TREE:
            return [*self.route(start, self.commit_of("HEAD")), end]
        fork = self.fork_point(start, end)
        return [*self._descendants(fork, start), fork, *reversed(self._descendants(fork, end))]

    def changed_files(self, old: str, new: str) -> list[str]:
        """Return the paths of the files that differ between the commits `old` and `new`.

        If `new` is `WORKING_TREE`, `old` is taken to be HEAD.
        """
        if new == WORKING_TREE:
            return changed_files(self.root)
        return git_records(self.root, "diff-tree", "-r", "--name-only", "--no-renames", old, new)

    def read(self, commit: str, name: str) -> bytes | None:
        """Return the content of the file at the path `name`, or None if the commit has no such file."""
        with suppress(GitError, OSError):
            if commit != WORKING_TREE:
                return git_bytes(self.root, "cat-file", "blob", f"{commit}:{name}")
            path = self.root / name
            return os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
        return None

    def _descendants(self, ancestor: str, commit: str) -> list[str]:
        """Return the chain of commits from `commit` back to `ancestor`, without `ancestor` itself.

        At a merge, the chain follows the first parent that leads to `ancestor`.
        """
        lines = git(self.root, "rev-list", "--parents", "--ancestry-path", f"{ancestor}..{commit}", "--").splitlines()
        parents, chain = {line.split()[0]: line.split()[1:] for line in lines}, []
        while commit != ancestor:
            chain.append(commit)
            commit = next(parent for parent in parents[commit] if parent in parents or parent == ancestor)
        return chain

    def _is_shallow(self) -> bool:
        return git(self.root, "rev-parse", "--is-shallow-repository") == "true"
