"""A pytest plugin for `make test-lowest`, whose environment lacks the packages that need newer versions.

A test that fails for want of one of these, in this process or in a child, is reported as skipped, with the package as
the reason. Every other failure stands.
"""

import re

import pytest

LEFT_OUT = (
    "agents",
    "langchain_core",
    "langchain_openai",
    "langgraph",
    "mcp",
    "mcp_types",
    "openinference",
    "pydantic_ai",
)
_MISSING = re.compile(rf"No module named \\?'({'|'.join(LEFT_OUT)})\b")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _skip_if_left_out((yield), collector)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _skip_if_left_out((yield), item)


def _skip_if_left_out(report, node):
    if report.failed and (missing := _MISSING.search(report.longreprtext)):
        report.outcome = "skipped"
        report.longrepr = (str(node.path), None, f"needs {missing[1]}, which needs newer versions than the lowest")
    return report
