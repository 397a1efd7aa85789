"""Conversations for real templates. All free text in them holds MARK, and none holds a special token."""

import itertools
import json

MARK = "§"

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": 'Says § whether it\'s <hot> & "dry".\nTwo lines.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "§ Zürich, 東京", "default": "Oslo"},
                    "unit": {"type": "string", "description": "§", "enum": ["°C", "°F"]},
                    "days": {"type": "integer", "description": "§ ", "minimum": 1, "maximum": 2**64 - 1},
                    "hours": {"type": "array", "description": "§", "items": {"type": "number", "multipleOf": 0.5}},
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {"name": "now", "description": "§", "parameters": {"type": "object", "properties": {}}},
    },
]
NESTED = {
    "type": "object",
    "properties": {
        "items": {"type": "array", "items": {"type": "object", "properties": {"type": {"type": ["string", "null"]}}}},
        "at": {"oneOf": [{"type": "boolean", "default": False}, {"type": "object", "required": ["x§"]}]},
        "near": {"anyOf": [{"$ref": "#/$defs/p"}, {"type": "null"}], "nullable": True, "default": None},
    },
    "additionalProperties": False,
    "$defs": {"p": {"type": "number", "minimum": -1e-7}},
}
ODD_TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "", "parameters": NESTED, "strict": True}}
]
ARGUMENTS = {"city": '§ O\'Hare "é"\n', "days": 2, "hours": [1.0, 1e-5], "more": {"a§": None, "b": True}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id_, name, arguments):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(id_, name, content):
    return said("tool", content, tool_call_id=id_, name=name)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = said("system", " Be § brief.\n")
USER = said("user", "Héllo § 世界 😀 <b> & 'you' {{ x }}\u3000\n")
REPLY = said("assistant", "\n§ Hi.  ")
THOUGHT = {"reasoning_content": "\nHm §.\n", "thinking": "\nHm §.\n"}
ONE = [call("abcdefgh1", "weather", ARGUMENTS)]
TWO = [*ONE, call("abcdefgh2", "now", {})]
RESULTS = [result("abcdefgh1", "weather", '{"§": 21.5}'), result("abcdefgh2", "now", "§ noon")]

WITHOUT_TOOLS = [
    [],
    [USER],
    [SYSTEM, USER],
    [SYSTEM, USER, REPLY, said("user", ""), REPLY, USER],
    [USER, {**REPLY, **THOUGHT}, USER, {**REPLY, **THOUGHT}],
    [USER, said("assistant", "<think>\n§ Hm\n</think>\n\n§ So."), said("user", "§ /no_think")],
    [said("system", parts("§a")), said("user", parts("§b ", "§c")), said("assistant", parts("§d")), USER],
    [said("developer", "§ Obey."), USER, USER, SYSTEM],
]
WITH_TOOLS = [
    [USER],
    [SYSTEM, USER, said("assistant", "", tool_calls=ONE), RESULTS[0]],
    [USER, {"role": "assistant", "tool_calls": ONE, **THOUGHT}, RESULTS[0], REPLY, USER],
    [SYSTEM, USER, {**REPLY, "tool_calls": TWO, **THOUGHT}, *RESULTS, REPLY],
    [
        USER,
        said("assistant", "", tool_calls=[call("abcdefgh1", "weather", json.dumps({"a": "§"}, ensure_ascii=False))]),
        RESULTS[0],
    ],
]
SETTINGS = [
    {"add_generation_prompt": True},
    {"add_generation_prompt": True, "enable_thinking": False, "thinking": False},
    {"add_generation_prompt": False, "enable_thinking": True, "thinking": True, "reasoning_effort": "low"},
]
INPUTS = [
    *({"messages": messages, "tools": None, "documents": None} for messages in WITHOUT_TOOLS),
    *({"messages": messages, "tools": TOOLS, "documents": None} for messages in WITH_TOOLS),
    {"messages": WITH_TOOLS[1], "tools": ODD_TOOLS, "documents": None},
    {"messages": [SYSTEM, USER]},
    {"messages": [USER], "tools": [], "documents": [{"doc_id": 1, "title": "§ T", "text": "§ Text"}]},
]
CASES = [
    {"trusted": {"bos_token": "<|bos|>", "eos_token": "<|eos|>", **settings}, "untrusted": variables}
    for variables, settings in itertools.product(INPUTS, SETTINGS)
]
