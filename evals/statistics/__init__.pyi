from . import power
from .agreement import Kappa, corrected_mean, kappa, length_slope, position_p_value
from .association import AssociationTest, false_discovery_rates
from .early_stopping import betting_mean, t_sequence
from .estimates import Estimate, Verdict, geometric_ratio, holm, mean, padded_mean, ratio_of_totals, t_critical, verdict
from .non_inferiority import NonInferiorityTest, chance_to_gain, predict_losses
from .pass_fail import mcnemar, pass_at_k, pass_hat_k, pass_rate_interval
from .sequential import EProcess
from .two_arms import Floats, TwoArmTest, paired_interval, split_mismatch

__all__ = [
    "AssociationTest",
    "EProcess",
    "Estimate",
    "Floats",
    "Kappa",
    "NonInferiorityTest",
    "TwoArmTest",
    "Verdict",
    "betting_mean",
    "chance_to_gain",
    "corrected_mean",
    "false_discovery_rates",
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
    "predict_losses",
    "ratio_of_totals",
    "split_mismatch",
    "t_critical",
    "t_sequence",
    "verdict",
]
