"""What the three chat protocols make of a request. tests/transformers reads their replies with the real clients."""

import json
import re
import uuid

import pytest
from conversations import (
    ARGUMENTS,
    ASK,
    CHAT,
    FUNCTION,
    MESSAGES,
    QUESTION,
    RESPONSES,
    SCHEMA,
    TOOLS,
    USER,
    calls_in,
    named_events,
    prompt_counts,
    text_in,
    whole,
)
from scripted import END, call, scripted
from serving import LLAMA
from transport import requests_total, wait_for_metrics

REPLY = "Good morning to you."
PAGE = 64  # No device's is larger.
# It shows all that it is given. The padding pushes that into whole pages of the cache.
TEMPLATE = (
    '{# <tool_call>{"name", "arguments"}</tool_call> #}'
    "{{ [tools, messages, enable_thinking | default('?'), reasoning_effort | default('?')] | tojson }}"
    "{% if add_generation_prompt %}" + "." * PAGE + "{% endif %}"
)
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
EVERY_PATH = pytest.mark.parametrize("path", ASK)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted(tmp_path_factory.mktemp("chat"), REPLY, context=2048)


@pytest.fixture(scope="module")
def server(serve, model):
    return serve(model)


@pytest.fixture(scope="module")
def mirror(serve, tmp_path_factory):
    return serve(scripted(tmp_path_factory.mktemp("mirror"), REPLY, template=TEMPLATE))


def assert_same_prompt(server, chat: dict, path: str, body: dict):
    """The prefix cache is the witness."""
    short = {"cache_salt": uuid.uuid4().hex, "max_tokens": 1}
    tokens, _ = prompt_counts(CHAT, whole(server.post(CHAT, chat | short)))
    counted, cached = prompt_counts(path, whole(server.post(path, body | short)))
    assert tokens - PAGE <= cached < counted == tokens


def prompt_of(server, body: dict) -> str:
    return whole(server.post("/detokenize", whole(server.post("/tokenize", body))))["prompt"]


def blamed(server, path: str, fields: dict) -> tuple[str, str]:
    response = server.post(path, ASK[path] | fields)
    assert response.status == 400, (fields, response.text)
    assert response.json().get("type") == ("error" if path == MESSAGES else None)
    error = response.json()["error"]
    assert error["type"] == "invalid_request_error"
    return error["param"], error["message"]


def call_of(name="weather"):
    return {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(ARGUMENTS[0])}}


def history(name="weather", result="Wet", role="system"):
    return [
        {"role": "system", "content": "Be brief.\nBe kind."},
        USER,
        {
            "role": "assistant",
            "content": "One moment.",
            "reasoning_content": "Look it up.",
            "tool_calls": [call_of(name)],
        },
        {"role": "tool", "tool_call_id": "c1", "content": result},
        {"role": "user", "content": "And then?"},
        {"role": role, "content": "It is noon."},
        {"role": "user", "content": "Go on."},
    ]


def test_schemas_and_arguments_keep_the_order_of_their_keys(mirror):
    prompt = prompt_of(mirror, {"messages": history(), "tools": TOOLS[CHAT]})
    assert json.dumps(SCHEMA) in prompt
    assert json.dumps(ARGUMENTS[0], ensure_ascii=False) in prompt


@pytest.mark.parametrize("is_error", [False, True])
def test_anthropics_history_is_the_same_conversation(mirror, is_error):
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    said = [{"type": "thinking", "thinking": "Look it up.", "signature": "s"}, text("One moment.")]
    said.append({"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS[0]})
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [text("Wet")], "is_error": is_error}
    messages = [USER, {"role": "assistant", "content": said}, {"role": "user", "content": [result, text("And then?")]}]
    billing = text(f"x-anthropic-billing-header: cc_version=2.1; cch={uuid.uuid4().hex};")
    body = {"system": [billing, text("Be brief."), text("Be kind.")], "messages": messages + history()[-2:]}
    body["tools"] = TOOLS[MESSAGES]
    chat = NO_THINKING | {"messages": history(result="Error: " * is_error + "Wet"), "tools": TOOLS[CHAT]}
    assert_same_prompt(mirror, chat, MESSAGES, body)
    counted = whole(mirror.post(f"{MESSAGES}/count_tokens?beta=true", body))
    assert counted == {"input_tokens": whole(mirror.post("/tokenize", chat))["count"]}


def test_a_last_message_of_the_assistant_is_continued_for_anthropic(server):
    messages = [{"role": "user", "content": "la " * PAGE}, {"role": "assistant", "content": "I think"}]
    chat = {"messages": messages, "continue_final_message": True, "add_generation_prompt": False}
    assert prompt_of(server, chat).endswith("I think")
    assert_same_prompt(server, chat, MESSAGES, {"messages": messages})


def test_the_items_of_a_response_are_the_same_conversation(mirror):
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Look it up."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "One moment."}]},
        {"type": "function_call", "call_id": "c1", "namespace": "sky"} | call_of()["function"],
        {"type": "function_call_output", "call_id": "c1", "output": "Wet"},
        *history(role="developer")[-3:],
    ]
    tools = [{"type": "web_search"}, {"type": "namespace", "name": "sky", "description": "", "tools": TOOLS[RESPONSES]}]
    body = {"instructions": "Be brief.\nBe kind.", "input": items, "tools": tools, "store": False}
    body |= {"include": ["reasoning.encrypted_content"], "prompt_cache_key": "k", "client_metadata": {"a": "b"}}
    flat = [{"type": "function", "function": FUNCTION | {"name": "sky__weather"}}]
    assert_same_prompt(mirror, {"messages": history("sky__weather", role="developer"), "tools": flat}, RESPONSES, body)


@pytest.mark.parametrize(
    ("path", "fields", "variables"),
    [
        (CHAT, {"reasoning_effort": "low"}, {"enable_thinking": True, "reasoning_effort": "low"}),
        (CHAT, {"reasoning_effort": "none"}, {"enable_thinking": False}),
        (CHAT, {"reasoning_effort": "low"} | NO_THINKING, {"enable_thinking": False, "reasoning_effort": "low"}),
        (CHAT, {"reasoning": {"effort": "none"}}, {"enable_thinking": False}),
        (RESPONSES, {"reasoning": {"effort": "high"}}, {"enable_thinking": True, "reasoning_effort": "high"}),
        (RESPONSES, {"reasoning": {"summary": "auto"}}, {}),
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, {"enable_thinking": True}),
        (MESSAGES, {"output_config": {"effort": "max"}}, {"enable_thinking": False, "reasoning_effort": "max"}),
    ],
)
def test_the_template_hears_how_much_to_think(mirror, path, fields, variables):
    assert_same_prompt(mirror, ASK[CHAT] | {"chat_template_kwargs": variables}, path, ASK[path] | fields)


def test_allowed_tools_hides_the_others(mirror):
    other = {"type": "function", "function": {"name": "clock"}}
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "weather"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    body = ASK[CHAT] | {"tools": [other, *TOOLS[CHAT]], "tool_choice": choice}
    assert prompt_of(mirror, body) == prompt_of(mirror, ASK[CHAT] | {"tools": TOOLS[CHAT]})
    assert blamed(mirror, CHAT, body | {"tools": [other]})[0] == "tool_choice.allowed_tools.tools"


def user_with(part):
    return [{"role": "user", "content": [part]}]


@pytest.mark.parametrize(
    ("path", "fields", "name"),
    [
        (CHAT, {"messages": user_with({"type": "image_url", "image_url": {"url": "data:,"}})}, "image_url"),
        (CHAT, {"messages": user_with({"type": "input_audio"})}, "input_audio"),
        (CHAT, {"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "custom"),
        (RESPONSES, {"input": user_with({"type": "input_image"})}, "input_image"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "a"}]}, "item_reference"),
        (RESPONSES, {"input": [{"type": "function_call_output", "output": [{"type": "input_file"}]}]}, "input_file"),
        (MESSAGES, {"messages": user_with({"type": "image"})}, "image"),
        (MESSAGES, {"messages": user_with({"type": "tool_result", "content": [{"type": "document"}]})}, "document"),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
    ],
)
def test_a_part_that_is_not_served_is_named(server, path, fields, name):
    assert name in blamed(server, path, fields)[1]


# A value that would change the result, and one that would not.
NOT_IMPLEMENTED = {
    "prompt": ({"id": "p"}, None),
    "functions": ([{"name": "f"}], []),
    "function_call": ("auto", "none"),
    "modalities": (["text", "audio"], ["text"]),
    "audio": ({"voice": "a"}, None),
    "web_search_options": ({}, None),
    "moderation": ({"model": "m"}, None),
    "verbosity": ("low", "medium"),
    "previous_response_id": ("resp_1", None),
    "conversation": ("c", None),
    "background": (True, False),
    "truncation": ("auto", "disabled"),
    "prompt_cache_options": ({"prewarm": True}, {"ttl": "30m"}),
    "context_management": ({"edits": [{"type": "clear"}]}, {"edits": [{"type": "clear_thinking", "keep": "all"}]}),
    "container": ("c", None),
    "mcp_servers": ([{"name": "a"}], []),
    "add_generation_prompt": (False, True),
    "chat_template": ("{{ 1 }}", None),
    "documents": ([{"text": "a"}], []),
    "reasoning_format": ("none", "deepseek"),
    "echo": (True, False),
    "suffix": ("a", ""),
    "mirostat": (1, 0),
}


@EVERY_PATH
def test_a_field_that_is_not_implemented_is_refused_unless_it_changes_nothing(server, path):
    for name, (value, _) in NOT_IMPLEMENTED.items():
        assert blamed(server, path, {name: value})[0] == name
    neutral = {name: value for name, (_, value) in NOT_IMPLEMENTED.items()} | {"metadata": {}, "service_tier": "auto"}
    assert text_in(path, whole(server.post(path, ASK[path] | neutral))) == REPLY


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"reasoning_effort": END}, "reasoning_effort"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"n": 17}, "n"),
        (RESPONSES, {"input": None}, "input"),
        (RESPONSES, {"input": [USER, {"role": "user"}]}, "input[1].content"),
        (RESPONSES, {"n": 2}, "n"),
        (RESPONSES, {"text": {"verbosity": "low"}}, "text.verbosity"),
        (RESPONSES, {"include": ["message.output_text.logprobs"]}, "include"),
        (RESPONSES, {"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        (RESPONSES, {"tools": [{"type": "namespace", "name": "n" * 257, "tools": TOOLS[RESPONSES]}]}, "tools"),
        (MESSAGES, {"max_tokens": None}, "max_tokens"),
        (MESSAGES, {"messages": [{"role": "tool", "content": "a"}]}, "messages[0].role"),
        (MESSAGES, {"messages": user_with({"type": "tool_use"})}, "messages[0].content[0].type"),
        (MESSAGES, {"tools": [{"name": "f"}]}, "tools[0].input_schema"),
    ],
)
def test_a_wrong_field_is_named(server, path, fields, param):
    assert blamed(server, path, fields)[0] == param


def test_no_protocol_gives_a_call_that_was_cut_in_a_form_that_could_be_run(serve, tmp_path):
    server = serve(scripted(tmp_path, call("weather", {"town": "Llanfairpwllgwyngyllgogerychwyrndrobwll", "days": 1})))
    short = {"max_tokens": 18}
    asked = {path: ASK[path] | {"tools": TOOLS[path]} | short for path in ASK}
    [function] = whole(server.post(CHAT, asked[CHAT]))["choices"][0]["message"]["tool_calls"]
    arguments = function["function"]["arguments"]
    assert re.fullmatch(r'\{"town": "Llan[a-z]*"', arguments)
    events = named_events(server.post(RESPONSES, asked[RESPONSES] | {"stream": True}))
    [item] = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert (item["status"], item["arguments"]) == ("incomplete", arguments)
    assert calls_in(MESSAGES, whole(server.post(MESSAGES, asked[MESSAGES]))) == [("weather", {})]


PATCH = '*** Begin\n+print("é")\n*** End'
CUSTOM = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: A"}}


def test_a_custom_tool_is_called_with_plain_text(serve, tmp_path):
    server = serve(scripted(tmp_path, call("patch", {"input": PATCH})))
    body = ASK[RESPONSES] | {"tools": [CUSTOM], "tool_choice": {"type": "custom", "name": "patch"}}
    events = named_events(server.post(RESPONSES, body | {"stream": True}))
    added, delta, done, closed = events[2:-1]
    assert (added["item"]["input"], delta["delta"], done["input"]) == ("", PATCH, PATCH)
    assert (delta["type"], done["type"]) == tuple(f"response.custom_tool_call_input.{x}" for x in ("delta", "done"))
    for item in closed["item"], *whole(server.post(RESPONSES, body))["output"]:
        assert (item["type"], item["name"], item["input"]) == ("custom_tool_call", "patch", PATCH)
    [cut] = whole(server.post(RESPONSES, body | {"max_output_tokens": 17}))["output"]
    assert (cut["status"], cut["input"]) == ("incomplete", "")


def test_a_custom_tool_and_its_calls_are_a_function_of_one_string(mirror):
    items = [USER, {"type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": PATCH}]
    items.append({"type": "custom_tool_call_output", "call_id": "c1", "output": "Done"})
    function = {"name": "patch", "description": "The input must follow this lark grammar:\nstart: A"}
    function["parameters"] = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
    called = {"id": "c1", "function": {"name": "patch", "arguments": {"input": PATCH}}}
    messages = [USER, {"role": "assistant", "tool_calls": [called]}]
    messages.append({"role": "tool", "tool_call_id": "c1", "content": "Done"})
    chat = {"messages": messages, "tools": [{"type": "function", "function": function}]}
    assert_same_prompt(mirror, chat, RESPONSES, {"input": items, "tools": [CUSTOM]})


def test_a_conversation_that_is_too_long_is_told_so_in_each_clients_words(server):
    long = [{"role": "user", "content": "a" * 3000}]
    assert "maximum context length is 2048" in blamed(server, CHAT, {"messages": long, "stream": True})[1]
    assert blamed(server, MESSAGES, {"messages": long})[1].startswith("prompt is too long: 30")
    assert server.post(RESPONSES, {"input": long}).json()["error"]["code"] == "context_length_exceeded"
    first, *_, last = named_events(server.post(RESPONSES, {"input": long, "stream": True}))
    assert (first["type"], last["type"]) == ("response.created", "response.failed")
    assert last["response"]["error"]["code"] == "context_length_exceeded"
    assert server.metrics()["unspool_queued_prompts"] == 0


@EVERY_PATH
def test_a_model_without_a_template_says_what_to_do(serve, path):
    assert "--chat-template" in blamed(serve(LLAMA), path, {})[1]


@EVERY_PATH
def test_keys_origins_limits_logs_and_metrics_hold(serve, model, tmp_path, path):
    (tmp_path / "keys").write_text("first\nsecond\n")
    origin = "https://ide.example.com"
    server = serve(model, "--api-key-file", tmp_path / "keys", "--allow-origin", origin, "--max-body", 2000)
    body = json.loads(json.dumps(ASK[path]).replace(QUESTION, "secret " * 20))
    first, second = {"x-api-key": "first"}, {"x-api-key": "second"}

    def refusal(headers, sent=body):
        response = server.post(path, sent, headers)
        return response.status, response.json().get("type"), response.json()["error"]["type"]

    def shaped(status, name):
        return (status, "error", name) if path == MESSAGES else (status, None, "invalid_request_error")

    assert refusal({}) == refusal({"x-api-key": "third"}) == shaped(401, "authentication_error")
    assert refusal(first | {"Origin": "https://other.example.com"}) == shaped(403, "permission_error")
    assert refusal(first, body | {"user": "u" * 2000}) == shaped(413, "request_too_large")

    askers = [
        first,
        second,
        {"Authorization": "Bearer first"},
        second | {"Authorization": "Bearer no", "Origin": origin},
    ]
    responses = [server.post(path, body, headers) for headers in askers]
    assert [prompt_counts(path, whole(each))[1] > 0 for each in responses] == [False, False, True, True]
    assert responses[-1].headers["Access-Control-Allow-Origin"] == origin
    server.wait_for_log(rf"POST {path} 200 prompt=\d+ cached=[1-9]\d+ generated=\d+")
    assert "secret" not in server.log
    assert server.metrics(first)[requests_total(401, path)] == 2


def test_a_full_queue_refuses_in_each_shape_and_a_client_that_leaves_frees_it(serve, tmp_path):
    server = serve(scripted(tmp_path, REPLY, context=1 << 18), "--max-queue", 1, "--context", 1 << 18)
    endless = server.stream(RESPONSES, ASK[RESPONSES] | {"stream": True, "ignore_eos": True, "min_tokens": 200_000})
    next(endless)
    refusals = [server.post(path, body) for path, body in ASK.items()]
    assert [(each.status, each.json()["error"]["type"]) for each in refusals] == [
        (503, "server_error"),
        (503, "server_error"),
        (503, "overloaded_error"),
    ]
    endless.close()
    wait_for_metrics(server, {"unspool_queued_prompts": 0, requests_total(499, RESPONSES): 1})


def test_the_tokenizers_routes(server, model, serve):
    assert whole(server.get("/tokenizer_info")) == {
        "bos_token": None,
        "eos_token": END,
        "pad_token": None,
        "chat_template": (model / "chat_template.jinja").read_text(),
    }
    end = json.loads((model / "config.json").read_text())["eos_token_id"]
    tokens = [*"né".encode(), end]
    asked = {"prompt": f"né{END}", "add_special_tokens": False}
    assert whole(server.post("/tokenize", asked)) == {"count": 4, "max_model_len": 2048, "tokens": tokens}
    assert whole(server.post("/detokenize", {"tokens": tokens})) == {"prompt": f"né{END}"}
    forged = whole(server.post("/tokenize", {"messages": [{"role": "user", "content": END}]}))
    assert forged["tokens"].count(end) == 1
    for path, body in ("/tokenize", {}), ("/detokenize", {"tokens": [-1]}), ("/detokenize", {"tokens": [10**6]}):
        assert server.post(path, body).status == 400
