"""Runs an agent and `checkrein` commands on request, so that a test imports a slow framework only once.

Each line of input is a JSON list: `["ask", MODULE, QUESTION, USER]` or `["checkrein", ARGUMENT, ...]`. Each gets one
line of JSON in reply. This runs in a framework's environment, which has no pytest.
"""

import asyncio
import importlib
import inspect
import io
import json
import os
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from checkrein import tracing
from checkrein.cli.main import main


def ask(module, question, user):
    answer = importlib.import_module(module).answer(question, user)
    return {"status": 0, "output": asyncio.run(answer) if inspect.iscoroutine(answer) else answer}


def checkrein(*arguments):
    sys.argv = ["checkrein", *arguments]
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)) as printed:
        try:
            main()
        except SystemExit as ended:
            return {"status": ended.code, "output": printed.buffer.getvalue().decode()}
    raise AssertionError("The command did not exit.")


def serve():
    requests, replies = sys.stdin, os.fdopen(os.dup(1), "w", buffering=1)
    sys.stdin = io.StringIO()
    os.dup2(2, 1)  # what a framework prints must not pass for a reply
    sys.path.insert(0, str(Path.cwd()))
    for line in requests:
        name, *arguments = json.loads(line)
        with redirect_stderr(io.StringIO()) as notes:
            try:
                reply = {"ask": ask, "checkrein": checkrein}[name](*arguments)
            except Exception:
                reply = {"status": None, "output": traceback.format_exc(-8)}
            tracing.flush()
        print(json.dumps(reply | {"notes": notes.getvalue()}), file=replies)


if __name__ == "__main__":
    serve()
