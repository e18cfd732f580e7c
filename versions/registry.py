"""The registry of immutable prompt versions, and of the movable labels that point to them."""

import dataclasses
import difflib
import json
import re
import sqlite3
import time
from dataclasses import dataclass

from semver import Version

from ..core.access import actor
from ..core.audit import AuditEvent, append_events
from ..core.errors import CheckreinError, NotFoundError
from ..core.jsontext import to_stable_json
from ..core.service import Service, operation
from .files import format_prompt_file
from .prompt import UNNAMED, Block, Example, Prompt, pin_blocks

PRODUCTION = "production"
LATEST = "latest"  # always the highest version
_NAME = re.compile(r"\w[\w.-]*")
_LABEL = re.compile(r"[^\W\d][\w.-]*")


@dataclass(frozen=True)
class RegisteredVersion:
    """A version with its current labels, and the time at which it was added."""

    prompt: Prompt
    labels: list[str]
    added_ns: int


def split_ref(ref: str) -> tuple[str, str]:
    """Split a reference into a name and a version or label. A bare name means the production label."""
    name, _, selector = ref.partition("@")
    return name, selector or PRODUCTION


def diff_prompts(old: Prompt, new: Prompt) -> str:
    """Return a unified diff of two versions, as prompt files."""
    before, after = (format_prompt_file(prompt).splitlines(keepends=True) for prompt in (old, new))
    return "".join(difflib.unified_diff(before, after, old.ref, new.ref))


class PromptRegistry(Service):
    """The operations on the registry."""

    @operation()
    def add(self, prompt: Prompt) -> bool:
        """Register a prompt version, and return whether it is new.

        Raises an error if the same name and version number are already registered with different content.
        """
        if prompt.name == UNNAMED or not _NAME.fullmatch(prompt.name):
            raise CheckreinError("The prompt needs a `name` of letters, digits, `_`, `.` and `-` in its front matter.")
        if not Version.is_valid(prompt.version):
            raise CheckreinError(
                f"The prompt {prompt.name} needs a semantic `version` in its front matter, such as 1.0.0"
                + (f", and has {prompt.version!r}." if prompt.version else ".")
            )
        with self.catalog.write() as db:
            versions = {entry.prompt.version: entry.prompt for entry in _versions(db, prompt.name)}
            if prompt.version not in versions:
                content = pin_blocks(prompt, lambda ref: find_prompt(db, ref)).content
                row = (prompt.name, prompt.version, to_stable_json(content), time.time_ns())
                db.execute("INSERT INTO prompts VALUES (?, ?, ?, ?)", row)
                return True
        known = versions[prompt.version]
        if known.content != dataclasses.replace(prompt, blocks=known.blocks).content:  # keep the stored includes
            raise CheckreinError(
                f"{prompt.ref} is already registered with other content, and a version never changes. "
                f"Give this one a new version, such as {max(map(Version.parse, versions)).bump_minor()}."
            )
        return False

    @operation("ingest", "read")
    def get(self, ref: str) -> Prompt:
        """Return the version that `name@1.2.0` or `name@label` refers to."""
        with self.catalog.read() as db:
            return find_prompt(db, ref)

    @operation()
    def label(self, ref: str, label: str) -> str | None:
        """Point a label at a version, and return the version that it pointed at before."""
        if label == LATEST or not _LABEL.fullmatch(label):
            raise CheckreinError(f"{label!r} cannot be a label. Use a word such as production, but not {LATEST}.")
        with self.catalog.write() as db:
            return move_label(db, ref, label, actor())

    @operation("read")
    def versions(self, name: str | None = None) -> list[RegisteredVersion]:
        """Return the versions of the prompt `name`, or of all prompts if it is None.

        They are sorted by name, and then from the lowest version to the highest.
        """
        with self.catalog.read() as db:
            found = _versions(db, name)
            if name and not found:
                raise _not_found(db, name, None)
        return found


def move_label(db: sqlite3.Connection, ref: str, label: str, by: str) -> str | None:
    """Point `label` at the version `ref`, and record the move in the audit log, within the caller's transaction.

    Return the version that the label pointed at before, or None if the label is new.
    """
    prompt = find_prompt(db, ref)
    before = labelled_version(db, prompt.name, label)
    if before != prompt.version:
        row = (prompt.name, label, prompt.version, time.time_ns())
        db.execute("INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?)", row)
        detail = {"label": label, "from": before or "", "to": prompt.version}
        append_events(db, [AuditEvent("label.moved", prompt.name, by, detail)])
    return before


def find_prompt(db: sqlite3.Connection, ref: str) -> Prompt:
    """Return the prompt version that `ref` names. If there is none, raise a `NotFoundError` that lists what does
    exist.
    """
    name, selector = split_ref(ref)
    if selector == LATEST and (versions := _versions(db, name)):
        return versions[-1].prompt
    version = labelled_version(db, name, selector) or selector
    row = db.execute("SELECT * FROM prompts WHERE name = ? AND version = ?", (name, version)).fetchone()
    if row is None:
        raise _not_found(db, name, selector)
    return _row_to_prompt(row)


def labelled_version(db: sqlite3.Connection, name: str, label: str) -> str | None:
    """Return the version that a label points to, or None."""
    row = db.execute("SELECT version FROM labels WHERE name = ? AND label = ?", (name, label)).fetchone()
    return row["version"] if row else None


def _versions(db: sqlite3.Connection, name: str | None) -> list[RegisteredVersion]:
    labels = db.execute("SELECT * FROM labels WHERE name = coalesce(?, name) ORDER BY label", (name,)).fetchall()
    found = [
        RegisteredVersion(
            _row_to_prompt(row),
            [label["label"] for label in labels if (label["name"], label["version"]) == (row["name"], row["version"])],
            row["added_ns"],
        )
        for row in db.execute("SELECT * FROM prompts WHERE name = coalesce(?, name)", (name,))
    ]
    return sorted(found, key=lambda entry: (entry.prompt.name, Version.parse(entry.prompt.version)))


def _row_to_prompt(row: sqlite3.Row) -> Prompt:
    content = json.loads(row["content"])
    examples = [Example(**example) for example in content.pop("examples", ())]
    blocks = {path: Block(**block) for path, block in content.pop("blocks", {}).items()}
    return Prompt(row["name"], row["version"], examples=examples, blocks=blocks, **content)


def _not_found(db: sqlite3.Connection, name: str, selector: str | None) -> NotFoundError:
    versions = _versions(db, name)
    if not versions:
        names = [row["name"] for row in db.execute("SELECT DISTINCT name FROM prompts ORDER BY name")]
        return NotFoundError(
            f"There is no prompt {name}{f'@{selector}' if selector else ''}"
            + (f"; the registry has {', '.join(names)}. " if names else ": the registry is empty. ")
            + "Add it with `checkrein prompts add FILE`."
        )
    known = ", ".join(e.prompt.version + "".join(f" ({label})" for label in e.labels) for e in versions)
    is_label = _LABEL.fullmatch(selector or "")
    fix = f"checkrein prompts label {versions[-1].prompt.ref} {selector}" if is_label else "checkrein prompts add FILE"
    return NotFoundError(f"There is no {name}@{selector}; the registry has {known}. Use one of those, or run `{fix}`.")
