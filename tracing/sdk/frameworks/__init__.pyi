from .calls import DECORATED, FrameworkCall
from .dispatch import set_tool_handler
from .installation import install_tool_hooks
from .instrumentations import enable_instrumentation
from .registry import declare_reads, is_hooked, is_read, warn_of_unknown_reads
from .tool_spans import end_tool_span, supersede_tool_span, with_tool_content
from .values import rebuild_error

__all__ = [
    "DECORATED",
    "FrameworkCall",
    "declare_reads",
    "enable_instrumentation",
    "end_tool_span",
    "install_tool_hooks",
    "is_hooked",
    "is_read",
    "rebuild_error",
    "set_tool_handler",
    "supersede_tool_span",
    "warn_of_unknown_reads",
    "with_tool_content",
]
