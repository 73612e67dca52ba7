"""Try a model as the `correctness` judge on NQ301, and print the calibration that its verdicts earn.

    python ci/try_judge.py http://127.0.0.1:8080/v1 nq301_human_vs_gpt4.csv --model NAME

The file has the columns question, gold, answer and human. Its labels are the work of NQ301's annotators,
published in the repository ehsk/OpenQA-eval.
"""

import argparse
import os
import random
import tempfile
from pathlib import Path

from evalkit.cli.calibrate import calibration_text
from evalkit.data.tables import read_table
from evalkit.engine.judging import calibrate, import_labels
from evalkit.engine.suite import Suite
from evalkit.judges.rubrics import Correctness


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base_url")
    parser.add_argument("data")
    parser.add_argument("--model", default="local")
    parser.add_argument("--items", type=int, default=100)
    parser.add_argument("--max-tokens", type=int, default=120)
    options = parser.parse_args()

    rows = random.Random(0).sample([row.cells for row in read_table(options.data)], options.items)
    params = {"temperature": 0, "max_tokens": options.max_tokens}
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("EVALKIT_HOME", folder)
        suite = Suite(
            cases=[{key: row[key] for key in ("id", "question", "gold")} for row in rows],
            checks=[Correctness(column="gold", labels_file=Path(folder) / "labels.jsonl")],
            judge={"model": options.model, "base_url": options.base_url, "params": params},
            concurrency=4,
            timeout=600,
        )
        import_labels(suite, rows, blind=True, labeller="NQ301")
        print(calibration_text(calibrate(suite)))


if __name__ == "__main__":
    main()
