"""The rules for what leaves this process: its own, and those of the server that it reports to."""

import time

from ...core.backend import Backend, LocalBackend, current_backend
from ...core.errors import UnavailableError
from ...core.workspace import current_workspace
from ..store import Store
from .guard import PrivacyFilter, filter_for_rules, workspace_filter
from .rules import PrivacyRules

REFRESH_SECONDS = 30

_fetched: dict[Backend, tuple[float, PrivacyRules]] = {}


def outgoing_filters(backend: Backend) -> list[PrivacyFilter]:
    """Raises UnavailableError until the server has once given its rules."""
    if isinstance(backend, LocalBackend):
        return [workspace_filter(backend.workspace)]
    own, theirs = workspace_filter(current_workspace()), _rules_of(backend)
    return [own] if theirs == own.rules else [own, filter_for_rules(theirs)]


def redact(text: str) -> str:
    """The text as it would be stored, by every rule of this process and of its workspace or server."""
    return redact_all([text])[0]


def redact_all(texts: list[str]) -> list[str]:
    backend = current_backend()
    if not isinstance(backend, LocalBackend):
        texts = list(map(workspace_filter(current_workspace()).text, texts))
    return backend.open(Store).redact(texts)


def _rules_of(server: Backend) -> PrivacyRules:
    if server not in _fetched or time.monotonic() - _fetched[server][0] > REFRESH_SECONDS:
        try:
            rules = server.open(Store).privacy()
        except UnavailableError:
            if server not in _fetched:
                raise
            rules = _fetched[server][1]
        _fetched[server] = time.monotonic(), rules
    return _fetched[server][1]
