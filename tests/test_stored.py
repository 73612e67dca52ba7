"""Other tools' results and plain tables, read as their writers meant them."""

import json
import zipfile
from dataclasses import replace

import openpyxl
import pandas as pd
import pytest

from evalkit.data.errors import InputError
from evalkit.data.results import write_results
from evalkit.data.stored.reading import read_stored

PEERS = ["promptfoo-{}.json", "inspect-{}.json", "inspect-{}.eval", "deepeval-{}.json", "pydantic-evals-{}.json"]


def outcomes(source):
    return [(sample.case_id, sample.passed) for sample in read_stored(source).samples]


@pytest.fixture
def edited(data, write):
    """`edited(tool, change)` reads a copy of that tool's real file, after `change` has altered its data."""

    def edited(tool, change):
        content = json.loads((data / "peers" / f"{tool}-baseline.json").read_text())
        return read_stored(write("edited.json", json.dumps(change(content) or content)))

    return edited


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize(("side", "passes"), [("baseline", 70), ("candidate", 56)])
def test_each_tool_gives_the_same_cases_repeats_and_outputs(data, name, side, passes):
    results = read_stored(data / "peers" / name.format(side))
    assert sorted((s.case_id, s.sample) for s in results.samples) == [
        (f"case-{n:02}", sample) for n in range(40) for sample in (0, 1)
    ]
    [check] = results.origin.checks
    assert sum(s.passed for s in results.samples) == sum(s.scores[check].value for s in results.samples) == passes
    assert all(s.passed == (str(100 + int(s.case_id[-2:])) in s.output.text) for s in results.samples)
    assert results.cases["case-01"]["segment"] == "odd"
    assert "What is 1 + 100?" in results.cases["case-01"].values()


def promptfoo_call_error(content):
    content["results"]["results"][0].update(success=False, failureReason=2, error="boom", gradingResult=None)


def promptfoo_grader_error(content):
    row = content["results"]["results"][0]
    row.update(success=False, failureReason=1, error="boom")
    row["gradingResult"]["componentResults"][0] |= {"pass": False, "reason": "boom", "metadata": {"graderError": True}}


def inspect_sample_error(content):
    content["samples"][0].update(error={"message": "boom"}, scores={"includes": {"value": "I"}})


def inspect_unscored(content):
    content["samples"][0]["scores"]["includes"] = {"value": float("nan"), "reason": "boom"}


def deepeval_metric_error(content):
    content["testCases"][0]["success"] = False
    content["testCases"][0]["metricsData"][0].update(success=False, score=None, error="boom")


def pydantic_task_error(content):
    case = content["cases"].pop(0)
    content["failures"] = [
        {key: case[key] for key in ("name", "source_case_name", "inputs")} | {"error_message": "boom"}
    ]


def pydantic_evaluator_error(content):
    content["cases"][0]["evaluator_failures"] = [{"name": "LLMJudge", "error_message": "boom"}]


@pytest.mark.parametrize(
    ("tool", "change"),
    [
        ("promptfoo", promptfoo_call_error),
        ("promptfoo", promptfoo_grader_error),
        ("inspect", inspect_sample_error),
        ("inspect", inspect_unscored),
        ("deepeval", deepeval_metric_error),
        ("pydantic-evals", pydantic_task_error),
        ("pydantic-evals", pydantic_evaluator_error),
    ],
)
def test_errors_stay_unmeasured(edited, tool, change):
    results = edited(tool, change)
    [lost] = [sample for sample in results.samples if sample.passed is None]
    assert (lost.case_id, len(results.samples), len(results.cases)) == ("case-00", 80, 40)
    assert "boom" in lost.error


def test_a_promptfoo_threshold_can_pass_a_failed_assertion(edited):
    def change(content):
        parts = content["results"]["results"][0]["gradingResult"]["componentResults"]
        parts.append({"pass": False, "score": 0, "reason": "long", "assertion": {"type": "cost", "metric": "cheap"}})

    sample = edited("promptfoo", change).samples[0]
    assert sample.passed and list(sample.failures) == ["cheap"]


def test_promptfoo_columns_are_never_mixed(data, write):
    rows = [
        row | {"promptIdx": index}
        for index, side in enumerate(("baseline", "candidate"))
        for row in json.loads((data / "peers" / f"promptfoo-{side}.json").read_text())["results"]["results"]
    ]
    path = write("both.jsonl", "\n".join(map(json.dumps, rows)))
    with pytest.raises(InputError, match=r"2 versions.*both\.jsonl#openai:chat:baseline"):
        read_stored(path)
    assert sum(passed for _, passed in outcomes(f"{path}#openai:chat:candidate")) == 56


def test_unnamed_cases_pair_by_input_and_not_by_position(edited):
    def unnamed(order):
        def change(content):
            cases = content["testCases"][::order]
            return {"testRunData": {"testCases": [case | {"name": f"test_case_{n}"} for n, case in enumerate(cases)]}}

        return {case_id: case["input"] for case_id, case in edited("deepeval", change).cases.items()}

    assert unnamed(1) == unnamed(-1) and len(unnamed(1)) == 40


def test_cases_that_share_a_name_are_not_repeats(edited):
    def change(content):
        for row in content["results"]["results"]:
            row["testCase"]["description"] = "sums"

    assert len(edited("promptfoo", change).cases) == 40


def test_a_score_on_another_scale_is_left_out_and_said_to_be(edited):
    def change(content):
        for sample in content["samples"]:
            sample["scores"]["words"] = {"value": 7}

    results = edited("inspect", change)
    assert sum(sample.passed for sample in results.samples) == 70
    assert "not between 0 and 1" in results.origin.checks["words"].notes[0]


def test_an_unfinished_inspect_log_is_marked(data, tmp_path):
    log = json.loads((data / "peers" / "inspect-baseline.json").read_text())
    with zipfile.ZipFile(tmp_path / "log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps({"version": 2, "eval": log["eval"]}))
        archive.writestr("samples/1.json", json.dumps(log["samples"][0]))
    assert "started" in read_stored(tmp_path / "log.eval").origin.stopped


def test_damaged_files_are_refused_by_name(data, tmp_path, edited):
    (tmp_path / "cut.eval").write_bytes((data / "peers" / "inspect-baseline.eval").read_bytes()[:90_000])
    with pytest.raises(InputError, match=r"cut\.eval: this is not a whole Inspect log"):
        read_stored(tmp_path / "cut.eval")
    with pytest.raises(InputError, match="results of DeepEval, but a part has no 'name'"):
        edited("deepeval", lambda content: {"testCases": [{"input": "?"}]})


@pytest.mark.parametrize(
    "text",
    [
        "case_id,passed\n007,true\nb,false\nc,\n",
        "\ufeffCase ID;Score\r\n007;1,0\r\nb;0,0\r\nc;N/A\r\n;\r\n",
        "Results of Friday\n\nid\tPass\tnote\n007 \tYES\tx\nb\tFail\ty\nc\tNaN\tz\n",
        ",case_id,score\n0,007,100%\n1,b,0%\n2,c,#N/A\n",
        "case_id,score,error\n007,1,\nb,0,None\nc,0,timeout\n",
        "case_id,passed,score\n007,1,2\nb,0,9\nc,,5\n",
    ],
)
def test_tables_as_people_save_them(write, text):
    assert outcomes(write("scores.csv", text)) == [("007", True), ("b", False), ("c", None)]


def test_frames_workbooks_and_parquet(tmp_path):
    frame = pd.DataFrame({"system": ["a", "a", "b"], "case_id": [1, 2, 1], "score": [1.0, None, 0.0]})
    frame.to_parquet(tmp_path / "scores.parquet")
    book = openpyxl.Workbook()
    for row in [list(frame), ["a", 1, True], ["a", 2, None], ["b", 1, False]]:
        book.active.append(row)
    book.save(tmp_path / "scores.xlsx")
    for source in (frame[frame.system == "a"], "scores.parquet#a", "scores.xlsx##a", "scores.xlsx#Sheet#a"):
        assert outcomes(source) == [("1", True), ("2", None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("case_id,score\na,1\nb,4\n", "line 3: `4` is not a score from 0 to 1"),
        ("case_id,score\na,inf\n", "line 2: `inf` is not a score"),
        ("case_id,passed\na,maybe\n", "line 2: `maybe` is not a verdict"),
        ("case_id,passed\na,0.5\n", "line 2: `0.5` is not a verdict"),
        ("case_id,score\na,1\n,0.5\n", "line 3: this row has no `case_id`"),
        ("case_id,sample,score\na,0,1\na,0,0\n", "line 3: sample 0 of case `a` is already at .*line 2"),
        ("question,score\na,1\n", "no `case_id` column.*question, score"),
        ("case_id,output\na,hello\n", "no `score` or `passed` column.*give a suite"),
        ("case_id,model,score\na,old,1\na,new,0\n", "2 versions: old, new"),
        ("case_id,score\n", "there are no results"),
    ],
)
def test_doubtful_tables_are_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_stored(write("scores.csv", text))


def test_of_two_arms_the_candidate_is_read(write, tmp_path):
    new, old = read_stored([{"case_id": "a", "passed": False}]), read_stored([{"case_id": "a", "passed": True}])
    old = replace(old, samples=[replace(sample, arm="baseline") for sample in old.samples])
    write_results(tmp_path / "out" / "results.jsonl", [old, new])
    assert outcomes("out") == outcomes("out/results.jsonl") == [("a", False)]
    assert outcomes("out#baseline") == [("a", True)]


def test_a_check_stored_without_its_metric_gets_what_its_kind_implies(tmp_path):
    checks = {kind: {"kind": kind} for kind in ("equals", "pairwise", "share")}
    line = {"format": 1, "arm": "candidate", "case_id": "a", "sample": 0, "output": "4", "passed": True, "case": {}}
    (tmp_path / "results.jsonl").write_text(json.dumps(line | {"scores": {}, "checks": {}, "run": {"checks": checks}}))
    found = {name: (info.metric, info.paired) for name, info in read_stored(tmp_path).origin.checks.items()}
    assert found == {"equals": ("pass_fail", False), "pairwise": ("pass_fail", True), "share": ("share", False)}
