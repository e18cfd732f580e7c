"""Running the command line and Python programs as a user does."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

CHECKREIN = str(Path(sys.executable).with_name("checkrein"))


def checkrein(*arguments, status=0):
    done = subprocess.run([CHECKREIN, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def checkrein_json(*arguments, status=0):
    return json.loads(checkrein(*arguments, "--json", status=status).stdout)


def python(source, *arguments, status=0):
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done
