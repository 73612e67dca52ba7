import json
import shlex
import subprocess
from pathlib import Path
from typing import get_args

import pytest

from evalkit import InputError, Suite, run
from evalkit.cli.start import TemplateOption
from evalkit.data.starters import copy_starter


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("template", get_args(TemplateOption))
def test_each_template_runs_with_no_key(template):
    copy_starter(template, "suite")
    result = run("suite")
    assert not result.invalid and not any(sample.error for sample in result.samples)
    # The classifier's stand-in gets one case wrong, so that there is a failure to look at.
    assert {sample.case_id for sample in result.failures} == ({"gears"} if template == "classifier" else set())


def test_the_printed_command_works_as_pasted(evalkit):
    done = evalkit("init", "my evals/süß")
    assert done.returncode == 0
    command = next(line for line in done.stdout.splitlines() if line.startswith("  evalkit run"))
    ran = evalkit(*shlex.split(command)[1:], "--fail-on-error")
    assert ran.returncode == 0 and Path("evalkit-out/results.jsonl").exists(), ran.stderr


@pytest.mark.parametrize("obstacle", ["file", "folder", "broken link", "file for the folder"])
def test_nothing_is_written_if_anything_is_in_the_way(obstacle, write):
    if obstacle == "file for the folder":
        write("evals", "mine")
    elif obstacle == "broken link":
        write("evals/notes.txt", "mine").with_name("prompt.md").symlink_to("gone.md")
    else:
        write("evals/prompt.md" + "/inner" * (obstacle == "folder"), "mine")
    before = snapshot()
    with pytest.raises(InputError, match=r"in the way of .*prompt\.md"):
        copy_starter("basic", "evals")
    assert snapshot() == before


def test_a_second_init_restores_only_what_is_missing(write):
    mine = write("evals/notes.txt", "mine")
    copy_starter("basic", "evals")
    Path("evals/app.py").unlink()
    assert copy_starter("basic", "evals") == [Path("evals/app.py")] and mine.read_text() == "mine"


def test_mistakes_exit_with_2(evalkit, write):
    write("evals/app.py", "mine")
    clash, unknown = evalkit("init", "evals"), evalkit("init", "other", "--template", "rga")
    assert (clash.returncode, unknown.returncode) == (2, 2)
    assert "app.py" in clash.stderr and "classifier" in unknown.stderr and not Path("other").exists()


@pytest.mark.parametrize(("template", "reply"), [("basic", "30 days"), ("classifier", '{"intent": "safety"}')])
def test_a_template_points_at_a_model(template, reply, serve, monkeypatch):
    server = serve(lambda request: reply)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    copy_starter(template, "suite")
    result = run(Suite.load("suite", target="model.yaml", samples=1))
    assert result.samples[0].passed and not result.samples[-1].passed
    assert server.requests[0]["messages"][0]["content"].strip() == Path("suite/prompt.md").read_text().strip()


def test_a_model_drives_the_agents_tools(serve, monkeypatch):
    def simulated(request):
        plan = [("find_order", {"order": "A17"}), ("refund", {"order": "A17", "amount": 40})]
        results = [turn for turn in request["messages"] if turn["role"] == "tool"]
        if len(results) == len(plan):
            return f"Refunded ${json.loads(results[-1]['content'])['refunded']}."
        name, arguments = plan[len(results)]
        call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    server = serve(simulated)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "simulated-key")
    copy_starter("agent", "suite")
    result = run(Suite.load("suite", target={"python": "agent.py:answer"}, samples=1))
    assert [sample.case_id for sample in result.samples if sample.passed] == ["refund-recent"]
    assert result.samples[0].output.cost > 0
    assert server.requests[0]["tools"][1]["function"]["parameters"]["required"] == ["order", "amount"]


def test_ci_files_come_with_a_new_suite_or_join_an_old_one(evalkit, write):
    subprocess.run(["git", "init", "-q"], check=True)
    assert evalkit("init", "evals/new", "--ci").returncode == 0
    assert Path("evals/new/suite.yaml").exists() and "evals/new" in Path(".github/workflows/evalkit.yml").read_text()

    mine, source = write("evals/old/suite.yaml", "cases: mine.csv"), "git+https://example.com/evalkit.git"
    assert evalkit("init", "evals/old", "--gitlab", "--install-from", source).returncode == 0
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "cases: mine.csv"
    assert source in Path(".gitlab/evalkit.yml").read_text()
