"""Reading the manual's pages, and running their examples as a reader would.

docs/internals/contributing.md has the rules.
"""

import functools
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import typer
import yaml

from checkrein import tracing
from checkrein.cli.main import app
from checkrein.core.settings import Settings
from checkrein.versions import read_prompt_file
from support import frameworks
from support.commands import CHECKREIN
from support.in_process import checkrein, checkrein_json
from support.outside import CHECKOUT
from support.refund_provider import RefundProvider
from support.repositories import make_manual_history
from support.server import Server
from support.shown_output import matches

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*) *(.*)\n((?s:.*?))^```$", re.MULTILINE)
USUAL_ADDRESS = "http://localhost:4318"
LATEST_TRACE = "91ac"  # stands for the trace of the last program that ran in a framework's environment
COMMANDS = typer.main.get_command(app)


@dataclass(frozen=True)
class Example:
    place: str
    language: str
    mark: str  # what follows the language: nothing, `output`, `file=NAME`, `in=ENVIRONMENT` or `not-run: REASON`
    text: str

    @property
    def environment(self):
        return self.mark.removeprefix("in=") if self.mark.startswith("in=") else None

    @property
    def shell_lines(self):
        text = self.text.replace("\\\n", " ")
        if self.language == "yaml":
            return [line for script in _values_of("run", yaml.safe_load(text)) for line in script.splitlines()]
        if self.language == "console":
            return re.findall(r"^\$ (.*)", text, re.MULTILINE)
        return text.splitlines() if self.language in ("sh", "bash") else []


def page_id(page):
    return str(page.relative_to(CHECKOUT)).removeprefix("docs/")


def examples_of(page):
    text = page.read_text(encoding="utf-8")
    places = ((text.count("\n", 0, found.start()) + 1, found) for found in FENCE.finditer(text))
    return [Example(f"{page.name}:{line}", *found.groups()) for line, found in places]


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def commands_in(line):
    """Return the words of each simple command in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        commands.append([]) if word in ("&", "&&", "|", ";", ">", "(", ")") else commands[-1].append(word)
    return list(filter(None, commands))


def find_command(words):
    """Return the command that the first words name, and the remaining words."""
    command = COMMANDS
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def parse(example):
    """Raise if the example's language or checkrein would refuse it. Nothing is run."""
    assert re.fullmatch(r"|output|file=\S+|in=\w+|not-run: .+", example.mark), f"{example.mark!r} is no mark"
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
            assert other in ("sh", "bash", "console", "yaml", "csv", "js", "nginx", "promql", "text"), (
                "name the block's language"
            )
    for words in (words for line in example.shell_lines for words in commands_in(line) if "checkrein" in words):
        command, rest = find_command(words[words.index("checkrein") + 1 :])
        assert not (rest and hasattr(command, "commands") and rest[0][0] != "-"), f"there is no command {rest[0]}"
        command.make_context(command.name, rest)


class Reader(ExitStack):
    """Runs a page's examples in the current folder, and checks the output that they show.

    `stand_ins` maps the made-up ids in the examples to real ones. With `renew_in`, output that does not match is
    rewritten in that page instead of failing.
    """

    def __init__(self, names, stand_ins, renew_in=None):
        super().__init__()
        self._names, self._stand_ins, self._renew_in, self._server = names, stand_ins, renew_in, None
        self._python_output = None

    def follow(self, example):
        if example.mark.startswith("file="):
            Path(example.mark.removeprefix("file=")).write_text(example.text, encoding="utf-8")
        elif example.mark == "output":
            assert self._python_output is not None, "an output block must follow a Python example"
            self._renew(example, self._checked(example.text, self._python_output))
        elif example.language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                exec(compile(example.text, example.place, "exec"), self._names)
            self._python_output = printed.getvalue()
            tracing.flush()
        elif example.language == "console":
            session = ""
            for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", example.text, re.MULTILINE):
                printed = self.type(command.replace("\\\n", " "), example.environment)
                session += f"$ {command}\n{self._checked(shown, *printed) if shown.strip() else shown}"
            self._renew(example, session)
        elif example.language != "yaml":
            for line in example.shell_lines:
                self.type(line, example.environment)

    def type(self, line, environment=None):
        """Run a line of shell, in a framework's environment if one is named, and return its stdout and stderr."""
        assert "://" not in line.replace(USUAL_ADDRESS, ""), "an example that needs another host must be marked not-run"
        if USUAL_ADDRESS in line:
            line = line.replace(USUAL_ADDRESS, self._serve().url)
        line = re.sub(r"\w+", lambda word: self._stand_ins.get(word[0], word[0]), line)
        status = int(found[1]) if (found := re.search(r"#.*exits with (\d)", line)) else 0
        if environment == "git":
            make_manual_history()
        run = self._run if environment in (None, "git") else functools.partial(self._run_in, environment)
        results = [run([os.path.expandvars(word) for word in words], status) for words in commands_in(line)]
        finished = list(filter(None, results))
        return "".join(each.stdout for each in finished), "".join(each.stderr for each in finished)

    def _checked(self, shown, stdout, stderr=""):
        """Return the text that the page should show. It may leave out stderr, where progress and notes go."""
        if any(matches(shown, printed) for printed in (stdout, stderr + stdout, stdout + stderr)):
            return shown
        assert self._renew_in, f"The page shows:\n{shown}\nThe example printed:\n{stderr}{stdout}"
        return "".join(f"{line.rstrip()}\n" for line in (stdout or stderr).splitlines())

    def _renew(self, example, text):
        if self._renew_in and text != example.text:
            opening = f"```{example.language} {example.mark}".rstrip() + "\n"
            page = self._renew_in.read_text(encoding="utf-8")
            self._renew_in.write_text(page.replace(f"{opening}{example.text}```", f"{opening}{text}```", 1), "utf-8")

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
                return checkrein(*arguments, status=status)
            case _:
                strictly = ["--silent", "--show-error", "--fail-with-body", "--noproxy", "*"] * (words[0] == "curl")
                done = subprocess.run([*words, *strictly], capture_output=True, text=True, timeout=300)
                assert done.returncode == status, done.stdout + done.stderr
                return done
        return None

    def _run_in(self, environment, words, status):
        program, *arguments = words
        run = {"python": frameworks.run, "checkrein": frameworks.checkrein}[program]
        with RefundProvider() as provider:
            if environment == "node":
                variables = os.environ | provider.variables
                done = subprocess.run([CHECKREIN, *arguments], env=variables, capture_output=True, text=True)
            else:
                done = run(environment, *arguments, check=False, **provider.variables)
        assert done.returncode == status, done.stdout + done.stderr
        if program == "python" or environment == "node":
            [latest] = checkrein_json("sql", "SELECT trace_id FROM traces ORDER BY start_time DESC LIMIT 1")
            self._stand_ins[LATEST_TRACE] = latest["trace_id"]
        return done

    def _serve(self):
        """Start a server on free loopback ports, whatever the example's flags say."""
        self._server = self._server or self.enter_context(Server(Path.cwd()))
        return self._server


def _values_of(key, document):
    if isinstance(document, dict) and key in document:
        yield document[key]
    for part in document.values() if isinstance(document, dict) else document if isinstance(document, list) else ():
        yield from _values_of(key, part)
