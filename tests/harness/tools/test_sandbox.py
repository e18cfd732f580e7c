"""Each hostile program here is bounded by its own code, and aims only at what its test made."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import uuid

import psutil
import pytest

from checkrein.core.errors import CheckreinError
from checkrein.core.messages import UNTRUSTED_PREFIX
from checkrein.harness import replay, sandbox
from support.outside import program
from support.server import eventually
from support.tooling import call, scripted, stored, told

PATIENT = {"seconds": 300, "cpu_seconds": 300}


@pytest.fixture(autouse=True)
def _bubblewrap():
    program("bwrap")


def python(code, *args, user=None, **settings):
    agent = scripted(call("run_python", code=code), "Done.", tools=sandbox(*args, **PATIENT | settings))
    return json.loads(told(agent.run("Go", user=user))[0])


def running(word):
    return [each for each in psutil.process_iter(["cmdline"]) if word in (each.info["cmdline"] or ())]


def sleeper():
    """A time by which this test knows its own `sleep` among all processes."""
    return f"600.{uuid.uuid4().int % 10**9}"


def test_code_and_commands_run_are_traced_and_replay_without_bubblewrap(monkeypatch):
    calls = [call("run_python", code="print(6 * 7)"), call("run_shell", command="echo é | wc -m; echo no >&2; exit 3")]
    result = scripted(calls, "Done.", tools=sandbox(**PATIENT)).run("Go")
    outcomes = [{"exit_code": 0, "stdout": "42\n", "stderr": ""}, {"exit_code": 3, "stdout": "2\n", "stderr": "no\n"}]
    assert list(map(json.loads, told(result))) == outcomes
    assert result.messages[2]["content"].startswith(UNTRUSTED_PREFIX)
    assert [step.result for step in stored(result).steps if step.call == "tool"] == outcomes

    monkeypatch.setenv("PATH", "")
    replayed = replay(result.trace_id, scripted(tools=sandbox(**PATIENT)))
    assert (replayed.diverged_at, replayed.live_calls) == (None, 0)


def test_without_a_working_bubblewrap_nothing_runs(monkeypatch, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    search = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CheckreinError, match=r"needs `bwrap`.*install the package bubblewrap"):
        python(code)

    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{search}")
    with pytest.raises(CheckreinError, match=r"cannot be built here.*No permissions"):
        python(code)
    assert not (tmp_path / "ran").exists()


def test_there_is_no_network():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket; socket.create_connection({listener.getsockname()}); print(socket.if_nameindex())"
        assert "ConnectionRefusedError" in python(code)["stderr"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)  # unconfined, it connects


def test_only_the_folder_can_be_written_and_nothing_outside_is_seen(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2")
    (data := tmp_path / "data").mkdir()
    for file in (outside := tmp_path / "outside", shown := data / "shown"):
        file.write_text("kept")
        file.chmod(0o666)
    code = f"""
import os
for path, mode in ({str(outside)!r}, "r"), ({str(outside)!r}, "w"), ({str(shown)!r}, "w"), ({str(shown)!r}, "r"):
    try:
        print(open(path, mode).read())
    except OSError as error:
        print(error.strerror)
open("made", "w").write("inside")
mounts = [line.split() for line in open("/proc/mounts")]
print([place for _, place, _, options, *_ in mounts if "rw" in options.split(",") and os.path.isdir(place)])
print(os.getuid() == 0, "hunter2" in str(os.environ))
"""
    assert python(code, tmp_path / "box", readable=[data])["stdout"].splitlines() == [
        "No such file or directory",
        "Read-only file system",
        "Read-only file system",
        "kept",
        "['/proc', '/dev/pts', '/work']",
        "False False",
    ]
    assert [each.read_text() for each in (outside, shown, tmp_path / "box" / "made")] == ["kept", "kept", "inside"]


def test_files_last_only_in_a_given_folder_which_may_be_the_users_own(tmp_path):
    code = "import os; print(os.listdir()); open('note', 'w')"
    assert [python(code)["stdout"] for _ in range(2)] == ["[]\n", "[]\n"]
    seen = [python(code, lambda ctx: tmp_path / ctx.user, user=user)["stdout"] for user in ("ann", "bob", "ann")]
    assert seen == ["[]\n", "[]\n", "['note']\n"]
    assert [scripted(tools=each).write_tools() for each in (sandbox(), sandbox("box"))] == [
        [],
        ["run_python", "run_shell"],
    ]


def test_a_fork_loop_is_limited_and_leaves_nothing_behind():
    code = f"""
import os
for made in range(300):
    try:
        if os.fork() == 0:
            os.setsid()
            os.execvp("sleep", ["sleep", "{(seconds := sleeper())}"])
    except BlockingIOError:
        break
print(made)
"""
    assert python(code, processes=20) == {"exit_code": 0, "stdout": "19\n", "stderr": ""}
    eventually(lambda: not running(seconds))


def test_the_sandboxs_first_process_has_the_limits_too():
    limits = python("print(open('/proc/1/limits').read())", processes=20)["stdout"]
    assert "Max processes 21 21" in " ".join(limits.split())


def test_a_memory_hog_is_stopped():
    outcome = python(
        "held = []\nfor mb in range(10, 1001, 10): held.append(b'x' * 10 * 2**20); print(mb)", memory_mb=100
    )
    assert "MemoryError" in outcome["stderr"] or outcome["stopped_by"] == "the limit of 100 MB of memory"
    assert 50 <= int(outcome["stdout"].split()[-1]) < 100


@pytest.mark.slow
def test_memory_is_limited_for_all_processes_together_and_shared_pages_count_once():
    code = """
import os, time
held = b"x" * 40 * 2**20
for _ in range(6):
    if os.fork() == 0:
        own = b"y" * {} * 2**20
        break
time.sleep({})
"""
    assert python(code.format(40, 200), memory_mb=150)["stopped_by"] == "the limit of 150 MB of memory"
    assert python(code.format(0, 0.3), memory_mb=150)["exit_code"] == 0


@pytest.mark.slow
def test_cpu_is_limited_for_all_processes_together():
    code = """
import os, time
for number in range(50):
    if os.fork() == 0:
        while time.process_time() < 0.1: pass
        os._exit(0)
    os.wait()
"""
    assert python(code, cpu_seconds=0.4)["stopped_by"] == "the limit of 0.4 s of CPU"


@pytest.mark.slow
def test_time_output_and_files_are_limited(tmp_path):
    code = f"import os; os.system('setsid sleep {(seconds := sleeper())} >&- 2>&-')"
    assert python(code, seconds=0.3)["stopped_by"] == "the limit of 0.3 s"
    eventually(lambda: not running(seconds))

    flood = python("for _ in range(10**6): print('x' * 99)", output_bytes=1000)
    assert (flood["stopped_by"], len(flood["stdout"])) == ("the limit of 1000 bytes of output", 1000)

    assert "File too large" in python("open('big', 'w').write('x' * 3 * 2**20)", tmp_path / "box", file_mb=1)["stderr"]
    assert "No space left" in python("for n in range(9): open(str(n), 'w').write('x' * 2**19)", file_mb=1)["stderr"]


@pytest.mark.slow
def test_a_cancelled_task_ends_its_program():
    seconds = sleeper()

    async def cancel():
        agent = scripted(call("run_shell", command=f"sleep {seconds}"), tools=sandbox(seconds=900))
        task = asyncio.create_task(agent.arun("Go"))
        await asyncio.to_thread(eventually, lambda: running(seconds))
        task.cancel()

    asyncio.run(cancel())
    eventually(lambda: not running(seconds))


@pytest.mark.slow
def test_a_killed_agent_ends_its_program():
    command = f"sleep {(seconds := sleeper())}"
    code = f"import asyncio; from checkrein.harness import sandbox; asyncio.run(sandbox(seconds=900)[1]({command!r}))"
    with subprocess.Popen([sys.executable, "-c", code]) as agent:
        eventually(lambda: running(seconds))
        agent.kill()
    eventually(lambda: not running(seconds))


def test_a_mistake_in_the_set_up_is_named(tmp_path):
    with pytest.raises(CheckreinError, match="`memory_mb` is 0"):
        sandbox(memory_mb=0)
    with pytest.raises(CheckreinError, match=r"cannot use .*absent: No such file"):
        python("pass", readable="absent")
    if os.getuid() == 0:
        (tmp_path / "mine").touch()
        with pytest.raises(CheckreinError, match="belongs to root"):
            python("pass", tmp_path)
        assert tmp_path.stat().st_uid == 0
