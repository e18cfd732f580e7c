"""The sequential tests against values that were worked out apart from this code."""

import numpy as np
import pytest

from checkrein.evals.statistics import EProcess, TwoArmTest, paired_interval, split_mismatch


def arms(*units):
    canary, loss, chance = np.array(units, float).T
    return TwoArmTest(canary, chance, loss)


def within(test, margin):
    """Return the evidence against a difference of `margin` or more, which gives the interval's upper end."""
    return TwoArmTest(test.canary, test.chance, 1 - test.loss).harm(-margin)


def near(value):
    return pytest.approx(value, abs=0.0005)


def test_evidence_of_harm_and_safety():
    assert arms((1, 1, 0.1)).harm(0)[-1] == near(1.390234375)
    ramp = arms((0, 0, 0.1), (0, 0, 0.1), (1, 1, 0.1), (0, 1, 0.25), (1, 1, 0.25), (0, 0, 0.5))
    assert [ramp.harm(0)[-1], ramp.harm(0.025)[-1], within(ramp, 0.05)[-1]] == near([3.9999, 3.8313, 0.3912])
    blocks = arms(*([(0, 0, 0.1)] * 9 + [(1, 1, 0.1)]) * 2).harm(0)
    assert [blocks[9], blocks[19]] == near([3.9509, 34.4520])


def test_flawless_arms_are_safe_at_unit_249():
    safety = within(arms(*[(0, 0, 0.5), (1, 0, 0.5)] * 150), 0.05)
    assert np.argmax(safety >= 20) + 1 == 249
    assert safety[248] == near(20.0474)


@pytest.mark.parametrize(("canaries", "evidence"), [(100, 0.1784), (60, 2167.8544)])
def test_evidence_of_a_sample_ratio_mismatch(canaries, evidence):
    assert split_mismatch(1.0 * (np.arange(1000) < canaries), np.full(1000, 0.1))[-1] == near(evidence)


@pytest.mark.parametrize(
    ("gains", "bound", "evidence"), [([1, 0, 1, -1, 1], 1, 1.3603), ([1] * 7, 1, 28.3405), ([0.05] * 93, 0.95, 20.3367)]
)
def test_evidence_from_pairs(gains, bound, evidence):
    process = EProcess()
    for gain in gains:
        process.add(gain, bound)
    assert process.evidence == near(evidence)


def drawn(random, chance, base, effect):
    canary = 1.0 * (random.random(len(chance)) < chance)
    return TwoArmTest(canary, chance, 1.0 * (random.random(len(chance)) < base + effect * canary))


def test_a_ramp_and_a_drift_mislead_neither_the_estimate_nor_the_interval():
    random = np.random.default_rng(1)
    chance, base = np.repeat([0.05, 0.25, 0.5], 700), np.linspace(0.05, 0.45, 2100)
    runs = [drawn(random, chance, base, 0.1) for _ in range(60)]
    assert np.mean([run.difference() for run in runs]) == pytest.approx(0.1, abs=0.01)
    intervals = [run.interval() for run in runs]
    assert sum(low < 0.1 < high for low, high in intervals) >= 57
    assert np.median([high - low for low, high in intervals]) < 0.2


def test_the_paired_confidence_sequence_inverts_the_e_process_and_covers_at_every_look():
    random = np.random.default_rng(3)
    runs = random.choice([-1, 0, 1], (40, 400), p=[0.05, 0.8, 0.15])
    low, high = paired_interval(runs[0])
    for sign, end in ((1, low), (-1, high)):
        process = EProcess()
        for difference in runs[0]:
            process.add(sign * (difference - end), bound=1 + sign * end)
        assert process.evidence == pytest.approx(40, rel=0.05)
    assert high - low < 0.2
    looks = [[paired_interval(run[:count]) for count in (5, 50, 400)] for run in runs]
    assert sum(all(low < 0.1 < high for low, high in each) for each in looks) >= 38
