"""Runs this checkout's checkrein beside agent frameworks, in the environments that `make test-all` makes for them."""

import atexit
import functools
import importlib.metadata
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from .outside import CHECKOUT, absent
from .senders import OFFLINE

NO_TELEMETRY = {
    "ANONYMIZED_TELEMETRY": "False",  # Chroma, which CrewAI imports
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGSMITH_TRACING": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "NO_GCE_CHECK": "true",  # or google-auth asks for cloud credentials
}


def python(framework):
    """Return the interpreter that has `framework`, such as "litellm" or "crewai". Run it with `variables()`."""
    name = "crewai" if framework == "crewai" else "frameworks"
    if not (CHECKOUT / ".tools" / name / "ready").exists():
        absent(f"needs real frameworks: run `make .tools/{name}/ready`")
    return CHECKOUT / ".tools" / name / "bin" / "python"


def variables(**more):
    """Return a process environment with this checkout's checkrein, no telemetry, and none of the developer's keys."""
    prefixes = ("PATH", "CHECKREIN_", "TIKTOKEN_", "OPENAI_", "ANTHROPIC_", "OTEL_")  # a test starts with only its own
    kept = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    own = {"HOME": str(Path.cwd()), "PYTHONPATH": str(_linked_checkout()), "GOOGLE_API_KEY": "test-key"}
    return OFFLINE | NO_TELEMETRY | kept | own | more


def run(framework, *arguments, check=True, **more_variables):
    """Run the framework's interpreter with `arguments`, and return the finished process."""
    command = [python(framework), *arguments]
    done = subprocess.run(
        command, env=variables(**more_variables), input="", capture_output=True, text=True, timeout=600
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def checkrein(framework, *arguments, **options):
    """Run the `checkrein` command in the framework's environment. The options are those of `run`."""
    return run(framework, "-c", "from checkrein.cli.main import main; main()", *arguments, **options)


@functools.cache
def _linked_checkout():
    """Return a folder that looks like an installed checkrein, and holds none of its dependencies."""
    folder = Path(tempfile.mkdtemp(prefix="checkrein-links-"))
    atexit.register(shutil.rmtree, folder)
    (folder / "checkrein").mkdir()
    for marker in CHECKOUT.glob("*/py.typed"):
        (folder / "checkrein" / marker.parent.name).symlink_to(marker.parent)
    metadata = next(file for file in importlib.metadata.files("checkrein") if file.name == "METADATA").locate().parent
    (folder / metadata.name).symlink_to(metadata)
    return folder
