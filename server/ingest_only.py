"""A receiver with no workspace. It writes to ClickHouse, by the keys and rules of the server that has the catalog."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, cast

from ..core.backend import current_backend, server_url
from ..core.errors import CheckreinError, NotFoundError, UnavailableError
from ..core.keys import Key, Keys, hash_secret
from ..core.service import S, Service, operation
from ..core.workspace import KEY_VARIABLE, URL_VARIABLE, current_workspace
from ..tracing.clickhouse.address import STORE_VARIABLE, store_url
from ..tracing.privacy.filters import filter_for_rules, workspace_filter
from ..tracing.privacy.rules import PrivacyRules
from ..tracing.rows import Row
from ..tracing.scores import Score
from ..tracing.span import Span
from ..tracing.store import SpanWriter, Store
from ..tracing.store.storages import open_clickhouse
from ..tracing.store.writer import row_batches

TRUSTED_SECONDS = 600  # for which spans are still taken while the main server is away


@dataclass(frozen=True)
class Terms:
    keys: dict[str, Key]  # those in use, by the hashes of their secrets
    rules: PrivacyRules
    has_function: bool
    database: str | None


class Receivers(Service):
    @operation()
    def terms(self) -> Terms:
        url, workspace = store_url(), self.workspace
        rules, has_function = workspace_filter(workspace).rules, bool(workspace.settings.privacy.function)
        database = open_clickhouse(workspace, url).round_log.server.database if url else None
        return Terms(Keys(workspace).by_digest(), rules, has_function, database)


class IngestOnly:
    """A backend that stands for the little of `Keys` and `Store` that taking in spans and scores needs."""

    def __init__(self) -> None:
        if not (server_url() and store_url()):
            raise CheckreinError(
                f"--ingest-only needs {STORE_VARIABLE}, and the main server's address and an admin key of it "
                f"in {URL_VARIABLE} and {KEY_VARIABLE}."
            )
        self._main = current_backend().open(Receivers)
        self._storage = open_clickhouse(current_workspace(), store_url())
        self.name = f"ClickHouse at {self._storage.name}"
        self.refresh()
        self._storage.backlog()  # makes the tables, or says why it cannot

    def refresh(self) -> None:
        terms, workspace = self._main.terms(), current_workspace()
        if terms.database != self._storage.round_log.server.database:
            raise CheckreinError(f"The main server does not read {self.name}. Give both the same {STORE_VARIABLE}.")
        function = workspace.settings.privacy.function
        if terms.has_function and not function:
            self._trusted_until = 0.0
            raise CheckreinError(
                "The main server redacts with a function, and code is never fetched. "
                "Name the same one here, under [privacy] in checkrein.toml."
            )
        self._keys, self._guard = (
            terms.keys,
            filter_for_rules(terms.rules, function, workspace.project if function else Path()),
        )
        self._trusted_until = time.monotonic() + TRUSTED_SECONDS

    def open(self, service: type[S]) -> S:
        if time.monotonic() > self._trusted_until:
            raise UnavailableError("This receiver lacks the main server's current keys and rules. Its log says why.")
        return cast(S, self) if service in (Keys, SpanWriter, Store) else self.__getattr__(service.__name__)

    def find(self, secret: str) -> Key | None:
        return self._keys.get(hash_secret(secret))

    def issued(self) -> list[Key]:
        return list(self._keys.values())

    def append(self, spans: list[Span]) -> None:
        self.append_rows(self.rows_for(spans))

    def rows_for(self, spans: list[Span]) -> Iterator[list[Row]]:
        return row_batches(self._guard.spans(spans))

    def append_rows(self, batches: Iterable[list[Row]]) -> None:
        for rows in batches:
            self._storage.deliver(rows)

    def add_scores(self, scores: list[Score]) -> None:
        now_ns = time.time_ns()
        self._storage.scores.add(self._guard.score(replace(each, time_ns=min(each.time_ns, now_ns))) for each in scores)

    def check_health(self) -> None:
        self._storage.check_health()

    def __getattr__(self, name: str) -> NoReturn:
        raise NotFoundError(f"This server only takes in spans and scores. Ask the main server for {name}.")


def refresh() -> None:
    """For a receiver's timer."""
    cast(IngestOnly, current_backend()).refresh()
