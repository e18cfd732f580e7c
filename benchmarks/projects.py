"""The memory, threads and CPU time that idle projects cost a server. It takes about five minutes.

Two servers run side by side, one with only the default project and one with 50 more. Every project receives spans, and
is asked for a cost report and its metrics. The servers are then left alone until the projects are idle.
"""

import argparse
import json
import os
import time
from contextlib import ExitStack

import urllib3
from serving import Figures, Server, megabytes, serving

from checkrein.core.backend import use
from checkrein.core.keys import Keys
from checkrein.core.projects import IDLE_SECONDS
from checkrein.core.terminal import progress
from checkrein.core.workspace import project_workspace
from checkrein.server import Projects
from checkrein.tracing import names
from checkrein.tracing.ingest import encode_traces
from checkrein.tracing.span import Span

SPANS = 400  # in each project. So few are never compacted, so every query keeps them in its cache.
MEASURED_SECONDS = 60  # every job runs once for each idle project in this time


def use_projects(server: Server, count: int) -> None:
    """Create `count` projects on the server, and use each of them and the default project once."""
    os.environ["CHECKREIN_HOME"] = str(server.folder / ".checkrein")
    now, call = time.time_ns(), {names.OPERATION: "chat", names.REQUEST_MODEL: "gpt-4o-mini", names.INPUT_TOKENS: 10}
    spans = [Span(f"{n:032x}", f"{n:016x}", None, "chat", now, now + 1, call) for n in range(1, SPANS + 1)]
    with progress("Using projects", count + 1) as advance:
        for name in ("default", *(use(Projects).create(f"team-{number}").name for number in range(count))):
            key = {"Authorization": f"Bearer {Keys(project_workspace(name)).create(None, ['admin'])[1]}"}
            urllib3.request("POST", f"{server.url}/v1/traces", json=encode_traces(spans), headers=key, timeout=120)
            urllib3.request("GET", f"{server.url}/metrics", headers=key, timeout=120)
            report = urllib3.request("GET", f"{server.url}/v1/cost", headers=key, timeout=120).json()
            if report["total"]["input_tokens"] != 10 * SPANS:
                raise SystemExit(f"The project {name} counts {report['total']['input_tokens']} tokens.")
            project_workspace(name).release()
            advance()


def wait(title: str, seconds: int) -> None:
    with progress(title, seconds) as advance:
        for _ in range(seconds):
            time.sleep(1)
            advance()


def main(count: int) -> None:
    with ExitStack() as stack:
        servers = {each: stack.enter_context(serving()) for each in (0, count)}
        figures: dict[int, Figures] = {}
        for each, server in servers.items():
            use_projects(server, each)
            figures[each] = {"projects": each, "used_mb": megabytes(server.process)}
        wait("Waiting for the projects to become idle", IDLE_SECONDS + 40)
        before = {each: server.cpu_seconds() for each, server in servers.items()}
        wait("Measuring", MEASURED_SECONDS)
        for each, server in servers.items():
            cpu_percent = round(100 * (server.cpu_seconds() - before[each]) / MEASURED_SECONDS, 1)
            idle = {"idle_mb": megabytes(server.process), "threads": server.process.num_threads()}
            print(
                json.dumps(figures[each] | idle | {"open_files": server.process.num_fds(), "cpu_percent": cpu_percent})
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--projects", type=int, default=50)
    main(parser.parse_args().projects)
