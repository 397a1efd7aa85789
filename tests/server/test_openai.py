"""OpenAI's completions, against `unspool generate` and against models whose output is known."""

import codecs

import pytest
from checkpoints import generate, reciter, token_bytes
from serving import LLAMA, TINY

PATH = "/v1/completions"
PROMPT = "The Work, café and all, is"
ARRAYS = ("tokens", "token_logprobs", "top_logprobs", "text_offset")


@pytest.fixture(scope="module")
def server(serve):
    return serve(LLAMA)


def complete(server, **request) -> dict:
    response = server.post(PATH, request)
    assert (response.status, response.headers.get_content_type()) == (200, "application/json"), response.text
    return response.json()


def joined(events: list) -> list[dict]:
    choices = {}
    for event in events:
        (part,) = event["choices"]
        whole = choices.setdefault(part["index"], part)
        if whole is part:
            continue
        assert whole["finish_reason"] is None
        whole["finish_reason"] = part["finish_reason"]
        whole["text"] += part["text"]
        whole["token_ids"] += part["token_ids"]
        for name in part["logprobs"] or ():
            whole["logprobs"][name] += part["logprobs"][name]
    return [choices[index] for index in range(len(choices))]


def both_ways(server, **request) -> list[dict]:
    """The choices, which a stream must add up to."""
    choices = complete(server, **request)["choices"]
    response = server.post(PATH, request | {"stream": True})
    assert (response.status, response.headers.get_content_type()) == (200, "text/event-stream"), response.text
    assert joined(response.events()) == choices
    return choices


def essence(choices: list[dict]) -> list:
    return [(choice["text"], choice["token_ids"], choice["finish_reason"]) for choice in choices]


def refusal(server, body, path=PATH) -> dict:
    response = server.post(path, body)
    assert response.status == 400, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["type"] == "invalid_request_error"
    return error


def test_results_are_those_of_generate(server, unspool_bin):
    settings = [
        {"temperature": 0},
        {"temperature": 0.8, "top_p": 0.9, "top_k": 50, "min_p": 0.01, "seed": 3, "n": 3},
        {"temperature": 1, "seed": 4, "presence_penalty": 1, "frequency_penalty": 0.5, "logit_bias": {"70": 4}},
        {"temperature": 0, "repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "bad_words": ["e"], "min_tokens": 5},
        {"temperature": 1, "seed": 5, "stop": ["e", "t"], "n": 4},
        {"num_beams": 4, "n": 2, "length_penalty": 2},
        {"temperature": 0, "prompt": [5, 6, 7]},
        {"temperature": 0, "prompt": "all the Wo", "token_healing": True},
        {"temperature": 0, "max_tokens": 0},
    ]
    requests = [{"prompt": PROMPT, "max_tokens": 24, "logprobs": 0} | each for each in settings]
    for request, expected in zip(requests, generate(unspool_bin, LLAMA, *requests), strict=True):
        choices = both_ways(server, **request)
        assert essence(choices) == essence(expected["choices"]), request
        scores = [choice["logprobs"]["token_logprobs"] for choice in choices]
        assert scores == [choice["logprobs"] for choice in expected["choices"]]


def test_the_reply_has_openais_shape_and_defaults(server):
    reply = complete(server, model="anything", prompt=[5, 6, 7], ignore_eos=True)
    assert (reply["id"][:5], reply["object"], type(reply["created"])) == ("cmpl-", "text_completion", int)
    counts = {"prompt_tokens": 3, "completion_tokens": 16, "total_tokens": 19}
    assert reply["usage"] == counts | {"prompt_tokens_details": {"cached_tokens": 0}}
    assert (reply["choices"][0]["logprobs"], reply["choices"][0]["finish_reason"]) == (None, "length")
    again = complete(server, prompt=[5, 6, 7], ignore_eos=True, temperature=1, seed=reply["seed"])
    assert again["choices"] == reply["choices"]
    assert again["id"] != reply["id"]


def test_fields_beat_flags_and_flags_beat_the_route(serve, server):
    flagged = serve(LLAMA, "--max-tokens", 5, "--num-beams", 3)
    for request, meant in [
        ({}, {"max_tokens": 5, "num_beams": 3}),
        ({"max_tokens": 7, "temperature": 0.7, "seed": 1}, {}),
    ]:
        expected = complete(server, prompt=PROMPT, **request, **meant)["choices"]
        assert complete(flagged, prompt=PROMPT, **request)["choices"] == expected


def test_unknown_fields_nulls_and_empty_stops_change_nothing(server):
    plain = {"prompt": PROMPT, "temperature": 0}
    nulls = dict.fromkeys(["suffix", "n", "best_of", "logprobs", "echo", "stream", "stream_options", "segments"])
    for noise in (nulls, {"user": "u", "extra": {"a": [1]}}, {"stop": []}, {"stop": ""}, {"seed": -1}, {"seed": -7}):
        assert complete(server, **plain, **noise)["choices"] == complete(server, **plain)["choices"]


@pytest.mark.parametrize("prompts", [["one", "and two"], [[5, 6], [7]]])
def test_several_prompts_are_numbered_in_order(server, prompts):
    alone = [complete(server, prompt=prompt, n=2, seed=1) for prompt in prompts]
    together = both_ways(server, prompt=prompts, n=2, seed=1)
    assert [choice["index"] for choice in together] == [0, 1, 2, 3]
    assert essence(together) == essence([choice for reply in alone for choice in reply["choices"]])
    usage = complete(server, prompt=prompts, n=2, seed=1)["usage"]
    assert usage["total_tokens"] == sum(reply["usage"]["total_tokens"] for reply in alone)


def test_best_of_keeps_the_likeliest_for_each_token(server):
    request = {"prompt": PROMPT, "seed": 2, "logprobs": 0, "stop": "e"}
    drawn = complete(server, n=8, **request)
    assert len({len(choice["token_ids"]) for choice in drawn["choices"]}) > 1
    ranked = sorted(
        drawn["choices"], key=lambda each: -sum(each["logprobs"]["token_logprobs"]) / len(each["token_ids"])
    )
    best = complete(server, n=3, best_of=8, **request)
    assert essence(best["choices"]) == essence(ranked[:3])
    assert best["usage"]["completion_tokens"] == drawn["usage"]["completion_tokens"]


def test_logprobs_name_and_place_every_token(server, unspool_bin):
    spelled = token_bytes(LLAMA)

    def name(token: int) -> str:
        try:
            return spelled[token].decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelled[token])

    def offsets(ids: list[int]) -> list[int]:
        """A token begins in the character that its first byte adds to the text, or goes on with."""
        data = [spelled[token] for token in ids]
        starts = [b"".join(data[:i]) + piece[:1] for i, piece in enumerate(data)]
        return [len(codecs.decode(start, errors="replace")) - 1 for start in starts]

    request = {"prompt": PROMPT, "max_tokens": 60, "temperature": 2, "seed": 1, "n": 8, "logprobs": 3, "echo": True}
    request["logit_bias"] = {"0": -100}
    (expected,) = generate(unspool_bin, LLAMA, request)
    prompt = expected["prompt_token_ids"]
    for choice, truth in zip(both_ways(server, **request), expected["choices"], strict=True):
        found, ids = choice["logprobs"], prompt + truth["token_ids"]
        assert choice["text"] == PROMPT + truth["text"]
        assert found["tokens"] == [name(token) for token in ids]
        assert found["token_logprobs"] == truth["prompt_logprobs"] + truth["logprobs"]
        assert found["text_offset"] == offsets(ids)
        assert found["top_logprobs"][0] is None
        for i, top in enumerate(truth["prompt_top_logprobs"][1:] + truth["top_logprobs"], 1):
            chosen = {found["tokens"][i]: found["token_logprobs"][i]}
            assert found["top_logprobs"][i] == {name(each["id"]): each["logprob"] for each in top} | chosen

    bare = both_ways(server, **request | {"echo": False})[-1]["logprobs"]
    assert bare == {array: found[array][len(prompt) :] for array in ARRAYS}


def test_a_healed_token_is_placed_where_it_starts_in_the_prompt(server):
    prompt = "café and the Wor"
    (choice,) = both_ways(server, prompt=prompt, token_healing=True, logprobs=0, max_tokens=3, logit_bias={"297": 100})
    assert choice["text"] == "k Work Work"
    assert choice["logprobs"]["text_offset"][-2:] == [len(prompt) + 1, len(prompt) + 6]
    for token, offset in zip(choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"], strict=True):
        assert (prompt + choice["text"]).startswith(token, offset)


def test_echo_alone_gives_text_and_can_score_without_generating(server):
    text = complete(server, prompt=PROMPT, temperature=0)["choices"][0]["text"]
    assert both_ways(server, prompt=PROMPT, temperature=0, echo=True)[0]["text"] == PROMPT + text
    (scored,) = both_ways(server, prompt="a<|endoftext|> the", echo=True, logprobs=1, max_tokens=0)
    assert scored["logprobs"]["tokens"] == ["a", "<|endoftext|>", " the"]
    assert scored["logprobs"]["text_offset"] == [0, 1, 14]


def test_a_cached_prompt_gives_the_same_complete_reply(serve):
    fresh = serve(LLAMA)
    plain = {"prompt": list(range(1, 200)), "temperature": 0}
    scored = plain | {"echo": True, "logprobs": 2}
    cold = complete(serve(LLAMA, "--prefix-cache", "off"), **scored)
    first, second = complete(fresh, **plain), complete(fresh, **plain)
    assert first["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert 128 <= second["usage"]["prompt_tokens_details"]["cached_tokens"] < 199
    assert second["choices"] == first["choices"]
    assert both_ways(fresh, **scored) == cold["choices"]


@pytest.mark.parametrize("cache", ["on", "off"])
def test_prompts_around_the_end_of_the_context(serve, cache):
    small = serve(LLAMA, "--context", 64, "--prefix-cache", cache)
    for _ in range(2):
        for length, room in (63, 1), (64, 0):
            (choice,) = both_ways(small, prompt=[7] * length, max_tokens=4096, temperature=0, ignore_eos=True)
            assert (len(choice["token_ids"]), choice["finish_reason"]) == (room, "length")
        for stream in False, True:
            error = refusal(small, {"prompt": [7] * 65, "stream": stream})
            assert error["param"] == "prompt"
            assert "65" in error["message"] and "64" in error["message"]


@pytest.mark.parametrize(
    ("pieces", "fields", "text", "reason"),
    [
        (["1 2", " 3", " 4", " 5", " 6", " 7"], {"stop": "4 5 6"}, "1 2 3 ", "stop"),
        (["Why", "?\n", "So"], {"stop": "\n"}, "Why?", "stop"),
        (["Hi", " Ann", "!!"], {"stop": "Ann:"}, "Hi Ann!!", "stop"),
        (["Hi", " Ann", "!!"], {"stop": "Ann:", "max_tokens": 2}, "Hi Ann", "length"),
        (["ok", b"\xe2\x82", b"\xac!"], {}, "ok€!", "stop"),
        (["ok", b"\xe2\x82", b"\xac!"], {"max_tokens": 2}, "ok\ufffd", "length"),
        (['"\\', "\x00\x1f", "\u2028\x85", "\n\ndata: [DONE]"], {}, '"\\\x00\x1f\u2028\x85\n\ndata: [DONE]', "stop"),
    ],
)
def test_stop_strings_and_characters_across_tokens(serve, tmp_path, pieces, fields, text, reason):
    scripted = serve(reciter(tmp_path, *pieces))
    for logprobs in None, 1:
        (choice,) = both_ways(scripted, prompt="=", temperature=0, logprobs=logprobs, **fields)
        assert (choice["text"], choice["finish_reason"]) == (text, reason)
    assert max(choice["logprobs"]["text_offset"]) <= 1 + len(text)


def test_a_stream_has_an_event_for_each_token_and_usage_at_its_end(serve, tmp_path):
    scripted = serve(reciter(tmp_path, "one", " two", " three"))
    request = {"prompt": "=", "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    *events, last = scripted.post(PATH, request).events()
    parts = [(event["choices"][0]["text"], event["choices"][0]["finish_reason"], event["usage"]) for event in events]
    assert parts == [("one", None, None), (" two", None, None), (" three", None, None), ("", "stop", None)]
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 4)
    assert {event["id"] for event in events} == {last["id"]}


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_an_encoder_decoder_model_keeps_its_own_defaults(serve, unspool_bin, family):
    translator = serve(TINY / family)
    requests = [{"prompt": PROMPT}, {"prompt": PROMPT, "num_beams": 4, "n": 2, "max_tokens": 12}]
    for request, expected in zip(requests, generate(unspool_bin, TINY / family, *requests), strict=True):
        assert essence(both_ways(translator, **request)) == essence(expected["choices"])
    assert refusal(translator, {"prompt": PROMPT, "echo": True})["param"] == "echo"


def test_a_model_without_a_tokenizer_speaks_in_ids(serve, unspool_bin):
    bare = serve(TINY / "gpt2")
    request = {"prompt": [1, 2, 3], "temperature": 0, "max_tokens": 4, "logprobs": 1}
    (choice,) = both_ways(bare, **request)
    assert essence([choice]) == essence(generate(unspool_bin, TINY / "gpt2", request)[0]["choices"])
    assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in choice["token_ids"]]
    assert refusal(bare, {"prompt": "text"})["param"] == "prompt"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": None}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": 5}, "prompt"),
        ({"prompt": [1, "a"]}, "prompt"),
        ({"prompt": [[[1]]]}, "prompt"),
        ({"prompt": [301]}, "prompt"),
        ({"prompt": [1e300]}, "prompt"),
        ({"prompt": ["good", [-1]]}, "prompt"),
        ({"prompt": ["a"] * 65}, "prompt"),
        ({"prompt": ["a"] * 64, "suffix": "x" * 300_000}, "prompt"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"n": 0}, "n"),
        ({"n": 17}, "n"),
        ({"best_of": 17}, "best_of"),
        ({"best_of": 2, "n": 3}, "best_of"),
        ({"best_of": 2, "stream": True}, "best_of"),
        ({"logprobs": 21}, "logprobs"),
        ({"logit_bias": {"301": 1}}, "logit_bias"),
        ({"stop": [1]}, "stop"),
        ({"stop": list(map(str, range(65)))}, "stop"),
        ({"stop": "x" * 1025}, "stop"),
        ({"stream": "yes"}, "stream"),
        ({"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        ({"echo": True, "suffix": "x"}, "echo"),
        ({"echo": True, "logprobs": 20, "n": 16, "prompt": [[1] * 200] * 64}, "echo"),
        ({"num_beams": 2, "temperature": 1}, "num_beams"),
        ({"typical_p": 0.5}, "typical_p"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_permanent_fault_is_a_400_that_names_the_field(server, fields, param):
    for stream in False, True:
        assert refusal(server, {"prompt": "a", "stream": stream} | fields)["param"] == param


@pytest.mark.parametrize("path", [PATH, "/v1/engines/codegen/completions", "/infill"])
def test_a_body_that_is_not_a_shallow_object_is_refused(server, path):
    for body in b"", b"{", b"[]", b"null", b'{"prompt":"\xff"}', b'{"seed":1e999}':
        assert refusal(server, body, path)["param"] is None
    for depth in 64, 200_000:
        assert "nested" in refusal(server, b'{"x":' + b"[" * depth + b"]" * depth + b"}", path)["message"]
    assert server.post(path, b'{"prompt":"a","x":' + b"[" * 63 + b"]" * 63 + b"}").status == 200


def test_models_and_unknown_routes(server):
    listing = server.get("/v1/models?limit=5").json()
    (model,) = listing["data"]
    assert (listing["object"], model["object"], model["max_model_len"]) == ("list", "model", 256)
    assert model["id"].endswith("llama")
    assert server.get("/v1/models/" + model["id"].replace("l", "%6C")).json() == model
    assert server.get("/v1/models/other%").json()["error"]["code"] == "model_not_found"
    for path in "/v1/chat", "/v1/engines/completions", "/v1/engines//completions":
        assert server.post(path, {}).status == 404
    wrong = server.get(PATH)
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST")
