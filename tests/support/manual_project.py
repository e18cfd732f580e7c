"""The project that the manual's examples assume: the files in tests/docs/project, some history, and a model."""

import os
import re
import runpy
import shutil
import sys
from pathlib import Path

from checkrein import tracing
from checkrein.core.targets import load_target
from support.embedders import by_words
from support.in_process import checkrein
from support.judging import choice, grade
from support.manual import Reader, examples_of
from support.model_server import Raw, calls
from support.otlp import as_json
from support.outside import CHECKOUT
from support.spans import call, task

FILES = CHECKOUT / "tests" / "docs" / "project"


def respond(request):
    """A model that serves as the shop's agent, as its judge and as its embedder. It takes alerts too."""
    if "messages" not in request:
        return by_words(request) if "input" in request else Raw(200, {})
    messages = request["messages"]
    instructions, last = str(messages[0]["content"]), str(messages[-1]["content"])
    if last.startswith("<request "):
        return choice("tie") if '"better"' in instructions else grade(1)
    if "Find faults" in instructions:
        return "APPROVED"
    question = next(str(message["content"]) for message in reversed(messages) if message["role"] == "user")
    order = re.search(r"order (\d+)", question)
    if order and request.get("tools") and messages[-1]["role"] == "user":
        return calls(("refund" if "Refund" in question else "get_order", {"order_id": order[1]}))
    return "Returns end after 30 days." if "30 days" in instructions and "return" in question else "shipped"


def make(folder, variables):
    """Gives the ids of real traces, by those that the manual makes up."""
    _enter(shutil.copytree(FILES, folder), variables)
    for version in ("1.0.0", "1.1.0"):
        checkrein("prompts", "add", f"support-{version}.md")
    checkrein("prompts", "label", "support@1.0.0", "production")
    evaluation = ("eval", "agent.py:agent", "--dataset", "cases.csv")
    checkrein(*evaluation, "--run", "old", "--out", "main.json")
    checkrein(*evaluation, "--run", "new-prompt", "--prompt", "support@1.1.0")
    Path("traces.json").write_bytes(as_json(task(1), call(1)))

    agent, ids = load_target("agent.py:agent"), {}
    questions = {"3fa2": "Can I return order 1004?", "7be4": "Refund order 1042.", "c5d8": "Refund order 1043."}
    for made_up, question in questions.items():
        ids[made_up] = agent.run(question, user="u7", metadata={"tenant": "acme"}).trace_id
    tracing.score("resolved", False, trace_id=ids["3fa2"])
    tracing.flush()
    checkrein("compact")
    return ids


def read(page, folder, variables, ids, renew):
    """Run the page's examples in order. They may change anything, so call this in a separate process."""
    _enter(folder, variables)
    names = runpy.run_path("given.py", {"trace_id": ids["3fa2"]}, "__main__")
    with Reader(names, ids, renew_in=page if renew else None) as reader:
        for example in examples_of(page):
            try:
                example.mark.startswith("not-run") or reader.follow(example)
            except BaseException as error:  # a pytest outcome or an exit could not cross to the parent process
                raise AssertionError(f"The example at {example.place} failed.") from error


def _enter(folder, variables):
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    sys.path.insert(0, str(folder))
