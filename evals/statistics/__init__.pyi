from . import power
from .agreement import Kappa, corrected_mean, kappa, length_slope, position_p_value
from .early_stopping import betting_mean, t_sequence
from .estimates import Estimate, Verdict, geometric_ratio, holm, mean, padded_mean, ratio_of_totals, t_critical, verdict
from .pass_fail import mcnemar, pass_at_k, pass_hat_k, pass_rate_interval
from .sequential import EProcess
from .two_arms import Floats, TwoArmTest, paired_interval, split_mismatch

__all__ = [
    "EProcess",
    "Estimate",
    "Floats",
    "Kappa",
    "TwoArmTest",
    "Verdict",
    "betting_mean",
    "corrected_mean",
    "geometric_ratio",
    "holm",
    "kappa",
    "length_slope",
    "mcnemar",
    "mean",
    "padded_mean",
    "paired_interval",
    "pass_at_k",
    "pass_hat_k",
    "pass_rate_interval",
    "position_p_value",
    "power",
    "ratio_of_totals",
    "split_mismatch",
    "t_critical",
    "t_sequence",
    "verdict",
]
