"""json_schema, regex, choice and grammar. Random weights write the text, and jsonschema and re judge it."""

import datetime
import ipaddress
import json
import re
import uuid

import jsonschema
import pytest
from code_models import CodeModel
from command_line import GPT2, T5
from schemas import REFUSED, VALID

SAMPLES = 6


@pytest.fixture
def model(unspool):
    return CodeModel(unspool, "qwen", max_position_embeddings=1024)


def sampled(model, **fields):
    """Leans towards whatever closes something, since random weights seldom would."""
    closers = {model.ids[name]: 5 for name in '"]},'} | {model.end: 5}
    return {
        "prompt": "x",
        "temperature": 1.5,
        "seed": 1,
        "n": SAMPLES,
        "max_tokens": 600,
        "logit_bias": closers,
    } | fields


def finished(result) -> list[str]:
    assert "error" not in result, result
    texts = [choice["text"] for choice in result["choices"] if choice["finish_reason"] == "stop"]
    assert texts
    return texts


def errors(model, requests) -> list[str]:
    results = model.results([{"prompt": "x", "max_tokens": 40} | each for each in requests], status=2)
    return [json.dumps(result.get("error")) for result in results]


def test_every_text_is_valid_under_its_schema(model):
    results = model.results([sampled(model, json_schema=schema) for schema in VALID.values()])
    for (name, schema), result in zip(VALID.items(), results, strict=True):
        validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)(schema)
        for text in finished(result):
            assert validator.is_valid(json.loads(text)), (name, text)
            json.dumps(json.loads(text), allow_nan=False, ensure_ascii=False).encode()


def test_a_format_is_kept(model):
    checks = {
        "date": datetime.date.fromisoformat,
        "time": datetime.time.fromisoformat,
        "date-time": datetime.datetime.fromisoformat,
        "ipv4": ipaddress.IPv4Address,
        "ipv6": ipaddress.IPv6Address,
        "uuid": uuid.UUID,
        "uuid4": lambda text: uuid.UUID(text).version == 4,
        "email": re.compile(r"[^@\s]+@[^@\s]+\.[a-zA-Z]+").fullmatch,
        "hostname": re.compile(r"((?!-)[a-zA-Z0-9-]{1,63}(?<!-)\.?)+").fullmatch,
        "uri": re.compile(r"[a-z][a-z0-9+.-]*:[!-~]+").fullmatch,
        "duration": re.compile(r"P(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(\d+H)?(\d+M)?(\d+S)?)?)").fullmatch,
    }
    requests = [sampled(model, json_schema={"type": "string", "format": name}) for name in checks]
    for request in requests:
        request["logit_bias"] |= {model.ids[name]: 3 for name in "@.:"}
    for (name, check), result in zip(checks.items(), model.results(requests), strict=True):
        for text in finished(result):
            assert check(json.loads(text)) is not None and check(json.loads(text)) is not False, (name, text)


def test_what_cannot_be_enforced_is_refused_by_name_and_the_rest_goes_on(model):
    requests = [{"json_schema": schema} for schema, _ in REFUSED] + [{"choice": ["a"]}]
    *messages, last = errors(model, requests)
    for (_, expected), message in zip(REFUSED, messages, strict=True):
        assert expected in message and "json_schema" in message
    assert last == "null"


def test_every_text_matches_its_pattern(model):
    patterns = [
        r"\d{3}-\d{4}",
        r"(yes|no|maybe)( (and|or) (yes|no)){0,3}",
        r"[^a-z\n]{2,5}\.",
        r"^[α-ω]{3}é?[一-龥]$",
        r"(?=.*\d)(?!.*a)[a-c0-1]{4}",
        r"\\\"\x41\t[\]\-^]{2}",
        r"a{2}b*?c",
        r"<\|endoftext\|>.{1,4}",
        r"😀{2}|",
        r"(?P<word>\w{1,3})(?:-\w){2}",
    ]
    for pattern, result in zip(patterns, model.results([sampled(model, regex=each) for each in patterns]), strict=True):
        for text in finished(result):
            assert re.fullmatch(pattern, text, re.ASCII), (pattern, text)


def test_a_choice_can_be_any_of_its_texts_and_no_other(model):
    few = ["a", "ab", "é", 'say "x"\n', "", "\\"]
    many = [f"{letter}{number}" for letter in "aéè" for number in range(1000)]
    results = model.results([sampled(model, choice=each, n=64, temperature=50, logit_bias={}) for each in (few, many)])
    assert set(finished(results[0])) == set(few)
    assert set(finished(results[1])) <= set(many) and len(set(finished(results[1]))) > 20


def test_every_text_follows_its_grammar(model):
    sums = """
    # Left recursion, and a rule over two lines.
    root ::= sum "=" [0-9]{1,2}
    sum  ::= sum [+-] term |
             term
    term ::= [a-c]+ | "\\x41B" ("!" | )
    """
    cases = [
        (sums, r"([a-c]+|AB!?)([+-]([a-c]+|AB!?))*=\d\d?"),
        ('root ::= "(" root? ")"', r"\(+\)+"),
        ('root ::= Token (. "|"){2}\nToken ::= "a"?', r"(?s)a?.\|.\|"),
    ]
    bias = {model.ids[name]: 4 for name in "=)"}
    results = model.results([sampled(model, grammar=grammar, logit_bias=bias) for grammar, _ in cases])
    for (_, pattern), result in zip(cases, results, strict=True):
        for text in finished(result):
            assert re.fullmatch(pattern, text), text
            assert text.count("(") == text.count(")") or "|" in text


def test_a_bad_or_enormous_constraint_fails_its_own_request(model):
    deep = {}
    for i in range(2000):
        deep[f"d{i}"] = {"type": "array", "items": {"$ref": f"#/$defs/d{i + 1}"}}
    doubled = {f"d{i}": {"allOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(15)} | {"d15": {}}
    cases = [
        ({"regex": "(a"}, "not closed"),
        ({"regex": r"(a)\1"}, r"\\1 is not supported"),
        ({"regex": r"a\bb"}, r"\\b is not supported"),
        ({"regex": "a(?=b)b"}, "lookahead"),
        ({"regex": "(" * 5000 + ")" * 5000}, "nest"),
        ({"regex": "a{99999999999}"}, "count"),
        ({"regex": "((a{999}){999}){999}"}, "too long"),
        ({"regex": "[ab]*a[ab]{40}"}, "states"),
        ({"regex": "a^b"}, "matches no text"),
        ({"choice": []}, "choice is empty"),
        ({"choice": ["a" * 300_000]}, "bytes"),
        ({"grammar": "root ::= other"}, "other is not defined"),
        ({"grammar": 'start ::= "a"'}, "root is not defined"),
        ({"grammar": 'root ::= "a"\nb ::= "c'}, "line 2"),
        ({"grammar": "root ::= root"}, "allows no text"),
        ({"grammar": "root ::= <[0]>"}, "cannot name tokens"),
        ({"grammar": "root ::= Token(0)"}, "is not defined"),
        ({"grammar": "root ::= " + "(" * 5000 + ")" * 5000}, "nest"),
        ({"grammar": 'root ::= "a"{99999999999}'}, "count"),
        ({"grammar": "root ::= " + '"a"{1,999}' * 999}, "too large"),
        ({"json_schema": {"$ref": "#/$defs/d0", "$defs": deep | {"d2000": {}}}}, "nest"),
        ({"json_schema": {"allOf": [{"$ref": "#/$defs/d0"}] * 200, "$defs": doubled}}, "too complex"),
        ({"json_schema": {"description": "a" * 2_000_000}}, "bytes"),
        ({"json_schema": "{"}, "not valid JSON"),
        ({"regex": "a", "choice": ["a"]}, "only one of regex and choice"),
        ({"regex": "a", "num_beams": 2}, "num_beams 2 does not work with regex"),
        ({"regex": "a", "allowed_token_ids": [model.ids["b"]]}, "allowed_token_ids"),
        ({"regex": "ab", "allowed_token_ids": [model.ids["a"]]}, "regex and the other rules leave no token"),
        ({"regex": "a"}, "null"),
    ]
    for (fields, expected), message in zip(cases, errors(model, [fields for fields, _ in cases]), strict=True):
        assert expected in message, str(fields)[:80]


def test_a_model_that_prefers_whitespace_still_finishes(model):
    blanks = {number: 100 for name, number in model.ids.items() if model.bytes_of(name).isspace()}
    schema = {"properties": {"a": {"items": {"const": 1}, "minItems": 2, "maxItems": 2}}, "required": ["a"]}
    [result] = model.results([{"prompt": "x", "json_schema": schema, "logit_bias": blanks, "max_tokens": 300}])
    assert json.loads(finished(result)[0]) == {"a": [1, 1]}


def test_a_special_token_is_never_part_of_the_text(model):
    specials = {number: 100 for name, number in model.added.items() if name in ("<|im_start|>", "<|endoftext|>")}
    request = {"prompt": "x", "regex": "(?:.|\n){20}", "logit_bias": specials, "skip_special_tokens": False}
    [choice] = model.results([request])[0]["choices"]
    assert len(choice["text"]) == 20 and not specials.keys() & choice["token_ids"][:-1]


def test_the_text_ends_where_it_is_whole_whatever_the_rules_for_end_tokens(model):
    letters = [model.ids[letter] for letter in "ab"]
    cases = [{}, {"ignore_eos": True}, {"min_tokens": 9}, {"allowed_token_ids": letters}, {"stop_token_ids": [5]}]
    for result in model.results([{"prompt": "x", "choice": ["abba"], "n": 2} | fields for fields in cases]):
        assert finished(result) == ["abba", "abba"]


def test_an_end_token_waits_for_a_whole_text_and_for_min_tokens(model):
    request = {"prompt": "x", "regex": "#{3,9}", "logit_bias": {model.end: 100}}
    request["allowed_token_ids"] = [model.ids["#"], model.end]
    cases = [{}, {"min_tokens": 5}, {"max_tokens": 2}, {"stop": "##"}]
    choices = [result["choices"][0] for result in model.results([request | fields for fields in cases])]
    outcomes = [(choice["text"], choice["finish_reason"]) for choice in choices]
    assert outcomes == [("###", "stop"), ("#####", "stop"), ("##", "length"), ("", "stop")]


def test_a_constraint_that_allows_the_free_output_does_not_change_it(model):
    letters = [number for name, number in model.ids.items() if name.isascii() and name.isalpha()]
    request = {"prompt": "x", "temperature": 1, "top_p": 0.9, "seed": 3, "max_tokens": 30, "logprobs": 2}
    free, bound = model.results([request | {"allowed_token_ids": letters}, request | {"regex": "[a-zA-Z]*!"}])
    free, bound = free["choices"][0], bound["choices"][0]
    assert model.ids["!"] not in bound["token_ids"][:5]
    assert (bound["token_ids"][:5], bound["logprobs"][:5]) == (free["token_ids"][:5], free["logprobs"][:5])


@pytest.mark.parametrize("family", ["qwen", "codellama"])
def test_a_healed_prompt_is_followed_by_the_constrained_text(unspool, family):
    model = CodeModel(unspool, family)
    requests = [
        {"prompt": prompt, "token_healing": True, "choice": ["ue", "#"], "temperature": 9, "seed": 1, "n": 16}
        for prompt in ("x = val", "x =", "x = ")
    ]
    results = model.results(requests)
    assert any(model.spell(choice["token_ids"][:-1]) == b" value" for choice in results[0]["choices"])
    for result in results:
        assert len(finished(result)) == 16 and set(finished(result)) <= {"ue", "#"}


def test_flags_and_a_line_that_overrides_them(unspool, model):
    lines = [{"prompt": "x"}, {"prompt": "x", "regex": "b"}]
    assert [finished(each) for each in model.results(lines, "--json-schema", '{"const":[1]}')] == [["[1]"], ["b"]]
    assert unspool.run("generate", model.folder, "x", "--choice", "left", "--choice", "left")[0].strip() == "left"


def test_a_models_own_beams_yield_and_a_model_without_text_refuses(unspool):
    assert unspool.choice(unspool.model_with(num_beams=3), prompt="the", choice=["Work"])["text"] == "Work"
    assert unspool.choice(T5, prompt="the", choice=["the"])["text"] == "the"
    [result] = unspool.results(GPT2, [{"prompt": [1], "regex": "a"}], status=2)
    assert "regex needs text" in json.dumps(result["error"])
