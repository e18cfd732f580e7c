from .calibration import Calibration, LabelledAnswer, calibrate, calibrate_table
from .judge_log import JudgeLog, LiveGrade
from .labels import (
    LabelItem,
    find_slot,
    label_choices,
    label_items,
    next_item,
    read_sheet,
    replace_label,
    save_label,
    write_sheet,
)
from .live import judge_live
from .pairwise import Preference, judge_runs
from .sample_log import LabelSample, SampleListing, SampleLog
from .samples import draw_sample

__all__ = [
    "Calibration",
    "JudgeLog",
    "LabelItem",
    "LabelSample",
    "LabelledAnswer",
    "LiveGrade",
    "Preference",
    "SampleListing",
    "SampleLog",
    "calibrate",
    "calibrate_table",
    "draw_sample",
    "find_slot",
    "judge_live",
    "judge_runs",
    "label_choices",
    "label_items",
    "next_item",
    "read_sheet",
    "replace_label",
    "save_label",
    "write_sheet",
]
