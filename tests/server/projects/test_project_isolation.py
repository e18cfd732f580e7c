"""Two projects with data of the same kinds. Every route, operation and page is tried with the other project's key.

The routes, operations and pages are listed from the code, and their arguments are made from their schemas and from the
other project's ids. So a new one is covered as soon as it exists, or fails here because its arguments are not valid.
The server's application runs in this process, so that no periodic job touches a project.
"""

import inspect
import json
import re
import time
from contextlib import contextmanager
from pkgutil import resolve_name
from unittest import mock

import pyarrow as pa
import pytest
from fastapi.testclient import TestClient

from checkrein import tracing
from checkrein.core.access import Caller
from checkrein.core.backend import use
from checkrein.core.catalog import Catalog
from checkrein.core.keys import Keys
from checkrein.core.projects import acting_as
from checkrein.core.wire import ARROW, PROJECT_HEADER, adapter, operations
from checkrein.core.workspace import current_workspace
from checkrein.dashboard import KEYS_VARIABLE
from checkrein.dashboard.app import PAGES
from checkrein.evals import Run
from checkrein.evals.judges import draw_sample
from checkrein.evals.runs import RunInfo, Trial
from checkrein.harness import Prompt, ScriptedModel
from checkrein.harness.workers import Submission, TaskQueue
from checkrein.problems import ProblemQuery, Problems
from checkrein.rollouts import RolloutPlan, Rollouts
from checkrein.server import (
    SERVICES,
    Access,
    Projects,
    RequestExecutor,
    ServerContext,
    WorkspaceDestination,
    create_app,
)
from checkrein.server.rest_app import RestApi
from checkrein.tracing import names
from checkrein.tracing.span import STATUS_ERROR
from checkrein.versions import PromptRegistry
from support.otlp import as_json
from support.pages import View
from support.runs import store
from support.shop import shop
from support.spans import SECOND, call, keep, task, trace_id


class Team:
    """A project with data of each kind. `secret` is in all its texts, and is never sent in a request."""

    def __init__(self, name, first):
        self.name, self.secret, self.number = name, f"hush{name}", first
        with acting_as(Caller("setup", project=name)):
            self.workspace = current_workspace()
            self.key = use(Keys).create(f"{name}-key", ["admin"])[1]
            use(Keys).create(self.secret, ["read"])
            self._fill(name, self.secret, first)

    def _fill(self, name, secret, first):
        folder, start = self.workspace.project, time.time_ns() - 600 * SECOND
        (folder / "checkrein.toml").write_text(
            f'[targets]\n{name} = "a.py:a"\n{secret} = "a.py:a"\n[privacy.patterns]\n{secret} = "zzz"\n'
        )
        (folder / "datasets").mkdir()
        (folder / "datasets" / f"{name}.jsonl").write_text(json.dumps({"id": "c1", "input": secret}))
        for number in range(first, first + 12):
            failure = {"status_code": STATUS_ERROR, "status_message": secret} if number % 2 else {}
            keep(
                task(number, {names.INPUT: secret, names.USER: name}, agent=secret, start=start, **failure),
                call(number, model=secret, start=start),
            )
        asks = ScriptedModel([ScriptedModel.call("refund", order_id=secret, amount=20)], name="gpt-4o-mini")
        waiting = shop(model=asks).run(secret, user=name).trace_id
        tracing.score("ok", 0, trace_id=trace_id(first), comment=secret)
        tracing.flush()
        for version in ("1.0.0", "1.1.0"):
            use(PromptRegistry).add(Prompt(name, version, template=f"{secret} {version}"))
            trial = Trial("c1", 0, {"ok": version == "1.0.0"}, input=secret, output=secret, trace_id=trace_id(first))
            store(Run(RunInfo(f"{name}@{version}", ["ok"], start, f"{name}@{version}"), [trial]))
        use(PromptRegistry).label(f"{name}@1.0.0", "production")
        rollout = use(Rollouts).start(old_and_new(name)[1], RolloutPlan(), by=secret).rollout.id
        draw_sample(name, [old_and_new(name)[0]])
        hosted = use(TaskQueue).submit(Submission(agent=name, input=secret))[0].id
        problem = use(Problems).find(ProblemQuery()).problems[0].id
        self.values = {  # by the name of an argument, a field or a URL's parameter
            **dict.fromkeys(["trace_id", "trace_ids", "prefix", "id", "ids"], trace_id(first)),
            **dict.fromkeys(["name", "prompt", "user", "agent", "sample"], name),
            **dict.fromkeys(["baseline", "run"], old_and_new(name)[0]),
            **dict.fromkeys(["candidate", "ref"], old_and_new(name)[1]),
            **dict.fromkeys(["problem", "problem_id"], problem),
            "other": waiting,
            "rollout": rollout,
            "dataset": f"{name}.jsonl",
            "id_or_name": f"{name}-key",
            "query": "SELECT * FROM spans",
            "span_id": "1".zfill(16),
        }
        self.special = {  # where a name means something else
            "RunLog": {"name": old_and_new(name)[0]},
            "TaskAdmin": {"prefix": waiting},
            "Journal": {"prefix": waiting, "trace_id": waiting},
            "TaskQueue": {"trace_id": hosted},
            "Keys": {"secret": self.key},
            "tasks": {"id": hosted},
            "runs": {"name": old_and_new(name)[0]},
            "run": {"name": old_and_new(name)[0]},
            "rollouts": {"id": rollout},
            "problem": {"id": problem},
            "case": {"id": "c1"},
        }

    def values_for(self, place):
        return self.values | self.special.get(place, {})

    def stored(self):
        """Return everything that the project has stored."""
        with self.workspace.catalog.read() as db:
            rows = list(db.iterdump())
        folders = (self.workspace.home / "segments", self.workspace.home / "media", self.workspace.project / "datasets")
        return rows, {file: file.read_bytes() for folder in folders for file in folder.glob("*") if file.is_file()}

    @contextmanager
    def left_alone(self):
        """Check that the block changes nothing in the project, and does not even open its catalog."""
        before, opened = self.stored(), set()

        def noting(method):
            return lambda catalog: opened.add(catalog.path) or method(catalog)

        with mock.patch.multiple(Catalog, read=noting(Catalog.read), write=noting(Catalog.write)):
            yield
        assert opened
        assert self.workspace.catalog.path not in opened
        assert self.stored() == before


def old_and_new(name):
    return f"{name}@1.0.0", f"{name}@1.1.0"


@pytest.fixture
def pairs():
    """Each project as the owner of the data, with the other as the stranger."""
    use(Projects).create("shop")
    teams = Team("default", 100), Team("shop", 200)
    return [teams, teams[::-1]]


@pytest.fixture
def client():
    context = ServerContext(Access(True, WorkspaceDestination().find_key), RequestExecutor(1 << 20))
    context.is_closing = True  # so that an event stream ends by itself
    with TestClient(create_app(context)) as client:
        yield client


def example(schema, definitions, values, name=""):
    """Return a value that fits a JSON schema. It has the required fields, and `values` wherever their names occur."""
    if "$ref" in schema:
        return example(definitions[schema["$ref"].rpartition("/")[2]], definitions, values, name)
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return example(choices[0], definitions, values, name)
    if "const" in schema or "enum" in schema:
        return schema["const"] if "const" in schema else schema["enum"][0]
    match schema.get("type"):
        case "object":
            fields = schema.get("properties", {})
            wanted = [
                each for each in fields if each in schema.get("required", ()) or each in ("trace_ids", "trace_id")
            ]
            return {each: example(fields[each], definitions, values, each) for each in wanted}
        case "array":
            return [example(each, definitions, values, name) for each in schema.get("prefixItems") or [schema["items"]]]
        case "integer" | "number":
            return 1
        case "boolean":
            return False
    return values.get(name, "x")


def operation_calls(owner):
    """Yield `(method, path, options)` for a call of each operation that names the owner's data."""
    for service in map(resolve_name, SERVICES):
        values = owner.values_for(service.__name__)
        for name, operation in operations(service).items():
            arguments = {}
            for argument, parameter in inspect.signature(getattr(service, name)).parameters.items():
                if argument != "self" and (parameter.default is parameter.empty or argument in values):
                    schema = adapter(operation.hints[argument]).json_schema()
                    arguments[argument] = example(schema["additionalProperties"], schema.get("$defs"), values, argument)
            yield "POST", operation.path, {"json": arguments}


def route_calls(owner, app):
    """Yield `(method, path, options)` for a request to each route that names the owner's data."""
    trace, document = owner.values["trace_id"], RestApi(ServerContext(None, None)).openapi()
    spans = {"content": as_json(call(owner.number, 9))}
    bodies = {  # of the routes that have no schema
        "/v1/traces": spans,
        "/api/public/otel/v1/traces": spans,
        "/v1/logs": {"json": {}},
        "/v1/metrics": {"json": {}},
        "/v1/scores": {"json": {"trace_id": trace, "name": "ok", "value": 1}},
        "/api/public/scores": {"json": {"traceId": trace, "name": "ok", "value": 1}},
        "/api/public/ingestion": {"json": {"batch": []}},
        "/v1/prompts": {"json": {"prompt": f"{owner.name}@production", "trace_id": trace}},
    }
    for route in app.routes:
        for method in sorted((route.methods or set()) - {"HEAD"}):
            if "{" not in route.path and method.lower() not in document["paths"].get(route.path, ()):
                yield method, route.path, bodies[route.path] if method == "POST" else {}
            elif route.path != "/api/{service}/{operation}":
                assert method.lower() in document["paths"][route.path.replace(":path", "")]
    yield "GET", "/v1/openapi.json", {}
    for path, methods in document["paths"].items():
        values = owner.values_for(path.split("/")[2])
        for method, details in methods.items():
            required = [
                each["name"] for each in details.get("parameters", ()) if each["in"] == "query" and each["required"]
            ]
            options = {"params": {name: values[name] for name in required}}
            if body := details.get("requestBody", {}).get("content", {}).get("application/json"):
                options["json"] = example(body["schema"], document["components"]["schemas"], values)
            yield method.upper(), path.format(**values), options


def answers(client, calls, key, headers=None):
    """Send each call with a key, and return the status and text of each answer."""
    found = {}
    for method, path, options in calls:
        sent = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"} | (headers or {})
        reply = client.request(method, path, headers=sent, **options)
        is_table = reply.headers.get("content-type") == ARROW
        text = str(pa.ipc.open_stream(reply.content).read_all().to_pylist()) if is_table else reply.text
        assert not re.search(r"invalid value|JSON object of its arguments|openapi.json describes this", text), text
        found[f"{method} {path}"] = reply.status_code, text
    return found


def revealing(found, team):
    return {call for call, (_, text) in found.items() if team.secret in text}


def test_no_route_shows_or_changes_another_project(pairs, client):
    for owner, stranger in pairs:
        calls = list(route_calls(owner, client.app))
        own = answers(client, [each for each in calls if each[0] == "GET"], owner.key)  # which fills any cache too
        with owner.left_alone():
            assert not revealing(answers(client, calls, stranger.key), owner)
        claimed = answers(client, calls, stranger.key, {PROJECT_HEADER: owner.name})
        assert {call for call, (status, _) in claimed.items() if status != 403} == {
            "GET /healthz",
            "GET /v1/openapi.json",
        }
        assert {status for status, _ in own.values()} == {200}
        assert revealing(own, owner) >= {"GET /metrics", "GET /v1/traces", "GET /v1/agents"}


@pytest.mark.slow
def test_no_operation_shows_or_changes_another_project(pairs, client):
    for owner, stranger in pairs:
        with owner.left_alone():
            found = answers(client, operation_calls(owner), stranger.key)
        assert not revealing(found, owner)
        assert {call.split("/")[2] for call, (status, _) in found.items() if status in (401, 403)} == {"Projects"}

    # With the owner's key, the same calls do show and change the data.
    before, calls = owner.stored(), [each for each in operation_calls(owner) if not each[1].endswith("/revoke")]
    assert len(revealing(answers(client, calls, owner.key), owner)) > 10
    assert owner.stored() != before


def test_sql_cannot_read_another_projects_files(pairs, client):
    for owner, stranger in pairs:
        assert answers(client, [("POST", "/api/Store/compact", {})], owner.key)
        (segment, *_), home = (owner.workspace.home / "segments").glob("*.parquet"), owner.workspace.home
        for query in (f"FROM '{segment}'", f"FROM read_blob('{home}/catalog.sqlite')", f"FROM glob('{home}/*')"):
            ((status, text),) = answers(
                client, [("POST", "/api/Store/sql", {"json": {"query": query}})], stranger.key
            ).values()
            assert (status, owner.secret in text) == (400, False)


@pytest.mark.slow
def test_no_page_shows_or_changes_another_project(pairs, monkeypatch):
    monkeypatch.setenv(KEYS_VARIABLE, "yes")
    views = {team.name: View(page="sql").fill("API key", team.key).press("Sign in") for team in pairs[0]}

    def everything_on(page, visitor, owner):
        """Return all that is sent to the visitor's browser for a page whose URL names the owner's data."""
        app, values = views[visitor.name].app, owner.values_for(page)
        wanted = ["id", "other", "name", "baseline", "candidate", "rollout", "sample", "dataset", "query"]
        app.query_params.clear()
        app.query_params.update({"page": page} | {name: values[name] for name in wanted})
        assert not app.run().exception
        return "".join(str(element.proto) for element in app.main)

    for owner, stranger in pairs:
        own = {page: everything_on(page, owner, owner) for page in PAGES}  # which fills any cache too
        with owner.left_alone():
            strangers = {page: everything_on(page, stranger, owner) for page in PAGES}
        assert [page for page in PAGES if owner.secret in strangers[page] or stranger.secret in own[page]] == []
        assert {page for page in PAGES if owner.secret in own[page]} >= {"overview", "problems", "trace", "cost", "sql"}

        everything_on("review", stranger, owner)
        before = stranger.stored()
        with owner.left_alone():
            views[stranger.name].press("Approve")
        assert stranger.stored() != before
