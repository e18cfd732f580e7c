"""A pytest plugin for `make test-lowest`, whose environment lacks the packages that need newer versions.

A test that fails for want of one of these, in this process or in a child, is reported as skipped, with the package as
the reason. The tests in `EXPECT_NEWER` must fail. Every other failure stands.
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
EXPECT_NEWER = {  # tests of what only a newer release does, though the floor works
    "test_openai_is_sent_only_what_was_asked": "an old openai cannot send a lone surrogate, so it is sent as ?",
    "test_a_conversation_in_anthropics_form": "an old anthropic sends the key as X-Api-Key",
}
_MISSING = re.compile(rf"No module named \\?'({'|'.join(LEFT_OUT)})\b")


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := EXPECT_NEWER.get(item.name):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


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
