"""Records tasks, spans and scores in an agent's process, and sends them to the store.

Start with `tasks.py`, which has `tracing.task` and `tracing.score`. `provider.py` has `tracing.init`, and attaches a
span processor to OpenTelemetry. The processor puts each finished span in a background queue (`outbox.py`), whose
batches `delivery.py` redacts and sends. `task_context.py` tracks the running task, and `observation.py` collects the
spans of evaluations and replays.

`hooks/` intercepts model calls in HTTP clients. `call_recorder.py` makes a span of each call, with the attributes that
`call_attributes.py` builds.
`content_switches.py` decides whether that span keeps text, and `open_spans.py` finds its parent.
`credentials.py` keeps API keys out of the span's recorded parameters.
`late_reports.py` marks another instrumentation's span of the same call as a duplicate, if it is in another trace.

Nothing here may import DuckDB, pyarrow, pandas, NumPy or Streamlit. gRPC is imported only to forward spans over gRPC.
"""

import lazy_loader

# The names are in __init__.pyi, and each is loaded at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
