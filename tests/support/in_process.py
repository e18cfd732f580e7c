"""The command line in this process, which saves a second of imports for each call."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from checkrein.cli.main import main


def checkrein(*arguments, status=0):
    streams = [io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2)]
    with (
        patch.multiple(sys, argv=["checkrein", *map(str, arguments)], stdin=io.StringIO()),
        redirect_stdout(streams[0]),
        redirect_stderr(streams[1]),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    stdout, stderr = (stream.buffer.getvalue().decode() for stream in streams)
    assert ended.value.code == status, stdout + stderr
    return SimpleNamespace(stdout=stdout, stderr=stderr)


def checkrein_json(*arguments, status=0):
    return json.loads(checkrein(*arguments, "--json", status=status).stdout)
