"""Choosing the tasks that a model reads, and storing the problems that it reports in them.

No rule can detect a problem that a model reported, so the problem's trace ids are stored. The model may word the same
problem differently each time. So a newly reported problem gets an earlier problem's id if the two have the same title,
or if they have mostly the same tasks.
"""

import hashlib
import heapq
import re
import sqlite3
import time
from collections import defaultdict

import numpy as np

from .features import Feature
from .grouping import SAME, FindingGroup
from .scan import Scan

MAX_SAMPLE = 200


def choose_sample(scan: Scan, groups: list[FindingGroup], size: int) -> tuple[list[str], int]:
    """Choose up to `size` tasks for a model to read, among the tasks that belong to none of the problems in `groups`.

    Return `(the sample's trace ids, the number of tasks that it was drawn from)`. If the scan has a condition for a bad
    score, only tasks with a bad score are eligible. The sample is random, but the same tasks always give the same
    sample.
    """
    is_candidate = scan.is_bad.copy() if scan.bad else np.ones(len(scan), dtype=bool)
    for group in groups:
        is_candidate[group.tasks] = False
    candidates = [scan.trace_ids[task] for task in np.flatnonzero(is_candidate)]
    sample = heapq.nsmallest(min(size, MAX_SAMPLE), candidates, lambda each: hashlib.sha256(each.encode()).digest())
    return sample, len(candidates)


def store_sampled(db: sqlite3.Connection, found: dict[str, list[str]], read: list[str]) -> dict[str, set[str]]:
    """Store the problems that a model reported, and return `{problem id: its trace ids}`.

    `found` maps each reported title to the trace ids that have that problem. `read` holds the trace ids of the whole
    sample, which are used to recognize a problem that was reported before under another title.
    """
    earlier: dict[str, set[str]] = defaultdict(set)
    for trace_id in read:
        for (problem_id,) in db.execute("SELECT problem FROM problem_tasks WHERE trace_id = ?", (trace_id,)):
            earlier[problem_id].add(trace_id)
    titled = db.execute("SELECT model_title, id FROM problems WHERE model_title IS NOT NULL")
    by_title = {_title_id(title): problem_id for title, problem_id in titled}
    stored: dict[str, set[str]] = defaultdict(set)
    for title, trace_ids in found.items():
        problem_id = by_title.get(_title_id(title)) or _with_same_tasks(earlier, set(trace_ids)) or _title_id(title)
        db.execute(
            "INSERT INTO problems (id, found_ns, by_model, model_title) VALUES (?, ?, 1, ?) "
            "ON CONFLICT (id) DO UPDATE SET model_title = coalesce(model_title, excluded.model_title)",
            (problem_id, time.time_ns(), title),
        )
        db.executemany("INSERT OR IGNORE INTO problem_tasks VALUES (?, ?)", [(each, problem_id) for each in trace_ids])
        stored[problem_id].update(trace_ids)
    return stored


def _title_id(title: str) -> str:
    return Feature("model", " ".join(re.findall(r"\w+", title.casefold()))).problem_id(None)


def _with_same_tasks(earlier: dict[str, set[str]], tasks: set[str]) -> str | None:
    overlaps = ((len(tasks & theirs) / len(tasks | theirs), problem_id) for problem_id, theirs in earlier.items())
    overlap, problem_id = max(overlaps, default=(0, None))
    return problem_id if overlap > SAME else None
