import os
from dataclasses import replace
from pathlib import Path

import pytest
from simulated_github import TOKEN, SimulatedGitHub

from evalkit.changes.ci import PullRequest, add_step_summary, comment_body, put_comment, run_url


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with SimulatedGitHub() as hub:
        for name, value in hub.variables(tmp_path).items():
            monkeypatch.setenv(name, value)
        yield hub


def put(text, subject="a", **options):
    return put_comment(PullRequest.from_environment(), subject, text, pause=0, **options)


def test_each_suite_has_one_comment_that_is_edited_on_whatever_page_it_is(hub):
    for number in range(230):
        hub.add(f"Remark {number}")
    assert [put("first"), put("other", subject="b"), put("second")] == [None] * 3
    assert [comment["body"] for comment in hub.comments[230:]] == [
        comment_body("a", "second"),
        comment_body("b", "other"),
    ]


@pytest.mark.parametrize("user", [None, {"login": "release-manager", "type": "User"}])
def test_a_persons_copy_of_the_comment_is_left_alone(hub, user):
    hub.user = user or hub.user
    copy = hub.add(comment_body("a", "pasted"))
    put("first"), put("second")
    assert copy["body"] == comment_body("a", "pasted")
    assert [comment["body"] for comment in hub.comments[1:]] == [comment_body("a", "second")]


def test_a_post_that_landed_behind_a_502_is_not_repeated(hub):
    hub.post_statuses = [502]
    assert put("text") is None
    assert len(hub.comments) == 1


def test_a_text_over_the_limit_still_fits(hub):
    assert put("é" * 100_000) is None


def test_without_create_only_an_existing_comment_is_touched(hub):
    assert put("skipped", create=False) is None and not hub.comments
    put("blocked"), put("skipped", create=False)
    assert [comment["body"] for comment in hub.comments] == [comment_body("a", "skipped")]


def test_a_read_only_token_is_explained_and_not_retried(hub):
    hub.read_only = True
    assert "pull-requests: write" in put("text")
    assert [method for method, _ in hub.requests] == ["GET", "POST"]


def test_the_token_does_not_follow_a_link_to_another_host(hub):
    with SimulatedGitHub() as other:
        hub.link_to = other.url
        for _ in range(101):
            hub.add("Remark")
        put("text")
    assert not other.requests


def test_a_server_that_is_down_is_a_message_without_the_token(hub):
    with SimulatedGitHub() as gone:
        pull = replace(PullRequest.from_environment(), api=gone.url)
    problem = put_comment(pull, "a", "text", pause=0)
    assert "no usable answer" in problem and TOKEN not in problem + repr(pull)


def test_a_push_has_no_pull_request_and_there_is_no_default_address(hub, monkeypatch):
    assert run_url() == f"{hub.url}/acme/shop/actions/runs/42"
    with monkeypatch.context() as patch:
        patch.delenv("GITHUB_API_URL")
        assert PullRequest.from_environment() is None
    Path(os.environ["GITHUB_EVENT_PATH"]).write_text('{"ref": "refs/heads/main"}')
    assert PullRequest.from_environment() is None


def test_many_suites_keep_the_step_summary_under_its_limit_and_each_is_named(hub):
    for number in range(30):
        add_step_summary(f"### Suite {number}\n" + "é" * 30_000)
    summary = Path(os.environ["GITHUB_STEP_SUMMARY"]).read_bytes()
    assert len(summary) <= 1 << 20 and summary.count(b"### Suite") == 30
