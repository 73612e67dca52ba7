"""The generated CI files: linted, and the Action's shell steps run against real clones."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from repositories import Repo

from evalkit import InputError
from evalkit.changes.ci import source_of, write_ci

SOURCE = "git+https://git.example.com/evalkit.git@4f2a9c1"
ACTION = Path(__file__).parent.parent / "ci/action/action.yml"
STEPS = {step.get("name"): step for step in yaml.safe_load(ACTION.read_text())["runs"]["steps"]}


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "repo")
    target = "target:\n  url: ${SHOP_URL}/ask # not ${THIS}\njudge: {model: m, api_key_env: JUDGE_KEY}\n"
    repo.commit({"evals/it's: 1/suite.yaml": target, "requirements.txt": ""})
    return repo


def test_the_workflow_and_the_action_pass_actionlint(repo):
    if not (actionlint := shutil.which("actionlint")):
        pytest.skip("actionlint is not installed; conda-forge has it")
    write_ci(repo.root / "evals/it's: 1", install=SOURCE)
    # actionlint checks only a local action's inputs and metadata, so its steps are also given to it as a job's.
    action = yaml.safe_load(ACTION.read_text())
    call = {"workflow_call": {"inputs": {name: {"type": "string"} for name in action["inputs"]}}}
    job = {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}
    repo.write({".github/workflows/steps.yml": {"on": call, "jobs": {"steps": job}}})
    done = subprocess.run([actionlint], cwd=repo.root, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_workflow_has_least_permissions_and_no_expression_in_a_script(repo):
    workflow, action = write_ci(repo.root / "evals/it's: 1", install=SOURCE).written
    assert action.read_text() == ACTION.read_text()
    keys = yaml.safe_load(workflow.read_text())
    assert list(keys["env"].values()) == ["evals/it's: 1", SOURCE, "-r requirements.txt"]
    assert [name for name, job in keys["jobs"].items() if "write" in str(job.get("permissions"))] == ["regression"]
    assert list(keys["jobs"]["smoke"]["steps"][1]["env"]) == ["JUDGE_KEY", "OPENAI_API_KEY", "SHOP_URL"]
    assert not any("${{" in step.get("run", "") for step in STEPS.values())


def test_gitlab_reports_through_junit_and_an_existing_pipeline_is_kept(repo):
    repo.write({".gitlab-ci.yml": "stages: [test]\n"})
    [file], advice = write_ci(repo.root / "evals", "gitlab", SOURCE)
    assert yaml.safe_load(file.read_text())[".evalkit"]["artifacts"]["reports"]["junit"].endswith("junit.xml")
    assert (repo.root / ".gitlab-ci.yml").read_text() == "stages: [test]\n" and "include" in advice[0]


@pytest.mark.parametrize(
    "install", ["evalkit", "evalkit==0.1", "git+https://me:hunter2@host/x", "${{ github.token }}/x"]
)
def test_a_name_a_password_or_an_expression_is_never_written(repo, install):
    with pytest.raises(InputError):
        write_ci(repo.root / "evals", install=install)
    assert not (repo.root / ".github").exists()


def test_the_source_is_where_evalkit_came_from(repo):
    with pytest.raises(InputError, match="--install-from"):
        source_of(None)
    ssh = {"url": "ssh://git@host/evalkit.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    assert source_of(json.dumps(ssh)) == "git+ssh://git@host/evalkit.git@abc"
    assert source_of(json.dumps({"url": "file:///my%20wheels/evalkit.whl"})) == "/my wheels/evalkit.whl"
    setup = write_ci(repo.root / "evals", install=str(repo.root / "vendor/evalkit.whl"))
    assert '"./vendor/evalkit.whl"' in setup.written[0].read_text() and "hosted runner" not in str(setup.advice)


def step(name, cwd, **variables):
    variables = os.environ | dict.fromkeys(STEPS[name]["env"], "") | variables
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[name]["run"]]
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=True).stdout


def test_the_action_fetches_the_base_of_a_merge_commit_into_a_shallow_clone(repo, tmp_path):
    stale = repo.git("rev-parse", "HEAD")
    repo.branch("change")
    repo.commit({"prompt.md": "New."})
    repo.git("switch", "main")
    tip = repo.commit({"README.md": "Merged since the event."})
    repo.branch("merge")
    repo.git("merge", "--no-ff", "--no-edit", "change")
    repo.git("clone", "--depth=1", repo.root.as_uri(), clone := tmp_path / "clone")

    def base(event, **variables):
        (output := tmp_path / "output").write_text("")
        merge = repo.git("rev-parse", "merge")
        step("Fetch the base", clone, GITHUB_EVENT_NAME=event, GITHUB_SHA=merge, GITHUB_OUTPUT=output, **variables)
        return output.read_text().strip().removeprefix("commit=")

    assert base("pull_request", PULL_BASE=stale) == base("push", BASE="origin/main") == tip
    assert repo.git("-C", clone, "cat-file", "-t", tip) == "commit"
    assert (base("push"), base("schedule")) == ("", repo.git("rev-parse", "merge"))


def test_the_action_passes_its_inputs_as_plain_arguments(write, tmp_path):
    write("bin/evalkit", '#!/bin/sh\nprintf "%s\\n" "$@"').chmod(0o755)
    given = {"GATE_SUITE": "a b; $(touch x)", "GATE_TIER": "full", "GATE_BASE": "abc", "GITHUB_EVENT_NAME": "schedule"}
    said = step("Gate", tmp_path, PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}", **given)
    assert said.splitlines() == [
        "gate",
        "--tier",
        "full",
        "--base",
        "abc",
        "--no-skip",
        "--fresh",
        "--",
        given["GATE_SUITE"],
    ]
