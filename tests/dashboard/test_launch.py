import signal
import socket
import subprocess
import time

import pytest

from checkrein.dashboard import HOST, SCRIPT, is_port_free, run_dashboard
from support.commands import CHECKREIN, checkrein


def test_a_taken_port_is_named_with_the_fix():
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        message = checkrein("dashboard", "--port", port, status=2).stderr
    assert str(port) in message
    assert "--port" in message


def test_the_scripts_folder_holds_nothing_that_could_shadow_a_module():
    assert list(SCRIPT.parent.glob("*.py")) == [SCRIPT]


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_server_ends_with_the_command(ending, project):
    (project / "streamlit.py").write_text("raise SystemExit('a user file was imported')")
    with subprocess.Popen([CHECKREIN, "dashboard", "--port", "0"], stderr=subprocess.PIPE, text=True) as command:
        try:
            port = int(command.stderr.readline().strip().rstrip("/").rpartition(":")[2])
            assert not is_port_free(port)
        finally:
            command.send_signal(ending)
        assert command.wait(30) == (0 if ending == signal.SIGINT else -ending)
    deadline = time.monotonic() + 30
    while not is_port_free(port):
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
def test_only_a_loopback_host_name_gets_a_session():
    def status(host):
        with socket.create_connection((HOST, dashboard.port), timeout=30) as connection:
            connection.sendall(
                f"GET /_stcore/stream HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
            )
            return int(connection.recv(100).split()[1])

    with run_dashboard(0) as dashboard:
        assert [status(host) for host in (HOST, "localhost", "elsewhere.test")] == [101, 101, 403]
