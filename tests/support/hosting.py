"""Workers for hosted agents: one in a thread of this process, or a real `checkrein worker`."""

import asyncio
import contextlib
import json
import os
import subprocess
import threading

from checkrein.harness import Agent, ScriptedModel
from checkrein.harness.workers import TaskWorker
from support.commands import CHECKREIN


def name_targets(folder, *names, **hosting):
    """Configure these attributes of agents.py as hosted agents."""
    lines = ["[targets]", *(f'{name} = "agents.py:{name}"' for name in names), "[hosting]"]
    lines += [f"{name} = {value}" for name, value in hosting.items()]
    (folder / "checkrein.toml").write_text("\n".join(lines))


def obedient(*tools, **options):
    """Return an agent that calls each tool named in its input, and then repeats the user and tool messages."""

    def reply(messages):
        turn = max(number for number, message in enumerate(messages) if message["role"] == "user")
        wanted = [word for word in messages[turn]["content"].split() if word in {each.__name__ for each in tools}]
        if (done := sum(message["role"] == "tool" for message in messages[turn:])) < len(wanted):
            return ScriptedModel.call(wanted[done])
        return " | ".join(message["content"] for message in messages if message["role"] in ("user", "tool"))

    return Agent(
        "support", instructions="Help.", model=ScriptedModel(reply, name="gpt-4o-mini"), tools=tools, **options
    )


@contextlib.contextmanager
def working(concurrency=4, **targets):
    """Run a worker in a thread, and yield a function that stops it."""
    worker, loop = TaskWorker(targets, concurrency), asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_until_complete, args=(worker.work(),))
    thread.start()
    try:
        yield lambda: loop.call_soon_threadsafe(worker.shut_down)
    finally:
        loop.call_soon_threadsafe(worker.shut_down)
        thread.join()
        loop.close()


class WorkerProcess:
    def __init__(self, folder, *flags, env):
        self._log = folder / f"worker-{os.urandom(4).hex()}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen([CHECKREIN, "worker", *flags], cwd=folder, env=os.environ | env, stderr=log)

    def log(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
