"""The tests and intervals of `evalkit.stats`, held to scipy and to one another."""

import itertools
import subprocess
import sys
from math import inf, sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from evalkit.stats.paired import paired_interval, score_interval, score_z, sign_flip, smallest_drop
from evalkit.stats.repeats import fisher

differences = st.lists(st.sampled_from([-1, -2 / 3, -0.25, 0, 0, 0, 1 / 3, 1]), min_size=1, max_size=200)
thresholds = st.floats(0.5, 4)


@pytest.mark.parametrize("measured", [(0, 0), (0, 6), (1, 1), (3, 14), (8, 8), (72, 72), (3000, 2000)])
def test_fisher_is_scipys_one_sided_exact_test(measured):
    for failed in itertools.product(*({0, min(1, n), n // 3, n // 2, n} for n in measured)):
        table = np.array([failed, np.subtract(measured, failed)])
        assert fisher(failed, measured) == pytest.approx(fisher_exact(table, "less").pvalue, rel=1e-9, abs=1e-300)


def test_fisher_rounds_fractional_counts():
    assert fisher(np.array([0.2, 4.6]), np.array([8.0, 7.9])) == fisher([0, 5], [8, 8])


@settings(deadline=None, derandomize=True)
@given(differences, thresholds, st.floats(-0.999, 0.999))
def test_the_interval_rules_out_exactly_what_the_tests_do(d, z, mean):
    lo, hi = paired_interval(d, z, z)
    for m in (mean, lo - 1e-9, lo + 1e-9):
        if m > -1:
            assert (lo > m) == (score_z(d, m) > z)
    assert (hi < 0) == (sign_flip(d) < -z)


def test_an_interval_ends_at_a_bound_that_cannot_be_ruled_out():
    assert score_interval([-1, -1])[0] == -1 and score_interval([1, 1])[1] == 1
    assert score_interval([0, 1, -1], inf, inf) == score_interval([]) == (-1, 1)
    assert score_interval([0, 0.1, 1], 0, 0) == pytest.approx((1.1 / 3, 1.1 / 3))


@pytest.mark.parametrize(
    ("noise", "cases", "margin"), [(0, 150, 0), (0, 150, 0.05), (0.02, 30, 0.05), (0.3, 5000, 0.02)]
)
def test_the_smallest_drop_is_where_an_unlucky_run_starts_to_block(noise, cases, margin):
    def blocks(drop):
        seen = drop - 0.84 * sqrt((noise + drop * (1 - drop)) / cases)
        return seen > margin and seen * sqrt(cases / (noise + seen)) > 2.3

    drop = smallest_drop(noise, cases, margin, 2.3)
    assert blocks(drop + 1e-9) and not blocks(drop - 1e-9)


@pytest.mark.parametrize(("module", "heavy"), [("rates", "numpy"), ("repeats", "scipy"), ("paired", "scipy")])
def test_importing_loads_nothing_heavy(module, heavy):
    code = f"import sys, evalkit.stats.{module}; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
