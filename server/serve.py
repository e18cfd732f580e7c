"""The server's life: listen, serve until SIGTERM or Ctrl-C, and drain."""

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
from grpc.aio import Server as GrpcServer

from ..core.backend import set_backend, use
from ..core.errors import CheckreinError
from ..core.keys import Keys
from ..core.workspace import URL_VARIABLE, current_workspace
from ..tracing.clickhouse.address import store_url
from ..tracing.store.storages import open_clickhouse
from .access import Access
from .ingest_only import IngestOnly
from .jobs import INGEST_ONLY_JOBS, JOBS, running_jobs
from .limits import RequestExecutor
from .otlp import grpc_server
from .process import log_as_json, tune
from .routes import Routes

DRAIN_SECONDS = 20
LAST_WORK_SECONDS = 5  # for a report or a job that nobody waits for
KEEP_ALIVE_SECONDS = 75  # longer than a load balancer's usual 60

logger = logging.getLogger("checkrein.server")


@dataclass(frozen=True)
class ServerInfo:
    host: str
    url: str
    grpc_url: str
    workspace: str
    needs_keys: bool
    agents: list[str]  # that it hosts


class _HttpServer(uvicorn.Server):
    grpc: GrpcServer
    routes: Routes

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logger.info("Draining: requests under way are finished, and no more are taken.")
        if self.routes.hosting:
            self.routes.hosting.close()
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
) -> None:
    """Take over this process: its log, its signals and its backend, which is local unless `ingest_only`."""
    tune()
    workspace = current_workspace()
    settings = workspace.settings  # a bad setting is refused now, and not at each request
    agents = [] if ingest_only else list(settings.targets)
    if ingest_only:
        set_backend(receiver := IngestOnly())
        place = receiver.name
    else:
        os.environ.pop(URL_VARIABLE, None)
        place = str(workspace.home)
    family, address = _resolve(host)
    access = Access(needs_keys=require_keys or not ipaddress.ip_address(address).is_loopback)
    if access.needs_keys and all(key.revoked_ns for key in use(Keys).issued()):
        raise CheckreinError(
            f"Serving on {host} needs API keys here, and {'the main server' if ingest_only else place} has none. "
            "Make one with `checkrein keys create NAME --scope ingest`, and start again."
        )
    intake = RequestExecutor(max_body_bytes)
    routes = Routes(access, intake, ingest_only=ingest_only)
    config = uvicorn.Config(
        routes.application(),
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
    http = _HttpServer(config)
    http.routes = routes
    for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn takes these over, and raises them again once it has drained
        signal.signal(stop, http.handle_exit)
    name = f"[{address}]" if family == socket.AF_INET6 else address

    async def run(listener: socket.socket) -> None:
        grpc = http.grpc = grpc_server(access, intake)
        _listen(family, address, grpc_port, "--grpc-port").close()  # gRPC would not say why it cannot
        ports = listener.getsockname()[1], grpc.add_insecure_port(f"{name}:{grpc_port}")
        if not ingest_only:
            with workspace.catalog.write():  # makes the workspace, or says why it cannot
                pass
            if store_url():
                open_clickhouse(workspace, store_url()).claim()
        log_as_json()
        await grpc.start()
        url, grpc_url = (f"http://{name}:{number}" for number in ports)
        listening = ServerInfo(address, url, grpc_url, place, access.needs_keys, agents)
        logger.info("Listening.", extra=vars(listening))
        ready(listening)
        with running_jobs(INGEST_ONLY_JOBS if ingest_only else JOBS):
            await http.serve([listener])

    loop = config.get_loop_factory()  # uvloop's, which reads a large body with few turns at the interpreter
    with _listen(family, address, port, "--port") as listener, asyncio.Runner(loop_factory=loop) as runner:
        runner.run(run(listener))
    logger.info("Stopped.")
    deadline = threading.Timer(LAST_WORK_SECONDS, os._exit, [0])
    deadline.daemon = True
    deadline.start()


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    try:
        family, *_, address = min(socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM))  # IPv4 first
    except (OSError, UnicodeError) as error:
        raise CheckreinError(f"--host {host!r} is no address ({error}). Give one such as 0.0.0.0.") from error
    return family, str(address[0])


def _listen(family: socket.AddressFamily, address: str, port: int, flag: str) -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
    except OSError as error:
        raise CheckreinError(
            f"The server cannot listen on {address}, port {port}: {os.strerror(error.errno or 0)}. "
            f"Stop what is using that port, or choose another with {flag}."
        ) from error
    # Connections inherit this. Without it, an answer's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
