"""How often the 95% interval of a corrected rate holds the true rate, with simulated judges.

    python ci/bench_corrected_rate.py [--runs 2000]

Exits with 1 if any setting is covered less than 93% of the time.
"""

import argparse
import sys
from itertools import product

import numpy as np

from evalkit.stats.agreement import Agreement, correct

LABELS, JUDGED, RATES = (50, 100, 200), (50, 200, 1000), (0.5, 0.8, 0.95)
JUDGES = ((0.85, 0.85), (0.95, 0.7), (0.98, 0.95))
DRAWS = ("at random", "half of each class", "half of each verdict")


def labelled(chance: np.random.Generator, draw: str, labels: int, rate: float, tpr: float, tnr: float) -> Agreement:
    """A labelled set, drawn from outputs of which the share `rate` is good."""
    cells = np.array([[rate * tpr, rate * (1 - tpr)], [(1 - rate) * (1 - tnr), (1 - rate) * tnr]])
    weights = np.ones(2)
    if draw == "at random":
        counts = chance.multinomial(labels, cells.ravel()).reshape(2, 2)
    elif draw == "half of each class":
        counts = np.array([chance.multinomial(labels // 2, row / row.sum()) for row in cells])
    else:
        counts = np.array([chance.multinomial(labels // 2, column / column.sum()) for column in cells.T]).T
        weights = cells.sum(axis=0)
    return Agreement(("pass", "fail"), counts.astype(float), counts * weights, counts * weights**2)


def coverage(
    draw: str, labels: int, judged: int, rate: float, judge: tuple[float, float], runs: int
) -> tuple[float, float, float]:
    """The share of intervals that hold `rate`, their mean width, and the share of runs with no estimate."""
    (tpr, tnr), chance, results = judge, np.random.default_rng([labels, judged, DRAWS.index(draw)]), []
    for _ in range(runs):
        confusion = labelled(chance, draw, labels, rate, tpr, tnr).confusion
        assert confusion
        found = correct(chance.binomial(judged, rate * tpr + (1 - rate) * (1 - tnr)) / judged, judged, confusion)
        results.append((found.lo <= rate <= found.hi, found.hi - found.lo, found.value is None))
    covered, width, refused = np.mean(results, axis=0).tolist()
    return covered, width, refused


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=2000)
    runs, lowest = parser.parse_args().runs, 1.0
    print(f"Each row sums up {len(RATES) * len(JUDGES)} settings of {runs} runs. No estimate is the interval 0 to 1.")
    print(f"{'Labels drawn':<22}labels  judged  lowest    mean   width  no estimate")
    for draw, labels, judged in product(DRAWS, LABELS, JUDGED):
        cells = np.array([coverage(draw, labels, judged, *setting, runs) for setting in product(RATES, JUDGES)])
        (mean, width, refused), least = cells.mean(axis=0), cells[:, 0].min()
        print(f"{draw:<22}{labels:>6}{judged:>8}{least:>8.1%}{mean:>8.1%}{width:>8.2f}{refused:>13.1%}", flush=True)
        lowest = min(lowest, least)
    print(f"Lowest coverage: {lowest:.1%}")
    return int(lowest < 0.93)


if __name__ == "__main__":
    sys.exit(main())
