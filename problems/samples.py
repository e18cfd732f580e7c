"""Choosing the tasks that a model reads, and storing the problems that it reports in them.

No rule can find such a problem again, so its tasks are stored. A model may word one problem differently each time. So a
report keeps an earlier problem's id if it has the same title, or much the same tasks.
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
    """Return a repeatable random sample of the tasks that are in no problem, and the number of such tasks.

    With a score, only the bad tasks count.
    """
    is_candidate = scan.is_bad.copy() if scan.bad else np.ones(len(scan), dtype=bool)
    for group in groups:
        is_candidate[group.tasks] = False
    candidates = [scan.trace_ids[task] for task in np.flatnonzero(is_candidate)]
    sample = heapq.nsmallest(min(size, MAX_SAMPLE), candidates, lambda each: hashlib.sha256(each.encode()).digest())
    return sample, len(candidates)


def store_sampled(db: sqlite3.Connection, found: dict[str, list[str]], read: list[str]) -> dict[str, set[str]]:
    """Store the trace ids in `found` under the problems that their titles name. Return them by problem id.

    `read` is the whole sample.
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
