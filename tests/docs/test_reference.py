"""The manual's links, flags, settings and limits match the code."""

import json
import re
import runpy
import typing

import pytest
from pydantic import BaseModel

from checkrein.core import files, yaml_documents
from checkrein.core.settings import Settings
from checkrein.evals.datasets import from_traces
from checkrein.evals.tables import delimited
from checkrein.rollouts.canary import control
from checkrein.server import counters, limits, tasks_api
from checkrein.tracing.dialects import facts
from checkrein.tracing.ingest import batch, pipeline
from checkrein.tracing.sdk import outbox, tasks
from checkrein.tracing.storage import MAX_SQL_SECONDS, snapshot
from checkrein.tracing.store import service
from support.manual import COMMANDS, PAGES, examples_of, find_command, page_id, prose_of
from support.outside import CHECKOUT

DOCS = CHECKOUT / "docs"
OTHER_PROGRAMS_FLAGS = {"--both-engines", "--upgrade-package"}
UNITS = {"GiB": 1 << 30, "MiB": 1 << 20}

every_page = pytest.mark.parametrize("page", PAGES, ids=page_id)


def rows_of(name):
    """Return the table rows of a reference page, keyed by their first cell."""
    lines = re.findall(r"^\| (.*) \|$(?!\n\| ---)", prose_of(DOCS / "reference" / name), re.MULTILINE)
    return {first: rest for first, *rest in (line.split(" | ") for line in lines) if first != "---"}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags_of(command):
    """Return the flags of a command and of its subcommands."""
    own = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    return own.union(["--help"], *map(flags_of, getattr(command, "commands", {}).values()))


def settings_of(model, prefix=""):
    """Each setting's dotted name, with its default. NAME stands for a key that the user chooses."""
    for name, field in model.model_fields.items():
        is_table = typing.get_origin(field.annotation) is dict
        kind = typing.get_args(field.annotation)[1] if is_table else field.annotation
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from settings_of(kind, f"{prefix}{name}{'.NAME' * is_table}.")
        elif is_table:
            yield f"{prefix}{name}.NAME", "none"
        elif field.is_required() or field.default in (None, ()):
            yield prefix + name, "required" if field.is_required() else "none"
        else:
            yield prefix + name, f"`{json.dumps(field.default)}`"


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{path}#{anchor}"


def test_the_index_links_to_every_page():
    linked = set(re.findall(r"\]\(([\w/-]+\.md)", prose_of(DOCS / "index.md")))
    assert linked | {"index.md"} == {page_id(page) for page in PAGES[1:]}


@pytest.mark.parametrize("page", sorted((DOCS / "guides").glob("*.md")), ids=page_id)
def test_a_guide_shows_checked_output(page):
    assert any(
        each.mark == "output"
        or (each.language == "console" and "not-run" not in each.mark and re.search(r"^[^$\s]", each.text, re.M))
        for each in examples_of(page)
    )


@every_page
def test_commands_and_flags_in_the_text_exist(page):
    for code in re.findall(r"`([^`]+)`", prose_of(page)):
        command, rest = find_command(code.removeprefix("checkrein ").split())
        assert command is not COMMANDS or not re.match("checkrein [a-z]", code), code
        if command is not COMMANDS or code.startswith("--"):
            named = set(re.findall(r"--[a-z][a-z-]*", " ".join(rest)))
            assert named <= flags_of(command) | OTHER_PROGRAMS_FLAGS, code


def test_the_page_of_commands_is_up_to_date():
    written = runpy.run_path(str(DOCS / "commands.py"))["page"]()
    assert (DOCS / "reference" / "commands.md").read_text(encoding="utf-8") == written, "run `python docs/commands.py`"


def test_every_setting_is_listed_with_its_default():
    rows = rows_of("settings.md")
    listed = {name.strip("`"): cells[0] for name, cells in rows.items() if name[1].islower()}
    assert listed == dict(settings_of(Settings))


def test_every_variable_is_listed():
    sources = (file for marker in CHECKOUT.glob("*/py.typed") for file in marker.parent.rglob("*.py"))
    used = {name for file in sources for name in re.findall(r'"(CHECKREIN_[A-Z_]+)"', file.read_text(encoding="utf-8"))}
    listed = {name.strip("`") for name in rows_of("settings.md") if name.startswith("`CHECKREIN_")}
    set_for_children = {"CHECKREIN_DASHBOARD_ASKS_FOR_KEYS", "CHECKREIN_COMMAND_PURPOSE"}
    assert listed == used - set_for_children


def test_limits_have_the_values_of_the_code():
    def value(text):
        number, _, unit = text.partition(" ")
        return int(number.replace(",", "")) * UNITS.get(unit, 1)

    serve = {parameter.name: parameter.default for parameter in COMMANDS.commands["serve"].params}
    assert {name: value(cells[0]) for name, cells in rows_of("limits.md").items()} == {
        "File size, after decompression": files.MAX_FILE_BYTES,
        "Lines above a table's header": delimited.MAX_TITLE_LINES,
        "Values in a YAML file, with its aliases expanded": yaml_documents.MAX_VALUES,
        "Turns in a case created from traces": from_traces.MAX_TURNS,
        "Length of an attribute": batch.MAX_TEXT_LENGTH,
        "Nesting of an attribute": batch.MAX_NESTING,
        "Token count": facts.MAX_COUNT,
        "Spans buffered in an agent's process": outbox.MAX_WAITING,
        "Size of the buffered spans": outbox.MAX_WAITING_BYTES,
        "A `user` or `conversation` taken from a task's input": tasks.MAX_ID_LENGTH,
        "A sender's clock skew": snapshot.CLOCK_SKEW_NS / 1e9,
        "Request body, after decompression": serve["max_body_mib"] << 20,
        "Spans, events, links and log records in a request": batch.MAX_RECORDS,
        "Protobuf messages, or JSON objects and lists, in a body": limits.MAX_PARTS,
        "A request's resources and scopes, counted once for each span": pipeline.MAX_COPIED_BYTES,
        "Pending requests": limits.MAX_WAITING_REQUESTS,
        "Time to send a body": limits.UPLOAD_SECONDS,
        "A hosted task's request": tasks_api.MAX_BODY_BYTES,
        "The `wait` for a hosted task": tasks_api.MAX_WAIT_SECONDS,
        "SQL query time": MAX_SQL_SECONDS,
        "SQL query rows": service.MAX_SQL_ROWS,
        "Metric label sets per day": counters.MAX_DAILY_LABEL_SETS,
        "Label sets in `/metrics`": counters.MAX_LABEL_SETS,
        "Units that a canary tests": control.MAX_UNITS,
    }


@every_page
def test_files_of_the_checkout_that_the_text_names_exist(page):
    folders = "|".join(
        [marker.parent.name for marker in CHECKOUT.glob("*/py.typed")] + ["benchmarks", "deploy", "docs", "tests"]
    )
    named = re.findall(rf"[` ]((?:{folders})/[\w/.-]*)[` ]", prose_of(page))
    assert [path for path in named if not (CHECKOUT / path).exists()] == []
