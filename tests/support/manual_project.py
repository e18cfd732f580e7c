"""The project that the manual's examples assume: the files in tests/docs/project, some history, and a model."""

import itertools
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
from support.judging import choice, grade, parts, read_csv, write_csv
from support.manual import Reader, examples_of
from support.model_server import Raw, calls
from support.outside import CHECKOUT
from support.spans import at, call, keep, task

FILES = CHECKOUT / "tests" / "docs" / "project"


def respond(request):
    """Answer as the shop's agent, its customer, judge, proposer, embedding model or webhook, whichever is asked."""
    if "messages" not in request:
        return by_words(request) if "input" in request else Raw(200, {})
    messages = request["messages"]
    instructions = str(messages[0]["content"])
    if str(messages[-1]["content"]).startswith("<request "):
        return _judge(instructions, parts(request))
    if "[GOAL MET]" in instructions:
        return _customer(instructions, messages[-1]["content"])
    if "<new_prompt>" in instructions:
        return "<new_prompt>You help the customers of a shop.\n\nReturns end after 30 days.</new_prompt>"
    if "Find faults" in instructions:
        return "APPROVED"
    question = next(str(message["content"]) for message in reversed(messages) if message["role"] == "user")
    order = re.search(r"order (\d+)", question)
    if order and request.get("tools") and messages[-1]["role"] == "user":
        return calls(("refund" if "Refund" in question else "get_order", {"order_id": order[1]}))
    if "parcel" in question:
        return "What is its order number?"
    if "return" in question:
        return "Returns end after 30 days." if "30 days" in instructions else "Yes, at any time."
    return "I have refunded your order." if "Refund" in question else "Your order has shipped."


def _customer(instructions, heard):
    if "order 1042" not in instructions:
        return "[GIVE UP]"
    return "[GOAL MET]" if "shipped" in heard else "It is order 1042." if "number" in heard else "Where is my parcel?"


def _judge(instructions, material):
    """Prefer the answer that states the return policy. Grade two wrong answers as right, for calibration to find."""
    if '"better"' in instructions:
        first, second = ("30 days" in material[name] for name in ("answer_A", "answer_B"))
        return choice("tie" if first == second else "A" if first else "B")
    if re.search(r"order 200[12]", material["request"]):
        return grade(1, "It answers the question.")
    return grade(0, "It omits the 30-day limit.") if "any time" in material["answer"] else grade(1, "It is correct.")


def make(folder, variables):
    """Create the project, and return the real trace id for each id that the manual makes up."""
    _enter(shutil.copytree(FILES, folder), variables)
    for version in ("1.0.0", "1.1.0"):
        checkrein("prompts", "add", f"support-{version}.md")
    checkrein("prompts", "label", "support@1.0.0", "production")
    keep(*_september_spans())

    agent, ids = load_target("agent.py:agent"), {}
    for number in range(20):
        question = "Can I return order {}?" if number % 2 else "Where is order {}?"
        agent.run(question.format(3000 + number), user=f"customer-{number}")
    questions = {"3fa2": "Can I return order 1004?", "7be4": "Refund order 1042.", "c5d8": "Refund order 1043."}
    for made_up, question in questions.items():
        ids[made_up] = agent.run(question, user="u7", metadata={"tenant": "acme"}).trace_id
    tracing.score("resolved", False, trace_id=ids["3fa2"])
    tracing.flush()
    checkrein("compact")
    return ids


def _september_spans():
    """Yield two days of traffic for the cost guide. On the second day, one tenant also uses a larger model."""
    numbers = itertools.count(1)
    traffic = [(14, "gpt-4o-mini", "acme", 200), (15, "gpt-4o-mini", "acme", 200)]
    traffic += [(15, "gpt-4o", "globex", 90), (15, "gpt-4o", "acme", 10)]
    for day, model, tenant, count in traffic:
        start = at(f"2026-09-{day}T12:00Z")
        for number in itertools.islice(numbers, count):
            yield task(number, {"checkrein.metadata.tenant": tenant}, start=start)
            yield call(number, model=model, tokens=(4000, 500), start=start)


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
            _label_sample()


def _label_sample():
    """Stand in for the reader of the judge guide, who fills in sample.csv and saves it as labelled.csv."""
    if Path("sample.csv").exists():
        rows = read_csv("sample.csv")
        write_csv("labelled.csv", [row | {"label": int(row["reference"] in row["answer"])} for row in rows])


def _enter(folder, variables):
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    sys.path.insert(0, str(folder))
