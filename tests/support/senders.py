"""Runs real senders of spans, in the environments that `make test-all` makes for them."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from .billing_provider import BillingProvider
from .outside import CHECKOUT, absent, program

PROGRAMS = CHECKOUT / "tests" / "senders"

# No telemetry, no download of a price list and no search for cloud credentials. Whatever is left fails on loopback.
OFFLINE = {
    "OPENAI_API_KEY": "test-key",
    "ANTHROPIC_API_KEY": "test-key",
    "AWS_ACCESS_KEY_ID": "test-key",
    "AWS_SECRET_ACCESS_KEY": "test-key",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_MODE": "PRODUCTION",  # or it reads .env files
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DO_NOT_TRACK": "true",
    "HF_HUB_OFFLINE": "1",
    "HTTP_PROXY": "http://127.0.0.1:9",
    "HTTPS_PROXY": "http://127.0.0.1:9",
    "NO_PROXY": "127.0.0.1",
}


def environment(name):
    if not (CHECKOUT / ".tools" / name / "ready").exists():
        absent(f"needs real senders: run `make .tools/{name}/ready`")
    return CHECKOUT / ".tools" / name


def senders_python():
    """The interpreter that has the packages of tests/senders/requirements.in, and not checkrein."""
    return environment("senders") / "bin" / "python"


def install_vercel_ai():
    """Give the current folder the newest `ai` and its OpenAI provider, under the names that a user imports."""
    program("node")
    Path("node_modules/@ai-sdk").mkdir(parents=True, exist_ok=True)
    for name, installed in {"ai": "ai-7", "@ai-sdk/openai": "openai-7", "zod": "zod"}.items():
        if not (link := Path("node_modules", name)).exists():
            link.symlink_to(environment("node") / "node_modules" / installed)


def run_offline(*command, **more_variables):
    """Run a program with none of the developer's keys or settings."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "CHECKREIN_", "TIKTOKEN_"))}
    variables = kept | OFFLINE | {"HOME": str(Path.cwd()), "PROJECT_PACKAGES": sysconfig.get_path("purelib")}
    done = subprocess.run(
        command, env=variables | more_variables, input="", capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def spans_from(sender, calls):
    """The spans that `sender` exports when it makes each of `calls`, in a trace whose root is named after the call."""
    with BillingProvider() as provider:
        if sender.startswith("vercel-"):
            Path("node_modules").symlink_to(environment("node") / "node_modules")
            script = shutil.copy(PROGRAMS / "send.mjs", ".")
            run_offline(program("node"), script, provider.url, sender.removeprefix("vercel-"), *calls)
        else:
            python = sys.executable if "instrument=" in sender else senders_python()
            run_offline(python, PROGRAMS / "send.py", provider.url, sender, *calls)
    return provider.spans


def spans_from_claude_code(**variables):
    """The spans of one question to Claude Code, which gets no tools."""
    command = environment("node") / "node_modules/@anthropic-ai/claude-code/cli-wrapper.cjs"
    with BillingProvider() as provider:
        run_offline(
            *(program("node"), command, "--print", "Weather in Oslo?", "--model=claude-sonnet-4-5", "--tools="),
            ANTHROPIC_BASE_URL=provider.url,
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            CLAUDE_CODE_ENABLE_TELEMETRY="1",
            CLAUDE_CODE_ENHANCED_TELEMETRY_BETA="1",
            OTEL_TRACES_EXPORTER="otlp",
            OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
            OTEL_EXPORTER_OTLP_ENDPOINT=provider.url,
            **variables,
        )
    return provider.spans
