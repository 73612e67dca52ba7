"""What holds for all of the source: one meaning for each name, and notebooks that teach."""

import ast
import json
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent
NOTEBOOKS = {
    path.relative_to(ROOT).as_posix(): json.loads(path.read_bytes())["cells"]
    for path in (ROOT / "nbs").rglob("*.ipynb")
    if ".ipynb_checkpoints" not in path.parts
}
MODULES = {name: cells for name, cells in NOTEBOOKS.items() if name.startswith("nbs/api/")}


def sources(cells, kind):
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == kind]


def test_no_two_public_classes_share_a_name():
    exported = [code for cells in MODULES.values() for code in sources(cells, "code") if code.startswith("#| export")]
    names = Counter(node.name for code in exported for node in ast.parse(code).body if isinstance(node, ast.ClassDef))
    assert names["Decision"] == 1
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_each_module_links_to_another_notebook():
    assert [name for name, cells in MODULES.items() if ".ipynb" not in "".join(sources(cells, "markdown"))] == []


def test_each_module_shows_an_example():
    assert [name for name, cells in MODULES.items() if not any(cell.get("outputs") for cell in cells)] == []


def test_no_stored_output_holds_a_path_of_the_machine_that_ran_it():
    outputs = {name: json.dumps([cell.get("outputs") for cell in cells]) for name, cells in NOTEBOOKS.items()}
    assert [name for name, text in outputs.items() if re.search(r"[ \"'](/tmp|/home|/root|/Users)/", text)] == []
