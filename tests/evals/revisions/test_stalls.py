"""A difference in latency that a busy machine can explain is no verdict."""

import dataclasses
import random

import pytest

from checkrein.evals import Run, compare
from checkrein.evals.runs import RunInfo, Trial


def timed(name, latency_ms, stalled_ms):
    noise = random.Random(name)
    trials = [Trial(str(n), 0, {"ok": 1}, latency_ms=latency_ms + noise.random()) for n in range(30)]
    return Run(RunInfo(name, ["ok"], 0), [dataclasses.replace(trial, stalled_ms=stalled_ms) for trial in trials])


@pytest.mark.parametrize(("stalled_ms", "verdict"), [(None, "worse"), (10, "worse"), (35, "inconclusive")])
def test_the_interval_allows_for_the_wait_for_a_cpu(stalled_ms, verdict):
    comparison = compare(timed("old", 100, 0), timed("new", 130, stalled_ms))
    latency = comparison.metrics[-1]

    assert latency.verdict == verdict
    assert latency.difference == pytest.approx(1.3, abs=0.01)
    assert latency.low == pytest.approx((130 - (stalled_ms or 0)) / 100, abs=0.01)
    assert ("The machine was busy" in str(comparison)) == bool(stalled_ms)
