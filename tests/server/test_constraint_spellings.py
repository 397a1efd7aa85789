"""A constraint holds under each protocol's own spelling, on every route."""

import json

import pytest
from conversations import ASK, CHAT, MESSAGES, RESPONSES, text_in, whole
from scripted import scripted

# It allows one value, whose keys are not in alphabetical order.
SCHEMA = {
    "type": "object",
    "properties": {"z": {"const": 1}, "a": {"const": 2}},
    "required": ["z", "a"],
    "additionalProperties": False,
}
OBJECT = '{"z":1,"a":2}'
SPELLINGS = [
    ({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}}, OBJECT),
    ({"response_format": {"type": "json_object", "schema": SCHEMA}}, OBJECT),
    ({"text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA, "strict": True}}}, OBJECT),
    ({"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}, OBJECT),
    ({"json_schema": SCHEMA, "guided_json": SCHEMA, "grammar": ""}, OBJECT),
    ({"structured_outputs": {"json": json.dumps(SCHEMA)}}, OBJECT),
    ({"regex": "x{3}"}, "xxx"),
    ({"guided_regex": "x{3}"}, "xxx"),
    ({"structured_outputs": {"choice": ["up"]}}, "up"),
    ({"grammar": 'root ::= "q" "r"'}, "qr"),
    ({"structured_outputs": {"grammar": 'root ::= "q" "r"'}}, "qr"),
]
BODIES = ASK | {"/v1/completions": {"prompt": "Hi"}, "/infill": {"input_prefix": "Hi", "token_healing": False}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted(tmp_path_factory.mktemp("constraints"), "Good morning to you.", form="none")


@pytest.fixture(scope="module")
def server(serve, model):
    return serve(model)


def text_of(server, path: str, fields: dict) -> str:
    reply = whole(server.post(path, BODIES[path] | {"temperature": 0, "max_tokens": 400} | fields))
    if path in (CHAT, RESPONSES, MESSAGES):
        return text_in(path, reply)
    return reply["content"] if path == "/infill" else reply["choices"][0]["text"]


@pytest.mark.parametrize("path", BODIES)
def test_each_spelling_holds(server, path):
    for fields, expected in SPELLINGS:
        assert "".join(text_of(server, path, fields).split()) == expected, fields


def test_json_object_allows_any_object(serve, tmp_path):
    server = serve(scripted(tmp_path, '{"any": [1, "key"]}'))
    assert json.loads(text_of(server, CHAT, {"response_format": {"type": "json_object"}})) == {"any": [1, "key"]}


@pytest.mark.parametrize("flags", [("--choice", "yy"), ("--regex", "y{2}"), ("--grammar", 'root ::= "yy"')])
def test_a_requests_constraint_replaces_the_servers(serve, model, flags):
    server = serve(model, *flags)
    assert [text_of(server, CHAT, fields) for fields in ({}, {"guided_choice": ["up"]})] == ["yy", "up"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"regex": "a", "response_format": {"type": "json_object"}}, "response_format"),
        ({"response_format": {"type": "structural_tag"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema", "json_schema": {}}}, "response_format.json_schema.schema"),
        ({"structured_outputs": {"regex": "a", "whitespace_pattern": " "}}, "whitespace_pattern"),
        ({"guided_json": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"guided_regex": "(a"}, "regex"),
    ],
)
def test_what_cannot_be_enforced_is_a_400_that_names_it(server, fields, name, stream):
    response = server.post(CHAT, ASK[CHAT] | fields | {"stream": stream})
    assert response.status == 400, response.text
    assert name in response.json()["error"]["message"]
