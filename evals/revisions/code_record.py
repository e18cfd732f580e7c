"""Describing the code in a folder: its git commit, a digest of its files, and the installed packages."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ...core.packages import installed_packages
from ..runs.trial import RunCode
from .git import GitError, git, git_records

MAX_WALKED = 20_000  # outside git, a folder with more files than this is probably not one project

# A file that git does not track may be a log or a report, which a run itself changes. It counts only if its name shows
# that it is code, a configuration or a prompt.
_CODE = re.compile(
    r"\.(py|[cm]?[jt]sx?|go|rs|rb|java|kt|cs|php|sh|sql|toml|ya?ml|j2|jinja2?|lock)$|(^|/)package(-lock)?\.json$"
    r"|(prompt|instruction|config|setting).*\.(md|txt|json)$|\.prompty?$",
    re.IGNORECASE,
)
_PROMPT_NAME = re.compile(rb"\A\W*---\s*\n(?:(?!---).*\n)*?name: *[\"']?([^\s\"']+)")


def record_code(
    folder: Path, *, dataset: str | None = None, prompt: str | None = None, source: Path | None = None
) -> RunCode:
    """Describe the code of the git repository that contains `folder`, or else the code in `folder`.

    A run records its cases and its prompt separately, so their files are left out of the digest.

    Args:
        folder: The folder in which the target runs.
        dataset: The name of the dataset's file.
        prompt: The name of the prompt under test.
        source: The file that defines the target, which may lie outside the repository. If it does not exist, as in a
            notebook, the digest is unknown.
    """
    files: dict[str, str] | None
    try:
        root = Path(git(folder, "rev-parse", "--show-toplevel"))
        commit = git(root, "rev-parse", "--verify", "HEAD")
        files, changed = _repository_files(root)
        if not any((root / name).is_relative_to(folder.resolve()) for name in files):
            raise GitError(f"The repository ignores {folder}.")
    except GitError:
        root, commit, changed, files = folder.resolve(), None, False, _folder_files(folder)
    digest = None
    if files is not None and (source is None or source.is_file()):
        kept = {name: blob for name, blob in files.items() if not is_run_input(root / name, dataset, prompt)}
        if source and Path(os.path.relpath(source.resolve(), root)).as_posix() not in files:
            kept[source.name] = blob_id(source)
        digest = files_digest(kept)
    return RunCode(commit, changed, digest, installed_packages(), folder.resolve().relative_to(root).as_posix())


def counts_as_code(name: str) -> bool:
    """Return whether a file that git does not track should be included in the digest of the code.

    `name` is the file's path in the repository. It counts if the path looks like source code, a configuration or a
    prompt, and is not inside a hidden folder or a folder of dependencies.
    """
    return bool(_CODE.search(name)) and not any(map(_is_skipped, PurePosixPath(name).parts[:-1]))


def changed_files(root: Path) -> list[str]:
    """Return the paths of the files with uncommitted changes in the working tree at `root`.

    An untracked file is included only if `counts_as_code` accepts it.
    """
    records = git_records(root, "status", "--porcelain", "--no-renames", "--untracked-files=all")
    return sorted({record[3:] for record in records if record[:2] != "??" or counts_as_code(record[3:])})


def edited_prompts(tree: Path, roots: Sequence[Path]) -> dict[Path, str]:
    """Return the prompt's name for each tracked prompt file whose content differs between the checkouts at `roots`.

    The keys are the files' paths in the working tree, whose top folder is `tree`.
    """
    edited: dict[Path, str] = {}
    for name in git_records(tree, "ls-files", "*.md", "*.txt"):
        if prompt := _prompt_name(tree / name):
            copies = {(root / name).read_text("utf-8", "replace") for root in roots if (root / name).is_file()}
            if len(copies) > 1:
                edited[tree / name] = prompt
    return edited


def _repository_files(root: Path) -> tuple[dict[str, str], bool]:
    """Return `(files, is_changed)` for the working tree at `root`.

    `files` maps each path to git's hash of the file's content. `is_changed` says whether any file differs from HEAD.
    """
    entries = (record.partition("\t") for record in git_records(root, "ls-tree", "-r", "HEAD"))
    files = {name: about.split()[2] for about, _, name in entries}
    changed = changed_files(root)
    for name in changed:
        if (root / name / ".git").exists():
            files[name] = _submodule_id(root / name)
        elif (root / name).is_file() or (root / name).is_symlink():
            files[name] = blob_id(root / name)
        else:
            files.pop(name, None)
    return files, bool(changed)


def _submodule_id(folder: Path) -> str:
    files, changed = _repository_files(folder)
    return files_digest(files) if changed else git(folder, "rev-parse", "HEAD")


def _folder_files(folder: Path) -> dict[str, str] | None:
    """Map each code file's path to git's hash of its content. Return None if `folder` is too large to search."""
    files = {}
    for number, path in enumerate(_walk(folder)):
        if number == MAX_WALKED:
            return None
        if counts_as_code(name := path.relative_to(folder).as_posix()) and path.is_file():
            files[name] = blob_id(path)
    return files


def _walk(top: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(top):
        inner[:] = [name for name in inner if not (_is_skipped(name) or Path(folder, name, "pyvenv.cfg").exists())]
        yield from (Path(folder, name) for name in names)


def _is_skipped(folder: str) -> bool:
    return folder.startswith(".") or folder in ("node_modules", "site-packages", "__pycache__")


def is_run_input(path: Path, dataset: str | None, prompt: str | None) -> bool:
    """Return whether the file is the dataset, or a version of the prompt under test."""
    return path.name == dataset or (prompt is not None and _prompt_name(path) == prompt)


def _prompt_name(path: Path) -> str | None:
    """Return the `name` in a prompt file's front matter, or None if the file is no prompt file."""
    if path.suffix in (".md", ".txt"):
        with suppress(OSError), path.open("rb") as file:
            return next((name.decode(errors="replace") for name in _PROMPT_NAME.findall(file.read(2000))), None)
    return None


def blob_id(path: Path) -> str:
    """Return git's hash of the content of the file at `path`.

    Using the same hash as git means that committing a file does not change the digest of the code.
    """
    try:
        content = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
    except OSError:
        return "unreadable"
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def files_digest(files: dict[str, str]) -> str:
    return hashlib.sha256(ascii(sorted(files.items())).encode()).hexdigest()[:16]
