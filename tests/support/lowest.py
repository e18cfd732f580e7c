"""A pytest plugin for `make test-lowest`, whose environment lacks what only newer versions have or allow.

A test that fails for want of one of those things, in this process or in a child, is reported as skipped, with the
reason. The tests in `EXPECT_NEWER` must fail. Every other failure stands.
"""

import re

import pytest

LEFT_OUT = (  # the dev packages that cannot be installed beside the floors
    "agents",
    "langchain_core",
    "langchain_openai",
    "langgraph",
    "mcp",
    "mcp_types",
    "openinference",
    "opentelemetry.instrumentation.openai",
    "opentelemetry.instrumentation.openai_v2",
    "pydantic_ai",
)
MISSING = (  # what a test's own agent may use, and checkrein does not
    rf"No module named \\?'({'|'.join(LEFT_OUT)})\b[\w.]*\\?'",
    r"Completions' object has no attribute 'stream'",
    r"module 'openai' has no attribute 'omit'",
    r"No module named \\?'opentelemetry(\.sdk)?\.logs\\?'",
    r"cannot import name '(logs|log_exporter)' from 'opentelemetry[\w.]*'",
)
EXPECT_NEWER = {  # tests of what only a newer release does, though the floor works
    "test_openai_is_sent_only_what_was_asked": "an old openai cannot send a lone surrogate, so it is sent as ?",
    "test_a_conversation_in_anthropics_form": "an old anthropic sends the key as X-Api-Key",
    "test_a_replayed_call_is_free_whatever_another_instrumentation_reports": "an old anthropic makes no spans",
    "test_the_page_of_commands_is_up_to_date": "an old typer formats help differently, and loses that of arguments",
    "test_every_written_event_fits_the_sdks_types": "the types of an old openai lack newer values",
    "test_the_sdk_rebuilds_a_whole_reply_from_its_stream[openai-responses]": "an old openai rejects a current reply",
    "test_a_reply_can_be_written_in_another_protocol[from responses-openai-responses]": "the same",
    "test_a_route_is_replayed_forked_and_shadowed[streamed-Old. ann: Hi?]": (
        "an old FastAPI closes the app's client before the app streams its response"
    ),
    "test_a_mistake_in_the_set_up_is_named_and_makes_no_pair[flags5-stored conversation conv_ann-True]": (
        "an old openai has no `conversation` parameter"
    ),
}


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := EXPECT_NEWER.get(item.name):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _skip_if_missing((yield), collector)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _skip_if_missing((yield), item)


def _skip_if_missing(report, node):
    if report.failed and (missing := re.search("|".join(MISSING), report.longreprtext)):
        report.outcome = "skipped"
        report.longrepr = (str(node.path), None, f"needs newer versions than the floors: {missing[0]}")
    return report
