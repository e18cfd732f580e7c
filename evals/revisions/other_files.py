"""Finding the files that a target may read, but that the digest from `record_code` does not cover.

`record_code` includes an untracked file only if its name looks like code, so that a new report does not count as a
change of the code. `--reuse` must be stricter, because a changed data file can change the target's answers. So here
every file counts, unless it is known not to affect the answers.
"""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from .code_record import MAX_WALKED, blob_id, files_digest, is_run_input
from .git import GitError, git, git_records

MAX_READ_BYTES = 1 << 20  # a larger file is compared by its size and its time of modification
_LINK_MODES = ("120000", "160000")  # git tracks only where a symbolic link or a submodule points
_NOT_READ = re.compile(
    r"\.(git|hg|svn|idea|vscode|tox|nox|checkrein|coverage|DS_Store)|\..*cache|__pycache__|logs|nohup\.out"
    r"|.*\.(log|pyc|sw[op])|.*~"
)
# A run that `--out` saved, and the reports of `--junit` and `--html`.
_OWN_OUTPUT = re.compile(rb'\A\{"checkrein\w*":\d|<testsuites name="checkrein"|name="generator" content="checkrein"')


class OtherFiles:
    """The files in `folder`'s repository that git does not track, and the code that the target may import from outside.

    If `folder` is not in a repository, all its files count. `source` is the file that defines the target.

    Logs and caches are left out. So are the dataset named `dataset`, and the versions of the prompt named `prompt`. The
    methods also ignore empty files and checkrein's own output.

    Attributes:
        paths: Each file's path, keyed by the name to show for it. None if there are too many files to compare.
    """

    def __init__(self, folder: Path, source: Path | None, dataset: str | None, prompt: str | None) -> None:
        root, untracked = _untracked(folder)
        found = itertools.chain.from_iterable(map(_files_in, [*untracked, *_code_elsewhere(source)]))
        paths = list(itertools.islice(found, MAX_WALKED))
        kept = (path for path in paths if not is_run_input(path, dataset, prompt))
        named = ((str(path.relative_to(root) if path.is_relative_to(root) else path), path) for path in kept)
        self.paths = dict(named) if len(paths) < MAX_WALKED else None

    def digest(self) -> str | None:
        """Return a digest of the files' names and contents, or None if there are too many files."""
        if self.paths is None:
            return None
        return files_digest({name: found for name, path in self.paths.items() if (found := _content_id(path))})

    def changed_since(self, time_ns: int) -> str | None:
        """Return the name of a file that was written after `time_ns`, or None if there is none."""
        for name, path in sorted((self.paths or {}).items()):
            with suppress(OSError):
                if path.stat().st_mtime_ns > time_ns and _content_id(path):
                    return name
        return None


def _untracked(folder: Path) -> tuple[Path, list[Path]]:
    """Return the project's top folder, and the files and folders in it whose content git does not track."""
    if (root := _repository_root(folder)) is None:
        return folder.resolve(), [folder.resolve()]
    entries = (record.partition("\t") for record in git_records(root, "ls-files", "--stage"))
    links = [name for about, _, name in entries if about.startswith(_LINK_MODES)]
    names = [*git_records(root, "ls-files", "--others", "--directory"), *links]
    return root, [root / name for name in names if not any(map(_NOT_READ.fullmatch, name.split("/")))]


def _repository_root(folder: Path) -> Path | None:
    """Return the top folder of the git repository that tracks the files in `folder`, or None if none does."""
    with suppress(GitError):
        if git_records(folder, "ls-files"):
            return Path(git(folder, "rev-parse", "--show-toplevel"))
    return None


def _code_elsewhere(source: Path | None) -> set[Path]:
    """Return the folders outside the working tree whose code can change without a new version of a package.

    They are the folder of `source`, the folders on PYTHONPATH, and the packages that were installed as editable.
    """
    folders = [Path(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    folders += [source.parent] if source else []
    for record in (each for folder in sys.path for each in Path(folder).glob("*.dist-info/direct_url.json")):
        with suppress(OSError, ValueError, KeyError):
            origin = json.loads(record.read_bytes())
            if origin["dir_info"]["editable"] and not record.parent.name.startswith(("checkrein-", "checkrein_sdk-")):
                folders.append(Path(url2pathname(urlsplit(origin["url"]).path)))
    tree = _repository_root(Path.cwd()) or Path.cwd().resolve()
    return {
        each for each in map(Path.resolve, folders) if not (each.is_relative_to(tree) or "site-packages" in each.parts)
    }


def _files_in(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a file, or else the files below it, apart from logs, caches and checkrein workspaces.

    For `node_modules` or a virtual environment, yield only the metadata files that show which packages are installed.
    """
    with suppress(OSError):
        if path.is_file():
            yield path
        elif path.name == "node_modules":
            yield from path.glob(".*")
        elif (path / "pyvenv.cfg").exists():
            yield from path.glob("[Ll]ib/site-packages/*.dist-info/WHEEL")
            yield from path.glob("lib/*/site-packages/*.dist-info/WHEEL")
        elif not (path / "catalog.sqlite").exists():  # a workspace
            for inner in path.iterdir():
                if not (
                    _NOT_READ.fullmatch(inner.name) or (inner.is_symlink() and path.is_relative_to(inner.resolve()))
                ):
                    yield from _files_in(inner)


def _content_id(path: Path) -> str | None:
    """Return a fingerprint that changes when the file's content changes.

    Return None if the file should be ignored: if it is empty, if it cannot be read, or if checkrein wrote it.
    """
    try:
        with path.open("rb") as file:
            start, about = file.read(500), path.stat()
    except OSError:
        return None  # the target cannot read it either
    if not start or _OWN_OUTPUT.search(start):
        return None
    return blob_id(path.resolve()) if about.st_size <= MAX_READ_BYTES else f"{about.st_size} {about.st_mtime_ns}"
