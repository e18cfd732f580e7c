"""Single requests, against a server on loopback that also plays the proxy."""

import logging
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from checkrein.core.http_client import NoResponseError, request_once


class Redirecting(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        self.wfile.write(b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\nA line that is no header\r\n\r\n")


@pytest.fixture
def site(monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with HTTPServer(("127.0.0.1", 0), Redirecting) as server:
        server.seen, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_redirect_is_not_followed_and_the_url_is_not_logged(site, caplog):
    caplog.set_level(logging.DEBUG)
    status, headers = request_once("POST", f"http://{site.address}/secret", timeout=30)
    assert (status, headers["location"], site.seen) == (302, "/elsewhere", [("/secret", None)])
    assert "secret" not in caplog.text


def test_the_proxy_variables_are_obeyed_unless_the_caller_opts_out(site, monkeypatch):
    url = f"http://{site.address}/hook"
    monkeypatch.setenv("http_proxy", f"ann:p%40ss@{site.address}")
    request_once("POST", url, timeout=30)
    request_once("POST", url, timeout=30, use_proxy=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    request_once("POST", url, timeout=30)
    assert site.seen == [(url, "Basic YW5uOnBAc3M="), ("/hook", None), ("/hook", None)]


def test_a_failure_gives_its_cause_without_the_url():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/secret"
        with pytest.raises(NoResponseError, match=r"^Connection refused$"):
            request_once("POST", url, timeout=30, use_proxy=False)
