"""`checkrein serve` with a certificate from a private authority."""

import subprocess
import sys

import grpc
import pytest
import urllib3
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub

from checkrein import tracing
from checkrein.core.backend import current_backend, use
from checkrein.core.errors import CheckreinError, UnavailableError
from checkrein.core.keys import Keys
from checkrein.core.tls import Certificate
from checkrein.dashboard.launch import parse_public_url
from checkrein.tracing.store import Store, load_trace
from support.commands import checkrein
from support.otlp import as_message
from support.server import Server, eventually
from support.sign_in import make_pki
from support.spans import task, trace_id


@pytest.mark.slow
def test_all_three_ports_serve_tls_and_our_clients_trust_a_private_authority(project, monkeypatch):
    pki = make_pki(project / "pki", "DNS:localhost")  # it does not name the address that health checks use
    with Server(project / "host", *pki.flags, keys=True, dashboard=True) as server:
        assert server.url.startswith("https://") and server.grpc_url.startswith("https://")
        server.connect(monkeypatch)
        monkeypatch.setenv("CHECKREIN_URL", f"https://localhost:{server.port}/untrusting")
        with pytest.raises(UnavailableError, match=r"certificate.*CHECKREIN_CA_FILE"):
            use(Keys).caller()
        monkeypatch.setenv("CHECKREIN_URL", f"http://localhost:{server.port}")
        with pytest.raises(UnavailableError, match="https://"):
            use(Keys).caller()
        monkeypatch.setenv("CHECKREIN_CA_FILE", str(pki.ca))
        monkeypatch.setenv("CHECKREIN_URL", server.url)
        with pytest.raises(UnavailableError, match="IP address mismatch"):
            use(Keys).caller()

        monkeypatch.setenv("CHECKREIN_URL", f"https://localhost:{server.port}")
        with tracing.task("night-desk", input="Hello") as sent:
            sent.output = "Hi"
        assert tracing.flush()
        assert load_trace(sent.trace_id).top.name.endswith("night-desk")

        failures, backend = [], current_backend()
        backend.prepare_to_send()
        backend.send(Keys, "create", {"name": "unawaited", "scopes": ["read"]}, lambda: failures.append("failed"))
        eventually(lambda: failures or "unawaited" in [key.name for key in use(Keys).issued()])
        assert not failures
        backend.reset_connections()

        trust, options = grpc.ssl_channel_credentials(pki.ca.read_bytes()), [("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(f"localhost:{server.grpc_port}", trust, options) as channel:
            key = [("authorization", f"Bearer {server.keys['ingest']}")]
            TraceServiceStub(channel).Export(as_message(task(1)), metadata=key, timeout=120)
        assert use(Store).sql(f"FROM traces WHERE trace_id = '{trace_id(1)}'").num_rows == 1

        with urllib3.PoolManager(ca_certs=str(pki.ca)) as pool:
            assert pool.request("GET", server.dashboard_url().replace("127.0.0.1", "localhost")).status == 200
        assert server.dashboard_url().startswith("https://")
        assert health_check(server.port).returncode == 0
    assert "No server answers" in health_check(server.port).stderr


def health_check(port):
    command = [sys.executable, "-m", "checkrein.server.health_check", str(port)]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_health_check_works_without_a_certificate(server):
    assert health_check(server.port).returncode == 0


def test_files_that_cannot_be_served_or_trusted_are_named(project, monkeypatch):
    pki = make_pki(project / "pki")
    locked, both = project / "locked.pem", project / "both.pem"
    subprocess.run(["openssl", "pkey", "-in", pki.key, "-aes256", "-passout", "pass:word", "-out", locked], check=True)
    both.write_text(pki.key.read_text() + pki.cert.read_text())
    Certificate(both, both).server_context()
    for chain, key, cause in [
        (project / "none.pem", pki.key, "none.pem cannot be read"),
        (pki.cert, project, "cannot be read"),
        (pki.ca, pki.key, "does not belong"),
        (pki.key, pki.cert, "needs a PEM certificate"),
        (pki.cert, pki.cert, "its PEM private key"),
        (pki.cert, locked, "has a password"),
    ]:
        with pytest.raises(CheckreinError, match=cause):
            Certificate(chain, key).server_context()
    monkeypatch.setenv("CHECKREIN_URL", "https://127.0.0.1:9")
    monkeypatch.setenv("CHECKREIN_CA_FILE", str(pki.key))
    with pytest.raises(CheckreinError, match=r"CHECKREIN_CA_FILE.*no PEM certificate"):
        use(Keys)


@pytest.mark.slow
def test_the_server_does_not_start_half_protected(project):
    serve = ["serve", "--port=0", "--grpc-port=0", "--dashboard-port=0"]
    assert "needs --tls-cert" in checkrein(*serve, "--tls-key=key.pem", status=2).stderr
    assert "needs API keys" in checkrein(*serve, "--dashboard-url=https://localhost/a", status=2).stderr
    (project / "checkrein.toml").write_text("[sign_in.roles.all]\naddresses = ['*@example.com']")
    assert "needs issuer and client_id" in checkrein(*serve, status=2).stderr
    assert "needs API keys" in checkrein(*serve, "--no-dashboard", status=2).stderr


def test_the_dashboards_address_is_written_as_a_browser_writes_it():
    assert parse_public_url("HTTPS://Example.com:443/Tools/checkrein") == "https://example.com/Tools/checkrein/"
    assert parse_public_url("http://[::1]:8080") == "http://[::1]:8080/"
    for bad in ("example.com/a", "/checkrein", "https://example.com/a?b", "https://example.com/static"):
        with pytest.raises(CheckreinError, match="--dashboard-url"):
            parse_public_url(bad)
