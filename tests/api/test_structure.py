"""Rules for the project's own code that import-linter cannot check."""

import ast
import importlib
from collections import Counter

import pytest

from support.outside import CHECKOUT
from support.sources import classes, modules

# The public API and the OpenAPI document each have an `Approval`, and neither may change its name.
NAMES_USED_TWICE = {"Approval"}

# The modules inside a sub-package that tests may import, to lower a threshold, inject a failure, wait for a thread or
# reset global state.
INTERNALS_USED_BY_TESTS = {
    "checkrein.cli.demo.shop",
    "checkrein.dashboard.pages.sql",
    "checkrein.harness.middleware.rate_limits",
    "checkrein.harness.replays.trace_diff",
    "checkrein.harness.shadow.live",
    "checkrein.harness.strategies.registry",
    "checkrein.harness.teams.team",
    "checkrein.tracing.clickhouse.storage",
    "checkrein.tracing.queries.export_pages",
    "checkrein.tracing.sdk.hooks.dispatch",
    "checkrein.tracing.sdk.outbox",
    "checkrein.tracing.sdk.provider",
    "checkrein.tracing.storage.compaction",
    "checkrein.tracing.storage.engine",
    "checkrein.tracing.storage.erasure",
    "checkrein.tracing.storage.file_storage",
    "checkrein.tracing.storage.finalize",
    "checkrein.tracing.storage.manifest",
    "checkrein.tracing.storage.media",
    "checkrein.tracing.storage.segments",
    "checkrein.tracing.store.remapping",
    "checkrein.tracing.store.storages",
    "checkrein.tracing.traces.finalize",
}

pytestmark = pytest.mark.one_engine


def test_a_class_name_means_one_thing():
    uses = Counter(name.lstrip("_") for name, _ in classes())
    assert {name for name, count in uses.items() if count > 1} == NAMES_USED_TWICE


def test_tests_use_the_interfaces_of_packages():
    packages = {name.rpartition(".")[0] for name in modules()}
    internals = {name for name in modules() if name.count(".") > 2} - packages
    # The manual's limits are compared with the constants themselves, and the format's samples ran on older code.
    paths = [
        path for path in (CHECKOUT / "tests").rglob("*.py") if not path.name.startswith(("test_reference", "make_v1"))
    ]
    imported = {
        name
        for path in paths
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom)
        for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    }
    assert {name for name in imported & internals if not is_exported(name)} == INTERNALS_USED_BY_TESTS


def is_exported(module):
    package, _, name = module.rpartition(".")
    return name in getattr(importlib.import_module(package), "__all__", ())
