from .conversation import (
    ConversationTurn,
    branch_of,
    first_difference,
    has_side_purpose,
    has_turn,
    input_turns,
    is_side_call,
    turns,
)
from .finalize import finalize_trace
from .trace import Trace, TraceSpan

__all__ = [
    "ConversationTurn",
    "Trace",
    "TraceSpan",
    "branch_of",
    "finalize_trace",
    "first_difference",
    "has_side_purpose",
    "has_turn",
    "input_turns",
    "is_side_call",
    "turns",
]
