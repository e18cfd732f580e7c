"""Reading a judge's request and writing its reply, for tests that mock the judge's model."""

import csv
import json
import re
from pathlib import Path

from typer.testing import CliRunner

from checkrein.cli.main import app


def parts(request):
    """Return the sections of a judge's request, by tag."""
    text = next(m["content"] for m in request["messages"] if m["content"].startswith("<request "))
    return {name: body for name, _, body in re.findall(r"<(\w+) (\w{8})>\n(.*?)\n</\1 \2>", text, re.DOTALL)}


def grade(value, reason="Because."):
    return json.dumps({"reason": reason, "grade": value})


def choice(better, reason="Because."):
    return json.dumps({"reason": reason, "better": better})


def write_csv(path, rows, **dialect):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def command(*arguments):
    """Run a command in this process, and return its output."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def command_json(*arguments):
    return json.loads(command(*arguments, "--json"))
