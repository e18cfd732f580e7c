"""`checkrein dashboard`, `serve`, `worker` and `mcp`: the long-running processes."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import filters
from .output import JsonFlag, note, print_json

if TYPE_CHECKING:
    from ..core.tls import Certificate
    from ..server.serve import ServerInfo


DEFAULT_PORT = 8501


def dashboard(
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, metavar="N", help="The port to listen on, at 127.0.0.1. 0 picks a free port."),
    ] = DEFAULT_PORT,
) -> None:
    """Serve the web dashboard for comparisons, traces and costs."""
    _serve(port, {}, open_browser=False)


def open_dashboard(view: dict[str, str]) -> None:
    """Start the dashboard, open it in the user's browser, and wait for Ctrl-C.

    `view` holds the URL's query parameters, which choose the page to show.
    """
    from ..dashboard.launch import is_port_free

    _serve(DEFAULT_PORT if is_port_free(DEFAULT_PORT) else 0, view, open_browser=True)


def _serve(port: int, view: dict[str, str], *, open_browser: bool) -> None:
    import webbrowser

    from ..dashboard.launch import run_dashboard

    with suppress(KeyboardInterrupt), run_dashboard(port) as served:
        note(f"The dashboard is at {served.url(**view)}\nPress Ctrl-C to stop it.")
        if open_browser:
            webbrowser.open(served.url(**view))
        served.wait()


def _port_option(help: str) -> object:
    return typer.Option(min=0, max=65535, metavar="N", help=f"{help} 0 picks a free port.")


def serve(
    host: Annotated[
        str,
        typer.Option(metavar="H", help="The address to listen on. Any address other than loopback requires API keys."),
    ] = "127.0.0.1",
    port: Annotated[int, _port_option("The port for OTLP over HTTP, remote mode, /metrics and /healthz.")] = 4318,
    grpc_port: Annotated[int, _port_option("The port for OTLP over gRPC.")] = 4317,
    dashboard_port: Annotated[int, _port_option("The port for the dashboard.")] = DEFAULT_PORT,
    no_dashboard: Annotated[bool, typer.Option("--no-dashboard", help="Do not start the dashboard.")] = False,
    require_keys: Annotated[
        bool, typer.Option("--require-keys", help="Require API keys on loopback too, for example behind a proxy.")
    ] = False,
    tls_cert: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            envvar="CHECKREIN_TLS_CERT",
            show_envvar=False,
            help="Serve TLS on the HTTP, gRPC and dashboard ports, with this PEM certificate chain.",
        ),
    ] = None,
    tls_key: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            envvar="CHECKREIN_TLS_KEY",
            show_envvar=False,
            help="The certificate's private key. Not needed if the key is in the --tls-cert file.",
        ),
    ] = None,
    dashboard_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="CHECKREIN_DASHBOARD_URL",
            show_envvar=False,
            help="The address at which browsers reach the dashboard through a proxy. It implies --require-keys.",
        ),
    ] = None,
    max_body_mib: Annotated[
        int,
        typer.Option(
            min=1, max=1024, metavar="N", help="The largest request body to accept, in MiB after decompression."
        ),
    ] = 64,
    ingest_only: Annotated[
        bool,
        typer.Option(
            "--ingest-only",
            help="Run as an extra receiver for the main server at CHECKREIN_URL: only receive spans and scores, and "
            "write them to ClickHouse.",
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run the server, which receives traces, queues tasks for hosted agents, and shares this workspace with other
    hosts.
    """
    import threading

    from ..core.errors import CheckreinError
    from ..core.tls import Certificate
    from ..core.workspace import current_workspace
    from ..dashboard.launch import check_sign_in, parse_public_url
    from ..server.serve import serve as run_server

    if tls_key and not tls_cert:
        raise CheckreinError("--tls-key needs --tls-cert too.")
    certificate = Certificate(tls_cert.absolute(), (tls_key or tls_cert).absolute()) if tls_cert else None
    public_url = parse_public_url(dashboard_url) if dashboard_url else ""
    sign_in, has_dashboard = current_workspace().settings.sign_in, not (no_dashboard or ingest_only)
    has_sign_in = bool(sign_in.model_fields_set)
    if has_sign_in and has_dashboard:
        check_sign_in(sign_in)

    def ready(server: ServerInfo) -> None:
        if as_json:
            print_json(server)
        else:
            print(_greeting(server, ingest_only))
        sys.stdout.flush()
        if has_dashboard:
            arguments = server, dashboard_port, certificate, public_url, as_json
            threading.Thread(target=_run_dashboard_beside_server, args=arguments, daemon=True).start()

    run_server(
        host,
        port,
        grpc_port,
        require_keys=require_keys or has_sign_in or bool(public_url),
        max_body_bytes=max_body_mib << 20,
        ingest_only=ingest_only,
        ready=ready,
        certificate=certificate,
    )


def _greeting(server: ServerInfo, ingest_only: bool) -> str:
    """Return the start-up message, with the address of each endpoint."""
    lines = [
        f"Serving {server.workspace}, {'with API keys' if server.needs_keys else 'to this machine only'}.",
        f"  OTLP over HTTP  OTEL_EXPORTER_OTLP_ENDPOINT={server.url}",
        f"  OTLP over gRPC  OTEL_EXPORTER_OTLP_ENDPOINT={server.grpc_url}",
    ]
    if not ingest_only:
        lines.append(f"  Remote mode     CHECKREIN_URL={server.url}")
    if server.agents:
        lines.append(f"  Tasks           POST {server.url}/v1/tasks, for {', '.join(server.agents)}")
        lines.append("                  They wait in a queue until you start `checkrein worker`.")
    return "\n".join(lines)


def worker(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...", help="Which agents under [targets] in checkrein.toml to run. Defaults to all."
        ),
    ] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="How many tasks to run at the same time.")
    ] = 8,
) -> None:
    """Run the tasks that `serve` has queued for the agents in checkrein.toml."""
    import asyncio
    import signal

    from ..harness.workers.worker import TaskWorker, load_targets
    from ..server.process import log_as_json

    log_as_json()
    task_worker = TaskWorker(load_targets(names or ()), concurrency)

    async def work() -> None:
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, task_worker.shut_down)
        await task_worker.work()

    asyncio.run(work())


def mcp(tz: filters.Zone = "UTC") -> None:
    """Run an MCP server on stdin and stdout, from which a coding assistant can read problems, traces, costs, runs and
    rollouts.
    """
    from ..core.errors import CheckreinError, missing_extra
    from ..core.times import parse_time_zone

    zone = parse_time_zone(tz)
    try:
        from ..server.mcp_api import serve_stdio
    except ModuleNotFoundError as error:
        raise CheckreinError(missing_extra("`checkrein mcp`", "mcp")) from error
    if sys.stdin.isatty():
        note("Waiting for an MCP client on stdin. Add this command to your coding assistant. Press Ctrl-D to stop.")
    serve_stdio(zone)


def _run_dashboard_beside_server(
    server: ServerInfo, port: int, certificate: Certificate | None, public_url: str, quiet: bool
) -> None:
    """Run the dashboard until it exits. A failure is only logged, so that the server keeps receiving spans."""
    import logging

    from ..core.errors import CheckreinError
    from ..dashboard.launch import is_port_free, run_dashboard

    logger = logging.getLogger("checkrein.server")
    if port == DEFAULT_PORT and not public_url and not is_port_free(port, server.host):  # a proxy knows only one port
        port = 0
    try:
        with run_dashboard(
            port, server.host, needs_keys=server.needs_keys, certificate=certificate, public_url=public_url
        ) as dashboard:
            logger.info("The dashboard is ready.", extra={"dashboard_url": dashboard.url()})
            if not quiet:
                print(f"  Dashboard       {public_url or dashboard.url()}", flush=True)
            dashboard.wait()
    except CheckreinError as error:
        logger.error(str(error))
