"""How long each page of the dashboard takes on a large store.

    python benchmarks/dashboard_pages.py FOLDER [--spans 1000000]

The store is built in FOLDER once. A time is the median of three, from following a link in Chromium until the whole
page is drawn.
"""

import argparse
import os
import random
import shutil
import statistics
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from checkrein.core.backend import use
from checkrein.core.messages import assistant_message
from checkrein.dashboard import Dashboard, run_dashboard
from checkrein.evals.runs import RunInfo, RunLog, Trial
from checkrein.harness import Prompt
from checkrein.tracing import names
from checkrein.tracing.genai import encode_input, encode_output
from checkrein.tracing.scores import Score
from checkrein.tracing.span import STATUS_ERROR, Span
from checkrein.tracing.store import SpanWriter, Store
from checkrein.versions import PromptRegistry

SECOND, DAYS = 10**9, 30
TASK_SPANS, LONG_TRACE_SPANS, SCORED_SHARE = 8, 10_000, 0.25
RUNS, CASES = 10, 200
LONG_TRACE = "f" * 32
VIEWS = (
    {"page": "overview", "since": "24h"},
    {"page": "overview", "since": "30d"},
    {"page": "problems", "since": "30d"},
    {"page": "traces"},
    {"page": "traces", "q": "order 4242"},
    {"page": "traces", "rows": "conversations"},
    {"page": "traces", "rows": "failures"},
    {"page": "trace", "id": LONG_TRACE},
    {"page": "replay", "id": LONG_TRACE},
    {"page": "cost"},
    {"page": "runs"},
    {"page": "compare"},
    {"page": "prompts"},
    {"page": "sql", "query": "SELECT tool, count(*), avg(duration_ms) FROM spans GROUP BY tool"},
)
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
DRAWN = """drawn => document.querySelector(`[data-test-script-state="notRunning"] ${drawn}`)
    && !document.querySelector('[data-testid="stSkeleton"], [data-testid="stPlotlyChart"]:not(:has(.main-svg))')"""
chance = random.Random(0)


def task_spans(trace_id: str, start: int, size: int, labels: dict[str, str]) -> Iterator[Span]:
    question = f"Where is order {chance.randrange(10**5)}?"
    top = labels | {names.OPERATION: "invoke_agent", names.AGENT: "support", names.INPUT: question}
    yield Span(trace_id, "1" * 16, None, "invoke_agent support", start, start + size * SECOND, top)
    chat = {
        names.OPERATION: "chat",
        names.REQUEST_MODEL: chance.choice(["gpt-4o", "gpt-4o-mini"]),
        names.INPUT_MESSAGES: encode_input([{"role": "user", "content": question}]),
        names.OUTPUT_MESSAGES: encode_output(assistant_message("It has shipped, and arrives tomorrow. " * 4)),
        names.OUTPUT_TOKENS: 40,
    }
    tool = {names.OPERATION: "execute_tool", names.TOOL: "get_order", names.TOOL_RESULT: '{"status":"shipped"}'}
    for step in range(1, size):
        name, attributes = ("chat", chat | {names.INPUT_TOKENS: 500 + step}) if step % 2 else ("get_order", tool)
        began, failed = start + step * SECOND, chance.random() < 0.01
        outcome = (STATUS_ERROR, "TimeoutError: no answer") if failed else (0, None)
        yield Span(trace_id, f"{step:016x}", "1" * 16, name, began, began + SECOND, attributes, *outcome)


def traffic(spans: int) -> Iterator[Span]:
    now, tasks = time.time_ns(), spans // TASK_SPANS
    scores, trials = [], {f"run-{run}": [] for run in range(RUNS)}
    for number in range(tasks):
        trace_id, passed = f"{chance.getrandbits(128):032x}", float(chance.random() < 0.8)
        labels = {names.USER: f"u{number % 999}", names.CONVERSATION: f"talk-{number // 3}"}
        labels |= {names.PROMPT_NAME: "support", names.PROMPT_VERSION: f"1.{number * 3 // tasks}.0"}
        if number < RUNS * CASES:
            run, case = f"run-{number // CASES}", f"c{number % CASES}"
            labels |= {names.PURPOSE: "eval", names.RUN: run, names.CASE: case}
            trials[run].append(Trial(case, 0, {"ok": passed}, trace_id=trace_id, latency_ms=chance.uniform(1, 9)))
        if chance.random() < SCORED_SHARE:
            scores.append(Score("resolved", passed, trace_id))
        yield from task_spans(trace_id, now - (tasks - number) * DAYS * 86_400 * SECOND // tasks, TASK_SPANS, labels)
    yield from task_spans(LONG_TRACE, now - LONG_TRACE_SPANS * SECOND, LONG_TRACE_SPANS, {})
    use(SpanWriter).add_scores(scores)
    for number, (name, own) in enumerate(trials.items()):
        use(RunLog).create(RunInfo(name, ["ok"], now + number, f"support@1.{number % 3}.0"))
        use(RunLog).add(name, own)


def build(spans: int) -> None:
    for minor in range(3):
        use(PromptRegistry).add(Prompt("support", f"1.{minor}.0", f"Help the customer. Rule {minor}."))
    stream = traffic(spans)
    while batch := list(islice(stream, 50_000)):
        use(SpanWriter).append(batch)
    use(Store).compact()


def seconds_to_draw(page: Page, dashboard: Dashboard, view: dict[str, str]) -> float:
    def follow(address: str, drawn: str) -> float:
        began = time.perf_counter()
        page.evaluate(
            "url => { history.pushState({}, '', url); dispatchEvent(new PopStateEvent('popstate')) }", address
        )
        page.wait_for_function(DRAWN, arg=drawn, polling=20)
        return time.perf_counter() - began

    times = []
    for _ in range(3):
        follow(dashboard.url(page="nowhere"), ".cr .problem")
        times.append(follow(dashboard.url(**view), f".st-key-page-{view['page']} h1"))
        if page.locator(".cr .problem").count():
            raise SystemExit(f"{view} did not draw.")
    return statistics.median(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--spans", type=int, default=1_000_000)
    arguments = parser.parse_args()
    os.environ["CHECKREIN_HOME"] = str(arguments.folder)
    if not arguments.folder.exists():
        build(arguments.spans)
    with run_dashboard(0) as dashboard, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        page.set_default_timeout(120_000)
        page.goto(dashboard.url())
        page.wait_for_function(DRAWN, arg=".cr h1")
        for view in VIEWS:
            print(f"{seconds_to_draw(page, dashboard, view):5.2f} s  {' '.join(view.values())}", flush=True)
