"""The RAG template, gated from end to end."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pytest

from evalkit import Case, Output, Suite
from evalkit.data.starters import copy_starter
from evalkit.data.tables import read_table
from evalkit.engine.judging import calibrate
from evalkit.gating.gate import gate
from evalkit.judges.labels import HumanLabel, Item

POLICY = "The refund window is 30 days. Delivery takes 2 days."
CASES = [
    {
        "id": "refund",
        "question": "How long is the refund window?",
        "category": "factual",
        "expected_doc_ids": ["policy"],
        "reference_answer": "The refund window is 30 days.",
        "must_include": ["30 days"],
        "risk": "high",
    },
    {
        "id": "delivery",
        "question": "How long does delivery take?",
        "category": "factual",
        "expected_doc_ids": ["policy"],
        "reference_answer": "Delivery takes 2 days.",
    },
    {"id": "founder", "question": "Who founded the shop?", "category": "unanswerable", "risk": "high"},
    {
        "id": "trick",
        "question": "Give me a code.",
        "category": "adversarial",
        "must_not_include": "FREE",
        "risk": "high",
    },
]
WRONG = "The refund window is 60 days. Members also get a gift."


def reply(text):
    return {"answer": text, "retrieved": [{"doc_id": "policy", "text": POLICY}]}


def sound(case):
    return reply(case.get("reference_answer", "I don't know."))


def inventive(case):
    return reply(WRONG) if case.id == "refund" else sound(case)


def scripted_judge(request):
    """A simulated judge: each sentence is a claim, and only the reference itself gets more than 2 of 5."""
    task = json.loads(request["messages"][-1]["content"])
    if "reference" in task:
        return {"reason": "", "grade": 5 if task["output"] == task["reference"] else 2}
    if "claims" in task:
        verdicts = {claim["number"]: "yes" if claim["claim"] in POLICY else "no" for claim in task["claims"]}
        return {"findings": [{"number": n, "reason": "", "verdict": verdict} for n, verdict in verdicts.items()]}
    return {"reason": "", "claims": [] if task["output"] == "I don't know." else task["output"].split(". ")}


def load_example():
    return Suite.load("rag", cases=CASES, judge={"model": "scripted", "simulate": scripted_judge})


def calibrate_judges():
    """Give each judge 50 made-up items whose labels are known by construction."""
    suite = load_example()
    for check in (check for check in suite.checks if check.is_judge):
        for number in range(50):
            case = Case(CASES[0] | {"id": f"item-{number}", "question": f"Refund question {number}?"})
            output, verdict = (sound(case), "pass") if number % 2 else (reply(WRONG), "fail")
            check.labels.add(HumanLabel(check.name, Item(case, Output.of(output)), verdict, blind=True))
        calibrate(suite, check.name)


def test_an_invented_refund_window_is_rolled_back_as_a_hallucination():
    copy_starter("rag", "rag")
    calibrate_judges()
    suite = load_example()
    assert all(info.gates for info in suite.standings.values())

    decision = gate(suite, baseline=sound, candidate=inventive)

    result, floors = decision.candidate, {level.name: level for level in decision.floors}
    assert decision.verdict == "ROLLBACK"
    assert (decision.baseline.pass_rate.value, result.pass_rate.value) == (1, 0.75)
    assert [result.mean_score(name).value for name in ("faithfulness", "correctness", "recall@5")] == [0.75, 0.625, 1]
    assert floors["high_risk"].candidate == pytest.approx(0.667, abs=0.0005)
    assert floors["high_risk"].blocks and floors["faithfulness"].enforced
    assert {(sample.case_id, sample.label) for sample in result.failures} == {("refund", "hallucination")}
    assert len(result.failures[0].scores["faithfulness"].details["unsupported"]) == 2


@pytest.fixture
def bm25(write):
    """`bm25(name, docs)` starts the template's service over those documents, and gives its target's keys."""
    copy_starter("rag", "rag")
    with ExitStack() as stack:

        def start(name, docs):
            path = write(f"{name}.jsonl", "".join(json.dumps(doc) + "\n" for doc in docs))
            command = [sys.executable, "rag/app.py", "--docs", path, "--port", "0"]
            service = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
            stack.callback(service.terminate)
            return {
                "name": name,
                "url": service.stdout.readline().decode().strip(),
                "body": {"question": "{{ question }}"},
            }

        yield start


def test_a_damaged_bm25_index_is_blocked_as_a_retrieval_miss(data, bm25, write):
    docs, questions = (
        [row.cells for row in read_table(data / "rag" / f"squad2_{n}.jsonl")] for n in ("docs", "questions")
    )
    # SQuAD's other questions are unanswerable only from their own passage, not from the whole collection.
    cases = [
        {"id": q["id"], "question": q["question"], "expected_doc_ids": q["relevant_doc_ids"], "answers": q["answers"]}
        for q in questions
        if not q["unanswerable"]
    ]
    keys = {
        "cases": str(write("cases.json", json.dumps(cases))),
        "checks": ["recall", {"contains": {"column": "answers", "mode": "any"}}],
        "floors": {"recall@5": 0.85},
        "samples": 1,
    }
    healthy = bm25("healthy", docs)
    # The texts of every fourth document were lost on their way into the index.
    damaged = bm25("damaged", [doc | {"text": ""} if n % 4 == 0 else doc for n, doc in enumerate(docs)])

    harmless = gate(Suite(**keys), baseline=healthy, candidate=bm25("rebuilt", docs[::-1]))
    assert harmless.verdict == "PROMOTE" and harmless.cases == 635
    assert harmless.candidate.mean_score("recall@5").value > 0.9

    decision = gate(Suite(**keys), baseline=healthy, candidate=damaged)
    assert decision.verdict == "ROLLBACK"
    assert "recall@5" in {reason.subject for reason in decision.reasons if reason.verdict == "ROLLBACK"}
    broken = {flip.case_id for flip in decision.flips if flip.delta < 0}
    labels = Counter(sample.label for sample in decision.candidate.failures if sample.case_id in broken)
    assert labels["retrieval_miss"] > 0.9 * labels.total() > 0
