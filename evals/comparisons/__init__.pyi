from . import junit
from .breakdowns import slice_keys
from .comparison import Comparison, assert_gate, check_margin, compare, compare_each, compare_for_gate
from .fairness import is_scored_alike
from .gates import Gate, GateRules
from .pairing import Pairing
from .report import case_score_text, caveats, change_cells, headline, metric_grid
from .results import CaseChange, Metric, Slice, change_text, level_text
from .stopping import StoppingRule, StoppingTest
from .trends import RateChange, clear_trends
from .verdicts import PairedSample, compute_metrics, cost_and_latency_samples, score_sample

__all__ = [
    "CaseChange",
    "Comparison",
    "Gate",
    "GateRules",
    "Metric",
    "PairedSample",
    "Pairing",
    "RateChange",
    "Slice",
    "StoppingRule",
    "StoppingTest",
    "assert_gate",
    "case_score_text",
    "caveats",
    "change_cells",
    "change_text",
    "check_margin",
    "clear_trends",
    "compare",
    "compare_each",
    "compare_for_gate",
    "compute_metrics",
    "cost_and_latency_samples",
    "headline",
    "is_scored_alike",
    "junit",
    "level_text",
    "metric_grid",
    "score_sample",
    "slice_keys",
]
