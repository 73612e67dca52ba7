"""Each public function and widget names its arguments, and has an example that runs."""

import doctest
import inspect
import re
from pkgutil import resolve_name

import matplotlib
import pytest

import evalkit
from evalkit import curate, lab
from evalkit.report import plots

PUBLIC = [
    *(f"{package.__name__}:{name}" for package in (evalkit, lab, curate) for name in package.__all__),
    *(f"evalkit.report.plots:{name}" for name in plots.__all__ if name.startswith("plot_")),
    "evalkit.data.starters:copy_starter",
    "evalkit.demo:write_demo",
    "evalkit.report.example:example_decision",
    "evalkit.report.folder:clear_folder",
]
CLASSES_THAT_USERS_MAKE = {"Case", "History", "Label", "Modes", "Output", "Report", "Review", "Run", "Score", "Suite"}
CALLED = [
    name for name in PUBLIC if inspect.isroutine(resolve_name(name)) or name.split(":")[1] in CLASSES_THAT_USERS_MAKE
]


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isroutine(resolve_name(name))])
def test_a_function_describes_each_argument(name):
    function = resolve_name(name)
    described = re.findall(r"(?m)^    \**(\w+): \S", inspect.getdoc(function).partition("Args:\n")[2].split("\n\n")[0])
    assert described == list(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", CALLED)
def test_its_example_runs_as_written(name, monkeypatch):
    monkeypatch.setattr("evalkit.checks.custom.NAMED_CHECKS", known := {})  # An example may define a check.
    monkeypatch.setattr("evalkit.checks.registry.NAMED_CHECKS", known)
    matplotlib.use("agg")
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(resolve_name(name)), {}, name, None, None)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed
