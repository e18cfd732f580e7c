"""The instructions that pages show when the workspace has no data for them, and the demo's banner."""

import streamlit as st

from ...core.backend import use
from ...core.display import plural
from ...core.workspace import current_workspace
from ...tracing.queries.records import Filter, TraceQuery
from ...tracing.store import Store
from ..elements import badge, heading, page_header, with_code
from ..markup import show, tag

FIRST_TRACE = """\
from checkrein import tracing

tracing.init()  # also records any OpenTelemetry instrumentation

with tracing.task("support", input="Where is my order?") as task:
    task.output = "On its way."  # call your agent here
"""
FIRST_RUNS = """\
checkrein eval agent.py:agent --dataset cases.csv \\
    --prompt support@1.0.0 --prompt support@1.1.0 --scorer exact
"""
FIRST_PROMPT = """\
checkrein prompts add support.md
checkrein prompts label support@1.0.0 production
"""
FIRST_ROLLOUT = """\
checkrein rollout start support@1.1.0 --canary 5,25,50   # or --shadow
checkrein rollout status support
"""
FIRST_APPROVAL = '''\
@tool(approval=True)
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
'''


def demo_banner() -> None:
    """Mark the page as simulated, if the dashboard shows the demo's workspace."""
    if current_workspace().is_demo:
        text = "This is the demo. Its shop, customers and labels are made up. `checkrein demo COMMAND` works on it."
        show(tag("div.byline.demo", badge("Simulated", "warn"), tag("span.muted", with_code(text))))


def has_no_traces() -> bool:
    """Return whether the workspace has no tasks. Once a session has seen some, the store is not queried again."""
    st.session_state["has-traces"] = st.session_state.get("has-traces") or bool(use(Store).time_range(Filter()))
    return not st.session_state["has-traces"]


def first_trace(question: str) -> None:
    others = use(Store).traces(TraceQuery(Filter(all_traces=True), limit=0)).total
    only = f"This workspace has no tasks yet, only {plural(others, 'trace')} with no agent, model or tool span."
    show(page_header(question, only if others else "This workspace has no traces yet."))
    _draw_instructions("Send a first trace", "Run this in the dashboard's folder, then reload.", FIRST_TRACE, "python")


def first_runs(question: str, sentence: str) -> None:
    show(page_header(question, sentence))
    _draw_instructions("Run two versions", "Evaluating a version on a dataset makes a run.", FIRST_RUNS, "bash")


def first_prompt(question: str) -> None:
    show(page_header(question, "The registry has no prompts yet."))
    _draw_instructions(
        "Register a prompt", "A prompt is Markdown with a name and a version at the top.", FIRST_PROMPT, "bash"
    )


def first_rollout(question: str) -> None:
    show(page_header(question, "No version has been rolled out yet."))
    _draw_instructions(
        "Start a rollout", "The candidate is tested on the traffic of the production label.", FIRST_ROLLOUT, "bash"
    )


def first_approval() -> None:
    show(
        heading("Require approval for a tool", "Its task then waits here, for you to approve, edit or reject the call.")
    )
    st.code(FIRST_APPROVAL, "python", width=700)


def _draw_instructions(title: str, remark: str, code: str, language: str) -> None:
    own, other = st.columns([3, 2], gap="large")
    with own:
        show(heading(title, remark))
        st.code(code, language)
    with other:
        show(heading("Or try the example", "It needs no key."))
        st.code("checkrein demo", "bash")
        show(heading("Or import traces or results"))
        st.code("checkrein import FILE", "bash")
