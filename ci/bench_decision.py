"""Measures the gate's error rates and savings, by running the real decision rule on simulated and replayed samples.

It prints Markdown tables, and exits with 1 if a figure misses its bar. Install statgate==0.1.1 to compare with it too.
"""

import argparse
import sys
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from decision.rivals import RIVALS
from decision.worlds import (
    LARGE,
    NOISY,
    PLAIN,
    STABLE,
    TINY,
    TYPICAL,
    Scenario,
    Setup,
    World,
    dropping,
    recorded_worlds,
    regressing,
    rewritten,
    unchanged,
)

from evalkit.data.cases import Case
from evalkit.data.results import CheckInfo, Origin, Sample, Score
from evalkit.engine.runs import Run
from evalkit.engine.settings import Settings
from evalkit.gating.compare import decide


class Figure(NamedTuple):
    """A column of a table: a verdict's share of the runs, or the saving in calls, with the bar that it must meet."""

    measure: str  # PROMOTE, ROLLBACK, saving (which counts calls wasted ahead) or used (which does not)
    least: float = 0
    most: float = np.inf

    def in_doubt(self, value: float, runs: int) -> bool:
        """Whether a share is so near its bar that luck could have put it on either side."""
        near = (abs(value - bar) < 2 * (bar * (1 - bar) / runs) ** 0.5 for bar in (self.least, self.most) if bar < 1)
        return self.measure.isupper() and any(near)

    def show(self, value: float) -> str:
        shown = f"{value:.1%}" if self.measure.isupper() else f"{value:.2f}x"
        return shown if self.least <= value <= self.most else f"**{shown} MISSED**"


@dataclass(frozen=True)
class Cell:
    table: str
    row: str
    title: str
    scenario: Scenario
    figures: Sequence[Figure]
    rivals: bool = False


PROMOTED, BLOCKED, SAVING = Figure("PROMOTE"), Figure("ROLLBACK"), Figure("saving")
NO_FALSE_ALARM, NO_FALSE_PROMOTE = Figure("ROLLBACK", most=0.01), Figure("PROMOTE", most=0.05)
BREAK_5, FADE_5, BREAK_10 = dropping(0.05, breaks=True), dropping(0.05, breaks=False), dropping(0.1, breaks=True)
FADE_10, BREAK_20, FADE_20 = dropping(0.1, breaks=False), dropping(0.2, breaks=True), dropping(0.2, breaks=False)


def promises(table: str, world: World, setup: Setup, row: str = "") -> Iterator[Cell]:
    """Every promise, for one suite. Blocking a drop of ten points is owed only where there are enough cases."""
    sees_ten = Figure("ROLLBACK", least=0.9 * (world.cases >= 120))
    for title, change, figures in [
        ("Unchanged", unchanged, [PROMOTED, NO_FALSE_ALARM]),
        ("Rewritten", rewritten, [Figure("ROLLBACK", most=0.02)]),
        ("5-point break", BREAK_5, [NO_FALSE_PROMOTE]),
        ("5-point fade", FADE_5, [NO_FALSE_PROMOTE]),
        ("10-point break", BREAK_10, [sees_ten]),
        ("10-point fade", FADE_10, [sees_ten]),
    ]:
        yield Cell(table, row or world.name, title, Scenario(world, change, setup), figures)


def savings(world: World) -> Iterator[Cell]:
    owed = world not in (TINY, NOISY)
    for title, scenario, figures in [
        ("Unchanged", Scenario(world, unchanged), [Figure("used"), Figure("saving", 2.2 * owed)]),
        ("Reused baseline", Scenario(world, unchanged, drift=0), [Figure("saving", 5 * owed)]),
        ("Rewritten", Scenario(world, rewritten), [PROMOTED, SAVING]),
        ("20-point break", Scenario(world, BREAK_20), [Figure("saving", 5 * owed)]),
        ("20-point fade", Scenario(world, FADE_20), [Figure("saving", 5 * owed)]),
    ]:
        yield Cell("savings", world.name, title, scenario, figures)


def reuse(world: World) -> Iterator[Cell]:
    for title, change, drift, figure in [
        ("No drift, unchanged", unchanged, 0, NO_FALSE_ALARM),
        ("No drift, 5-point break", BREAK_5, 0, NO_FALSE_PROMOTE),
        ("No drift, 5-point fade", FADE_5, 0, NO_FALSE_PROMOTE),
        ("No drift, 10-point break", BREAK_10, 0, Figure("ROLLBACK", least=0.9 * (world.cases >= 120))),
        ("Drift, unchanged", unchanged, 0.1, NO_FALSE_ALARM),
        ("Drift, rewritten", rewritten, 0.1, Figure("ROLLBACK", most=0.02)),
    ]:
        yield Cell("reuse", world.name, title, Scenario(world, change, drift=drift), [figure])


def narrow_harm() -> Iterator[Cell]:
    for world in (LARGE, replace(NOISY, name="noisy, 500 × 6", cases=500)):
        for title, breaks in (("15-point break", True), ("15-point fade", False)):
            scenario = Scenario(world, dropping(0.15, breaks, every=4), Setup(segments=(4,)))
            yield Cell("segments", world.name, title, scenario, [Figure("ROLLBACK", least=0.9)])
    for world in (TYPICAL, LARGE):
        for count, rate in ((5, 1.0), (20, 0.9)):
            row, setup = f"{world.name}, {count} at {rate:.0%}", Setup(must_pass=count, must_pass_rate=rate)
            for title, change, figure in [
                ("Unchanged", unchanged, NO_FALSE_ALARM),
                ("Always fails", regressing(0), Figure("ROLLBACK", least=1)),
                ("Fails half the time", regressing(0.5), Figure("ROLLBACK", least=0.85)),
            ]:
                yield Cell("must-pass", row, title, Scenario(world, change, setup), [figure])
    for world in (TYPICAL, NOISY):
        for title, change, setup, figure in [
            ("12 segments, unchanged", unchanged, Setup(segments=(12,)), NO_FALSE_ALARM),
            ("12 segments, rewritten", rewritten, Setup(segments=(12,)), Figure("ROLLBACK", most=0.02)),
            ("A critical check on all cases, unchanged", unchanged, Setup(critical=True), NO_FALSE_ALARM),
        ]:
            yield Cell("crowded", world.name, title, Scenario(world, change, setup), [figure])


def judges() -> Iterator[Cell]:
    world = replace(LARGE, samples=6)
    for labels in (50, 200):
        for title, change, figure in [
            ("Unchanged", unchanged, Figure("PROMOTE", least=0.8)),
            ("5-point break", BREAK_5, NO_FALSE_PROMOTE),
            ("5-point fade", FADE_5, NO_FALSE_PROMOTE),
            ("10-point break", BREAK_10, BLOCKED),
        ]:
            scenario = Scenario(world, change, PLAIN, judge_labels=labels)
            yield Cell("judges", f"{labels} labels", title, scenario, [figure])


def against_rivals(world: World) -> Iterator[Cell]:
    for title, change, figures in [
        ("Unchanged", unchanged, [PROMOTED, BLOCKED, SAVING]),
        ("5-point break", BREAK_5, [PROMOTED]),
        ("10-point break", BREAK_10, [BLOCKED]),
        ("20-point fade", FADE_20, [SAVING]),
    ]:
        yield Cell("rivals", world.name, title, Scenario(world, change, PLAIN), figures, rivals=True)


def all_cells(recorded: Sequence[World] = ()) -> Iterator[Cell]:
    for world in (TINY, STABLE, TYPICAL, LARGE, NOISY, *recorded):
        yield from savings(world)
    for world in (TINY, STABLE, TYPICAL, LARGE, NOISY, *recorded[:1]):
        yield from promises("promises", world, Setup())
        yield from against_rivals(world)
    for world in (STABLE, TYPICAL, LARGE, NOISY):
        yield from reuse(world)
    for like, cases in ((STABLE, 45), (STABLE, 62), (STABLE, 70), (TYPICAL, 70), (NOISY, 70), (TYPICAL, 120)):
        yield from promises("small", replace(like, cases=cases), PLAIN, f"{like.name}, {cases} cases")
    yield from narrow_harm()
    yield from judges()


def measure(cell: Cell, runs: int, rounds: int = 4) -> dict[str, dict[str, float]]:
    """Each rule's figures over seeded runs, with up to `rounds` times as many while one is too near its bar to call.

    The seed comes from the cell's name, so cells do not affect each other.
    """
    seed = zlib.crc32(f"{cell.table} {cell.row} {cell.title}".encode())
    rng, resampling = np.random.default_rng(seed).spawn(2)
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for done in range(1, runs * rounds + 1):
        gated, samples = cell.scenario.run(rng)
        used, wasted = gated.calls / samples.size, gated.wasted / samples.size
        totals["evalkit"].update({gated.verdict: 1, "used": used, "saving": used + wasted})
        for name, rival in RIVALS.items() if cell.rivals else ():
            verdict, share = rival(np.diff(samples.mean(axis=2), axis=0)[0], resampling)
            totals[name].update({verdict: 1, "saving": share})
        ours = totals["evalkit"]
        if not done % runs and not any(each.in_doubt(ours[each.measure] / done, done) for each in cell.figures):
            break
    return {
        rule: {name: total[name] / done if name.isupper() else done / total[name] for name, *_ in cell.figures}
        for rule, total in totals.items()
    }


def table_of(cells: Sequence[Cell], runs: int) -> str:
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for cell in cells:
        for rule, values in measure(cell, runs).items():
            row = rows[f"{cell.row}: {rule}" if cell.rivals else cell.row]
            row |= {f"{cell.title}: {each.measure}": each.show(values[each.measure]) for each in cell.figures}
    columns = list(next(iter(rows.values())))
    lines = [["Suite", *columns], ["---", *["--:"] * len(columns)], *([n, *row.values()] for n, row in rows.items())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def seconds_to_decide(cases: int) -> float:
    """The CPU time of `decide` on one sample per case and arm, with two checks and four segments."""
    rng, checks = np.random.default_rng(0), {"equals": CheckInfo("equals"), "contains": CheckInfo("contains")}
    by_id = {str(number): Case({"id": str(number), "topic": str(number % 4)}) for number in range(cases)}
    runs = []
    for arm in ("baseline", "candidate"):
        samples = [
            Sample(arm, case_id, 0, passed=all(row), scores=dict(zip(checks, map(Score.of, row), strict=True)))
            for case_id, row in zip(by_id, (rng.random((cases, 2)) < 0.9).tolist(), strict=True)
        ]
        runs.append(Run(samples, by_id, Origin(checks=checks)))
    started = time.process_time()
    decide(*runs, Settings(segments=["topic"]))
    return time.process_time() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="the tables to print, or `speed`; by default all")
    parser.add_argument("--runs", type=int, default=1000, help="the fewest seeded runs per cell")
    parser.add_argument("--recorded", type=Path, help="a CSV of system, case_id and score, with ten samples per case")
    options = parser.parse_args()
    tables: dict[str, list[Cell]] = defaultdict(list)
    for cell in all_cells(recorded_worlds(options.recorded) if options.recorded else ()):
        tables[cell.table].append(cell)
    if unknown := set(options.tables) - {*tables, "speed"}:
        parser.error(f"there is no table called {min(unknown)}. Choose from: {', '.join(tables)}, speed")
    missed = False
    for name in options.tables or [*tables, "speed"]:
        if name == "speed":
            seconds = seconds_to_decide(100_000)
            text = f"A decision on 100,000 cases: {seconds:.2f} s of CPU{'' if seconds < 1 else ' MISSED'}"
        else:
            text = table_of(tables[name], options.runs)
        print(f"\n## {name}\n\n{text}", flush=True)
        missed |= "MISSED" in text
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
