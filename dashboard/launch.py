"""Starting the dashboard as a child process. This module imports no Streamlit."""

import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import urlencode

from ..core.errors import CheckreinError, UnavailableError

HOST = "127.0.0.1"
START_SECONDS = 120
# Streamlit puts the script's folder on sys.path, so the script has a folder to itself and shadows nothing.
SCRIPT = Path(__file__).parent / "script" / "checkrein_dashboard.py"
_OPTIONS = (
    f"--server.address={HOST}",
    f"--server.allowedHosts={HOST}",
    "--server.allowedHosts=localhost",
    "--server.headless=true",
    "--server.fileWatcherType=none",
    # These four overrule a .streamlit/config.toml that the user keeps for an app of their own.
    "--server.baseUrlPath=",
    "--server.enableCORS=true",
    "--server.enableXsrfProtection=true",
    "--server.enableAgentApi=false",
    f"--browser.serverAddress={HOST}",
    "--browser.gatherUsageStats=false",
    "--global.developmentMode=false",
    "--runner.magicEnabled=false",
    "--client.toolbarMode=viewer",
    "--client.showErrorDetails=none",
    "--client.showErrorLinks=false",
    "--theme.baseFontSize=15",
    "--theme.light.primaryColor=#0072b2",
    "--theme.dark.primaryColor=#56b4e9",
)


@dataclass(frozen=True)
class Dashboard:
    port: int
    _process: subprocess.Popen[bytes]
    _log: IO[bytes]

    def url(self, **view: str) -> str:
        """The address of a view, such as `url(page="compare", baseline="old", candidate="new")`."""
        return f"http://{HOST}:{self.port}/" + (f"?{urlencode(view)}" if view else "")

    def wait(self) -> None:
        """Block for as long as the dashboard runs. It never ends by itself unless something is wrong."""
        self._process.wait()
        raise self._failure("stopped")

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(self.port):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.1)

    def _failure(self, what: str) -> UnavailableError:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return UnavailableError(f"The dashboard {what}. Its last output: {lines[-1].strip() if lines else 'none'}")


@contextmanager
def running(port: int) -> Iterator[Dashboard]:
    """The dashboard of the current workspace, ready on loopback for the length of the block. Port 0 is any free one."""
    port = _claim(port)
    # -P keeps the user's folder off sys.path, where a file such as plotly.py would shadow a library.
    command = [sys.executable, "-P", "-m", f"{__package__}.child", "run", str(SCRIPT), f"--server.port={port}"]
    with (
        tempfile.TemporaryFile() as log,
        # A session of its own keeps Ctrl-C for the parent, which then ends the child.
        subprocess.Popen(
            [*command, *_OPTIONS], stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        ) as process,
    ):
        try:
            dashboard = Dashboard(port, process, log)
            dashboard._wait_until_ready()
            yield dashboard
        finally:
            process.kill()


def is_free(port: int) -> bool:
    try:
        return bool(_claim(port))
    except CheckreinError:
        return False


def _claim(port: int) -> int:
    with socket.socket() as probe:
        if os.name == "posix":  # as the server will, so that a connection which is still closing does not count
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise CheckreinError(
                f"The dashboard cannot listen on {HOST}:{port}: {error.strerror}. "
                "Stop what is using that port, or choose another with `checkrein dashboard --port N`."
            ) from error
        return int(probe.getsockname()[1])


def _answers(port: int) -> bool:
    connection = http.client.HTTPConnection(HOST, port, timeout=5)  # unlike urllib, it ignores proxy settings
    try:
        connection.request("GET", "/_stcore/health")
        return connection.getresponse().status == http.client.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
