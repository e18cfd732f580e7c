from .differences import StepDifference
from .firewall import AllowedHosts, parse_host
from .recording import Recording, load_source, read_trace, save_trace
from .runner import Replay, replay
from .trace_diff import StepPair, TraceDiff, diff_traces, step_action, step_outcome

__all__ = [
    "AllowedHosts",
    "Recording",
    "Replay",
    "StepDifference",
    "StepPair",
    "TraceDiff",
    "diff_traces",
    "load_source",
    "parse_host",
    "read_trace",
    "replay",
    "save_trace",
    "step_action",
    "step_outcome",
]
