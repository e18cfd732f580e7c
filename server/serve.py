"""Starting the server, running it until SIGTERM or Ctrl-C, and shutting it down gracefully."""

import asyncio
import ipaddress
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass

import uvicorn
from grpc import ssl_server_credentials
from grpc.aio import Server as GrpcServer

from ..core.errors import CheckreinError
from ..core.tls import Certificate
from ..core.workspace import URL_VARIABLE, current_workspace
from .access import Access
from .context import ServerContext
from .destination import Destination, WorkspaceDestination
from .ingest_only import REFRESH_SECONDS, IngestOnly
from .jobs import JOBS, PeriodicJob, running_jobs
from .limits import RequestExecutor
from .otlp import grpc_server
from .process import log_as_json, tune_process
from .routes import create_app

DRAIN_SECONDS = 20
LAST_WORK_SECONDS = 5  # after the shutdown, for a report or a job that is still running
KEEP_ALIVE_SECONDS = 75  # longer than a load balancer's usual 60

logger = logging.getLogger("checkrein.server")


@dataclass(frozen=True)
class ServerInfo:
    """Where and how a started server listens. `checkrein serve --json` prints these fields."""

    host: str
    url: str
    grpc_url: str
    workspace: str
    needs_keys: bool
    agents: list[str]  # the names of the hosted agents


class _HttpServer(uvicorn.Server):
    """A uvicorn server that shuts the gRPC server down too."""

    grpc: GrpcServer
    context: ServerContext

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logger.info("Draining: finishing the pending requests, and accepting no more.")
        self.context.is_closing = True
        await asyncio.gather(super().shutdown(sockets), self.grpc.stop(DRAIN_SECONDS))


def serve(
    host: str,
    port: int,
    grpc_port: int,
    *,
    require_keys: bool,
    max_body_bytes: int,
    ingest_only: bool,
    ready: Callable[[ServerInfo], None],
    certificate: Certificate | None = None,
) -> None:
    """Run the server until it is told to stop. This takes over the process's logging, signal handlers and backend.

    Args:
        host: The name or address to listen on. Any address but loopback requires API keys.
        port: The HTTP port, or 0 for a free one.
        grpc_port: The gRPC port, or 0 for a free one.
        require_keys: Whether to require API keys on loopback too.
        max_body_bytes: The limit on a request's body, after decompression.
        ingest_only: Whether to only receive spans and scores, for the main server at CHECKREIN_URL.
        ready: Called once the server is listening.
        certificate: The certificate with which both ports serve TLS, or None to serve without TLS.
    """
    tune_process()
    tls = certificate.server_context() if certificate else None
    settings = current_workspace().settings  # report a bad setting now, and not at each request
    destination: Destination
    if ingest_only:
        destination = receiver = IngestOnly()
        agents, jobs = [], [PeriodicJob("refresh", receiver.refresh, REFRESH_SECONDS, per_project=False)]
    else:
        os.environ.pop(URL_VARIABLE, None)
        destination, agents, jobs = WorkspaceDestination(), list(settings.targets), JOBS
    family, address = _resolve(host)
    needs_keys = require_keys or not ipaddress.ip_address(address).is_loopback
    if needs_keys and not destination.has_keys():
        owner = "the main server" if ingest_only else destination.name
        raise CheckreinError(
            f"With this address and these settings, the server needs API keys, and {owner} has none. "
            "Make one with `checkrein keys create NAME --scope ingest`, and start again."
        )
    context = ServerContext(Access(needs_keys, destination.find_key), RequestExecutor(max_body_bytes), destination)
    config = uvicorn.Config(
        create_app(context, ingest_only=ingest_only),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    config.load()
    config.ssl = tls
    http = _HttpServer(config)
    http.context = context
    for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn handles these, and raises them again after draining
        signal.signal(stop, http.handle_exit)
    name = f"[{address}]" if family == socket.AF_INET6 else address

    async def run(listener: socket.socket) -> None:
        grpc = http.grpc = grpc_server(context)
        _listen(family, address, grpc_port, "--grpc-port").close()  # gRPC's own error gives no cause
        ports = listener.getsockname()[1], _add_port(grpc, f"{name}:{grpc_port}", certificate)
        destination.prepare()
        log_as_json()
        await grpc.start()
        url, grpc_url = (f"{'https' if tls else 'http'}://{name}:{number}" for number in ports)
        listening = ServerInfo(address, url, grpc_url, destination.name, needs_keys, agents)
        logger.info("Listening.", extra=vars(listening))
        ready(listening)
        with running_jobs(jobs):
            await http.serve([listener])

    loop = config.get_loop_factory()  # uvloop's, which takes the GIL less often while it reads a large body
    with _listen(family, address, port, "--port") as listener, asyncio.Runner(loop_factory=loop) as runner:
        runner.run(run(listener))
    logger.info("Stopped.")
    deadline = threading.Timer(LAST_WORK_SECONDS, os._exit, [0])
    deadline.daemon = True
    deadline.start()


def _add_port(grpc: GrpcServer, address: str, certificate: Certificate | None) -> int:
    if certificate is None:
        return int(grpc.add_insecure_port(address))
    pair = certificate.key_file.read_bytes(), certificate.chain_file.read_bytes()
    return int(grpc.add_secure_port(address, ssl_server_credentials([pair])))


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    try:
        family, *_, address = min(socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM))  # IPv4 first
    except (OSError, UnicodeError) as error:
        raise CheckreinError(f"--host {host!r} is not an address ({error}). Give one such as 0.0.0.0.") from error
    return family, str(address[0])


def _listen(family: socket.AddressFamily, address: str, port: int, flag: str) -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
    except OSError as error:
        raise CheckreinError(
            f"The server cannot listen on {address}, port {port}: {os.strerror(error.errno or 0)}. "
            f"Stop what is using that port, or choose another with {flag}."
        ) from error
    # Connections inherit this. Without it, a response's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
