"""Writes reference/commands.md from the commands' own help. Run it as `python docs/commands.py`."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import typer

from checkrein.cli.main import app

HEAD = """\
<!-- Written by docs/commands.py from the commands' help. Change that, and run it. -->

# Commands

This page has the same text as `checkrein COMMAND --help`. `TARGET` is `module:attribute` or `file.py:attribute`.
A trace id can be shortened to a prefix. Progress goes to stderr. Every command that prints results takes `--json`,
which writes one JSON document to stdout, with `null` for unknown values.

| exit status | meaning |
| --- | --- |
| 0 | Success. |
| 1 | A [gate](gates.md) failed, a replay diverged, or a task did not complete. |
| 2 | Bad usage or bad input. One message on stderr says where the problem is, its cause, and how to fix it. |
| 3 | A gate is undecided, or `blame` was stopped early. |
"""


def page() -> str:
    parts = [HEAD]
    commands = typer.main.get_command(app).commands
    for title, names in groupby(commands, lambda name: commands[name].rich_help_panel):
        parts.append(f"## {title}\n")
        for name in names:
            parts += sections(commands[name], name)
    return "\n".join(parts)


def sections(command: Any, name: str) -> Iterator[str]:
    if not hasattr(command, "commands") or command.invoke_without_command:
        context = command.context_class(command)
        usage = [usage_of(parameter) for parameter in command.params if parameter.param_type_name == "argument"]
        yield f"### {name}\n\n`checkrein {' '.join([name, *usage])}`\n\n{plain(command.help)}\n"
        records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
        told = {re.sub(r"^([^-]\S*) <.*", r"\1", flag): text for flag, text in records if flag != "--json"}
        if rows := [row(flag, text) for flag, text in told.items() if text not in ("", "[required]")]:
            yield f"| argument or option | meaning |\n| --- | --- |\n{''.join(rows)}"
    for word, below in getattr(command, "commands", {}).items():
        yield from sections(below, f"{name} {word}")


def usage_of(argument: Any) -> str:
    name = (argument.metavar or argument.name.upper()).strip("[].") + "..." * (argument.nargs == -1)
    return name if argument.required else f"[{name}]"


def plain(text: str) -> str:
    """Return the text on one line, with Markdown characters outside code spans escaped."""
    return re.sub(r"`[^`]*`|([*<])", lambda found: "\\" * bool(found[1]) + found[0], " ".join(text.split()))


def row(flag: str, text: str) -> str:
    return "| {} | {} |\n".format(*(cell.replace("|", r"\|") for cell in (f"`{flag}`", plain(text))))


if __name__ == "__main__":
    (Path(__file__).parent / "reference" / "commands.md").write_text(page(), encoding="utf-8")
