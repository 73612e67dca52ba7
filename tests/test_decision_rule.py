"""Properties of the decision rule, its figures on public data, and a quick seeded slice of its benchmark."""

import csv
import importlib
from collections import defaultdict
from itertools import product
from math import comb, inf
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalkit.data.cases import Case
from evalkit.data.results import CheckInfo, Confusion, Origin, Sample, Score
from evalkit.engine.runs import Run
from evalkit.engine.settings import Settings
from evalkit.gating.compare import decide
from evalkit.gating.design import Design
from evalkit.gating.rules.overall import Overall
from evalkit.gating.simulation import draw, play
from evalkit.stats.paired import score_z
from evalkit.stats.rates import wilson
from evalkit.stats.repeats import pass_power_k, refined_rates

seeds = st.integers(0, 2**32)


def run_of(table, order=None, **columns):
    """A run from a row of samples per case, in which None is unmeasured."""
    order = range(len(table)) if order is None else order
    samples = [
        Sample("candidate", str(case), number, passed=passed, error="lost" if passed is None else None)
        for case in order
        for number, passed in enumerate(table[case])
    ]
    return Run(samples, {str(n): Case({"id": str(n), "part": str(n % 3)} | columns) for n in order})


@st.composite
def tables(draw_, lost=0.0):
    rng = np.random.default_rng(draw_(seeds))
    rates = rng.beta(0.4, 0.1, draw_(st.integers(1, 250)))
    chances = np.array([rates, rates * draw_(st.sampled_from([1, 0.98, 0.94, 0.85]))])
    samples = draw(chances[:, :, None], draw_(st.integers(1, 4)), rng)[..., 0]
    return np.where(rng.random(samples.shape) < lost, None, samples).tolist()


@given(tables(lost=0.01), st.randoms())
def test_the_order_of_the_cases_does_not_matter(arms, random):
    order, settings = random.sample(range(len(arms[0])), len(arms[0])), Settings(segments=["part"])
    first, second = decide(*map(run_of, arms), settings), decide(run_of(arms[0]), run_of(arms[1], order), settings)
    third = decide(run_of(arms[0], order), run_of(arms[1]), settings)
    for other in (second, third):
        assert other.verdict == first.verdict
        assert (other.delta, other.lo, other.hi) == pytest.approx((first.delta, first.lo, first.hi), abs=1e-6)


@given(tables())
def test_swapping_the_arms_mirrors_the_result(arms):
    forward, backward = decide(*map(run_of, arms)), decide(*map(run_of, arms[::-1]))
    assert forward.delta == pytest.approx(-backward.delta)
    assert not forward.verdict == backward.verdict == "ROLLBACK"


@given(tables(), seeds)
def test_losing_the_candidates_failures_never_earns_a_promote(arms, seed):
    rng = np.random.default_rng(seed)
    hidden = [[passed or (None if rng.random() < 0.2 else False) for passed in case] for case in arms[1]]
    if decide(run_of(arms[0]), run_of(hidden)).verdict == "PROMOTE":
        assert decide(*map(run_of, arms)).verdict == "PROMOTE"


@given(seeds, st.integers(1, 300), st.integers(1, 8), st.floats(0.8, 1), st.booleans())
def test_the_interval_agrees_with_the_verdict_at_whichever_analysis_decided(seed, cases, samples, kept, judged):
    rng = np.random.default_rng(seed)
    design = Design(cases, samples, checks={"a": CheckInfo("a", confusion=Confusion(45, 5, 5, 45) if judged else None)})
    chances = rng.beta(0.4, 0.1, (cases, 1)) * np.array([1, kept])[:, None, None]
    evaluation = play(design, draw(chances, samples, rng), chances, rng).evaluation
    test = evaluation[Overall].test
    lo, hi = test.interval(design.tolerance)
    assert lo - 1e-9 <= test.pairs.delta <= hi + 1e-9
    assert (test.verdict == "PROMOTE") == (lo > -design.tolerance)
    assert (test.verdict == "ROLLBACK") == (hi < 0 and test.pairs.delta < -test.margin - 1e-9)
    assert evaluation.evidence.full.taken.max() <= samples
    assert test.verdict != "PROMOTE" or evaluation.evidence.planned.taken.all()


@given(st.floats(0, 1), st.floats(0, 1), st.integers(1, 3), st.integers(1, 3), st.integers(0, 3))
def test_following_up_is_exactly_unbiased(old, new, first_old, first_new, more):
    first, rates, mean = np.array([first_old, first_new]), np.array([old, new]), np.zeros(2)
    sizes, chances = [*first, more, more], [old, new, old, new]
    for hits in product(*(range(size + 1) for size in sizes)):
        terms = zip(sizes, hits, chances, strict=True)
        weight = np.prod([comb(n, k) * p**k * (1 - p) ** (n - k) for n, k, p in terms])
        estimate = np.array(hits[:2]) / first
        if 0 < sum(hits[:2]) < first.sum():
            counts = np.add(hits[:2], hits[2:]), first + more, first
            estimate = refined_rates(*(each[:, None] for each in counts))[0][:, 0]
        mean += weight * estimate
    assert mean == pytest.approx(rates, abs=1e-9)


@given(st.integers(1, 500), st.floats(0.01, 0.99))
def test_the_score_statistic_on_rates_is_wilsons(cases, share):
    passed = max(round(cases * share), 1)
    assert score_z(np.arange(cases) < passed, wilson(passed, cases)[0], low=0) == pytest.approx(1.96, abs=1e-5)


def test_a_fractional_score_counts_as_its_share():
    def scoring(value):
        samples = [Sample("x", str(n), 0, passed=True, scores={"score": Score(value, True)}) for n in range(40)]
        return Run(samples, run_of([[]] * 40).cases, Origin(checks={"score": CheckInfo("share", metric="share")}))

    decision = decide(scoring(0.9), scoring(0.6))
    assert decision.verdict == "ROLLBACK" and decision.delta == pytest.approx(-0.3)


def test_samples_in_hand_decide_a_must_pass_case_and_say_so():
    decision = decide(run_of([[True] * 3] * 2, risk="high"), run_of([[True] * 3, [False] * 3], risk="high"))
    assert decision.verdict == "ROLLBACK" and "No fresh samples" in decision.reasons[0].message


def test_pass_k_matches_the_published_figures(data):
    scores = defaultdict(list)
    with (data / "results" / "taubench_airline.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            scores[row["case_id"]].append(float(row["score"]))
    passed = [sum(each) for each in scores.values()]
    assert [round(pass_power_k(passed, 4, k), 3) for k in (1, 2, 3, 4)] == [0.420, 0.273, 0.220, 0.200]


SLICE = [
    ("promises", "noisy", "Unchanged"),
    ("promises", "typical", "Rewritten"),
    ("promises", "tiny", "5-point break"),
    ("promises", "typical", "5-point fade"),
    ("promises", "stable", "10-point break"),
    ("savings", "typical", "Unchanged"),
    ("savings", "large", "Reused baseline"),
    ("savings", "stable", "20-point fade"),
    ("reuse", "stable", "Drift, unchanged"),
    ("segments", "large", "15-point fade"),
    ("must-pass", "large, 5 at 100%", "Always fails"),
    ("must-pass", "typical, 5 at 100%", "Fails half the time"),
    ("judges", "50 labels", "Unchanged"),
    ("judges", "50 labels", "5-point break"),
]
RUNS = 300


@pytest.mark.parametrize("name", SLICE, ids=" ".join)
def test_a_slice_of_the_benchmark(name, monkeypatch):
    """So few runs cannot prove a rate. This fails when one is on the wrong side of its bar by more than luck."""
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "ci")
    bench = importlib.import_module("bench_decision")
    (cell,) = (cell for cell in bench.all_cells() if (cell.table, cell.row, cell.title) == name)
    values = bench.measure(cell, RUNS, rounds=1)["evalkit"]
    assert any(figure.least > 0 or figure.most < inf for figure in cell.figures)
    for figure in cell.figures:
        value = values[figure.measure]
        assert figure.least <= value <= figure.most or figure.in_doubt(value, RUNS), (figure, value)
