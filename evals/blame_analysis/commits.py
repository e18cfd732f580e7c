"""The commits between two runs, and the files and prompt parts that one of those commits changed."""

import dataclasses
import difflib
import functools
import hashlib
import itertools
import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ...core.errors import CheckreinError
from ...versions import Prompt
from ...versions.files import format_prompt_file, read_prompt_file
from ..revisions import WORKING_TREE, Repository, check_out, record_code
from ..runner.target import VersionSpec
from ..runs.run import Run
from .parts import Part, VersionDiff

_PROMPT_PATH = re.compile(r"prompt|instruction|system", re.IGNORECASE)


def repository_of(run: Run) -> Repository:
    """Return the git repository that contains the current folder.

    The result's `folder` is set to the folder of that repository in which the target of `run` ran.
    """
    root = Repository.around(Path.cwd()).root
    folder = (root / run.info.code.folder).resolve() if run.info.code else root
    return Repository(root, folder if folder.is_relative_to(root) else root)


def commit_of(run: Run, repository: Repository, *, may_be_working_tree: bool) -> str:
    """Return the commit that has the run's code. Raise `CheckreinError` if that code is gone.

    With `may_be_working_tree`, the result is `WORKING_TREE` if the run used uncommitted changes that are still there.
    """
    code, prompt = run.info.code, run.info.recipe and run.info.recipe.prompt
    assert code and code.commit
    commit = repository.commit_of(code.commit)
    if not code.changed:
        return commit
    record = functools.partial(record_code, dataset=run.info.dataset, prompt=prompt.name if prompt else None)
    if may_be_working_tree and (now := record(repository.folder)).digest == code.digest:
        return WORKING_TREE if now.changed else repository.commit_of("HEAD")
    with tempfile.TemporaryDirectory(prefix="checkrein-", ignore_cleanup_errors=True) as folder:
        if record(check_out(repository, commit, Path(folder)).folder).digest == code.digest:
            return commit  # only the dataset or the prompt had changes
    raise CheckreinError(
        f"{run.name} ran with changes to {commit[:7]} that were not committed, so its code cannot be run again. "
        "Evaluate both revisions anew, as with `--rev main --rev .`."
    )


@dataclasses.dataclass(frozen=True)
class GitHistory:
    """The `CommitHistory` of a git repository."""

    repository: Repository

    def merged_route(self, good: str, bad: str) -> list[str]:
        parents = self.repository.parents(bad)
        if good not in parents or len(parents) != 2:
            return []
        [other] = set(parents) - {good}
        try:
            route = self.repository.route(self.repository.fork_point(good, other), other)
        except CheckreinError:  # the branch has a history of its own, or the clone is shallow
            return []
        return route if len(route) > 1 else []

    def describe(self, route: list[str]) -> tuple[list[str], Part]:
        steps = [
            (new, False) if old in self.repository.parents(new) else (old, True)
            for old, new in itertools.pairwise(route)
        ]
        commits = [commit for commit, _ in steps]
        if len(steps) > 1:
            return commits, Part(f"one of the commits {', '.join(map(short_name, commits))}", None, "")
        [(commit, is_lacking)] = steps
        if commit == WORKING_TREE:
            return commits, Part("the changes that are not committed", None, "")
        name = f"{'the lack of ' * is_lacking}commit {commit[:7]}"
        return commits, Part(name, None, self.repository.subject(commit))


def short_name(commit: str) -> str:
    return "working-tree" if commit == WORKING_TREE else commit[:7]


class CommitDiff:
    """The edits between two neighbouring commits, as a list of `parts` that can be reverted one by one.

    Each changed file is one part. A prompt file is the exception: `VersionDiff` splits its edits into several parts.

    Args:
        repository: The user's repository.
        old: The commit before the edits.
        new: The commit with the edits, or `WORKING_TREE`.
        dataset: The name of the dataset's file. Edits to it are ignored, because trials never read it from a commit.
        prompt_file: The path of a file that is known to be a prompt.
    """

    def __init__(
        self, repository: Repository, old: str, new: str, dataset: str | None, prompt_file: str | None
    ) -> None:
        self._old = old
        self._files: dict[Part, str] = {}
        self._prompts: dict[str, tuple[VersionDiff, Prompt, bool]] = {}  # by path. The flag is for front matter.
        self._prompt_parts: dict[Part, tuple[str, Part]] = {}  # the path, and the part as `VersionDiff` names it
        known = prompt_file and (repository.folder / prompt_file).resolve()
        for path in repository.changed_files(old, new):
            before, after = (repository.read(commit, path) for commit in (old, new))
            has_front_matter = any(text and text.startswith(b"---") for text in (before, after))
            is_text = PurePosixPath(path).suffix in (".md", ".txt") and (has_front_matter or _PROMPT_PATH.search(path))
            prompts = [*map(_parsed, (before, after))] if is_text or repository.root / path == known else [None, None]
            if prompts[0] and prompts[1] and (diff := VersionDiff(*map(VersionSpec, prompts))).parts:
                self._prompts[path] = diff, prompts[1], has_front_matter
                for part in diff.parts:
                    self._prompt_parts[dataclasses.replace(part, name=f"{part.name} of {path}")] = path, part
            elif PurePosixPath(path).name != dataset:
                self._files[_file_part(path, before, after, (old, new))] = path
        self.parts = [*self._files, *self._prompt_parts]

    def reverting(self, parts: Collection[Part]) -> dict[str, str | bytes]:
        """Return the file replacements that undo the edits `parts` in the new commit, for `check_out`.

        The dict maps each file's path to its new content as bytes, or to the id of the commit to take the file from.
        """
        replaced: dict[str, str | bytes] = {path: self._old for part, path in self._files.items() if part in parts}
        chosen = [inner for part, inner in self._prompt_parts.items() if part in parts]
        for path in {path for path, _ in chosen}:
            diff, new, has_front_matter = self._prompts[path]
            mixed = diff.reverting([part for owner, part in chosen if owner == path]).prompt
            assert mixed
            text = format_prompt_file(dataclasses.replace(mixed, name=new.name, version=new.version))
            text = text.replace("\nversion: ''\n", "\n", 1)  # the file gave no version
            replaced[path] = (text if has_front_matter else mixed.template + "\n").encode()
        return replaced


def _parsed(content: bytes | None) -> Prompt | None:
    """Return the prompt in a file's content, or None if it is not a valid prompt file."""
    with tempfile.TemporaryDirectory() as folder, suppress(CheckreinError):
        (path := Path(folder, "prompt.md")).write_bytes(content or b"")
        return read_prompt_file(path)
    return None


def _file_part(path: str, before: bytes | None, after: bytes | None, commits: tuple[str, str]) -> Part:
    """Describe a file's change by the lines that it removed and the lines that it added."""
    old, new = _lines(before), _lines(after)
    edits = [edit for edit in difflib.SequenceMatcher(None, old, new).get_opcodes() if edit[0] != "equal"]
    removed = "\n".join(line for _, start, end, _, _ in edits for line in old[start:end])
    added = "\n".join(line for _, _, _, start, end in edits for line in new[start:end])
    if removed == added and (before is None) == (after is None):  # a submodule, a file's mode, or moved lines
        return Part(path, *(f"as in {short_name(commit)}" for commit in commits))
    return Part(path, None if before is None else removed, None if after is None else added)


def _lines(content: bytes | None) -> list[str]:
    if content and (b"\0" in content or len(content) > 200_000):
        return [f"{len(content):,} bytes, SHA-256 {hashlib.sha256(content).hexdigest()[:12]}"]
    return (content or b"").decode(errors="replace").splitlines()
