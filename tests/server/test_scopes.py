"""Every operation and every HTTP route against every scope, on a real server.

A new one fails here until it has a row. Before you add that, decide which of its arguments it may trust.
"""

import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
import urllib3

from checkrein.core.keys import Keys
from checkrein.core.wire import operations
from checkrein.server import (
    SERVICES,
    TASKS_API_PATHS,
    Access,
    RequestExecutor,
    ServerContext,
    WorkspaceDestination,
    create_app,
)
from checkrein.server.rest_app import RestApi
from support.projects import create_server_wide_key
from support.server import SCOPES, Server

# A rule lists the keys that are let in besides an admin's. `a+b` is a key with both scopes.
ADMIN, ANY_KEY, NO_KEY = "admin", "ingest memory read run approve work", "none"
SERVER_WIDE = "server-wide"  # lets in no other key, not even an admin's
OPERATIONS = {
    "Alerts": {"read": "counts recent", ADMIN: "announce test watch_limits"},
    "CacheStore": {"memory": "find keep", "ingest": "wrote"},
    "AuditLog": {"ingest": "add_calls", "read": "events verify"},
    "Counters": {"read": "totals"},
    "DecidingSteps": {"ingest+read": "save", "read": "results"},
    "Dispatcher": {"work+ingest": "exchange"},
    "ImprovementLog": {"ingest+read": "save", "read": "records"},
    "Journal": {"ingest": "ask begin claim release renew reopen write", ADMIN: "claim_to_end"},
    "JudgeLog": {
        "ingest+read": "add_pair claim record_grade release",
        "read": "live_grades pairs spent_today unjudged",
    },
    "Keys": {ANY_KEY: "caller", ADMIN: "create find issued revoke"},
    "MemoryStore": {
        "memory": "change reindex",
        "memory read": "recall",
        "read": "newest",
        ADMIN: "count_pruned forget",
    },
    "Problems": {
        "read": "find trace_ids",
        "approve": "decide",
        "ingest+read": "add_sampled model_titles",
        ADMIN: "watch",
    },
    "Projects": {SERVER_WIDE: "backup cost create delete existing"},
    "PromptRegistry": {"ingest read": "get", "read": "versions", ADMIN: "add label"},
    "RateLimits": {"ingest": "correct take"},
    "Receivers": {ADMIN: "config"},
    "SampleLog": {"ingest+read": "create label replace_label", "read": "load reviews", ADMIN: "delete"},
    "Rollouts": {"read": "history status statuses", ADMIN: "check promote rollback start stop watch"},
    "RunLog": {
        "ingest+read": "add create update",
        "read": "case_results finished_cases free_name load runs",
        ADMIN: "delete",
    },
    "ShadowLog": {"ingest": "claim save_pair", "ingest+read": "release", "read": "pairs totals"},
    "DailySpending": {"ingest": "add admit", "read": "today"},
    "SpanWriter": {"ingest": "add_scores append", "ingest read": "append_replay privacy redact"},
    "Store": {
        "ingest read": "prices span_ids",
        "read": "by_version conversations cost cost_groups export_content export_pages export_table failures "
        "daily_sums health media outcomes related sample sql time_range trace traces uncompacted_spans",
        ADMIN: "add_new compact prune start_maintenance",
    },
    "TaskAdmin": {"ingest read": "task", "read": "tasks", ADMIN: "decide instruct signal"},
    "TaskQueue": {
        "read": "stats",
        ADMIN: "agents events requeue_if_answered resume submit task tasks tasks_with_new_events",
    },
    "Traffic": {"ingest": "record", "ingest read": "changed_route route"},
}
# Each has its rule, and the status that a key gets once it is let in.
ROUTES = {
    "POST /v1/traces": ("ingest", 400),
    "POST /v1/logs": ("ingest", 400),
    "POST /v1/metrics": ("ingest", 200),
    "POST /v1/scores": ("ingest", 400),
    "POST /api/public/otel/v1/traces": ("ingest", 400),
    "POST /api/public/scores": ("ingest", 400),
    "POST /api/public/ingestion": ("ingest", 400),
    "GET /api/public/projects": ("ingest", 200),
    "POST /v1/prompts": ("ingest", 400),
    "GET /metrics": ("read", 200),
    "GET /healthz": (NO_KEY, 200),
    "GET /v1/openapi.json": (NO_KEY, 200),
    "GET /v1/traces": ("read", 200),
    "GET /v1/traces/{id}": ("read", 404),
    "GET /v1/scores": ("read", 200),
    "GET /v1/cost": ("read", 200),
    "GET /v1/runs": ("read", 200),
    "GET /v1/runs/{name}": ("read", 404),
    "GET /v1/comparisons": ("read", 400),
    "GET /v1/rollouts": ("read", 200),
    "GET /v1/rollouts/{id}": ("read", 404),
    "GET /v1/problems": ("read", 200),
    "GET /v1/agents": ("run", 200),
    "POST /v1/tasks": ("run", 400),
    "GET /v1/tasks": ("run approve", 200),
    "GET /v1/tasks/{id}": ("run approve", 404),
    "GET /v1/tasks/{id}/events": ("run approve", 404),
    "POST /v1/tasks/{id}/pause": ("run", 404),
    "POST /v1/tasks/{id}/resume": ("run", 404),
    "POST /v1/tasks/{id}/stop": ("run", 404),
    "POST /v1/tasks/{id}/approve": ("approve", 400),
    "POST /v1/tasks/{id}/reject": ("approve", 400),
}
RULES = {
    f"{service}/{name}": rule
    for service, rules in OPERATIONS.items()
    for rule, names in rules.items()
    for name in names.split()
}
_LESSER = set(SCOPES) - {"admin"}
KEYS = [
    *({scope} for scope in SCOPES),
    *(_LESSER - {scope} for scope in sorted(_LESSER)),
    _LESSER,
    {"ingest", "read"},
    {"ingest", "work"},
]


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """Sends a request with each key. Its body is not JSON, so an operation that lets a key in does not run."""
    with Server(tmp_path_factory.mktemp("scopes"), keys=True) as server, urllib3.PoolManager(retries=False) as pool:
        keys = Keys(server.workspace)
        secrets = {"+".join(sorted(held)): keys.create(None, list(held))[1] for held in KEYS}
        secrets[SERVER_WIDE] = create_server_wide_key(server)
        revoked, secrets["revoked"] = keys.create(None, ["admin"])
        keys.revoke(revoked.id)

        def status(method, path, secret):
            headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {secret}"} if secret else {})
            return pool.request(method, server.url + path, body="?" * (method == "POST"), headers=headers).status

        def check(method, path, rule, admitted):
            found = {held: status(method, path, secret) for held, secret in (secrets | {"no key": None}).items()}
            assert found == {held: refusal(held, rule) or admitted for held in found}, path

        yield check


def refusal(held, rule):
    if rule == NO_KEY:
        return None
    if held in ("no key", "revoked"):
        return 401
    if SERVER_WIDE in (held, rule):
        return None if held == SERVER_WIDE else 403
    is_let_in = any(set(choice.split("+")) <= set(held.split("+")) for choice in [*rule.split(), ADMIN])
    return None if is_let_in else 403


def test_every_operation_has_a_row():
    served = [operations(resolve_name(service)) for service in SERVICES]
    assert {each.path.removeprefix("/api/") for service in served for each in service.values()} == set(RULES)
    root = Path(__file__).parents[2]
    packages = ("core", "tracing", "versions", "harness", "evals", "rollouts", "problems", "server")
    source = "".join(file.read_text(encoding="utf-8") for each in packages for file in (root / each).rglob("*.py"))
    assert len(re.findall(r"^ +@operation\(", source, re.MULTILINE)) == len(RULES), "a service is not in SERVICES"


def test_every_route_has_a_row():
    context = ServerContext(Access(True, WorkspaceDestination().find_key), RequestExecutor(1))
    routes = [each for each in create_app(context).routes if each.path not in TASKS_API_PATHS]
    own = {f"{method} {each.path_format}" for each in routes for method in each.methods - {"HEAD"}}
    paths = RestApi(context).openapi()["paths"]
    hosted = {"GET /v1/openapi.json", *(f"{method.upper()} {path}" for path in paths for method in paths[path])}
    assert own | hosted == {*ROUTES, "POST /api/{service}/{operation}"}


@pytest.mark.parametrize("service", OPERATIONS)
def test_each_operation_admits_only_its_scopes(check, service):
    for name, rule in RULES.items():
        if name.startswith(f"{service}/"):
            check("POST", f"/api/{name}", rule, 400)


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_admits_only_its_scopes(check, route):
    check(*route.format(id="0" * 32, name="none").split(), *ROUTES[route])


@pytest.mark.parametrize("name", ["Keys/by_digest", "SpanWriter/write", "Store/__init__", "Watchdog/look"])
def test_a_method_that_is_not_an_operation_is_not_served(check, name):
    check("POST", f"/api/{name}", ANY_KEY, 404)
