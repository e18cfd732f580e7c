import numpy as np
import pytest
from scipy import stats

from checkrein.evals.statistics import AssociationTest, false_discovery_rates


@pytest.mark.parametrize("table", [(18, 2, 80, 100), (8, 32, 10, 450), (60, 40, 400, 500), (6, 0, 30, 64)])
def test_independent_tasks_give_about_fishers_p_value(table):
    is_bad = np.repeat([True, False, True, False], table)
    found = AssociationTest(range(len(is_bad)), is_bad).test(range(table[0] + table[1])).p_value
    exact = stats.fisher_exact(np.reshape(table, (2, 2)), alternative="greater").pvalue
    assert 0.8 * exact <= found <= 4 * exact


@pytest.mark.parametrize("sizes", [[1] * 200, [4] * 50, [1] * 100 + [40] * 20, [30] * 10])
@pytest.mark.parametrize("spread", [0.05, 50])
def test_a_feature_that_is_unrelated_to_the_outcome_is_rarely_significant(sizes, spread):
    """Units differ both in how often they are bad and in how often they have the feature, if `spread` is small."""
    rng, units, significant = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes), 0
    for _ in range(40):
        test = AssociationTest(units, rng.random(len(units)) < rng.beta(spread, 2 * spread, len(sizes))[units])
        for _ in range(10):
            having = np.flatnonzero(rng.random(len(units)) < rng.beta(spread, 5 * spread, len(sizes))[units])
            significant += len(having) > 0 and test.test(having).p_value <= 0.02
    assert significant <= 12  # 8 of 400 are expected at most


def test_equal_weights_give_the_plain_method():
    p_values = [0.001, 0.04, 0.012, 0.9, 0.03]
    assert false_discovery_rates(p_values, [0.2] * 5) == pytest.approx(stats.false_discovery_control(p_values))
    assert false_discovery_rates([0.02, 0.02], [0.8, 0.1]) == pytest.approx([0.025, 0.1])
