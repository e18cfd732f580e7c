"""The public interface, compared with the snapshot in public.txt.

After adding to it, renew the file with `RENEW_SNAPSHOT=1 .venv/bin/pytest tests/api`, and read its diff.
Once a line is released it may gain optional parameters, and must not otherwise change or go.
"""

import dataclasses
import difflib
import enum
import inspect
import os
import pkgutil
import re
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

from checkrein.cli.main import app
from checkrein.core.backend import use
from checkrein.core.settings import Settings
from checkrein.harness.teams.team import TeamOptions
from checkrein.server import ServerContext, create_app, prompts_api, scores_api
from checkrein.server.rest_app import RestApi
from checkrein.tracing.store import Store
from checkrein.versions import FrontMatter
from support.public_api import documented_classes, documented_names
from support.sources import PACKAGES

ROOT = Path(__file__).parents[2]
SNAPSHOT = Path(__file__).with_name("public.txt")
RENEW = "RENEW_SNAPSHOT=1 .venv/bin/pytest tests/api"
# The `__all__` of these packages is an interface for the rest of the project, and is not public.
PRIVATE_PACKAGES = {"dashboard", "problems", "rollouts", "server", "versions"}


def test_the_packages_export_what_the_manual_lists():
    packages = {f"checkrein.{name}": [] for name in PACKAGES if name not in PRIVATE_PACKAGES}
    for module, names in (packages | documented_names()).items():
        assert sorted(pkgutil.resolve_name(module).__all__) == sorted(names), module


def test_the_manual_and_the_examples_import_only_public_names():
    public, found = documented_names() | {"checkrein": ["tracing", "harness", "evals"]}, []
    for pattern in ("README.md", "docs/**/*.md", "examples/**/*.py", "cli/demo/starter/*.py"):
        for path in ROOT.glob(pattern):
            for module, names in re.findall(
                r"^from (checkrein\S*) import (\w+(?:, \w+)*)", path.read_text(), re.MULTILINE
            ):
                found += [(path.name, module, name) for name in names.split(", ")]
    assert found
    assert [(file, module, name) for file, module, name in found if name not in public.get(module, ())] == []


def test_the_public_surface_is_as_pinned():
    parts = {
        "Python": python(),
        "Commands": commands("checkrein", typer.main.get_command(app)),
        "Settings": fields(Settings),
        "Prompt files": fields(FrontMatter),
        "SQL views": columns(),
        "HTTP": routes(),
    }
    now = f"# The public surface. To renew this file: {RENEW}\n"
    now += "".join(f"\n## {title}\n\n" + "".join(f"{line}\n" for line in lines) for title, lines in parts.items())
    if os.environ.get("RENEW_SNAPSHOT"):
        SNAPSHOT.write_text(now)
    changes = "\n".join(difflib.unified_diff(SNAPSHOT.read_text().splitlines(), now.splitlines(), n=0, lineterm=""))
    assert not changes, f"The public surface changed. If that is meant, run: {RENEW}\n{changes}"


def python():
    for module, names in documented_names().items():
        for name in sorted(names):
            yield from described(f"{module}.{name}", pkgutil.resolve_name(f"{module}:{name}"))
    for name, place, is_callable, members in documented_classes():
        owner = pkgutil.resolve_name(place)
        if is_callable:
            yield name + parameters(owner.__init__)
        for member in members:
            assert has_member(owner, member), f"docs/reference/api.md lists {name}.{member}, which is not there"
            yield from described(f"{name}.{member}", getattr(owner, member, None))


def has_member(owner, name):
    """Return whether `name` is a class attribute, a field, or set by the constructor."""
    return hasattr(owner, name) or any(
        name in vars(each).get("__annotations__", ())
        or (inspect.isfunction(each.__init__) and name in each.__init__.__code__.co_names)
        for each in getattr(owner, "__mro__", ())
    )


def described(name, value):
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        return [name]
    prefix = "async " * inspect.iscoroutinefunction(value)
    return [prefix + name + parameters(each) for each in typing.get_overloads(value) or [value]]


def parameters(function):
    """Return the signature without annotations, which may name private types."""
    shown = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.VAR_KEYWORD and "TeamOptions" in str(each.annotation):
            shown += [inspect.Parameter(name, each.KEYWORD_ONLY, default=...) for name in TeamOptions.__annotations__]
        elif each.name != "self":
            shown.append(each.replace(annotation=each.empty))
    return str(inspect.Signature(shown)).replace("=Ellipsis", "=...")


def commands(name, command):
    if not command.params:
        yield name
    for each in command.params:
        words = "/".join(each.opts + each.secondary_opts) if each.param_type_name == "option" else each.name.upper()
        kind = takes(typing.get_type_hints(command.callback)[each.name])
        notes = [kind, "repeats" * (each.multiple or each.nargs == -1), "required" * each.required]
        notes += [f"default {each.default}"] if each.default not in (None, "") and each.default is not False else []
        yield f"{name} {words}: {', '.join(filter(None, notes))}"
    for child, below in sorted(getattr(command, "commands", {}).items()):
        yield from commands(f"{name} {child}", below)


def takes(hint):
    if typing.get_origin(hint) is typing.Literal:
        return "|".join(typing.get_args(hint))
    if isinstance(hint, enum.EnumType):
        return "|".join(hint)
    if inner := typing.get_args(hint):  # optional, or a list
        return takes(inner[0])
    return {bool: "flag", str: "text", Path: "path", int: "integer", float: "number"}[hint]


def fields(model, prefix=""):
    for name, field in model.model_fields.items():
        place, kind = prefix + (field.alias or name), field.annotation
        inner = [
            each for each in (kind, *typing.get_args(kind)) if inspect.isclass(each) and issubclass(each, BaseModel)
        ]
        if inner:
            yield from fields(inner[0], place + {dict: ".NAME.", list: "[]."}.get(typing.get_origin(kind), "."))
        elif dataclasses.is_dataclass(kind):
            yield from (f"{place}.{key} = {value!r}" for key, value in dataclasses.asdict(field.default).items())
        else:
            yield place if field.is_required() else f"{place} = {field.get_default(call_default_factory=True)!r}"


def columns():
    for view in ("traces", "spans", "scores"):
        for row in use(Store).sql(f"DESCRIBE {view}").to_pylist():
            yield f"{view}.{row['column_name']} {row['column_type']}"


def routes():
    context = ServerContext(None, None)
    document = RestApi(context).openapi()
    for route in create_app(context).routes:
        is_described = "GET" in (route.methods or ()) and route.path_format in document["paths"]
        if route.methods and not route.path.startswith("/api/") and not is_described:
            yield f"{min(route.methods)} {route.path}"
    yield from fields(scores_api.ScoreRequest, "POST /v1/scores: ")
    yield from fields(prompts_api.PromptRequest, "POST /v1/prompts: ")
    yield "GET /v1/openapi.json"
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            taken = [f"{each['name']} in {each['in']}" for each in operation.get("parameters", ())]
            yield f"{method.upper()} {path}" + (f": {', '.join(taken)}" if taken else "")
    for name, schema in document["components"]["schemas"].items():
        yield from (f"{name}.{field}" for field in schema.get("properties", ()))
