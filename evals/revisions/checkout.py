"""Putting a revision's files in a temporary folder, with the untracked files that it needs, such as `.env`.

The folder is a separate git repository, which reads its objects from the user's repository. The alternatives do not
work: `git worktree` would write to the user's `.git`, and `git archive` would leave out submodules and the files marked
`export-ignore`.
"""

import itertools
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import CheckreinError
from .git import GitError, git, git_records
from .repository import WORKING_TREE, Repository

# A git-ignored file or folder is copied within these limits, and otherwise linked.
MAX_COPIED_BYTES, MAX_COPIED_FILES = 512 << 20, 20_000
_SUBMODULE_MODE = "160000"

# These were made from the working tree's code. A revision that got them would run that code instead of its own.
_MADE_FROM_CODE = re.compile(
    r"dist|build|out|target|bin|obj|lib|site|htmlcov|\.(next|nuxt|output|turbo|tox|nox|checkrein|coverage|DS_Store)"
    r"|__pycache__|\..*cache|.*\.(egg-info|pyc|tsbuildinfo|log|[cm]?js|map)"
)
_ENVIRONMENT = re.compile(r"\.env(\..*)?|.*\.env|node_modules|\.?venv")  # shared even if git does not ignore them


@dataclass(frozen=True)
class Checkout:
    """The files of one revision, or the working tree itself.

    Attributes:
        root: The top folder of the files.
        folder: The folder in which the target runs.
        tree: The top of the user's working tree.
        shared: The untracked files and folders, such as `.env`, that were copied or linked from the working tree. The
            paths are relative to `root`.
    """

    root: Path
    folder: Path
    tree: Path
    shared: list[str] = field(default_factory=list, compare=False)

    @property
    def is_copy(self) -> bool:
        return self.root != self.tree

    @property
    def linked_data(self) -> list[str]:
        """The entries of `shared` that were linked instead of copied, usually because they are too large.

        A write to one of them changes the user's working tree. Python environments are linked too, but are not listed.
        """
        links = (name for name in self.shared if (self.root / name).is_symlink())
        return [name for name in links if not _is_environment(self.root / name)]

    def counterpart(self, path: str | Path) -> Path:
        """Translate a `path` in the user's working tree to the same file's path in this checkout.

        A path outside the working tree is only made absolute.
        """
        absolute = Path(os.path.abspath(self.tree / self.folder.relative_to(self.root) / path))  # noqa: PTH100
        for each in (absolute, absolute.resolve()):
            if each.is_relative_to(self.tree):
                return self.root / each.relative_to(self.tree)
        return absolute

    def python_path(self) -> list[str]:
        """Return the folders to put on PYTHONPATH, so that the project's packages are imported from this checkout.

        Without them, a project that is installed in the Python environment would be imported from that installation.
        """
        given = [str(self.counterpart(each)) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
        upward = [folder for folder in (self.folder, *self.folder.parents) if folder.is_relative_to(self.root)]
        projects = [each for each in upward if (each / "pyproject.toml").exists() or (each / "setup.py").exists()]
        return [*given, *(str(each / "src" if (each / "src").is_dir() else each) for each in projects)]


def check_out(
    repository: Repository, commit: str, parent: Path, replaced: Mapping[str, str | bytes] | None = None
) -> Checkout:
    """Put the files of `commit` in a new folder in `parent`, and return that checkout.

    For `WORKING_TREE` with nothing `replaced`, no copy is made, and the checkout is the working tree itself.

    Args:
        repository: The user's repository.
        commit: A commit's id, or `WORKING_TREE`.
        parent: An empty temporary folder.
        replaced: The files to replace, by path. A value is either the new content as bytes, or the id of the commit to
            take the file from.

    Raises:
        CheckreinError: If the commit's files cannot be read, or the commit lacks the current folder.
    """
    tree = repository.root
    if commit == WORKING_TREE and not replaced:
        return Checkout(tree, repository.folder, tree)
    root = parent.resolve() / (tree.name or "repository")
    try:
        _copy_commit(tree, repository.commit_of("HEAD") if commit == WORKING_TREE else commit, root)
        if commit == WORKING_TREE:
            _copy_changes(tree, root)
        for name, content in (replaced or {}).items():
            _replace(tree, root, name, content)
        shared = list(_share(tree, root))
    except (GitError, OSError) as error:
        raise CheckreinError(f"The commit {commit[:7]} cannot be copied to a temporary folder. {error}") from error
    if not (folder := root / repository.folder.relative_to(tree)).is_dir():
        raise CheckreinError(
            f"The commit {commit[:7]} has no folder {folder.relative_to(root)}. Run this from a folder that it has."
        )
    return Checkout(root, folder, tree, shared)


def _copy_commit(source: Path, commit: str, destination: Path) -> None:
    """Check out `commit` of the repository at `source` into the folder `destination`, including its submodules."""
    destination.mkdir(parents=True, exist_ok=True)
    git(destination, "init", "--quiet", "--template=", *["--object-format=sha256"] * (len(commit) == 64))
    stored = (source / git(source, "rev-parse", "--git-common-dir")).resolve()
    (destination / ".git/objects/info/alternates").write_bytes(os.fsencode(stored / "objects") + b"\n")
    if (stored / "shallow").exists():
        shutil.copyfile(stored / "shallow", destination / ".git/shallow")
    git(destination, "-c", f"core.hooksPath={os.devnull}", "checkout", "--quiet", "--detach", commit)
    if absent := git_records(destination, "ls-files", "--deleted"):  # an old git reports this and still succeeds
        raise GitError(f"The repository lacks the content of {absent[0]}. If it is a partial clone, make a full one.")
    for name, inner in _submodules(destination, commit).items():
        if (source / name / ".git").exists():
            _copy_commit(source / name, inner, destination / name)
        elif (stored / "modules" / name).is_dir() and not (source / name).exists():  # a later commit removed it
            _copy_commit(stored / "modules" / name, inner, destination / name)


def _submodules(root: Path, commit: str) -> dict[str, str]:
    """Return the commit of each submodule by its path."""
    entries = (record.partition("\t") for record in git_records(root, "ls-tree", "-r", commit))
    return {name: about.split()[2] for about, _, name in entries if about.startswith(_SUBMODULE_MODE)}


def _copy_changes(tree: Path, root: Path) -> None:
    """Copy the uncommitted changes of the working tree at `tree` into the checkout at `root`."""
    for record in git_records(tree, "status", "--porcelain", "--no-renames", "--untracked-files=all"):
        source, name = tree / record[3:], record[3:].rstrip("/")
        if record.startswith("??") and any(map(_ENVIRONMENT.fullmatch, name.split("/"))):
            continue
        destination = _cleared(root, name)
        if (source / ".git").exists():
            _copy_commit(source, git(source, "rev-parse", "HEAD"), destination)
            _copy_changes(source, destination)
        elif source.is_symlink() or source.is_file():
            shutil.copy(source, destination, follow_symlinks=False)


def _replace(tree: Path, root: Path, name: str, content: str | bytes) -> None:
    destination = _cleared(root, name)
    if isinstance(content, bytes):
        destination.write_bytes(content)
    elif inner := _submodules(root, content).get(name):
        _copy_commit(tree / name, inner, destination)
    elif git_records(root, "ls-tree", content, f":(literal){name}"):
        git(root, "-c", f"core.hooksPath={os.devnull}", "checkout", "--quiet", content, "--", f":(literal){name}")


def _cleared(root: Path, name: str) -> Path:
    """Delete any file or folder at the relative path `name` in the checkout at `root`, and return the full path."""
    path = root / name
    if not path.parent.resolve().is_relative_to(root.resolve()):
        raise GitError(f"{name} lies behind a link that leaves the repository.")
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path


def _share(tree: Path, root: Path, prefix: str = "") -> Iterator[str]:
    """Copy or link git-ignored files, such as local data, from the working tree `tree` to the checkout `root`.

    Yield the relative path of each one. Build outputs and caches are left out. Copying is preferred, because a
    revision's writes to its own copy affect neither the working tree nor another revision.

    A file that is neither tracked nor ignored is part of the change under test, so it is left out too, unless it
    belongs to the environment, as `.env` and `.venv` do.
    """
    for record in git_records(tree, "status", "--porcelain", "--no-renames", "-unormal", "--ignored=matching"):
        state, name = record[:2], record[3:].rstrip("/")
        source, destination = tree / name, root / name
        is_wanted = state == "!!" and not _MADE_FROM_CODE.fullmatch(source.name)
        if (is_wanted or (state == "??" and _ENVIRONMENT.fullmatch(source.name))) and not os.path.lexists(destination):
            _cleared(root, name)
            if source.name == "node_modules" and source.is_dir():
                _link_packages(source, destination, tree, root)
            elif root.is_relative_to(source) or not _should_copy(source):  # the temporary folder may be inside it
                destination.symlink_to(source, source.is_dir())
            elif source.is_dir():
                shutil.copytree(source, destination, symlinks=True, ignore=_special_files)
            else:
                shutil.copy(source, destination)
            with (root / ".git/excluded").open("ab") as excluded:
                excluded.write(b"/" + re.sub(rb"[][*?\\ ]", rb"\\\g<0>", os.fsencode(name)) + b"\n")
            yield prefix + name
    git(root, "config", "core.excludesFile", str(root / ".git/excluded"))  # so that the checkout counts as unchanged
    for name in _submodules(root, "HEAD"):
        if (tree / name / ".git").exists() and (root / name / ".git").exists():
            yield from _share(tree / name, root / name, f"{prefix}{name}/")


def _should_copy(source: Path) -> bool:
    """Return whether a git-ignored file or folder is small enough to copy, and is not a Python environment."""
    if not source.is_dir():
        return source.is_file() and source.stat().st_size <= MAX_COPIED_BYTES
    if _is_environment(source):
        return False
    files = list(itertools.islice(source.rglob("*"), MAX_COPIED_FILES + 1))
    return len(files) <= MAX_COPIED_FILES and sum(file.lstat().st_size for file in files) <= MAX_COPIED_BYTES


def _is_environment(folder: Path) -> bool:
    """Return whether `folder` is a virtual environment or a conda environment."""
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").is_dir()


def _special_files(folder: str, names: list[str]) -> list[str]:
    """Return the `names` in `folder` that cannot be copied, such as a database server's socket."""
    paths = (Path(folder, name) for name in names)
    return [path.name for path in paths if not (path.is_symlink() or path.is_file() or path.is_dir())]


def _link_packages(source: Path, destination: Path, tree: Path, root: Path) -> None:
    """Fill `destination` with a symbolic link to each package in the `node_modules` folder `source`.

    If a package's source is in the repository, as in a monorepo, its link points into the checkout at `root`, and not
    into the working tree.
    """
    destination.mkdir()
    for package in source.iterdir():
        real = package.resolve()
        if package.name.startswith("@") and not package.is_symlink():
            _link_packages(package, destination / package.name, tree, root)
        elif package.name != ".cache":
            is_own = package.is_symlink() and real.is_relative_to(tree) and "node_modules" not in real.parts
            (destination / package.name).symlink_to(root / real.relative_to(tree) if is_own else real, real.is_dir())
