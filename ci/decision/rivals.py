"""Other rules, run on the same samples. Each gives a verdict and the share of the cases that it used."""

from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

from evalkit.gating.decision import Verdict
from evalkit.stats.repeats import Floats

Rival = Callable[[Floats, np.random.Generator], tuple[Verdict, float]]
TOLERANCE = 0.05


def _bootstrap(d: Floats, rng: np.random.Generator) -> Floats:
    """The percentile interval of the mean at 95%, from 2,000 resamples of the cases."""
    values, counts = np.unique(d, return_counts=True)
    return np.quantile(rng.multinomial(len(d), counts / len(d), 2000) @ values / len(d), [0.025, 0.975])


def bootstrap_margin(d: Floats, rng: np.random.Generator) -> tuple[Verdict, float]:
    """Promote if the interval is above the tolerance, and block if it is below."""
    lo, hi = _bootstrap(d, rng)
    return Verdict.PROMOTE if lo > -TOLERANCE else Verdict.ROLLBACK if hi < -TOLERANCE else Verdict.HOLD, 1.0


def bootstrap_zero(d: Floats, rng: np.random.Generator) -> tuple[Verdict, float]:
    """Block if the interval is below zero and the drop is over two points, and promote otherwise."""
    return Verdict.ROLLBACK if _bootstrap(d, rng)[1] < 0 and d.mean() < -0.02 else Verdict.PROMOTE, 1.0


def statgate(d: Floats, rng: np.random.Generator) -> tuple[Verdict, float]:
    """statgate's sequential test, fed as its replay mode feeds it, with its defaults and no cap on the cases."""
    from statgate.config import SequentialSettings
    from statgate.core.sequential import MixtureSPRT

    test, batch = MixtureSPRT(theta0=-TOLERANCE), SequentialSettings().batch_size
    for start in range(0, len(d), batch):
        if (state := test.update(d[start : start + batch])).decided:
            return Verdict.PROMOTE if state.direction > 0 else Verdict.ROLLBACK, state.n / len(d)
    return Verdict.HOLD, 1.0


RIVALS: dict[str, Rival] = {"bootstrap against -5": bootstrap_margin, "bootstrap against 0": bootstrap_zero}
if find_spec("statgate"):
    RIVALS["statgate"] = statgate
