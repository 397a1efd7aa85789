"""The openai and anthropic packages, with their stream helpers, against a model whose reply is scripted."""

import json
from contextlib import ExitStack

import anthropic
import openai
import pydantic
import pytest
from conversations import (
    ANSWER,
    ARGUMENTS,
    ASK,
    CALLING,
    CHAT,
    MESSAGES,
    QUESTION,
    RESPONSES,
    TEXT,
    THOUGHT,
    TOOLS,
    USER,
    calls_in,
    whole,
)
from scripted import call, scripted
from serving import Server

KEY = "key-for-this-test"
PLAIN = "Grüß dich, good morning to you."
STREAMS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Clients:
    """They check each reply and event against their own types."""

    def __init__(self, server: Server):
        options = {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}
        self.server = server
        self.openai = openai.OpenAI(base_url=f"{server.url}/v1", **options)
        self.anthropic = anthropic.Anthropic(base_url=server.url, **options)
        self.events = []

    def _read(self, manager, final: str):
        with manager as stream:
            self.events = list(stream)
            return getattr(stream, final)()

    def chat(self, stream: bool, **fields):
        api, fields = self.openai.chat.completions, {"model": "any"} | fields
        return self._read(api.stream(**fields), "get_final_completion") if stream else api.create(**fields)

    def respond(self, stream: bool, **fields):
        api, fields = self.openai.responses, {"model": "any", "store": False} | fields
        return self._read(api.stream(**fields), "get_final_response") if stream else api.create(**fields)

    def message(self, stream: bool, **fields):
        api, fields = self.anthropic.messages, {"model": "any", "max_tokens": 500} | fields
        return self._read(api.stream(**fields), "get_final_message") if stream else api.create(**fields)


@pytest.fixture(scope="module")
def start(unspool_bin, tmp_path_factory):
    with ExitStack() as stack:

        def start(*script) -> Clients:
            model = scripted(tmp_path_factory.mktemp("model"), *script)
            server = Server(unspool_bin / "unspool", model, env={"UNSPOOL_API_KEY": KEY})
            stack.callback(server.stop)
            clients = Clients(server)
            stack.enter_context(clients.openai)
            stack.enter_context(clients.anthropic)
            return clients

        yield start


@pytest.fixture(scope="module")
def agent(start):
    return start(CALLING, ANSWER)


@pytest.fixture(scope="module")
def talker(start):
    return start(PLAIN)


@STREAMS
def test_a_round_trip_in_chat_completions(agent, stream):
    (choice,) = agent.chat(stream, messages=[USER], tools=TOOLS[CHAT]).choices
    said = choice.message
    assert (choice.finish_reason, said.reasoning_content.strip(), said.content.strip()) == ("tool_calls", THOUGHT, TEXT)
    assert [(each.function.name, json.loads(each.function.arguments)) for each in said.tool_calls] == [
        ("weather", each) for each in ARGUMENTS
    ]
    assert len({each.id for each in said.tool_calls}) == 2

    results = [{"role": "tool", "tool_call_id": each.id, "content": "Wet"} for each in said.tool_calls]
    (choice,) = agent.chat(stream, messages=[USER, said.to_dict(), *results], tools=TOOLS[CHAT]).choices
    assert (choice.finish_reason, choice.message.content, choice.message.tool_calls) == ("stop", ANSWER, None)


def test_a_chunk_holds_one_thing_and_only_the_last_has_usage(agent):
    fields = {"model": "any", "messages": [USER], "tools": TOOLS[CHAT]}
    *chunks, last = agent.openai.chat.completions.create(**fields, stream=True, stream_options={"include_usage": True})
    deltas = [chunk.choices[0].delta.to_dict() for chunk in chunks]
    assert (deltas[0], deltas[-1]) == ({"role": "assistant", "content": ""}, {})
    assert all(len(delta) == 1 for delta in deltas[1:-1])
    pieces = [piece for delta in deltas for piece in delta.get("tool_calls", [])]
    assert all("arguments" in piece["function"] for piece in pieces)
    assert [piece["index"] for piece in pieces if "id" in piece or "name" in piece["function"]] == [0, 1]
    assert {chunk.usage for chunk in chunks} == {None}
    usage = agent.openai.chat.completions.create(**fields).usage
    assert (last.choices, last.usage.total_tokens) == ([], usage.prompt_tokens + usage.completion_tokens)


@STREAMS
def test_choices_and_log_probabilities(talker, stream):
    choices = talker.chat(stream, messages=[USER], n=2, logprobs=True, top_logprobs=2).choices
    assert [choice.index for choice in choices] == [0, 1]
    for choice in choices:
        tokens = choice.logprobs.content
        assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content == PLAIN
        assert all(len(each.top_logprobs) == 2 and each.top_logprobs[0].logprob == each.logprob for each in tokens)


@STREAMS
def test_a_round_trip_in_responses(agent, stream):
    response = agent.respond(stream, input=QUESTION, tools=[*TOOLS[RESPONSES], {"type": "web_search"}])
    thought, _, *calls = response.output
    assert (response.status, thought.content[0].text.strip(), response.output_text.strip()) == (
        "completed",
        THOUGHT,
        TEXT,
    )
    assert [(each.name, json.loads(each.arguments)) for each in calls] == [("weather", each) for each in ARGUMENTS]
    assert [tool.type for tool in response.tools] == ["function"]
    assert 0 < response.usage.output_tokens_details.reasoning_tokens <= response.usage.output_tokens
    if stream:
        assert [event.sequence_number for event in agent.events] == list(range(len(agent.events)))
        done = [event.item for event in agent.events if event.type == "response.output_item.done"]
        assert [item.id for item in done] == [item.id for item in response.output]
        assert [item.arguments for item in done[2:]] == [each.arguments for each in calls]
        assert "".join(e.delta for e in agent.events if e.type == "response.output_text.delta") == response.output_text

    results = [{"type": "function_call_output", "call_id": each.call_id, "output": "Wet"} for each in calls]
    second = agent.respond(stream, input=[USER, *response.output, *results], tools=TOOLS[RESPONSES])
    assert second.output_text == ANSWER
    assert second.usage.input_tokens_details.cached_tokens > 0


def test_a_call_comes_back_in_its_namespace(start):
    tools = [{"type": "namespace", "name": "sky", "description": "Above", "tools": TOOLS[RESPONSES]}]
    (made,) = start(call("sky__weather", ARGUMENTS[0])).respond(True, input=QUESTION, tools=tools).output
    assert (made.namespace, made.name) == ("sky", "weather")


@STREAMS
def test_a_round_trip_in_messages(agent, stream):
    fields = {"tools": TOOLS[MESSAGES], "thinking": {"type": "adaptive"}}
    said = agent.message(stream, messages=[USER], **fields)
    thought, text, *calls = said.content
    assert (said.stop_reason, thought.thinking.strip(), text.text.strip()) == ("tool_use", THOUGHT, TEXT)
    assert thought.signature
    assert [(each.name, list(each.input.items())) for each in calls] == [("weather", [*a.items()]) for a in ARGUMENTS]

    results = [{"type": "tool_result", "tool_use_id": each.id, "content": "Wet"} for each in calls]
    messages = [USER, {"role": "assistant", "content": said.content}, {"role": "user", "content": results}]
    second = agent.message(stream, messages=messages, **fields)
    assert (second.stop_reason, [block.text for block in second.content]) == ("end_turn", [ANSWER])
    counted = agent.anthropic.messages.count_tokens(model="any", messages=messages, **fields).input_tokens
    assert counted - second.usage.input_tokens == second.usage.cache_read_input_tokens > 0


@STREAMS
def test_a_stop_sequence_is_named(talker, stream):
    said = talker.message(stream, messages=[USER], stop_sequences=["night", " morning"])
    assert (said.stop_reason, said.stop_sequence, said.content[0].text) == (
        "stop_sequence",
        " morning",
        "Grüß dich, good",
    )


def test_a_limit_inside_a_call_is_never_reported_as_a_call(agent):
    limit = agent.chat(False, messages=[USER], tools=TOOLS[CHAT]).usage.completion_tokens - 9
    chunks = agent.openai.chat.completions.create(
        model="any", messages=[USER], tools=TOOLS[CHAT], max_completion_tokens=limit, stream=True
    )
    assert [chunk.choices[0].finish_reason for chunk in chunks][-1] == "length"
    for stream in False, True:
        said = agent.message(stream, messages=[USER], tools=TOOLS[MESSAGES], max_tokens=limit)
        assert (said.stop_reason, said.usage.output_tokens) == ("max_tokens", limit)
    *_, last = agent.openai.responses.create(
        model="any", input=QUESTION, tools=TOOLS[RESPONSES], max_output_tokens=limit, stream=True
    )
    assert (last.type, last.response.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert [item.status for item in last.response.output[2:]] == ["completed", "incomplete"]


@pytest.mark.parametrize(
    ("path", "fields", "count"),
    [
        (CHAT, {"tool_choice": "none"}, 0),
        (CHAT, {"tool_choice": "required", "parallel_tool_calls": False}, 1),
        (RESPONSES, {"tool_choice": "none"}, 0),
        (RESPONSES, {"tool_choice": {"type": "function", "name": "weather"}, "parallel_tool_calls": False}, 1),
        (MESSAGES, {"tool_choice": {"type": "none"}}, 0),
        (MESSAGES, {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}, 1),
        (MESSAGES, {"tool_choice": {"type": "any"}}, 2),
    ],
)
def test_the_choice_of_tools_is_enforced(two_calls, path, fields, count):
    body = ASK[path] | {"tools": TOOLS[path], "max_tokens": 100} | fields
    reply = whole(two_calls.server.post(path, body, {"x-api-key": KEY}))
    assert calls_in(path, reply) == [("weather", each) for each in ARGUMENTS[:count]]


@pytest.fixture(scope="module")
def two_calls(start):
    return start("\n".join(call("weather", each) for each in ARGUMENTS))


class Forecast(pydantic.BaseModel):
    town: str
    days: int


def test_the_helpers_that_parse_a_schema(start):
    clients, expected = start(json.dumps(ARGUMENTS[0], ensure_ascii=False)), Forecast(**ARGUMENTS[0])
    assert clients.chat(True, messages=[USER], response_format=Forecast).choices[0].message.parsed == expected
    assert clients.respond(True, input=QUESTION, text_format=Forecast).output_parsed == expected
    assert clients.message(True, messages=[USER], output_format=Forecast).parsed_output == expected


@STREAMS
def test_errors_become_the_clients_own(talker, stream):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    with pytest.raises(anthropic.BadRequestError, match='is "image"'):
        talker.message(stream, messages=[{"role": "user", "content": [image]}])
    with pytest.raises(openai.BadRequestError) as refused:
        talker.chat(stream, messages=[{"role": "user", "content": "a" * 9000}])
    assert refused.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.AuthenticationError) as refused:
        talker.anthropic.with_options(api_key="wrong").messages.count_tokens(model="any", messages=[USER])
    assert refused.value.body["error"]["type"] == "authentication_error"


@STREAMS
def test_a_custom_tools_call_has_plain_text(start, stream):
    clients = start(call("patch", {"input": PLAIN}))
    [item] = clients.respond(stream, input=QUESTION, tools=[{"type": "custom", "name": "patch"}]).output
    assert (item.type, item.name, item.input) == ("custom_tool_call", "patch", PLAIN)
