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

_VERSION = re.compile(r"""^(["']?version["']? *:[ \t]+["']?)([\w.+-]+)""", re.MULTILINE)


def check_is_free(path: Path) -> None:
    """Raise `CheckreinError` if writing a draft to `path` would replace a file."""
    for each in (path, diff_path(path)):
        if each.exists():
            raise CheckreinError(f"{each} exists already. Give another --out.")


def diff_path(draft: Path) -> Path:
    return draft.with_name(draft.name + ".diff")


def front_matter_of(source: PromptRef) -> str | None:
    """Return the front matter of the prompt file `source`, exactly as it is written, with its comments.

    Return None if `source` is a `Prompt` object or a registered version, and not a file.
    """
    if isinstance(source, Prompt) or is_registered(source):
        return None
    whole = re.sub(r"\r\n?", "\n", read_text(Path(source))).rstrip()
    return whole.removesuffix(read_prompt_file(Path(source)).template).rstrip() or "---\n---"


def write_draft(path: Path, draft: Prompt, front_matter: str | None, diff: str) -> None:
    """Write the draft to `path`, and its diff beside it.

    `front_matter` is the front matter of the original prompt's file, or None if the original is not from a file. It is
    copied unchanged, except that the version becomes the next free minor version. That lets `checkrein prompts add`
    accept the file.
    """
    if path.is_file() and read_prompt_file(path).template == draft.template:  # an earlier call wrote it
        return
    check_is_free(path)
    if front_matter is None:
        text = format_prompt_file(replace(draft, version=_next_version(draft.name, "")))
    else:
        front_matter = _VERSION.sub(lambda own: own[1] + _next_version(draft.name, own[2]), front_matter, count=1)
        text = f"{front_matter}\n{draft.template}\n"
    write_text(path, text)
    write_text(diff_path(path), diff.rstrip("\n") + "\n")


def _next_version(name: str, own: str) -> str:
    try:
        used = [entry.prompt.version for entry in use(PromptRegistry).versions(name)]
    except NotFoundError:
        used = []
    highest = max((Version.parse(each) for each in (*used, own) if Version.is_valid(each)), default=Version(0))
    return str(highest.bump_minor())
