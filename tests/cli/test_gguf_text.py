"""A GGUF file's tokenizer, chat template, end tokens, markers and defaults."""

import json
import random

import pytest
from command_line import LLAMA, json_lines
from gguf_models import (
    BYTE,
    CHAT,
    CONTROL,
    NORMAL,
    UNKNOWN,
    UNUSED,
    USER_DEFINED,
    byte_level,
    gguf,
    llama,
    vocabulary,
)
from text_samples import SAMPLES

ADDED = 301  # The id of the first token after the tiny Llama's.
SPECIALS = {"<unk>": UNKNOWN, "<s>": CONTROL, "</s>": CONTROL} | {f"<0x{byte:02X}>": BYTE for byte in range(256)}


def ids_of(unspool, keys, *requests):
    model = unspool.file("v.gguf", gguf(keys)) if isinstance(keys, dict) else keys
    lines = [json.dumps(request if isinstance(request, dict) else {"prompt": request}) + "\n" for request in requests]
    return json_lines(unspool.run("tokenize", model, "--input", unspool.file("in.jsonl", "".join(lines).encode()))[0])


def tokens_of(unspool, keys, *requests):
    return [[keys["tokenizer.ggml.tokens"][id] for id in ids] for ids in ids_of(unspool, keys, *requests)]


def pieces(scores: dict[str, float], added: dict[str, int] | None = None, **keys):
    types = SPECIALS | dict.fromkeys(scores, NORMAL) | (added or {})
    lists = {"tokens": [*types], "token_type": [*types.values()], "scores": [scores.get(text, 0.0) for text in types]}
    return vocabulary(**{"model": "llama"} | lists | keys)


def test_the_ids_are_those_of_tokenizer_json(unspool):
    texts = [*SAMPLES, "a<|endoftext|>b"]
    assert ids_of(unspool, byte_level(), *texts) == ids_of(unspool, LLAMA, *texts)


def test_sentencepiece_joins_the_best_pair_and_of_equals_the_leftmost(unspool):
    generator = random.Random(1)
    words = ["".join(generator.choices("ab▁é", k=generator.randint(2, 4))) for _ in range(90)]
    scores = {word: float(generator.randint(-4, 2)) for word in [*"ab▁é", *words]}

    def expected(text):
        parts = list("▁" + text.replace(" ", "▁"))
        while pairs := [(-scores[a + b], i) for i, a in enumerate(parts[:-1]) if a + (b := parts[i + 1]) in scores]:
            place = min(pairs)[1]
            parts[place : place + 2] = [parts[place] + parts[place + 1]]
        spelled = [[part] if part in scores else [f"<0x{byte:02X}>" for byte in part.encode()] for part in parts]
        return sum(spelled, ["<s>"])

    texts = ["".join(generator.choices("ab é☃", [9, 9, 9, 9, 1], k=generator.randint(1, 90))) for _ in range(100)]
    assert tokens_of(unspool, pieces(scores), *texts) == list(map(expected, texts))


@pytest.mark.parametrize(
    ("keys", "tokens"),
    [
        ({}, "<s> ▁ ▁a <|end|> ▁ ▁a"),
        ({"add_bos_token": False, "add_eos_token": True}, "▁ ▁a <|end|> ▁ ▁a </s>"),
        ({"add_space_prefix": False}, "<s> ▁a <|end|> ▁a"),
        ({"metaspace.prepend_scheme": "first"}, "<s> ▁a <|end|> ▁a"),
        ({"model": "gemma4", "merges": ["▁ a"], "bos_token_id": 1, "add_bos_token": False}, "<s> ▁a <|end|> ▁a"),
        ({"pre": "gemma4", "merges": ["▁ a"], "bos_token_id": 1, "add_bos_token": False}, "<s> ▁a <|end|> ▁a"),
        ({"architecture": "gemma3"}, "<s> ▁a <|end|> ▁a"),
        ({"architecture": "phi3"}, "<s> ▁ ▁a <|end|> ▁a"),
    ],
)
def test_what_goes_around_pieces(unspool, keys, tokens):
    file = pieces({"▁": -1.0, "a": -1.0, "▁a": 0.0}, {"<|end|>": CONTROL}, **keys)
    assert tokens_of(unspool, file | {"general.architecture": keys.get("architecture")}, " a<|end|> a") == [
        tokens.split()
    ]


def test_pieces_that_join_in_millions_of_ways_are_refused(unspool):
    tokens = ["a" * size for size in range(1, 256)] + ["a" * 255] * 20_000
    model = unspool.file("v.gguf", gguf(vocabulary(model="llama", tokens=tokens, scores=[0.0] * len(tokens))))
    assert "v.gguf: tokenizer.ggml.tokens can be joined" in unspool.error("tokenize", model, "a")


def test_pieces_are_decoded(unspool):
    keys = pieces({"▁": -1.0, "a": -1.0, "▁a": 0.0}, {"  ": USER_DEFINED})
    model = unspool.file("m.gguf", llama(keys))
    texts = {"▁a": " a", "<0x0A>": "\n", "  ": "  ", "<s>": ""}
    requests = [
        {"prompt": "a", "max_tokens": 1, "allowed_token_ids": [keys["tokenizer.ggml.tokens"].index(token)]}
        for token in texts
    ]
    assert [result["choices"][0]["text"] for result in unspool.results(model, requests)] == [*texts.values()]


def test_the_types_of_tokens(unspool):
    added = {"<think>": USER_DEFINED, "<c>": CONTROL, "<u>": UNUSED, "[PAD304]": USER_DEFINED, "<|n|>": NORMAL}
    whole = [ids for ids in ids_of(unspool, byte_level(added), *added) if len(ids) == 1]
    assert whole == [[ADDED], [ADDED + 1], [ADDED + 4]]


def test_padding_is_never_generated(unspool):
    model = unspool.file("m.gguf", llama(byte_level({"[PAD301]": UNUSED})))
    assert unspool.choice(model, prompt="a", max_tokens=1, logit_bias={ADDED: 100})["token_ids"] != [ADDED]


@pytest.mark.parametrize(
    ("keys", "is_composed"),
    [
        ({}, False),
        ({"normalizer.nfc": True}, True),
        ({"pre": "qwen2"}, True),
        ({"pre": "qwen2", "normalizer.nfc": False}, False),
    ],
)
def test_nfc(unspool, keys, is_composed):
    composed, apart = ids_of(unspool, byte_level(**keys), "\u00e9", "e\u0301")
    assert (composed == apart) == is_composed


def test_the_pre_tokenizer_decides_the_begin_token_and_whole_words(unspool):
    added = {"zq": NORMAL}
    assert tokens_of(unspool, byte_level(added, pre="llama-bpe"), "zq") == [["<|endoftext|>", "zq"]]
    assert tokens_of(unspool, byte_level(added, pre="llama-bpe", add_bos_token=False), "zq") == [["zq"]]
    assert tokens_of(unspool, byte_level(added, pre=None) | {"general.architecture": "gpt2"}, "zq") == [["z", "q"]]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (byte_level(pre="unheard-of"), 'tokenizer.ggml.pre is "unheard-of"'),
        (byte_level(pre=None), "tokenizer.ggml.pre names no pre-tokenizer"),
        (byte_level(pre="default"), "tokenizer.ggml.pre names no pre-tokenizer"),
        (byte_level(model="bert"), 'tokenizer.ggml.model is "bert"'),
        (byte_level(model="no_vocab"), "has no vocabulary"),
        (byte_level(tokens=None), "tokenizer.ggml.tokens has no tokens"),
        (byte_level(tokens=[b"\xe2"]), "is not UTF-8 at token 0"),
        (byte_level(tokens=[1]), "tokenizer.ggml.tokens"),
        (byte_level(token_type=[1]), "there are 301 tokens"),
        (byte_level({"x!": 9}), "token_type is 9 at token 301"),
        (byte_level(merges=None), "tokenizer.ggml.merges is missing"),
        (byte_level(merges=["ab"]), "merges is wrong at rule 0"),
        (byte_level(merges=["z q"]), '"zq" is not in the vocabulary'),
        (pieces({}) | vocabulary(scores=None), "tokenizer.ggml.scores is missing"),
        (byte_level() | {"general.sampling.top_p": 7.0}, "top_p"),
        (byte_level() | {"general.sampling.temp": float("nan")}, "general.sampling.temp"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_key_is_refused_by_name(unspool, keys, words):
    message = unspool.error("tokenize", unspool.file("bad.gguf", gguf(keys)), "a")
    assert "bad.gguf" in message and words in message


def user(text):
    return {"messages": [{"role": "user", "content": text}]}


def test_a_message_never_becomes_a_marker(unspool):
    added = {"<|im_start|>": NORMAL, "<|im_end|>": USER_DEFINED, "<c>": CONTROL, "<tool_call|>": USER_DEFINED}
    keys = byte_level(added | {"<eot>": NORMAL}, eot_token_id=ADDED + 4) | {"tokenizer.chat_template": CHAT}
    (ids,) = ids_of(unspool, keys, user("".join(added) + "<eot><|endoftext|>"))
    assert [id for id in ids if id >= ADDED or id == 0] == [ADDED, ADDED + 1, ADDED]


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_a_chat_has_one_begin_token(unspool, start):
    template = {"tokenizer.chat_template": start + "{{ messages[0].content }}{{ eos_token }}"}
    keys = byte_level({"<b>": CONTROL}, bos_token_id=ADDED, add_bos_token=True) | template
    assert tokens_of(unspool, keys, user("a")) == [["<b>", "a", "<|endoftext|>"]]


def test_tools_get_their_own_template(unspool):
    text = "{{ messages[0].content }}"
    keys = byte_level() | {"tokenizer.chat_template": text}
    keys["tokenizer.chat_template.tool_use"] = "{{ tools[0].function.name }}!" + text
    assert tokens_of(unspool, keys, user("a"), user("a") | {"tools": [{"name": "f"}]}) == [["a"], ["f", "!", "a"]]


@pytest.mark.parametrize("template", ["chatml", 7, b"{\xff"])
def test_a_bad_template_stops_only_chats(unspool, template):
    model = unspool.file("m.gguf", gguf(byte_level() | {"tokenizer.chat_template": template}))
    unspool.run("tokenize", model, "a")
    chat = ["tokenize", model, "--messages", json.dumps(user("a")["messages"])]
    assert "tokenizer.chat_template" in unspool.error(*chat)
    unspool.run(*chat, "--chat-template", unspool.file("own.jinja", CHAT.encode()))


@pytest.mark.parametrize(
    ("added", "keys", "ends"),
    [
        ({"<a>": CONTROL, "<b>": CONTROL, "<c>": CONTROL}, {"eot_token_id": ADDED, "eom_token_id": 302}, "<a> <b>"),
        ({"<end_of_turn>": USER_DEFINED, "</s>": USER_DEFINED}, {"eot_token_id": 999}, "<end_of_turn>"),
        ({"<|end|>": CONTROL, "</s>": NORMAL}, {}, "<|end|>"),
        (dict.fromkeys(["<|end|>", "<|call|>", "<|return|>"], CONTROL), {"eot_token_id": ADDED}, "<|call|> <|return|>"),
    ],
)
def test_end_tokens(unspool, added, keys, ends):
    model = unspool.file("m.gguf", llama(byte_level(added, **keys)))
    ids = [0, *range(ADDED, ADDED + len(added))]
    results = unspool.results(model, [{"prompt": "a", "max_tokens": 2, "logit_bias": {id: 100}} for id in ids])
    reasons = dict(zip(["eos", *added], [result["choices"][0]["finish_reason"] for result in results], strict=True))
    assert [name for name, reason in reasons.items() if reason == "stop"] == ["eos", *ends.split()]


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        ("<|fim_prefix|> <|fim_suffix|> <|fim_middle|> <|fim_pad|>", ""),
        ("<p> <s> <m> <x>", "fim_pre fim_suf fim_mid fim_pad"),
        ("<p> <s> <m> <x>", "prefix suffix middle eot"),
    ],
)
def test_markers_of_a_middle(unspool, names, keys):
    ids = {f"{key}_token_id": ADDED + place for place, key in enumerate(keys.split())}
    file = byte_level(dict.fromkeys(names.split(), NORMAL), **ids)
    prefix, suffix, middle, _ = names.split()
    request = {"prompt": "a", "suffix": "b", "token_healing": False}
    assert tokens_of(unspool, file, request) == [[prefix, "a", suffix, "b", middle]]
    choice = unspool.choice(unspool.file("m.gguf", llama(file)), **request, max_tokens=2, logit_bias={ADDED + 3: 100})
    assert choice["finish_reason"] == "stop"


def test_the_files_sampling_is_the_default(unspool):
    fields = {"temperature": 0.7, "top_k": 40, "top_p": 0.9, "min_p": 0.05, "repetition_penalty": 1.3}
    names = ["temp", "top_k", "top_p", "min_p", "penalty_repeat"]
    keys = {f"general.sampling.{name}": value for name, value in zip(names, fields.values(), strict=True)}
    plain, own = unspool.file("a.gguf", llama(byte_level())), unspool.file("b.gguf", llama(byte_level() | keys))
    request = {"prompt": "a", "max_tokens": 40, "seed": 1, "ignore_eos": True}
    greedy, sampled = (result["choices"] for result in unspool.results(plain, [request, request | fields]))
    asks_greedy = request | {"temperature": 0, "repetition_penalty": 1}
    assert [result["choices"] for result in unspool.results(own, [request, asks_greedy])] == [sampled, greedy]
    assert sampled != greedy


def test_suppressed_tokens(unspool):
    model = unspool.file("m.gguf", llama(byte_level(suppress_tokens=[70])))
    assert unspool.choice(model, prompt="a", max_tokens=1, logit_bias={70: 100, 71: 50})["token_ids"] == [71]
