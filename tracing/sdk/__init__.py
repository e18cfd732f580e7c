"""Records tasks, spans and scores in an agent's process, and sends them to the store.

Start with `tasks.py`, which has `tracing.task` and `tracing.score`. `provider.py` has `tracing.init`, and attaches a
span processor to OpenTelemetry. The processor puts each finished span in a background queue (`outbox.py`), whose
batches `delivery.py` redacts and sends. `task_context.py` tracks the running task, and `observation.py` collects the
spans of evaluations and replays.

`hooks/` sees model calls in HTTP clients, and `call_recorder.py` makes a span of each, from `call_attributes.py`.
`content_switches.py` decides whether that span keeps text, and `open_spans.py` finds its parent.
`credentials.py` keeps keys out of its parameters.
`late_reports.py` marks other reports of the call that end up in another trace.

Nothing here may import DuckDB, pyarrow, pandas, NumPy or Streamlit, and gRPC only to forward spans over gRPC.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
