"""Reading the manual's pages, and running their examples as a reader would.

docs/internals/contributing.md has the rules.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import typer
import yaml

from checkrein import tracing
from checkrein.cli.main import app
from checkrein.core.settings import Settings
from checkrein.versions import read_prompt_file
from support.commands import CHECKREIN
from support.in_process import checkrein
from support.outside import CHECKOUT
from support.server import Server

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*) *(.*)\n((?s:.*?))^```$", re.MULTILINE)
USUAL_ADDRESS = "http://localhost:4318"
COMMANDS = typer.main.get_command(app)


@dataclass(frozen=True)
class Example:
    place: str
    language: str
    mark: str  # what follows the language: nothing, `file=NAME` or `not-run: REASON`
    text: str

    @property
    def shell_lines(self):
        text = self.text.replace("\\\n", " ")
        if self.language == "yaml":
            return [line for script in _values_of("run", yaml.safe_load(text)) for line in script.splitlines()]
        if self.language == "console":
            return re.findall(r"^\$ (.*)", text, re.MULTILINE)
        return text.splitlines() if self.language in ("sh", "bash") else []


def examples_of(page):
    text = page.read_text(encoding="utf-8")
    places = ((text.count("\n", 0, found.start()) + 1, found) for found in FENCE.finditer(text))
    return [Example(f"{page.name}:{line}", *found.groups()) for line, found in places]


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def commands_in(line):
    """The words of each simple command in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        commands.append([]) if word in ("&", "&&", "|", ";", ">", "(", ")") else commands[-1].append(word)
    return list(filter(None, commands))


def find_command(words):
    """The command that the first words name, and the rest of them."""
    command = COMMANDS
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def parse(example):
    """Raises if its language or checkrein would refuse the example. Nothing is run."""
    assert re.fullmatch(r"|file=\S+|not-run: .+", example.mark), f"{example.mark!r} is no mark"
    match example.language:
        case "python":
            compile(example.text, example.place, "exec")
        case "json":
            json.loads(example.text)
        case "toml":
            Settings(**tomllib.loads(example.text))
        case "markdown":
            Path("example.md").write_text(re.sub(r"{% include.*", "", example.text), encoding="utf-8")
            read_prompt_file(Path("example.md"))
        case other:
            assert other in ("sh", "bash", "console", "yaml", "csv", "promql", "text"), "name the block's language"
    for words in (words for line in example.shell_lines for words in commands_in(line) if "checkrein" in words):
        command, rest = find_command(words[words.index("checkrein") + 1 :])
        assert not (rest and hasattr(command, "commands") and rest[0][0] != "-"), f"there is no command {rest[0]}"
        command.make_context(command.name, rest)


class Reader(ExitStack):
    """Follows a page in the current folder. `stand_ins` has real values for the made-up ones in its examples."""

    def __init__(self, names, stand_ins):
        super().__init__()
        self._names, self._stand_ins, self._server = names, stand_ins, None

    def follow(self, example):
        if example.mark.startswith("file="):
            Path(example.mark.removeprefix("file=")).write_text(example.text, encoding="utf-8")
        elif example.language == "python":
            exec(compile(example.text, example.place, "exec"), self._names)
            tracing.flush()
        elif example.language != "yaml":
            for line in example.shell_lines:
                self.type(line)

    def type(self, line):
        assert "://" not in line.replace(USUAL_ADDRESS, ""), "an example that needs another host must be marked not-run"
        if USUAL_ADDRESS in line:
            line = line.replace(USUAL_ADDRESS, self._serve().url)
        line = re.sub(r"\w+", lambda word: self._stand_ins.get(word[0], word[0]), line)
        status = int(found[1]) if (found := re.search(r"#.*exits with (\d)", line)) else 0
        for words in commands_in(line):
            self._run([os.path.expandvars(word) for word in words], status)

    def _run(self, words, status):
        match words:
            case ["export", *assignments]:
                os.environ.update(each.split("=", 1) for each in assignments)
            case ["cd", folder]:
                os.chdir(folder)
                sys.path.insert(0, str(Path.cwd()))
            case ["checkrein", "serve", *_]:
                self._serve()
            case ["checkrein", "worker", *options]:
                self.callback(self.enter_context(subprocess.Popen([CHECKREIN, "worker", *options])).kill)
            case ["checkrein", *arguments]:
                assert arguments[0] != "dashboard", "it runs until Ctrl-C, so mark it not-run"
                checkrein(*arguments, status=status)
            case _:
                strictly = ["--fail-with-body", "--noproxy", "*"] * (words[0] == "curl")
                done = subprocess.run([*words, *strictly], capture_output=True, text=True, timeout=300)
                assert done.returncode == status, done.stdout + done.stderr

    def _serve(self):
        """On free ports of loopback, whatever the example's flags say."""
        self._server = self._server or self.enter_context(Server(Path.cwd()))
        return self._server


def _values_of(key, document):
    if isinstance(document, dict) and key in document:
        yield document[key]
    for part in document.values() if isinstance(document, dict) else document if isinstance(document, list) else ():
        yield from _values_of(key, part)
