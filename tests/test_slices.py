"""Slice discovery finds a slice that really is worse, and nothing in noise."""

from dataclasses import replace

import numpy as np
import pytest
from simulated_runs import discovery_rates, simulated_cases, simulated_run

from evalkit import Case, find_slices
from evalkit.analysis.slices import ALPHA, scan, slices_of


@pytest.fixture(scope="module")
def slices():
    return slices_of(simulated_cases(300, np.random.default_rng(0)))


@pytest.mark.parametrize("rate", [0.03, 0.3])
def test_failures_spread_evenly_give_no_slice(slices, rate):
    random, members = np.random.default_rng(1), list(slices.values())
    assert np.mean([bool(scan((random.random(300) < rate) * 1.0, members)) for _ in range(500)]) <= ALPHA


def test_a_slice_that_is_only_flaky_has_not_regressed(slices):
    random, members = np.random.default_rng(2), list(slices.values())
    drops = [np.r_[random.choice([-1.0, 0, 0, 1], 30), np.zeros(270)] for _ in range(200)]
    unguarded, guarded = (np.mean([bool(scan(each, members, paired)) for each in drops]) for paired in (False, True))
    assert guarded <= ALPHA < unguarded


def test_a_regressed_slice_is_found_by_its_word():
    assert discovery_rates("30 cases lose 60 points", runs=5) == (1, 1)


@pytest.mark.parametrize(
    ("fails", "description"),
    [
        (lambda case: "tag2" in case.tags, "`tags` is “tag2”"),
        (lambda case: case["language"] == "de" and "tag1" in case.tags, "`language` is “de” and `tags` is “tag1”"),
        (lambda case: case["amount"] > 375, "`amount` is over"),
        (lambda case: len(case["message"]) > 100, "`message` is over"),
    ],
)
def test_columns_tags_and_lengths_are_searched(fails, description):
    cases = simulated_cases(300, np.random.default_rng(3))
    found = find_slices(simulated_run("candidate", cases, [[not fails(case)] for case in cases]))[0]
    assert found.description.startswith(description) and found.inside < 0.3 < found.outside


def test_variants_count_once_and_quarantined_cases_not_at_all():
    plain = [Case({"id": f"p{n}", "input": {"kind": "plain"}}) for n in range(60)]
    odd = [Case({"id": f"o{n}", "input": {"kind": "odd"}}) for n in range(20)]
    passes = [[True]] * 60 + [[False]] * 20
    run = simulated_run("candidate", plain + odd, passes)
    assert [found.description for found in find_slices(run)] == ["`input.kind` is “odd”"]
    assert not find_slices(replace(run, origin=replace(run.origin, quarantined=tuple(case.id for case in odd))))
    assert not find_slices(simulated_run("candidate", plain + [Case(c | {"variant_of": "o0"}) for c in odd], passes))
