"""Files that version 1 of each format holds must open, whole, for good. Never write `format_1/` again."""

import shutil
from pathlib import Path

import pytest

from evalkit import Run, Suite
from evalkit.changes.history import read_records
from evalkit.changes.overrides import override_for
from evalkit.judges.labels import LabelStore, PredictionStore
from evalkit.lab.notes import Notes


@pytest.fixture
def suite():
    shutil.copytree(Path(__file__).with_name("format_1"), ".", dirs_exist_ok=True)
    return Suite.load(".")


def test_results_open_and_pair_with_their_cases(suite):
    result = Run.load("results.jsonl")
    assert list(result.cases.values()) == suite.cases
    assert [(s.output.text, s.passed, s.scores["rubric"].value) for s in result.samples] == [
        ("4", True, 1),
        ("4", False, 1),
    ]


def test_labels_still_meet_their_judges_verdicts(suite):
    labels = LabelStore.beside(".").read("rubric")
    rulings = PredictionStore.beside(Path("labels.jsonl")).read("rubric")[suite.standings["rubric"].version]
    assert [(label.verdict, label.blind, rulings[label.item.id].verdict) for label in labels] == [
        ("pass", True, "pass"),
        ("fail", True, "pass"),
    ]


def test_notes_quarantine_overrides_and_history_open(suite):
    assert [note.text for note in Notes("notes.jsonl", "anyone").annotations.notes.values()] == ["Always says 4"]
    assert suite.quarantined == {suite.cases[1].id}
    assert override_for(suite, "0123456789ab").reason == "A test of the format"
    [record] = read_records(Path("history.jsonl"))
    assert (record.suite, record.verdict, record.calls) == ("sums", "RUN", 4)
