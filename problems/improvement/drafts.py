"""Writing the best template as a prompt file, with the front matter of the original."""

import re
from dataclasses import replace
from pathlib import Path

from semver import Version

from ...core.backend import use
from ...core.errors import CheckreinError, NotFoundError
from ...core.files import read_text, write_text
from ...versions import Prompt, PromptRegistry, read_prompt_file
from ...versions.files import format_prompt_file
from ...versions.lookup import PromptRef, is_registered


def check_is_free(path: Path) -> None:
    """Raise `CheckreinError` if writing a draft to `path` would replace a file."""
    for each in (path, diff_path(path)):
        if each.exists():
            raise CheckreinError(f"{each} exists already. Give another --out.")


def diff_path(draft: Path) -> Path:
    return draft.with_name(draft.name + ".diff")


def write_draft(path: Path, draft: Prompt, source: PromptRef, diff: str) -> None:
    """Write the draft and its diff. If `source` is a file, copy its front matter as it is written, with its comments.

    Only the version number changes, to the next free minor version, so that `checkrein prompts add` accepts the file.
    """
    if path.is_file() and read_prompt_file(path).template == draft.template:  # an earlier call wrote it
        return
    check_is_free(path)
    if isinstance(source, Prompt) or is_registered(source):
        text = format_prompt_file(replace(draft, version=_next_version(draft.name, "")))
    else:
        written = read_prompt_file(Path(source))
        whole = re.sub(r"\r\n?", "\n", read_text(Path(source))).rstrip()
        front = whole.removesuffix(written.template).rstrip() or "---\n---"
        version = f"version: {_next_version(draft.name, written.version)}"
        text = f"{re.sub(r'(?m)^version *:.*$', version, front)}\n{draft.template}\n"
    write_text(path, text)
    write_text(diff_path(path), diff.rstrip("\n") + "\n")


def _next_version(name: str, own: str) -> str:
    try:
        used = [entry.prompt.version for entry in use(PromptRegistry).versions(name)]
    except NotFoundError:
        used = []
    highest = max((Version.parse(each) for each in (*used, own) if Version.is_valid(each)), default=Version(0))
    return str(highest.bump_minor())
