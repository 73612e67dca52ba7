"""The report at scale, and how often slice discovery is right.

    python ci/bench_report.py [--runs 400] [--only size|slices]

All outputs are simulated.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from simulated_runs import NOISE, WORSE_SLICE, discovery_rates, simulated_decision

from evalkit.report.page import Report


def size() -> None:
    print("samples  flipped  CPU s for all files  report MB  summary KB")
    seconds = []
    for samples in (10_000, 100_000):
        decision = simulated_decision(samples // 2, words=150)
        with tempfile.TemporaryDirectory() as out:
            start = time.process_time()
            Report(decision).save(out)
            seconds.append(time.process_time() - start)
            page, summary = (Path(out, name).stat().st_size for name in ("report.html", "summary.md"))
        print(f"{samples:7,}  {len(decision.flips):7,}  {seconds[-1]:19.1f}  {page / 1e6:9.1f}  {summary / 1e3:10.1f}")
    print(f"Ten times the samples take {seconds[1] / seconds[0]:.1f} times the time.\n")


def slices(runs: int) -> None:
    print(f"{'300 cases, ' + str(runs) + ' runs':42}  any slice  the worse slice")
    for name in NOISE | WORSE_SLICE:
        any_slice, right = discovery_rates(name, runs)
        print(f"{name:42}  {any_slice:9.1%}  {'' if name in NOISE else f'{right:.1%}':>15}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--only", choices=["size", "slices"])
    options = parser.parse_args()
    if options.only != "slices":
        size()
    if options.only != "size":
        slices(options.runs)
