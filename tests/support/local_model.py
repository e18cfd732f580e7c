"""A small real chat model behind an OpenAI-compatible server on loopback. It is slow and cannot call tools."""

import http.client
import os
import socket
import subprocess
import time

import pytest

from .outside import CHECKOUT, absent

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = CHECKOUT / ".tools" / "model"
START_SECONDS = 600


@pytest.fixture(scope="session")
def local_model_url(tmp_path_factory):
    if not (TOOLS / "ready").exists():
        absent("needs the local model: run `make .tools/model/ready`")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [TOOLS / "bin" / "transformers", "serve", MODEL, "--host=127.0.0.1", f"--port={port}", "--device=cpu"]
    command.append("--dtype=float32")  # its own bfloat16 is many times slower on most CPUs
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    log = tmp_path_factory.mktemp("local-model") / "log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, env=os.environ | offline | {"OMP_NUM_THREADS": "1"}, stdout=output, stderr=output
        ) as server,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_up(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.fixture
def local_model(local_model_url, monkeypatch):
    """Start the model and return its checkrein name. Environment variables point the `openai` package at it."""
    monkeypatch.setenv("OPENAI_BASE_URL", local_model_url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    return f"openai:{MODEL}"


def _is_up(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
