"""Small requests that outlive their process, and keep no caller waiting.

A request is written to a connection that is already open. From then on the operating system holds it, and
delivers it even if the process is killed. Only the answer is left to a thread.
"""

import contextlib
import http.client
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from .concurrency import RESPONSE_THREAD_NAME

CONNECTIONS = 8
IDLE_SECONDS = 20  # well below what the server and common proxies allow
TIMEOUT_SECONDS = 3
_FAULTS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError)


class PreconnectedClient:
    def __init__(self, address: urllib3.util.Url, headers: Mapping[str, str]) -> None:
        self._address, self._headers = address, headers
        self._by_process: dict[int, deque[tuple[HTTPConnection, float]]] = {}

    def stand_by(self) -> None:
        """Open connections, and replace old ones. This waits on the network, so call it ahead of need, and often."""
        with contextlib.suppress(IndexError, *_FAULTS):
            for _ in range(len(self._idle)):
                connection, since = self._idle.popleft()
                if time.monotonic() - since < IDLE_SECONDS and len(self._idle) < CONNECTIONS:
                    self._idle.append((connection, since))
                else:
                    connection.close()
            for _ in range(CONNECTIONS - len(self._idle)):
                self._idle.append((self._connect(), time.monotonic()))

    def post(self, path: str, body: bytes, otherwise: Callable[[], None]) -> None:
        """`otherwise` is called, now or from a thread, unless the server says that it has the request."""
        try:
            connection, _ = self._idle.pop()
        except IndexError:
            return otherwise()
        try:
            connection.request("POST", (self._address.path or "").rstrip("/") + path, body, self._headers)
            threading.Thread(target=self._await, args=(connection, otherwise), name=RESPONSE_THREAD_NAME).start()
        except (RuntimeError, *_FAULTS):  # no thread starts while Python exits
            self._give_up(connection, otherwise)

    def forget(self) -> None:
        """After an outage, the connections are dead."""
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    @property
    def _idle(self) -> deque[tuple[HTTPConnection, float]]:
        return self._by_process.setdefault(os.getpid(), deque())

    def _connect(self) -> HTTPConnection:
        kind = HTTPSConnection if self._address.scheme == "https" else HTTPConnection
        connection = kind(str(self._address.host).strip("[]"), self._address.port, timeout=TIMEOUT_SECONDS)
        connection.connect()
        return connection

    def _await(self, connection: HTTPConnection, otherwise: Callable[[], None]) -> None:
        with contextlib.suppress(*_FAULTS):
            if connection.getresponse().status == 200:
                if not connection.is_closed:
                    self._idle.append((connection, time.monotonic()))
                return
        self._give_up(connection, otherwise)

    def _give_up(self, connection: HTTPConnection, otherwise: Callable[[], None]) -> None:
        connection.close()
        self.forget()
        otherwise()
