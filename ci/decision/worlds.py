"""Simulated suites and changes to them, in which the truth is known."""

import csv
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from evalkit.data.results import CheckInfo, Confusion
from evalkit.gating.design import BASELINE, CANDIDATE, Design
from evalkit.gating.simulation import SimulatedGate, draw, play
from evalkit.stats.repeats import Floats, Mask

Random = np.random.Generator


@dataclass(frozen=True, eq=False)
class World:
    """Where cases come from: pass rates drawn from a Beta distribution, or a real system's recorded samples."""

    name: str
    cases: int
    samples: int
    beta: tuple[float, float] = (1, 1)
    recorded: Mask | None = None

    def draw(self, rng: Random) -> tuple[Floats, Mask]:
        """Each case's pass rate, and two independent sets of its samples."""
        if self.recorded is None:
            rates = rng.beta(*self.beta, self.cases)
            return rates, rng.random((2, self.cases, self.samples)) < rates[:, None]
        chosen = rng.permuted(rng.choice(self.recorded, self.cases, replace=False), axis=1)
        return chosen.mean(axis=1), np.stack([chosen[:, : self.samples], chosen[:, -self.samples :]])


TINY = World("tiny", 30, 3, (0.2, 0.02))
STABLE = World("stable", 120, 6, (0.5, 0.02))
TYPICAL = World("typical", 150, 6, (0.4, 0.1))
LARGE = World("large", 500, 3, (0.4, 0.1))
NOISY = World("noisy", 150, 6, (1.0, 0.6))


def recorded_worlds(path: Path) -> list[World]:
    """A suite of 300 cases × 5 samples for each system in a table of ten samples per case, noisiest first."""
    scores: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            scores[row["system"]][row["case_id"]].append(float(row["score"]) == 1)
    tables = {system: np.array(list(cases.values())) for system, cases in scores.items()}
    noisiest_first = sorted(tables, key=lambda system: -tables[system].var(axis=1).mean())
    return [World(system, 300, 5, recorded=tables[system]) for system in noisiest_first]


@dataclass(frozen=True)
class Setup:
    """What is in play besides the overall pass rate. Each case can fail only one of the checks."""

    checks: int = 3
    segments: tuple[int, ...] = (4, 2)  # how many values each column has
    must_pass: int = 5
    must_pass_rate: float | None = None  # by default, they are cases that pass at least 90% of the time
    critical: bool = False  # whether the first check is

    def design(self, world: World) -> Design:
        number, stride, segments = np.arange(world.cases), 1, {}
        for column, values in enumerate(self.segments):
            segments |= {f"{column}={value}": number[number // stride % values == value] for value in range(values)}
            stride *= values
        checks = {
            str(n): CheckInfo("equals", "critical" if self.critical and not n else "normal") for n in range(self.checks)
        }
        return Design(world.cases, world.samples, checks=checks, segments=segments, must_pass=range(self.must_pass))


PLAIN = Setup(checks=1, segments=(), must_pass=0)


@dataclass(frozen=True)
class Effect:
    """By arm and case, the chance that a pass is turned into a fail, and then that a fail is turned into a pass."""

    lose: Floats
    gain: Floats

    @classmethod
    def none(cls, cases: int) -> "Effect":
        return cls(*np.zeros((2, 2, cases)))

    def on_rates(self, rates: Floats) -> Floats:
        return 1 - (1 - rates * (1 - self.lose)) * (1 - self.gain)

    def on_samples(self, samples: Mask, rng: Random) -> Mask:
        lost, gained = rng.random((2, *samples.shape)) < np.array([self.lose, self.gain])[..., None]
        return samples & ~lost | gained


# A change gets the cases' rates, and which of them are ordinary: it leaves must-pass cases alone unless it says so.
Change = Callable[[Floats, Mask, Random], Effect]


def unchanged(rates: Floats, ordinary: Mask, rng: Random) -> Effect:
    return Effect.none(len(rates))


def rewritten(rates: Floats, ordinary: Mask, rng: Random) -> Effect:
    """15% of the cases always pass on one arm and never on the other, each way equally often."""
    flipped = ordinary & (rng.random(len(rates)) < 0.15)
    better = rng.random(len(rates)) < 0.5
    return Effect(np.array([flipped, flipped], float), np.array([flipped & ~better, flipped & better], float))


def dropping(drop: float, breaks: bool, every: int = 1) -> Change:
    """The candidate loses `drop`: by random cases that never pass again, or by all cases fading alike.

    With `every`, only each such case is hit, and the rest gain as much as those lose.
    """

    def change(rates: Floats, ordinary: Mask, rng: Random) -> Effect:
        effect, inside = Effect.none(len(rates)), np.arange(len(rates)) % every == 0
        hit, total = inside & ordinary, drop * inside.sum()
        share = total / rates[hit].sum()
        effect.lose[CANDIDATE, hit] = rng.random(hit.sum()) < share if breaks else share
        if every > 1:
            effect.gain[CANDIDATE, ~inside] = total / (1 - rates[~inside]).sum()
        return effect

    return change


def regressing(rate: float) -> Change:
    """The first must-pass case now passes at `rate`."""

    def change(rates: Floats, ordinary: Mask, rng: Random) -> Effect:
        effect = Effect.none(len(rates))
        effect.lose[CANDIDATE, 0] = 1 - rate / rates[0]
        return effect

    return change


JUDGE_RIGHT = 0.85  # the simulated judge's TPR and TNR


def calibration(labels: int, rng: Random) -> Confusion:
    """The judge's confusion counts on balanced labels, given that they let it gate: 80% agreement, so kappa 0.6."""
    while True:
        tp, tn = rng.binomial(labels // 2, JUDGE_RIGHT, 2)
        if tp + tn >= 0.8 * labels:
            return Confusion(tp, labels // 2 - tp, labels // 2 - tn, tn)


@dataclass(frozen=True, eq=False)
class Scenario:
    """A change to a world. With `drift`, the baseline was stored earlier, and the provider has lost that much since."""

    world: World
    change: Change
    setup: Setup = Setup()
    drift: float | None = None
    judge_labels: int = 0  # if set, the one check is a judge that was calibrated on this many labels

    @cached_property
    def design(self) -> Design:
        return self.setup.design(self.world)

    def _cases(self, rng: Random) -> tuple[Floats, Mask]:
        rates, samples = self.world.draw(rng)
        count, fixed = self.setup.must_pass, self.setup.must_pass_rate
        if fixed is not None:
            rates[:count], samples[:, :count] = fixed, rng.random(samples[:, :count].shape) < fixed
            return rates, samples
        reliable = np.flatnonzero(rates >= 0.9)[:count]
        order = np.concatenate([reliable, rng.permutation(np.delete(np.arange(len(rates)), reliable))])
        return rates[order], samples[:, order]

    def run(self, rng: Random) -> tuple[SimulatedGate, Mask]:
        """One gate, and all the samples that it could have taken, by arm, case and sample."""
        design, (rates, samples) = self.design, self._cases(rng)
        stored = None
        if self.drift is not None:
            stored, loss = samples[BASELINE].copy(), self.drift / rates.mean()
            samples[BASELINE] = draw(rates[None, :, None], design.samples, rng)[0, :, :, 0]
            samples, rates = samples & (rng.random(samples.shape) >= loss), rates * (1 - loss)
        effect = self.change(rates, ~design.must_pass_deciding, rng)
        samples, chances = effect.on_samples(samples, rng), effect.on_rates(rates)
        if self.judge_labels:
            samples ^= rng.random(samples.shape) >= JUDGE_RIGHT
            chances = chances * JUDGE_RIGHT + (1 - chances) * (1 - JUDGE_RIGHT)
            design = replace(
                design, checks={"judge": CheckInfo("rubric", confusion=calibration(self.judge_labels, rng))}
            )
        others = rng.integers(self.setup.checks, size=design.cases)[:, None] != np.arange(self.setup.checks)
        stored = None if stored is None else stored[..., None] | others[:, None]
        by_check = samples[..., None] | others[:, None], np.maximum(chances[..., None], others)
        return play(design, *by_check, rng, stored), samples
