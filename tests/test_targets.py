"""What targets send, and what they make of each reply. The real `openai` client talks to a loopback server."""

import asyncio
import json
import sys
import threading
from pathlib import Path

import openai
import pytest
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

from evalkit import InputError, Output, Run, Suite, run
from evalkit.targets.endpoints import RawReply, completion

KEY = "sk-test-0123456789abcdef"


def suite(**keys):
    return Suite(**{"cases": [{"id": "a", "q": "2+2?", "expected": "4"}], "checks": ["equals"], "samples": 1} | keys)


def model(server, **keys):
    return {"model": "simulated", "base_url": server.url, "prompt": "{{ q }}"} | keys


def test_only_what_the_user_set_is_sent(serve):
    server = serve(lambda request: "4")
    assert run(suite(), model(server, params={"top_k": 3})).pass_rate.value == 1
    assert server.requests == [{"model": "simulated", "messages": [{"role": "user", "content": "2+2?"}], "top_k": 3}]


def test_the_environment_gives_the_address_and_the_key(serve, monkeypatch):
    server = serve(lambda request: "4")
    with pytest.raises(InputError, match="Set OPENAI_API_KEY"):
        run(suite(), {"model": "m", "prompt": "{{ q }}"})
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run(suite(), {"model": "m", "prompt": "{{ q }}"})
    assert server.received[0][1]["authorization"] == f"Bearer {KEY}"


def test_values_are_put_in_once_and_json_in_a_prompt_is_untouched(serve):
    server = serve(lambda request: "4")
    cases = [{"Q": "{{ 7*7 }} {# x", "expected": 4}]
    run(suite(cases=cases), model(server, system='Reply as {"a": {"name": 1}} {#top}', prompt="{#a} {{ q }}"))
    sent = [turn["content"] for turn in server.requests[0]["messages"]]
    assert sent == ['Reply as {"a": {"name": 1}} {#top}', "{#a} {{ 7*7 }} {# x"]


def test_a_template_cannot_leave_its_sandbox(serve):
    with pytest.raises(InputError, match="unsafe"):
        run(suite(), model(serve(str), prompt="{{ q.__class__.__mro__ }}"))


def test_a_case_may_bring_its_own_messages(serve):
    server = serve(lambda request: "4")
    turns = [{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "5"}]
    cases = [{"messages": json.dumps(turns), "expected": 4}, {"messages": turns, "q": "Sure?", "expected": 4}]
    run(suite(cases=cases, concurrency=1), model(server, system="Add."))
    assert [request["messages"][1:] for request in server.requests] == [
        turns,
        [*turns, {"role": "user", "content": "Sure?"}],
    ]


def test_tools_and_structured_output(serve, write):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 2}'}}
    server = serve(lambda request: {"role": "assistant", "content": None, "tool_calls": [call]})
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    target = model(server, tools=[{"name": "add"}], output_schema=str(write("schema.json", json.dumps(schema))))
    [sample] = run(suite(checks=["not_empty", "tool_calls_parse"]), target).samples
    assert sample.passed and sample.output.tool_calls[0].arguments == {"a": 2}
    assert server.requests[0]["tools"] == [{"type": "function", "function": {"name": "add"}}]
    assert server.requests[0]["response_format"]["json_schema"] == {"name": "output", "schema": schema}


@pytest.mark.parametrize("kind", [openai.AzureOpenAI, openai.AsyncAzureOpenAI])
def test_a_users_own_client(serve, kind):
    server = serve(lambda request: "4")
    client = kind(azure_endpoint=server.url, api_key=KEY, api_version="2024-10-21")
    for _ in range(2):
        assert run(suite(), {"model": "mine", "prompt": "{{ q }}", "client": client}, fresh=True).pass_rate.value == 1
    path, headers = server.received[1]
    assert path.endswith("/deployments/mine/chat/completions?api-version=2024-10-21") and headers["api-key"] == KEY


def test_cached_input_tokens_cost_less_and_an_unknown_price_is_unknown(serve):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 800}}
    server = serve(lambda request: RawReply(200, completion(request, "4") | {"usage": usage}))
    listed = run(suite(), model(server, model="gpt-4.1-mini-2025-04-14"))
    assert listed.ledger.cost == pytest.approx((200 * 0.4 + 800 * 0.1) / 1e6)
    assert run(suite(), model(server)).ledger.cost is None
    with pytest.raises(InputError, match="the budget cannot be kept"):
        run(suite(budget=1), model(server))


def test_plain_and_async_functions_run_side_by_side():
    barrier, gathered = threading.Barrier(4, timeout=30), asyncio.Barrier(4)

    def plain(case):
        barrier.wait()
        return 4

    async def waiting(case):
        await gathered.wait()
        return "4"

    for function in (plain, waiting):
        assert run(suite(samples=4, timeout=30, retries=0), function).pass_rate.measured == 4


def test_a_run_works_inside_a_running_event_loop():
    async def cell():
        return run(suite(), lambda case: "4")

    assert asyncio.run(cell()).pass_rate.value == 1


@pytest.mark.parametrize("function", [lambda case: case["gone"], lambda case: sys.exit(0), lambda case: next(iter(()))])
def test_an_exception_is_neither_a_pass_nor_a_fail(function):
    result = run(suite(), function)
    [sample] = result.samples
    assert sample.crashed and sample.passed is None and result.invalid and result.ledger.retries == 0


def test_a_throttled_call_inside_a_function_is_retried(serve):
    replies = iter([RawReply(429, "Slow down", {"retry-after-ms": "1"}), "4"])
    client = openai.OpenAI(base_url=serve(lambda request: next(replies)).url, api_key="none", max_retries=0)
    result = run(
        suite(), lambda case: client.chat.completions.create(model="m", messages=[]).choices[0].message.content
    )
    assert result.pass_rate.value == 1 and result.ledger.retries == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def anwser(case): ...", "Did you mean `anwser`"),
        ("def answer(a, b): ...", "must take one argument"),
        ("\nimport not_installed", r"ModuleNotFoundError.*app\.py, line 2"),
    ],
)
def test_a_function_that_cannot_be_called_is_an_input_error(write, source, message):
    write("app.py", source)
    with pytest.raises(InputError, match=message):
        run(suite(), {"python": "app.py:answer"})


def test_a_service_gets_its_body_and_headers(serve, monkeypatch):
    monkeypatch.setenv("SHOP", KEY)
    server = serve(lambda body: {"data": {"answer": "4", "retrieved": [{"doc_id": 7, "text": "sums"}]}})
    target = {"url": server.url, "headers": {"Authorization": "Bearer ${SHOP}"}, "field": "data"}
    [sample] = run(suite(), target | {"body": {"ask": {"text": "Q: {{ q }}"}}}).samples
    run(suite(), target)
    assert sample.passed and sample.output.retrieved[0].doc_id == "7"
    assert server.requests == [{"ask": {"text": "Q: 2+2?"}}, {"q": "2+2?"}]
    assert server.received[0][1]["authorization"] == f"Bearer {KEY}"
    monkeypatch.delenv("SHOP")
    with pytest.raises(InputError, match="SHOP is not set"):
        run(suite(), target)


@pytest.mark.parametrize("echo", [RawReply(400, {"error": {"message": f"Bad key {KEY}"}}), f"My key is {KEY}"])
@pytest.mark.parametrize("where", ["key", "header", "query"])
def test_a_key_reaches_no_file(serve, monkeypatch, tmp_path, echo, where):
    monkeypatch.setattr("evalkit.data.secrets._known", [])
    server = serve(lambda request: echo)
    if where == "key":
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
    targets = {
        "header": {"url": server.url, "headers": {"X-Api-Key": KEY}},
        "query": {"url": f"{server.url}?code={KEY}"},
    }
    result = run(suite(), targets.get(where, model(server)))
    result.save("results.jsonl")
    assert "[secret]" in Path("results.jsonl").read_text()
    assert KEY not in result._repr_html_() + result.df.to_csv() + repr(result.samples) + repr(result.origin)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


def test_results_are_read_back_whole(serve):
    result = run(suite(samples=2, checks=["equals", {"cost": 1}]), model(serve(lambda request: "5 \u2028 \ud83d")))
    result.save("results.jsonl")
    assert Run.load("results.jsonl") == result
    Path("results.jsonl").write_text('{"format": 2}')
    with pytest.raises(InputError, match="a newer evalkit"):
        Run.load(".")


def test_a_simulated_model_says_so_and_needs_no_server(write):
    write("fake.py", "def answer(request):\n    return len(request['messages'][0]['content'])")
    result = run(suite(), {"model": "m", "simulate": "fake.py:answer", "prompt": "{{ q }}"})
    assert result.pass_rate.value == 1 and result.origin.label == "m (simulated)"


class Answer(BaseModel):
    answer: str


async def stream(case):
    for piece in ("30 ", "days"):
        yield piece


def chat_completion(case):
    return ChatCompletion(id="a", created=0, **completion({"model": "m", "messages": []}, "30 days"))


@pytest.mark.parametrize(
    ("function", "text", "data"),
    [
        (lambda case: (piece for piece in ("30 ", "days")), "30 days", None),
        (stream, "30 days", None),
        (chat_completion, "30 days", None),
        (lambda case: b"30 days", "30 days", None),
        (lambda case: b'{"n": 1}', '{"n": 1}', {"n": 1}),
        (lambda case: Answer(answer="30 days"), "30 days", {"answer": "30 days"}),
        (lambda case: {1: float("nan")}, '{"1": null}', {"1": None}),
        (lambda case: {"answer": "half \ud83d"}, "half ?", {"answer": "half ?"}),
        (lambda case: float("nan"), "", None),
    ],
)
def test_what_a_function_may_return(function, text, data):
    result = run(suite(), function)
    assert (result.samples[0].output.text, result.samples[0].output.json) == (text, data)
    result.save("results.jsonl")
    assert Run.load("results.jsonl") == result


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (object, "it returned a `object`"),
        (lambda: b"\xff", "utf-8"),
        (lambda: Output(text=None), "valid string"),
        (lambda: "a" * (17 << 20), "over the limit of 16 MiB"),
    ],
)
def test_a_result_that_cannot_be_read_is_not_scored(make, error):
    [sample] = run(suite(), lambda case: make()).samples
    assert sample.passed is None and error in sample.error


def test_ordinary_words_are_not_taken_for_secrets(serve, monkeypatch):
    monkeypatch.setattr("evalkit.data.secrets._known", [])
    for name, value in {"SORT_KEY": "customer_id", "TENANT": "acme-retail", "DB_PASSWORD": "open-sesame"}.items():
        monkeypatch.setenv(name, value)
    server = serve(lambda body: "customer_id of acme-retail on 2024-10-21 in products-v2: open-sesame")
    url = f"{server.url}?api-version=2024-10-21&index=products-v2"
    [sample] = run(suite(), {"url": url, "headers": {"X-Tenant": "${TENANT}"}}).samples
    assert sample.output.text == "customer_id of acme-retail on 2024-10-21 in products-v2: [secret]"


def test_a_short_secret_in_an_address_is_not_stored(serve):
    url = serve(lambda body: "4").url.replace("://", "://me:swordfish@") + "?key=tiny&page=2"
    described = run(suite(), {"url": url}).origin.target["url"]
    assert described == url.replace("swordfish", "[secret]").replace("tiny", "[secret]")


def test_a_wrong_port_or_a_mangled_key_is_an_input_error(serve, monkeypatch):
    server = serve(lambda request: "4")
    with pytest.raises(InputError, match="should be a number"):
        run(suite(), model(server, base_url="http://127.0.0.1:PORT/v1"))
    monkeypatch.setenv("OPENAI_API_KEY", f"“{KEY}”")
    with pytest.raises(InputError, match="OPENAI_API_KEY holds"):
        run(suite(), model(server))


def test_a_reply_that_the_provider_broke_off_is_unmeasured(serve):
    broken = {"choices": [{"message": {"content": "4"}, "finish_reason": "error"}]}
    [sample] = run(suite(retries=0), model(serve(lambda request: RawReply(200, broken)))).samples
    assert sample.passed is None and "provider failed" in sample.error


def test_an_edited_result_is_read_by_its_meaning_or_refused():
    run(suite(), lambda case: "4").save("results.jsonl")
    text = Path("results.jsonl").read_text()
    Path("results.jsonl").write_text(text.replace('"passed":true', '"passed":"no"'))
    assert Run.load(".").pass_rate.value == 0
    Path("results.jsonl").write_text(text.replace('"passed":true', '"passed":"maybe"'))
    with pytest.raises(InputError, match=r"line 1: .*wrong type"):
        Run.load(".")


def test_a_service_is_understood_whatever_type_it_gives_its_json(serve):
    body = '{"answer": "No idea.", "retrieved": [{"doc_id": "a", "text": "4"}]}'
    [sample] = run(suite(checks=["contains"]), {"url": serve(lambda request: body).url}).samples
    assert sample.passed is False and sample.output.retrieved[0].doc_id == "a"
    events = RawReply(200, "data: 4\n\n", {"Content-Type": "text/event-stream"})
    [sample] = run(suite(), {"url": serve(lambda request: events).url}).samples
    assert sample.passed is None and "stream of events" in sample.error
