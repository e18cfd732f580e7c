from .delivery import from_sdk, outgoing_filters, redact, redact_all, span_outbox
from .observation import LOADING, Observation, observe, process_purpose
from .outbox import Outbox, flush_all
from .provider import init, make_global, send_finished, suppress_spans, tracer_setup
from .task_context import ActiveTask, active_task
from .tasks import TracedTask, mark_failed, score, set_task_attributes

__all__ = [
    "LOADING",
    "ActiveTask",
    "Observation",
    "Outbox",
    "TracedTask",
    "active_task",
    "flush_all",
    "from_sdk",
    "init",
    "make_global",
    "mark_failed",
    "observe",
    "outgoing_filters",
    "process_purpose",
    "redact",
    "redact_all",
    "score",
    "send_finished",
    "set_task_attributes",
    "span_outbox",
    "suppress_spans",
    "tracer_setup",
]
