import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalkit import InputError, agreement, corrected_rate
from evalkit.data.results import Confusion
from evalkit.judges.diagnostics import length_bias, position_bias
from evalkit.stats.agreement import correct


def test_nq301(data):
    table = pd.read_csv(data / "judges/nq301_human_vs_gpt4.csv")
    found = agreement(table.human, table.gpt4)
    assert (found.n, found.dropped, found.confusion) == (1487, 3, Confusion(tp=679, fn=137, fp=89, tn=582))
    assert (round(found.accuracy, 4), round(found.kappa, 4)) == (0.8480, 0.6951)
    assert (found.tpr, found.tnr) == (679 / 816, 582 / 671)
    assert round(agreement(table.annotator1, table.annotator2).kappa, 4) == 0.7347


def test_llmbar(data):
    verdicts = pd.read_csv(data / "judges/llmbar_verdicts.csv").groupby(["segment", "judge"])
    expected = pd.read_csv(data / "judges/llmbar_expected.csv")
    assert len(expected) == 83
    for row in expected.itertuples():
        # The published figures count an unreadable verdict as a wrong one, so here it is a class of its own.
        group = verdicts.get_group((row.segment, row.judge)).fillna(0)
        orders = group[["verdict_original", "verdict_swapped"]]
        original, swapped = (agreement(group.human, orders[column]) for column in orders)
        assert (original.accuracy + swapped.accuracy) / 2 == pytest.approx(row.published_acc)
        assert original.kappa == pytest.approx(row.kappa_original)
        bias = position_bias(orders.map({1: "A", 2: "B", 0: "tie"}.get).to_numpy())
        assert bias.consistent == pytest.approx(row.published_positional_agreement)


def test_correction_brings_nq301_systems_closer_to_their_human_rates(data):
    table = pd.read_csv(data / "judges/nq301_by_system.csv").dropna()
    errors = []
    for system, rows in table.groupby("system"):
        judged, labelled = rows[rows.case_id % 2 == 0], table[(table.case_id % 2 == 1) & (table.system == system)]
        found, truth = corrected_rate(judged.gpt4, labelled.human, labelled.gpt4), judged.human.mean()
        assert found.lo <= truth <= found.hi
        errors.append((found.observed - truth, found.value - truth))
    raw, corrected = np.abs(np.mean(errors, axis=0))
    assert len(errors) == 12 and corrected < raw


@pytest.mark.parametrize("draw", ["at random", "half of each class", "half of each verdict"])
@pytest.mark.parametrize(("labels", "judged"), [(50, 50), (200, 50), (50, 1000), (200, 1000)])
def test_the_corrected_interval_covers(draw, labels, judged):
    coverage = runpy.run_path(str(Path(__file__).parent.parent / "ci/bench_corrected_rate.py"))["coverage"]
    covered, width, _ = coverage(draw, labels, judged, 0.8, (0.85, 0.85), runs=500)
    assert covered >= 0.93 and width < 0.55


@pytest.mark.parametrize("weights", [(1, 1), (0.8, 0.2)])
def test_kappas_interval_covers(weights):
    chance, cells = np.random.default_rng(0), np.array([0.75, 0.05, 0.05, 0.15])
    truth, covered = (0.9 - 0.68) / (1 - 0.68), 0
    human, judge = np.array([1, 1, 0, 0]), np.array([1, 0, 1, 0])
    weight = np.where(judge, *weights)
    for _ in range(300):
        drawn = chance.choice(4, 60, p=cells / weight / (cells / weight).sum())
        lo, hi = agreement(human[drawn], judge[drawn], weight[drawn]).kappa_interval
        covered += lo <= truth <= hi
    assert covered / 300 >= 0.92


@given(st.floats(0, 1), st.integers(1, 2000), st.tuples(*[st.integers(0, 200)] * 4))
def test_a_corrected_rate_lies_in_an_interval_of_some_width(observed, judged, counts):
    found = correct(observed, judged, Confusion(*counts))
    assert 0 <= found.lo < found.hi <= 1
    assert (found.lo, found.hi) == (0, 1) if found.value is None else found.lo <= found.value <= found.hi


def test_labels_in_any_spelling_agree_and_gaps_are_dropped():
    human = pd.Series([True, False, pd.NA, True, False], dtype="boolean")
    for judge in (
        ["Pass", " FAIL", "pass", None, "no"],
        np.array([1, 0, 1, np.nan, 0]),
        iter(["1", "0", "1", "", "0"]),
    ):
        found = agreement(human, judge)
        assert (found.n, found.dropped, found.kappa, found.tpr, found.tnr) == (3, 2, 1, 1, 1)


def test_what_cannot_be_measured_is_none():
    assert (agreement([], []).accuracy, agreement([], []).kappa) == (None, None)
    same = agreement([1, 1], [1, 1])
    assert (same.accuracy, same.kappa, same.tnr) == (1, None, None) and "not measured" in same._repr_html_()
    assert corrected_rate([], [1, 0], [1, 0]).value is None
    assert corrected_rate([1, 0], [1, 0], [1, 1]).value is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: agreement([1, 0], [1]), "2 labels but 1"),
        (lambda: agreement([1, 0], [0.7, 0.2]), "threshold"),
        (lambda: agreement([1, 0], [1, 0], [1, 0]), "above 0"),
        (lambda: agreement(range(99), range(99)), "limit"),
        (lambda: agreement(["good", "bad"], [True, False]), "same words"),
        (lambda: corrected_rate(["maybe"], [1, 0], [1, 0]), "passes and fails"),
    ],
)
def test_wrong_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_judge_that_errs_at_random_is_seldom_said_to_lean_though_long_outputs_are_better():
    chance, alarms = np.random.default_rng(0), []
    for _ in range(200):
        lengths = chance.integers(10, 500, 100)
        human = chance.random(100) < lengths / 500
        alarms.append(length_bias(lengths, human, human ^ (chance.random(100) < 0.2)).significant)
    assert np.mean(alarms) <= 0.07
