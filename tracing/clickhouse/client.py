"""The HTTP client for a ClickHouse server, and quoting for its SQL."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import clickhouse_connect
import pyarrow as pa
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError
from clickhouse_connect.driver.httputil import get_pool_manager
from urllib3.exceptions import HTTPError

from ...core.errors import CheckreinError, UnavailableError
from .address import STORE_VARIABLE

T = TypeVar("T")

_PORTS = {"clickhouse": 8123, "clickhouses": 8443}
_SETTINGS = {
    "join_use_nulls": 1,
    "use_variant_as_common_type": 0,
    "allow_suspicious_low_cardinality_types": 1,  # a temporary table may hold a comparison of such a column
    "output_format_arrow_string_as_string": 1,
    "max_query_size": 64 << 20,
    "max_ast_elements": 5_000_000,
    "max_expanded_ast_elements": 5_000_000,
    "max_partitions_per_insert_block": 0,
    "async_insert": 0,
    "mutations_sync": 2,
}
_CLUSTER_SETTINGS = {
    "distributed_foreground_insert": 1,
    "insert_quorum": "auto",
    "load_balancing": "in_order",
    "distributed_product_mode": "global",
    "prefer_global_in_and_join": 1,
    "allow_nondeterministic_mutations": 1,  # needed for any subquery, even the constant one of `packed_set`
}


class QueryRefusedError(UnavailableError):
    """ClickHouse was reached, but did not run a statement."""


class ClickHouseClient:
    """A client for one ClickHouse database. A failed request raises UnavailableError.

    The database's name is the one in `url`, followed by `suffix`.
    """

    def __init__(self, url: str, suffix: str = "") -> None:
        try:
            self._url = urlsplit(url)
            self._port = self._url.port or _PORTS[self._url.scheme]
            options = dict(parse_qsl(self._url.query, strict_parsing=True))
            self.database, self.cluster = self._url.path.strip("/") or "checkrein", options.pop("cluster", None)
            self.database += suffix
            if options or not self._url.hostname or not re.fullmatch(r"\w+", self.database):
                raise ValueError
        except (ValueError, KeyError):
            raise CheckreinError(
                f"{STORE_VARIABLE} is not the address of a store. Write it as "
                "clickhouse://USER:PASSWORD@HOST:8123/DATABASE, with clickhouses:// for TLS and ?cluster=NAME for a "
                "cluster, and with special characters in the password percent-encoded."
            ) from None
        self.name = f"{self._url.hostname}:{self._port}/{self.database}"
        self._clients: dict[int, Client] = {}
        self._settings = _SETTINGS | (_CLUSTER_SETTINGS if self.cluster else {})

    def run(self, statement: str, **settings: Any) -> None:
        with self._explained():
            self._client.command(statement, settings=self._settings | settings)

    def read(self, query: str, **settings: Any) -> pa.Table:
        with self._explained():
            answer = self._client.raw_query(query, settings=self._settings | settings, fmt="ArrowStream")
            return pa.ipc.open_stream(answer).read_all()

    def insert(self, table: str, rows: pa.Table, **settings: Any) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as stream:
            stream.write_table(rows)
        with self._explained():
            block = sink.getvalue().to_pybytes()
            self._client.raw_insert(table, rows.column_names, block, self._settings | settings, "ArrowStream")

    @property
    def _client(self) -> Client:
        """The driver's client for this process. A forked child must not share its parent's connections."""
        if os.getpid() not in self._clients:
            client = clickhouse_connect.get_client(
                host=self._url.hostname,
                port=self._port,
                secure=self._url.scheme == "clickhouses",
                username=unquote(self._url.username or "default"),
                password=unquote(self._url.password or ""),
                pool_mgr=get_pool_manager(maxsize=32),
                autogenerate_session_id=False,
                connect_timeout=3,
                send_receive_timeout=900,
            )
            self._clients = {os.getpid(): client}
        return self._clients[os.getpid()]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OperationalError, HTTPError, pa.ArrowInvalid, OSError) as error:
            raise UnavailableError(
                f"ClickHouse at {self.name} did not answer in full: {error}. "
                f"Check that it runs, and that {STORE_VARIABLE} names its HTTP port."
            ) from error
        except ClickHouseError as error:
            raise QueryRefusedError(f"ClickHouse at {self.name} refused: {str(error)[:600]}") from error


def batched(items: Sequence[T], size: int = 50_000) -> Iterator[list[T]]:
    """Split `items` into lists of at most `size` items. By default, each list is short enough for one statement."""
    return (list(items[start : start + size]) for start in range(0, len(items), size))


def literal(value: Any) -> str:
    """Return the SQL literal for a string, an integer, or a tuple or list of those."""
    if isinstance(value, str):
        return f"'{_escaped(value)}'"
    if isinstance(value, int):
        return str(value)
    inner = ", ".join(map(literal, value))
    return f"({inner})" if isinstance(value, tuple) else f"[{inner}]"


def packed_set(texts: Sequence[str]) -> str:
    """Return SQL for a set of strings, to follow IN in a DELETE.

    The strings are joined into one literal, which the server splits again. ClickHouse copies and analyzes a DELETE's
    condition for each data part, and that is many times faster for one literal than for a list. If any string contains
    a space, a plain list is returned.
    """
    if any(" " in text for text in texts):
        return literal(list(texts))
    return f"(SELECT arrayJoin(splitByChar(' ', {literal(' '.join(texts))})))"


def quoted(name: str) -> str:
    """Quote an identifier."""
    return f"`{_escaped(name)}`"


def _escaped(text: str) -> str:
    return re.sub(r"[^\w .:/@%-]", lambda sign: "".join(f"\\x{byte:02x}" for byte in sign[0].encode()), text)
