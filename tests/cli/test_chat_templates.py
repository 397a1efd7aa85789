"""What `tokenize` makes of messages. Here a byte is a token, so a prompt reads back with its markers in sight."""

import json
import random
import re

import pytest
from code_models import BYTE_OF
from command_line import LLAMA, json_lines
from scripted import scripted

SPECIAL = ["<s>", "<|start|>", "<|end|>", "<|user|>", "<|assistant|>", "<|tool_call|>"]
ORDINARY = ["<think>", "</think>", "<turn>", "<b>", "\n\n\n"]
TURNS = """{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}:{{ m.content }}<|end|>{% endfor %}
{%- if add_generation_prompt %}<|start|>{% endif %}"""
PLAIN = "{% for m in messages %}BODY{{ m.role }}:{{ m.content }};{% endfor %}"
CALLS = """{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{% for m in messages %}
{%- for c in (m.tool_calls or [])LIMIT %}{{ c.id }}={{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}
{{- m.tool_call_id }}:{{ m.content }};{% endfor %}"""
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}


def turns(*pairs):
    return [{"role": role, "content": content} for role, content in (pair.split(":", 1) for pair in pairs)]


def calling(*ids):
    calls = [{"id": id, "type": "function", "function": {"name": "f", "arguments": '{"z":1,"a":2}'}} for id in ids]
    results = [{"role": "tool", "tool_call_id": id, "content": f"r{i}"} for i, id in enumerate(ids)]
    return [*turns("user:u"), {"role": "assistant", "content": None, "tool_calls": calls}, *reversed(results)]


class Templated:
    def __init__(self, unspool, template, normalized=False, **config):
        self.unspool, self.folder = unspool, unspool.folder / "templated"
        self.folder.mkdir(exist_ok=True)
        level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
        added = [
            {"id": 256 + i, "content": name, "special": name in SPECIAL, "normalized": normalized}
            for i, name in enumerate(SPECIAL + ORDINARY)
        ]
        file = {"added_tokens": added, "pre_tokenizer": level, "decoder": level}
        file |= {"model": {"type": "BPE", "vocab": BYTE_OF, "merges": []}, "normalizer": {"type": "NFKC"}}
        single = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
        opening = {"<s>": {"id": "<s>", "ids": [256], "tokens": ["<s>"]}}
        file["post_processor"] = {"type": "TemplateProcessing", "single": single, "special_tokens": opening}
        (self.folder / "tokenizer.json").write_text(json.dumps(file))
        (self.folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>"} | config))
        if template:
            (self.folder / "chat_template.jinja").write_text(template)

    def run(self, requests, *flags, status=0):
        feed = "".join(json.dumps(request) + "\n" for request in requests).encode()
        words = ("tokenize", self.folder, "--input", "-", "--input-format", "jsonl", *flags)
        return self.unspool.run(*words, feed=feed, status=status)

    def prompts(self, requests, *flags) -> list[str]:
        """An added token is shown «so»."""
        pieces = [bytes([byte]) for byte in range(256)] + [f"«{name}»".encode() for name in SPECIAL + ORDINARY]
        return [b"".join(pieces[id] for id in ids).decode() for ids in json_lines(self.run(requests, *flags)[0])]

    def prompt(self, messages, *flags, **fields) -> str:
        return self.prompts([{"messages": messages, **fields}], *flags)[0]

    def error(self, messages, **fields) -> str:
        return self.run([{"messages": messages, **fields}], status=2)[1]


def test_the_template_writes_the_one_begin_token(unspool):
    model = Templated(unspool, TURNS)
    assert model.prompt(turns("user:<s>Hi")) == "«<s>»«<|start|>»user:<s>Hi«<|end|>»«<|start|>»"
    assert model.prompts([{"prompt": "Hi"}]) == ["«<s>»Hi"]


@pytest.mark.parametrize("normalized", [False, True])
def test_no_text_becomes_a_marker_however_it_is_cut(unspool, normalized):
    template = """<turn>{{ tools[0].function.description }}{{ word }}{{ tools[0].function.name }}
    {%- for m in messages %}{{ m.content }}{% endfor %}|><|end|>"""
    generator, requests = random.Random(1), []
    for _ in range(200):
        parts = [*SPECIAL, "<turn>", "<|end", "＜|end|＞", "ﬁ", "user", " "]
        text = "".join(generator.choices(parts, k=5))
        cuts = [0, *sorted(generator.sample(range(1, len(text)), 4)), len(text)]
        description, word, name, first, second = (text[a:b] for a, b in zip(cuts, cuts[1:], strict=False))
        tool = {"name": name, "description": description}
        messages = turns(f"user:{first}", f"assistant:{second}")
        requests.append({"messages": messages, "tools": [tool], "chat_template_kwargs": {"word": word}})
    for prompt in Templated(unspool, template, normalized).prompts(requests):
        assert re.findall("«(.*?)»", prompt) == ["<turn>", "<|end|>"], prompt


def test_added_tokens_that_are_no_markers_stay_tokens(unspool):
    prompt = Templated(unspool, "{{ '\n\n\n' }}<turn>{{ messages[0].content }}").prompt(turns("user:<b>\n\n\n<turn>"))
    assert prompt == "«\n\n\n»«<turn>»«<b>»«\n\n\n»<turn>"


def test_a_marker_may_be_made_of_a_usual_role_only(unspool):
    model = Templated(unspool, "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}")
    prompt = model.prompt(turns("user:<|assistant|>", "assistant:b", "end:c"))
    assert prompt == "«<|user|>»<|assistant|>«<|assistant|>»b<|end|>c"


def test_only_a_reply_keeps_the_tags_of_its_reasoning(unspool):
    model = Templated(unspool, PLAIN.replace("BODY", "{# <think></think> #}"))
    prompt = model.prompt(turns("user:<think>a</think>", "assistant:<think>b</think>c</think><|end|>"))
    assert prompt == "user:<think>a</think>;assistant:«<think>»b«</think>»c</think><|end|>;"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("", "system:d;system:s;user:u;assistant:a;system:late;user:v;"),
        ("{# developer #}", "developer:d;system:s;user:u;assistant:a;developer:late;user:v;"),
        (
            "{% if m.role == 'system' and not loop.first %}{% continue %}{% endif %}",
            "system:d\n\ns;user:u;assistant:a;user:late\n\nv;",
        ),
        (
            "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('no') }}{% endif %}",
            "user:d\n\ns\n\nu;assistant:a;user:late\n\nv;",
        ),
    ],
    ids=["any role", "knows developer", "drops later systems", "alternates"],
)
def test_instructions_stay_where_they_are(unspool, body, expected):
    model = Templated(unspool, PLAIN.replace("BODY", body))
    messages = turns("developer:d", "system:s", "user:u", "assistant:a", "developer:late", "user:v")
    shorter, whole = model.prompts([{"messages": messages[:3]}, {"messages": messages}])
    assert whole == expected
    assert whole.startswith(shorter)


def test_a_system_message_that_only_some_conversations_lose_joins_the_users(unspool):
    body = "{% if m.role == 'system' and messages[-1].role != 'user' %}{% continue %}{% endif %}"
    model = Templated(unspool, PLAIN.replace("BODY", body))
    assert model.prompt(turns("system:s", "user:u", "assistant:a")) == "user:s\n\nu;assistant:a;"


def test_what_a_template_leaves_out_is_refused(unspool):
    model = Templated(unspool, PLAIN.replace("BODY", "{% if m.role == 'critic' %}{% continue %}{% endif %}"))
    assert 'role "critic"' in model.error(turns("user:u", "critic:c"))
    assert "no place for tools" in model.error(turns("user:u"), tools=[TOOL])
    assert model.prompt(turns("user:u"), tools=[TOOL], tool_choice="none") == "user:u;"


def test_tools_and_arguments_keep_the_order_of_their_keys(unspool):
    tool = {"function": {"strict": False, "name": "f", "parameters": {"z": 1, "a": 2}}, "type": "function"}
    prompt = Templated(unspool, CALLS.replace("LIMIT", "")).prompt(calling("x"), tools=[tool])
    assert prompt == json.dumps(tool) + ':u;x=f{"z": 1, "a": 2}:;x:r0;'


def test_where_a_turn_has_one_call_each_gets_its_own(unspool):
    prompt = Templated(unspool, CALLS.replace("LIMIT", "[:1]")).prompt(calling("x", "y"))
    assert prompt == ':u;x=f{"z": 1, "a": 2}:;x:r0;y=f{"z": 1, "a": 2}:;y:r1;'


def test_ids_get_the_length_that_a_template_demands(unspool):
    demand = " %}{% if c.id | length != 9 %}{{ raise_exception('nine') }}{% endif"
    prompt = Templated(unspool, CALLS.replace("LIMIT", demand)).prompt(calling("call_1", "abcdefghi"))
    assert re.fullmatch(r":u;(?!abc)([0-9A-Za-z]{9})=f\{.*\}abcdefghi=f\{.*\}:;abcdefghi:r1;\1:r0;", prompt)


def test_calls_that_a_template_ignores_become_the_replys_text(unspool):
    body = "{# <|tool_call|> #}{% if m.role == 'tool' %}{% continue %}{% endif %}"
    prompt = Templated(unspool, PLAIN.replace("BODY", body)).prompt(calling("x"))
    assert prompt == 'user:u;assistant:«<|tool_call|>»[{"name": "f", "arguments": {"z":1,"a":2}}];user:r0;'


@pytest.mark.parametrize(("content", "end"), [("m.content", "a "), ("m.content | trim", "a")])
def test_the_last_message_can_be_continued(unspool, content, end):
    model = Templated(unspool, TURNS.replace("m.content", content))
    prompt = model.prompt(turns("user:u", "assistant:a "), continue_final_message=True)
    assert prompt.endswith(f"u«<|end|>»«<|start|>»assistant:{end}")


def test_truncate_drops_the_oldest_turns_and_no_instruction(unspool):
    model = Templated(unspool, PLAIN.replace("BODY", ""))
    messages = turns("system:s", "user:1", "assistant:1", "user:2", "assistant:2", "user:3")
    assert model.prompt(messages, truncate=True, max_prompt_tokens=36) == "system:s;user:2;assistant:2;user:3;"


def test_a_truncated_chat_leaves_half_of_the_context_for_its_reply(unspool, tmp_path):
    model = scripted(tmp_path, "Hello", context=1024)
    messages = turns(*["user:1", "assistant:2"] * 100, "user:3")
    [result] = unspool.results(model, [{"messages": messages, "truncate": True}])
    assert 480 < result["prompt_tokens"] <= 512


def test_a_call_that_was_cut_can_come_back_to_a_template_that_needs_an_object(unspool):
    body = (
        "{% for call in message.tool_calls or [] %}{{ call.function.name }}"
        "({% for key, value in call.function.arguments | items %}{{ key }}={{ value }}{% endfor %}){% endfor %}"
    )
    model = Templated(unspool, "{% for message in messages %}{{ message.content }}" + body + ";{% endfor %}")
    calls = [{"function": {"name": "f", "arguments": each}} for each in ('{"a": "x"}', '{"a": "x"')]
    assert model.prompt([*turns("user:u"), {"role": "assistant", "tool_calls": calls}]) == "u;f(a=x)f();"


def test_text_parts_are_joined_and_others_named(unspool):
    model = Templated(unspool, PLAIN.replace("BODY", ""))
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    assert model.prompt([{"role": "user", "content": parts}]) == "user:a\nb;"
    image = [{"role": "user", "content": [*parts, {"type": "image_url", "image_url": {"url": "x"}}]}]
    assert 'messages[0].content[2] is of the type "image_url"' in model.error(image)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": []}, "messages is empty"),
        ({"messages": [{"role": "user", "text": "a"}]}, "messages[0].content must be"),
        ({"prompt": "a"}, "not both"),
        ({"suffix": "a"}, "suffix does not work with messages"),
        ({"tools": [TOOL, TOOL]}, 'two tools are named "f"'),
        ({"tools": [{"type": "web_search"}]}, 'tools[0].type must be "function"'),
        ({"tool_choice": "required"}, "tools is empty"),
        ({"tools": [TOOL], "tool_choice": {"function": {"name": "g"}}}, "not among the tools"),
        ({"chat_template_kwargs": {"messages": []}}, "cannot set messages"),
    ],
)
def test_a_wrong_field_is_named(unspool, fields, message):
    assert message in Templated(unspool, TURNS).error(**{"messages": turns("user:u")} | fields)


def test_files_come_before_the_config_and_the_flag_before_both(unspool):
    text = "{{ messages[0].content }}{{ tools[0].function.name if tools }}"
    named = [{"name": name, "template": f"{name} {text}"} for name in ("default", "tool_use")]
    model = Templated(unspool, None, chat_template=named)
    requests = [{"messages": turns("user:u")}, {"messages": turns("user:u"), "tools": [TOOL]}]
    assert model.prompts(requests) == ["default u", "tool_use uf"]
    (model.folder / "chat_template.jinja").write_text(f"file {text}")
    assert model.prompts(requests) == ["file u", "file uf"]
    saved = unspool.file("own.jinja", f"\ufeffown\r\n{text}\r\n".encode())
    assert model.prompts(requests, "--chat-template", saved) == ["own\nu", "own\nuf"]


@pytest.mark.parametrize("content", [b"", b"{% if %}", "{{ 1 }}".encode("utf-16")])
def test_a_wrong_file_for_the_flag_is_refused(unspool, content):
    assert "chat_template" in unspool.error("tokenize", LLAMA, "a", "--chat-template", unspool.file("t.jinja", content))


def test_a_missing_or_broken_template_stops_only_chats(unspool):
    assert "--chat-template FILE" in unspool.error("generate", LLAMA, "Hi", "--chat")
    model = Templated(unspool, "{% for %}")
    assert "cannot be used" in model.error(turns("user:u"))
    assert model.prompts([{"prompt": "a"}]) == ["«<s>»a"]
