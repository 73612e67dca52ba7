"""CPU time of each command, loader, importer and plot, on a small input and on one ten times its size.

    python ci/bench_commands.py [--large 20000] [--only TEXT] [--profile]

A ratio near 10 is linear, and one far below it is mostly a fixed cost. All inputs are simulated.
Imports are not counted, nor is the gate notebook's kernel: bench_speed.py has those.
"""

import argparse
import cProfile
import io
import json
import os
import pstats
import sys
import tempfile
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from simulated_runs import simulated_cases

from evalkit import History, Report, Run, Suite, calibrate, compare, curate, import_labels, prove, score_outputs
from evalkit.changes.history import Arm, Record, add_record
from evalkit.data.cases import load_cases
from evalkit.report import plots


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_inputs(size):
    random = np.random.default_rng(size)
    rows = [{**case, "tags": case["tags"][0], "expected": case["topic"]} for case in simulated_cases(size, random)]
    frame = pd.DataFrame(rows)
    frame.to_csv("cases.csv", index=False)
    frame.to_parquet("cases.parquet")
    frame.to_excel("cases.xlsx", index=False)
    write_lines("cases.jsonl", rows)
    Path("cases.json").write_text(json.dumps(rows))
    Path("cases.yaml").write_text(yaml.dump(rows, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper)))
    Path("suite.yaml").write_text("cases: cases.jsonl\nchecks: [equals]\nsegments: [language]\n")
    Path("empty.yaml").write_text("cases: none.jsonl\n")
    for name, rate in (("old", 0.9), ("new", 0.85)):
        passed = random.random(size) < rate
        scores = frame[["id", "language"]].assign(passed=passed, output=frame.expected.where(passed, frame.message))
        scores.assign(latency=random.gamma(2, size=size), cost=random.gamma(2, 1e-3, size)).to_csv(f"{name}.csv")
    tests = ({"description": row["id"], "vars": {"message": row["message"]}} for row in rows)
    result = {"promptIdx": 0, "provider": {"id": "echo"}, "success": True, "response": {"output": "yes"}}
    graded = {"componentResults": [{"pass": True, "assertion": {"type": "contains"}}]}
    write_lines("promptfoo.jsonl", (result | {"testCase": test, "gradingResult": graded} for test in tests))
    frame.assign(message=frame.message + " " + frame.id + "@example.com", feedback="down").to_csv("log.csv")
    sent = ({"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": row["message"]} for row in rows)
    write_lines("spans.jsonl", ({"traceId": f"t{n}", "spanId": "1", "attributes": a} for n, a in enumerate(sent)))
    labelled = frame[: size // 10]
    labelled[["id", "message"]].assign(output=labelled.topic, label=labelled.amount > 99).to_csv("labels.csv")
    for n in range(size // 100):
        arm = Arm(
            label="v", version=f"v{n}", rate=0.9, cases={f"c{k}": float(random.random() < 0.9) for k in range(99)}
        )
        add_record(Record(suite=f"suite {n % 5}", team=f"team {n % 3}", verdict="PROMOTE", baseline=arm, candidate=arm))
    return rows


def drawn(axes):
    axes.figure.savefig(io.BytesIO(), format="png")


def jobs(size):
    """The name, the number of rows and the work of each job."""
    rows = write_inputs(size)
    decision = compare("old.csv", "new.csv", segments="language")
    decision.candidate.save("results.jsonl")
    for kind in ("jsonl", "json", "csv", "yaml", "xlsx", "parquet"):
        yield f"load cases.{kind}", size, lambda kind=kind: load_cases(f"cases.{kind}")
    yield "write results", size, lambda: decision.candidate.save("results.jsonl")
    yield "read results", size, lambda: Run.load("results.jsonl")
    yield "compare tables", size, lambda: compare("old.csv", "new.csv", segments="language")
    yield "compare promptfoo", size, lambda: compare("promptfoo.jsonl", "promptfoo.jsonl")
    yield "report files", size, lambda: Report(decision).save("out")
    yield "score", size, lambda: score_outputs(".", "new.csv")
    suite = Suite(cases=rows[: size // 20], checks=["equals"], samples=3)

    async def flaky(case, random=np.random.default_rng(0)):  # noqa: B008 (one stream for all calls)
        return case["topic"] if random.random() < (0.99 if case["amount"] > 99 else 0.5) else "other"

    yield "prove", size // 20, lambda: prove(suite, flaky)
    yield "cases import", size, lambda: curate.import_cases("empty.yaml", "cases.csv").save("imported.jsonl")
    yield "cases traces, a log", size, lambda: curate.sample_traces(curate.read_traces("log.csv"), 100)
    yield "cases traces, spans", size, lambda: curate.read_traces("spans.jsonl")
    yield "cases export", size, lambda: curate.export_cases(".", "exported.csv")
    yield "lint", size, lambda: curate.lint(".")
    yield "holdout split", size, lambda: curate.split_holdout(".")
    yield "history", size // 100, lambda: History.load()._repr_html_()

    async def verdict(request):
        return {"reason": "Simulated.", "verdict": True}

    keys = {"cases": "cases.jsonl", "checks": [{"rubric": "Polite?"}], "judge": {"model": "m", "simulate": verdict}}
    judged = Suite(**keys)
    yield "calibrate --import", size // 10, lambda: import_labels(judged, "labels.csv", blind=True, labeller="none")
    yield "calibrate", size // 10, lambda: calibrate(judged)
    for name in ("checks", "flakiness", "latency", "cost"):
        yield f"plot_{name}", size, lambda name=name: drawn(getattr(plots, f"plot_{name}")(decision))
    yield "plot_versions", size, lambda: drawn(plots.plot_versions(decision.runs))
    counts = pd.crosstab([row["topic"] for row in rows], [f"topic {row['amount']}" for row in rows])
    yield "plot_confusion", size, lambda: drawn(plots.plot_confusion(counts))


def measure(size, only, profile=None):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(EVALKIT_HOME=str(Path(folder, "home")), EVALKIT_PROGRESS="off")
        found = {}
        for name, rows, work in (job for job in jobs(size) if only in job[0]):
            with redirect_stdout(io.StringIO()):
                start = time.process_time()
                profile.runcall(work) if profile else work()
                found[name] = rows, time.process_time() - start
        return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=int, default=20_000)
    parser.add_argument("--only", default="", help="only the jobs with this in their name")
    parser.add_argument("--profile", action="store_true", help="show where the large input's time goes")
    options = parser.parse_args()
    profile = cProfile.Profile() if options.profile else None
    measure(200, options.only)  # pays for the imports
    small, large = measure(options.large // 10, options.only), measure(options.large, options.only, profile)
    print(f"{'':22}{'rows':>8}{'CPU s':>8}{'rows':>9}{'CPU s':>8}{'ratio':>7}")
    for name, (rows, seconds) in sorted(large.items(), key=lambda job: -job[1][1]):
        print(
            f"{name:22}{small[name][0]:8,}{small[name][1]:8.2f}{rows:9,}{seconds:8.2f}{seconds / small[name][1]:7.1f}"
        )
    if profile:
        pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(45)
