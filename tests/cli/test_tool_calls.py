"""Reasoning and tool calls, from models that say what a test tells them to, and from ones that say anything."""

import json
import re

import pytest
from scripted import END, FORMATS, babbler, call, scripted

USER = [{"role": "user", "content": "Hello"}]
REASONING = ("hermes", "qwen_xml", "glm", "mistral", "gemma", "harmony")
OPENINGS = {"qwen_xml": "<think>\n", "glm": "<think>"}
CALLERS = [form for form in FORMATS if form != "none"]


def tool(name, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


WEATHER = [tool("weather", ["city"], city={"type": "string"}, days={"type": "integer"})]
OSLO = {"city": "Oslo", "days": 2}
JSON_CALL = json.dumps({"name": "weather", "arguments": OSLO})
REPLIES = {
    "hermes": "<think>\nWhy.\n</think>\n\nLooking.\n" + call("weather", OSLO),
    "qwen_xml": "<think>\nWhy.\n</think>\n\nLooking.\n\n<tool_call>\n<function=weather>\n<parameter=days>\n2\n"
    "</parameter>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>",
    "glm": "<think>Why.</think>Looking.<tool_call>weather<arg_key>city</arg_key><arg_value>Oslo</arg_value>"
    "<arg_key>days</arg_key><arg_value>2</arg_value></tool_call>",
    "llama": "Looking.\n" + JSON_CALL.replace("arguments", "parameters"),
    "nemo": f'Looking.[TOOL_CALLS][{JSON_CALL[:-1]}, "id": "abcdefghi"}}]',
    "mistral": f"[THINK]Why.[/THINK]Looking.[TOOL_CALLS]weather[ARGS]{json.dumps(OSLO)}",
    "mistral_ids": f"Looking.[TOOL_CALLS]weather[CALL_ID]abcdefghi[ARGS]{json.dumps(OSLO)}",
    "granite": f"Looking.<|tool_call|>[{JSON_CALL}]",
    "gemma": "<|channel>thought\nWhy.\n<channel|>Looking."
    '<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|>',
    "harmony": "<|channel|>analysis<|message|>Why.<|end|><|start|>assistant<|channel|>commentary<|message|>Looking."
    "<|end|><|start|>assistant<|channel|>commentary to=functions.weather <|constrain|>json<|message|>"
    + json.dumps(OSLO),
}


def calls_of(choice):
    return [(each["name"], each["arguments"]) for each in choice.get("tool_calls", [])]


def chat(unspool, model, **fields):
    return unspool.choice(model, **{"messages": USER, "tools": WEATHER, "max_tokens": 200} | fields)


def refusal(unspool, model, **fields):
    return unspool.results(model, [{"messages": USER, "tools": WEATHER} | fields], status=2)[0]["error"]


@pytest.mark.parametrize("form", CALLERS)
def test_each_format_gives_its_reasoning_text_and_call(unspool, tmp_path, form):
    choice = chat(unspool, scripted(tmp_path, REPLIES[form], form=form))
    assert choice.get("reasoning") == ("Why." if form in REASONING else None)
    assert (choice["text"], calls_of(choice)) == ("Looking.", [("weather", OSLO)])
    assert choice["finish_reason"] == "tool_calls"
    short = form in ("nemo", "mistral", "mistral_ids")
    assert re.fullmatch("[a-zA-Z0-9]{9}" if short else "call_[a-zA-Z0-9]{24}", choice["tool_calls"][0]["id"])


def test_a_reply_that_is_cut_anywhere_ends_with_length_and_loses_nothing(unspool, tmp_path):
    reply = "Looking.\n" + call("weather", {"city": "San Francisco"})
    model = scripted(tmp_path, reply)
    limits = range(1, len(chat(unspool, model)["token_ids"]))
    results = unspool.results(model, [{"messages": USER, "tools": WEATHER, "max_tokens": limit} for limit in limits])
    written = unspool.results(model, [{"prompt": "?", "max_tokens": limit} for limit in limits])
    for result, plain in zip(results, written, strict=True):
        choice, text = result["choices"][0], plain["choices"][0]["text"]
        assert choice["finish_reason"] == "length"
        if city := re.search('"city": "([^"]*)', text):
            assert (choice["text"], calls_of(choice)) == ("Looking.", [("weather", {"city": city[1]})])
        else:
            assert (choice["text"], calls_of(choice)) in [(text, []), ("Looking.", [("weather", {})])]


def test_ids_repeat_with_the_request_and_differ_between_calls_choices_and_turns(unspool, tmp_path):
    model = scripted(tmp_path, call("weather", OSLO) + "\n" + call("weather", {"city": "Rome"}))
    request = {"messages": USER, "tools": WEATHER, "n": 2, "temperature": 1, "seed": 1}
    later = request | {"messages": [*USER, {"role": "assistant", "content": "Hi"}, *USER]}
    first, again, second = (
        [each["id"] for choice in result["choices"] for each in choice["tool_calls"]]
        for result in unspool.results(model, [request, request, later])
    )
    assert first == again
    assert len(set(first + second)) == 8


def test_one_call_ends_the_reply_where_only_one_is_allowed(unspool, tmp_path):
    model = scripted(tmp_path, call("weather", OSLO) + "\n" + call("weather", {"city": "Rome"}))
    choice = chat(unspool, model, parallel_tool_calls=False)
    assert (calls_of(choice)[0], len(calls_of(choice))) == (("weather", OSLO), 1)


def test_a_schema_starts_after_reasoning_that_the_prompt_opened(unspool, tmp_path):
    model = scripted(tmp_path, 'No <tool_call> {now}.\n</think>\n\n{"city": "Oslo"}', opening="<think>\n")
    for tools in (None, WEATHER):
        choice = chat(unspool, model, tools=tools, json_schema=WEATHER[0]["function"]["parameters"])
        assert (choice["reasoning"], choice["text"]) == ("No <tool_call> {now}.", '{"city": "Oslo"}')
        assert (choice["finish_reason"], calls_of(choice)) == ("stop", [])


def test_stop_strings_end_the_answer_and_not_the_reasoning(unspool, tmp_path):
    model = scripted(tmp_path, "<think>One. Two.</think>Three. Four.")
    choice = chat(unspool, model, tools=None, stop=["."])
    assert (choice["reasoning"], choice["text"], choice["finish_reason"]) == ("One. Two.", "Three", "stop")


def test_beams_keep_their_reasoning_apart_and_are_refused_with_tools(unspool, tmp_path):
    model = scripted(tmp_path, "<think>One.</think>Two.")
    choice = chat(unspool, model, tools=None, num_beams=2)
    assert (choice["reasoning"], choice["text"]) == ("One.", "Two.")
    assert refusal(unspool, model, num_beams=2)["param"] == "num_beams"
    assert refusal(unspool, model, num_beams=2, tools=None, stop="x")["param"] == "num_beams"


def test_tools_are_refused_for_a_model_of_no_known_format(unspool, tmp_path):
    error = refusal(unspool, scripted(tmp_path, "Hello", form="none"))
    assert error["param"] == "tools"
    assert "no format of tool calls" in error["message"]


@pytest.mark.parametrize("form", ["hermes", "qwen_xml", "gemma"])
def test_only_a_strict_tool_is_refused_for_what_cannot_be_enforced(unspool, tmp_path, form):
    model = scripted(tmp_path, REPLIES[form], form=form)
    unique = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    lax = tool("weather", city={"type": "string", "format": "city"}, days={"type": "integer"}, tags=unique)
    assert calls_of(chat(unspool, model, tools=[lax])) == [("weather", OSLO)]
    strict = tool("weather", tags=unique)
    strict["function"]["strict"] = True
    error = refusal(unspool, model, tools=[strict])
    assert error["param"] == "tools"
    assert "uniqueItems" in error["message"]
    assert "weather" in error["message"]


def test_tools_whose_limits_outgrow_a_grammar_keep_their_types_unless_they_are_strict(unspool, tmp_path):
    model = scripted(tmp_path, REPLIES["hermes"])
    notes = [tool(f"note{i}", text={"type": "string", "maxLength": 3000 + i}) for i in range(12)]
    assert calls_of(chat(unspool, model, tools=WEATHER + notes)) == [("weather", OSLO)]
    no_days = [tool("weather", ["city"], city={"type": "string"})]
    assert "days" not in calls_of(chat(unspool, model, tools=no_days + notes))[0][1]
    for note in notes:
        note["function"]["strict"] = True
    assert "too large" in refusal(unspool, model, tools=WEATHER + notes)["message"]


def test_a_strict_tools_plain_string_is_not_cut_before_its_maximum(unspool, tmp_path):
    text = " ".join(map(str, range(100, 190)))
    reply = f"<tool_call>\n<function=note>\n<parameter=text>\n{text}\n</parameter>\n</function>\n</tool_call>"
    note = tool("note", text={"type": "string", "maxLength": len(text)})
    note["function"]["strict"] = True
    choice = chat(unspool, scripted(tmp_path, reply, form="qwen_xml"), tools=[note])
    assert calls_of(choice) == [("note", {"text": text})]


def test_what_a_small_request_would_copy_many_times_is_refused(unspool, tmp_path):
    template = "{# " + FORMATS["qwen_xml"][0] + " #}{{ tools[0].function.name }}{{ messages }}"
    model = scripted(tmp_path, "Hello", form="qwen_xml", template=template)
    shared = tool("f", **{f"p{i}": {"$ref": "#/$defs/long"} for i in range(1000)})
    shared["function"]["parameters"]["$defs"] = {"long": {"const": "a" * 100_000}}
    assert "too complex" in refusal(unspool, model, tools=[shared])["message"]
    assert "256 bytes" in refusal(unspool, model, tools=[tool("f" * 257)])["message"]
    called = {"role": "assistant", "tool_calls": [{"function": {"name": "f" * 257}}]}
    assert "256 bytes" in refusal(unspool, model, messages=[*USER, called])["message"]


POINT = {"type": "object", "properties": {"x": {"type": "boolean"}}, "required": ["x"], "additionalProperties": False}
WALKED = [
    tool(
        "edit",
        ["path", "mode"],
        path={"type": "string"},
        mode={"enum": ["1", "a b", 2]},
        line={"type": "integer", "minimum": 3, "maximum": 40},
        force={"type": "boolean"},
        code={"type": "string", "pattern": "^[0-9]{2}$"},
        at={"anyOf": [POINT, {"type": "null"}]},
        tags={"type": "array", "items": {"type": "string", "maxLength": 3}, "maxItems": 2},
    ),
    {"type": "function", "function": {"name": "edit_all"}},
]
IS_VALID = {
    "path": lambda value: type(value) is str,
    "mode": lambda value: value in ("1", "a b", 2),
    "line": lambda value: type(value) is int and 3 <= value <= 40,
    "force": lambda value: type(value) is bool,
    "code": lambda value: type(value) is str and re.fullmatch("[0-9]{2}", value),
    "at": lambda value: value is None or (list(value) == ["x"] and type(value["x"]) is bool),
    "tags": lambda value: type(value) is list and len(value) <= 2 and all(len(tag) <= 3 for tag in value),
}
# Tokens that end things, that begin them, and that straddle the two.
WORDS = [
    *['"', '",', '"}', "}", "]", "}\n</", "\n<", "é", "\\u", "\\ud83d", "<think>", "</think>", ".<tool", "_call>"],
    *["<tool_call>", "</tool_call>", "\n</parameter>", "</parameter>", "</arg_value>", "[TOOL_CALLS", '<|"', "|>"],
    *['{"name": "edit', '", "parameters": ', '_all", "parameters":'],
]


def walks(unspool, tmp_path, form, opening, *requests):
    """For each request, the choices that finished."""
    # GLM's tags, a byte at a time, would leave few calls room to end.
    tags = ["arg_key>", "</arg_key><arg_value>", "</arg_value></tool_call>"] if form == "glm" else []
    model, ids = babbler(tmp_path, WORDS + tags, form=form, opening=opening)
    bias = {ids[word.encode()]: 3.5 for word in WORDS + tags + FORMATS[form][1]} | {ids[END.encode()]: 3}
    shared = {"messages": USER, "tools": WALKED, "temperature": 1, "seed": 1, "n": 16, "max_tokens": 400}
    results = unspool.results(model, [shared | {"logit_bias": bias} | request for request in requests], "--threads", 1)
    finished = [[choice for choice in result["choices"] if choice["finish_reason"] != "length"] for result in results]
    for choices in finished:
        assert choices
        for choice in choices:
            assert choice["finish_reason"] == ("tool_calls" if calls_of(choice) else "stop"), choice
            for name, arguments in calls_of(choice):
                assert (name, arguments) == ("edit_all", {}) or name == "edit", choice
                assert name != "edit" or {"path", "mode"} <= arguments.keys(), choice
                assert all(IS_VALID[key](value) for key, value in arguments.items()), choice
    return finished


@pytest.mark.parametrize(("form", "opening"), [(form, "") for form in CALLERS] + list(OPENINGS.items()))
@pytest.mark.sanitized_cases(4)
def test_random_walks_keep_to_the_tools_and_the_choice(unspool, tmp_path, form, opening):
    auto, single, required, named, none, beside = walks(
        unspool,
        tmp_path,
        form,
        opening,
        {},
        {"parallel_tool_calls": False},
        {"tool_choice": "required"},
        {"tool_choice": {"type": "function", "function": {"name": "edit"}}},
        {"tool_choice": "none"},
        {"regex": "\n?[ab]{3}"},
    )
    assert {bool(calls_of(choice)) for choice in auto} == {False, True}
    assert max(len(calls_of(choice)) for choice in single) == 1
    assert all(calls_of(choice) and choice["text"] == "" for choice in required)
    assert all([name for name, _ in calls_of(choice)] == ["edit"] for choice in named)
    assert not any(map(calls_of, none))
    assert all(re.fullmatch("" if calls_of(choice) else "\n?[ab]{3}", choice["text"]) for choice in beside)
    if form not in ("llama", "harmony"):
        assert max(len(calls_of(choice)) for choice in auto + required) > 1
    if form in ("hermes", "qwen_xml", "glm"):
        assert not any("<tool_call>" in choice["text"] for choice in auto + none if not calls_of(choice))
