"""Writing to case files, and the quarantine file."""

import csv
import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalkit import InputError, Suite
from evalkit.data.cases import (
    accepted,
    add_to_quarantine,
    append_cases,
    edit_cases,
    load_cases,
    read_quarantine,
    remove_from_quarantine,
)
from evalkit.data.rewriting import export_rows

# Each file as a person might have saved it, in three parts: before the row `b`, that row, and after it.
FILES = {
    "c.jsonl": ('{"id":"a",  "q":"caf\\u00e9"}\r\n\r\n', '{"id":"b","q":"x"}\r\n', '{"q":"z","id":"c"}'),
    "c.csv": ('\ufeffsep=;\r\nMy cases;;\r\nID;Q;Tags\r\n"a";"two\nlines";\r\n', 'b;"x;\ny";t\r\n', ";;\r\nc;007;"),
    "c.tsv": ("id\tq\n'a\t1,5\n", "b\tx\n", "c\tN/A\n"),
    "c.yaml": (
        "# top\ncases:\n  - {id: a, q: 1.10}  # why\n",
        "  - id: b\n    q: |\n      x\n\n      # y\n",
        "\n  # about c\n  - id: c\n    q: z",
    ),
    "c.json": (
        '{"v": 1, "cases": [\n    {"id": "a",   "q": 1.10},',
        '\n    {"id": "b", "q": "x]"},',
        '\n    {"id":"c"}\n]}\n',
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_other_rows_keep_their_bytes(write, name):
    before, row, after = FILES[name]
    path = write(name, before + row + after)
    edit_cases(path, {"b": {"q": 'new, "quoted"\nline'}})
    text = path.read_bytes().decode()
    assert text.startswith(before) and text.rstrip().endswith(after.rstrip())
    assert load_cases(path)[1]["q"] == 'new, "quoted"\nline'
    edit_cases(path, {"b": None})
    assert path.read_bytes().decode().rstrip() == (before + after).rstrip()


@pytest.mark.parametrize("name", [*FILES, "new.csv", "new.tsv", "new.yaml", "new.json", "deep/new.jsonl"])
def test_appended_cases_read_back(write, name):
    path = write(name, "".join(FILES[name])) if name in FILES else Path(name)
    old = [case.content_hash for case in load_cases(path)] if name in FILES else []
    append_cases(path, [{"id": "n", "q": "007", "input": {"text": "a;b,c"}, "tags": ["needs_review", "x"]}])
    edit_cases(path, {"n": lambda case: accepted(case, {"input.text": "changed"})})
    *others, new = load_cases(path)
    assert [case.content_hash for case in others] == old
    assert (new["q"], new["input.text"], new.tags) == ("007", "changed", {"x"})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("=+-@'\" \t\n,;1a", min_size=1, max_size=6).filter(str.strip), min_size=1, max_size=4))
def test_csv_cells_cannot_run_and_read_back_as_typed(texts):
    (path := Path("out.csv")).unlink(missing_ok=True)
    export_rows(path, [{"id": f"r{n}", "q": text} for n, text in enumerate(texts)])
    assert [case["q"] for case in load_cases(path)] == texts
    for _, cell in csv.reader(path.open(newline="")):
        assert not cell.lstrip().startswith(("=", "+", "-", "@")) or cell[1:].replace(",", "").isdigit()


def test_a_derived_id_survives_an_edit(write):
    path = write("c.csv", "q,expected\n2+2?,5\n3+3?,6\n")
    ids = [case.id for case in load_cases(path)]
    edit_cases(path, {ids[0]: {"expected": "4"}})
    assert [case.id for case in load_cases(path)] == ids and path.read_text().endswith("\n3+3?,6\n")


@pytest.mark.parametrize(
    ("name", "text", "change", "message"),
    [
        ("c.yaml", "- {id: a, q: &q hi}\n- {id: b, q: *q}\n", {"a": None}, "would alter other rows"),
        ("c.yaml", "[{id: a}, {id: b}]\n", {"a": None}, "would alter other rows"),
        ("c.xlsx", "", {"a": None}, "evalkit cases export"),
        ("c.jsonl", '{"id": "a"}\n', {"a": {"q": 1}, "z": None}, "no case `z`"),
        ("c.jsonl", '{"id": "a"}\n{"id": ', {"a": None}, "line 2"),
    ],
)
def test_a_refused_edit_changes_nothing(write, name, text, change, message):
    with pytest.raises(InputError, match=message):
        edit_cases(path := write(name, text), change)
    assert path.read_text() == text


def append_ten(writer):
    for n in range(10):
        append_cases("shared.csv", [{"id": f"{writer}-{n}", "q": "x"}])


def test_writers_in_several_processes_lose_nothing():
    with ProcessPoolExecutor(3) as pool:
        list(pool.map(append_ten, "abc"))
    assert len(load_cases("shared.csv")) == 30
    with pytest.raises(InputError, match="already a case `a-0`"):
        append_ten("a")


def test_quarantine_reaches_the_suite_and_keeps_its_date(write):
    write("cases.csv", "id,expected\na,1\nb,2\n")
    suite = write("suite.yaml", {"cases": "cases.csv", "checks": ["equals"]})
    write("quarantine.jsonl", json.dumps({"case": "a", "owner": "x", "reason": "y", "date": "2020-01-31"}))
    add_to_quarantine(suite, "a", "search", "flaky")
    entry = read_quarantine(suite)["a"]
    assert (entry.owner, str(entry.date), Suite.load(suite).quarantined) == ("search", "2020-01-31", {"a"})
    remove_from_quarantine(suite, ["a"])
    assert not Suite.load(suite).quarantined
    with pytest.raises(InputError, match="`reason`"):
        add_to_quarantine(suite, "a", "search", " ")
    write("quarantine.jsonl", '\n{"case": "a", "reason": "y", "date": "2020-01-31"}')
    with pytest.raises(InputError, match="line 2: `owner` is required"):
        Suite.load(suite)
