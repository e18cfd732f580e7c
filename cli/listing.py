"""How `--help` lists commands."""

import sys
from collections import defaultdict
from typing import Any

from typer.core import TyperGroup


class SectionedGroup(TyperGroup):
    """Under the title of each command's panel, with its whole first sentence. Typer's panels need the slower rich."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        width = max(map(len, self.commands))
        for name, command in self.commands.items():
            title = getattr(command, "rich_help_panel", None) or "Commands"
            sections[title].append((name.ljust(width), command.get_short_help_str(sys.maxsize)))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)
