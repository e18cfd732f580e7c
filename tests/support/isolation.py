"""Keeps what one test leaves in the process from reaching the next test, whatever order the tests run in."""

import sys
import time
from unittest import mock

import pytest

from checkrein.tracing.sdk import outbox, provider
from checkrein.tracing.sdk.hooks import dispatch
from checkrein.tracing.store import storages

_ended_homes = set()  # the workspaces of the tests that have ended


@pytest.fixture(autouse=True)
def isolation(project, monkeypatch):
    """Restore the process's global state after the test, and keep earlier tests' spans out of this test's store."""
    # Streamlit's test runner makes its script `__main__`, and multiprocessing would run that script in every child.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(provider._state, "records_everything", provider._state.records_everything)  # set by `init`
    monkeypatch.setattr("checkrein.versions.traffic._pollers", {})  # start with no cached labels
    monkeypatch.setattr("checkrein.core.concurrency._idle_runners", [])  # and with no connection on an event loop

    # A thread that an earlier test abandoned may still end a span. It must not use this test's CHECKREIN_STORE.
    open_storage = storages._open
    monkeypatch.setattr(
        storages, "_open", lambda workspace, url: open_storage(workspace, "" if workspace.home in _ended_homes else url)
    )
    yield
    _ended_homes.add(project / ".checkrein")


def finish_deliveries():
    """Send what the test left queued. Discard it if its receiver is down, or later flushes would wait and fail."""
    dispatch._end_open_exchanges()  # or garbage collection would record an unread stream during another test
    deadline = time.monotonic() + outbox.STOP_TIMEOUT_SECONDS
    for each in list(outbox._outboxes):
        each.drain(deadline)
        with mock.patch.object(each, "_send", lambda batch: None):
            each.flush(deadline, receiver_recovered=True)
