"""`checkrein prompts`: register, label and inspect prompt versions."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from .output import JsonFlag, print_json, show, show_table

app = typer.Typer(help="Register, label and compare prompt versions.", no_args_is_help=True, rich_markup_mode=None)

Ref = Annotated[str, typer.Argument(metavar="VERSION", help="NAME@VERSION, NAME@LABEL or a prompt file.")]


@app.command()
def add(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The prompt files to register.")],
    label: Annotated[
        str | None, typer.Option(help="Also point this label, such as production, at each added version.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Register prompt files as versions. A registered version can never be changed."""
    from ..core.backend import use
    from ..core.errors import CheckreinError
    from ..versions import PromptRegistry, read_prompt_file

    registry, results = use(PromptRegistry), []
    for path, prompt in [(path, read_prompt_file(path)) for path in files]:
        try:
            added = registry.add(prompt)
        except CheckreinError as error:
            raise CheckreinError(f"{path}: {error}") from error
        if label:
            registry.label(prompt.ref, label)
        results.append({"name": prompt.name, "version": prompt.version, "added": added})
        if not json:
            show(
                (f"Added {prompt.ref}" if added else f"{prompt.ref} was already registered")
                + (f" ({label})." if label else ".")
            )
    if json:
        print_json(results)


@app.command("label")
def move_label(
    ref: Annotated[str, typer.Argument(metavar="NAME@VERSION", help="The version to label.")],
    label: Annotated[str, typer.Argument(metavar="LABEL", help="The label, such as production.")],
    json: JsonFlag = False,
) -> None:
    """Point a label, such as production, at a version."""
    from ..core.backend import use
    from ..versions import PromptRegistry

    prompt = use(PromptRegistry).get(ref)
    before = use(PromptRegistry).label(prompt.ref, label)
    if json:
        print_json({"name": prompt.name, "label": label, "version": prompt.version, "previous": before})
    else:
        show(f"{prompt.name}@{label} is now {prompt.version}" + (f" (it was {before})." if before else "."))


@app.command("list")
def list_versions(
    name: Annotated[str | None, typer.Argument(help="Only the versions of this prompt.")] = None, json: JsonFlag = False
) -> None:
    """List the versions, with their labels and their latest rollouts."""
    from datetime import datetime

    from ..core.backend import use
    from ..rollouts import Rollouts
    from ..rollouts.report import latest_by_version, short_state
    from ..versions import PromptRegistry

    rollouts = {ref: status.rollout for ref, status in latest_by_version(use(Rollouts).statuses()).items()}
    states = {ref: short_state(rollout) for ref, rollout in rollouts.items()}
    documents = {ref: {"id": r.id, "mode": r.mode, "state": r.state, "share": r.share} for ref, r in rollouts.items()}
    rows = [
        {
            "name": entry.prompt.name,
            "version": entry.prompt.version,
            "labels": entry.labels,
            "model": entry.prompt.model,
            "added": datetime.fromtimestamp(entry.added_ns // 10**9).astimezone().isoformat(),
            "rollout": documents.get(entry.prompt.ref),
        }
        for entry in use(PromptRegistry).versions(name)
    ]
    if json:
        print_json(rows)
    elif rows:
        cells = (
            [
                f"{r['name']}@{r['version']}",
                ", ".join(r["labels"] or ()),
                str(r["model"] or "-"),
                str(r["added"])[:16].replace("T", " "),
                states.get(f"{r['name']}@{r['version']}", "-"),
            ]
            for r in rows
        )
        show_table(["version", "labels", "model", "added", "rollout"], cells)
    else:
        show("There are no prompts yet. Add one with `checkrein prompts add FILE`.")


@app.command("show")
def show_version(ref: Ref, json: JsonFlag = False) -> None:
    """Print a version as a prompt file."""
    from ..versions import resolve
    from ..versions.files import format_prompt_file

    prompt = resolve(ref)
    if json:
        print_json(prompt)
    else:
        sys.stdout.buffer.write(format_prompt_file(prompt).encode())  # a prompt file is UTF-8 in any locale


@app.command()
def diff(old: Ref, new: Ref, json: JsonFlag = False) -> None:
    """Show what changed between two versions."""
    from ..core.terminal import console, literal_text
    from ..versions import resolve
    from ..versions.registry import diff_prompts

    before, after = resolve(old), resolve(new)
    text = diff_prompts(before, after)
    if json:
        print_json({"old": before.ref, "new": after.ref, "same": before.content == after.content, "diff": text})
        return
    for line in text.splitlines() or ["The two versions are the same."]:
        console().print(literal_text(line, {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], "")), soft_wrap=True)
