"""Simulated runs with realistic cases, for the report's tests and its benchmark."""

import numpy as np

from evalkit.analysis.slices import find_slices
from evalkit.data.cases import Case
from evalkit.data.outputs import Output
from evalkit.data.results import CheckInfo, Origin, Sample, Score, outcome
from evalkit.engine.runs import Run
from evalkit.engine.settings import Settings
from evalkit.gating.compare import decide
from evalkit.gating.decision import Decision, Reason

WORDS = np.array([a + b + c for a in "bdfgklmnprst" for b in ("an", "el", "or", "ui") for c in "dgkmnprstz"])
ZIPF = (weights := 1 / np.arange(1, len(WORDS) + 1)) / weights.sum()
CHECKS = {"right": CheckInfo("equals")}


def simulated_cases(count, random):
    """Cases with columns, tags and a message. Only a word sets the first tenth apart."""
    words = random.choice(WORDS, (count, 25), p=ZIPF).tolist()
    return [
        Case(
            {
                "id": f"c{n}",
                "message": " ".join(words[n][: random.integers(4, 25)] + ["voucher"] * (n < count // 10)),
                "language": ["en", "de", "fr"][n % 3],
                "topic": f"topic {random.integers(12)}",
                "amount": int(random.integers(500)),
                "tags": [f"tag{random.integers(4)}"],
            }
        )
        for n in range(count)
    ]


def simulated_run(arm, cases, passes, texts=None, checks=CHECKS):
    """A run in which `passes` has a row of outcomes for each case."""
    samples = []
    for index, (case, row) in enumerate(zip(cases, np.asarray(passes).tolist(), strict=True)):
        output = Output(texts[index] if texts else "")
        for number, passed in enumerate(row):
            scores = dict.fromkeys(checks, Score.of(passed, "it is wrong"))
            samples.append(Sample(arm, case.id, number, output, outcome(scores, checks)[0], scores))
    return Run(samples, {case.id: case for case in cases}, Origin("simulated", arm, checks=checks))


def simulated_decision(count, words):
    """A harmful change that flips a third of `count` cases, with outputs of that many words."""
    random = np.random.default_rng(0)
    cases, runs = simulated_cases(count, random), []
    for arm, rate in (("baseline", 0.85), ("candidate", 0.7)):
        texts = [" ".join(row) for row in random.choice(WORDS, (count, words), p=ZIPF).tolist()]
        runs.append(simulated_run(arm, cases, random.random((count, 1)) < rate, texts))
    return decide(*runs, Settings(segments=["language", "topic"]))


# Each case's chance to pass on each arm, by whether it is in the marked slice; and the samples per case.
NOISE = {
    "2% fail anywhere": (None, (0.98, 0.98), 1),
    "30% fail anywhere": (None, (0.7, 0.7), 1),
    "10% fail anywhere, 3 samples": (None, (0.9, 0.9), 3),
    "nothing changed": ((0.8, 0.8), (0.8, 0.8), 1),
    "all cases lose 15 points": ((0.9, 0.9), (0.75, 0.75), 2),
    "nothing changed, one slice is flaky": ((0.99, 0.5), (0.99, 0.5), 1),
}
WORSE_SLICE = {
    "30 cases fail half the time": (None, (0.9, 0.5), 1),
    "30 cases lose 30 points": ((0.95, 0.95), (0.95, 0.65), 3),
    "30 cases lose 60 points": ((0.95, 0.95), (0.95, 0.35), 3),
}


def discovery_rates(name, runs):
    """The share of runs that discover any slice, and the share whose first is the one that really is worse."""
    *rates, samples = (NOISE | WORSE_SLICE)[name]
    random, found = np.random.default_rng(1), []
    for _ in range(runs):
        cases, inside = simulated_cases(300, random), (np.arange(300) < 30).astype(int)
        baseline, candidate = (
            rate and simulated_run(arm, cases, random.random((300, samples)) < np.array(rate)[inside, None])
            for arm, rate in zip(("baseline", "candidate"), rates, strict=True)
        )
        found.append(
            find_slices(Decision((Reason("overall", "run", "Simulated."),), baseline=baseline, candidate=candidate))
        )
    return sum(map(bool, found)) / runs, sum("voucher" in slices[0].description for slices in found if slices) / runs
