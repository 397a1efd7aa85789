"""The fields of OpenAI, vLLM, llama.cpp and Tabby take effect or are refused by name, on every route."""

import pytest
from checkpoints import coder, generate

PROMPT = "the Work and the Work and the"
ROUTES = {
    "openai": ("/v1/completions", {"prompt": PROMPT}),
    "copilot": ("/v1/engines/codegen/completions", {"prompt": PROMPT}),
    "infill": ("/infill", {"input_prefix": PROMPT}),
    "tabby": ("/v1/completions", {"segments": {"prefix": PROMPT}}),
}
MARKER = 301

# A value that would change the result, and one that would not.
NOT_IMPLEMENTED = {
    "messages": ([{"role": "user", "content": "Hi"}], []),
    "tools": ([{"type": "function"}], []),
    "functions": ([{"name": "f"}], []),
    "top_logprobs": (2, 0),
    "reasoning_effort": ("high", "none"),
    "use_beam_search": (True, False),
    "prompt_logprobs": (0, None),
    "logprob_token_ids": ([1], None),
    "return_tokens_as_token_ids": (True, False),
    "include_stop_str_in_output": (True, False),
    "truncate_prompt_tokens": (3, None),
    "prompt_embeds": ("AAAA", None),
    "structural_tag": ("{}", None),
    "logits_processors": (["a.B"], []),
    "repetition_detection": ({"max_pattern_size": 2, "min_count": 2}, None),
    "thinking_token_budget": (0, -1),
    "watermarking": (True, False),
    "vllm_xargs": ({"a": 1}, {}),
    "kv_transfer_params": ({"do_remote_decode": True}, None),
    "ec_transfer_params": ({"a": 1}, None),
    "mirostat": (1, 0),
    "dynatemp_range": (0.5, 0.0),
    "top_n_sigma": (1.5, 0),
    "xtc_probability": (0.5, 0.0),
    "tfs_z": (0.9, 1.0),
    "typical_p": (0.9, 1.0),
    "adaptive_target": (0.5, -0.5),
    "min_keep": (5, 1),
    "dry_multiplier": (0.8, 0.0),
    "n_probs": (3, 0),
    "post_sampling_probs": (True, False),
    "preserved_tokens": (["<|fim_pad|>"], []),
    "reasoning_budget_tokens": (0, -1),
    "lora": ([{"id": 0, "scale": 1}], []),
    "image_data": ([{"id": 1}], []),
    "system_prompt": ("Be brief.", ""),
    "debug_options": ({"raw_prompt": "a"}, {"disable_retrieval_augmented_code_completion": True}),
}
HARMLESS = {"user": "u", "model": "m", "request_id": "r", "priority": 0, "cache_prompt": False, "id_slot": -1}
HARMLESS |= {"mirostat_tau": 5.0, "dry_base": 1.75, "xtc_threshold": 0.1, "n_keep": 0, "repeat_last_n": 64}
HARMLESS |= {"add_special_tokens": False, "spaces_between_special_tokens": True, "known_to_no_peer": [1]}
NEUTRAL = {"top_k": -1, "top_p": 1.0, "min_p": 0, "logit_bias": [], "stop_token_ids": [], "skip_special_tokens": True}
NEUTRAL |= {"repeat_penalty": 1.0, "n_predict": -1, "n_cmpl": 1, "best_of": 1, "echo": False, "stream": False}
NEUTRAL |= {"response_format": {"type": "text"}, "structured_outputs": {}, "guided_choice": [], "grammar": ""}
NEUTRAL |= {"n_indent": 0, "t_max_predict_ms": -1, "response_fields": [], "return_tokens": False, "bad_words": []}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return coder(tmp_path_factory.mktemp("peers"))


@pytest.fixture(scope="module")
def server(serve, model):
    return serve(model)


class Route:
    def __init__(self, server, name):
        self.server, self.name = server, name

    def post(self, fields):
        path, body = ROUTES[self.name]
        return self.server.post(path, body | {"max_tokens": 12, "temperature": 0} | fields)

    def texts(self, **fields):
        response = self.post(fields)
        assert response.status == 200, response.text
        reply = response.json()
        if self.name == "infill":
            return [each["content"] for each in (reply if isinstance(reply, list) else [reply])]
        return [choice["text"] for choice in reply["choices"]]

    def blames(self, **fields):
        response = self.post(fields)
        assert response.status == 400, fields
        error = response.json()["error"]
        assert error["param"] in error["message"]
        return error["param"]


@pytest.fixture(params=ROUTES)
def route(request, server):
    return Route(server, request.param)


def test_a_field_that_is_not_implemented_is_refused_by_name(route):
    for name, (value, _) in NOT_IMPLEMENTED.items():
        assert route.blames(**{name: value}) == name


def test_neutral_values_and_harmless_fields_change_nothing(route):
    neutral = {name: value for name, (_, value) in NOT_IMPLEMENTED.items()}
    for temperature in 0, None:
        plain = route.texts(temperature=temperature, seed=1)
        for fields in neutral, HARMLESS, NEUTRAL:
            assert route.texts(temperature=temperature, seed=1, **fields) == plain


def test_another_name_for_a_field_takes_effect(route):
    plain = route.texts()
    for alias, field, value in [
        ("repeat_penalty", "repetition_penalty", 0.2),
        ("n_predict", "max_tokens", 2),
        ("max_completion_tokens", "max_tokens", 2),
        ("n_cmpl", "n", 2),
    ]:
        expected = route.texts(**{field: value})
        assert route.texts(**{field: None, alias: value}) == expected != plain
        assert route.texts(**{field: value, alias: value}) == expected
        assert route.blames(**{field: value + 1, alias: value}) == alias
        assert route.blames(**{field: None, alias: "many"}) == alias


def test_a_window_for_penalties_is_refused_only_where_it_would_act(route):
    assert route.blames(repeat_penalty=1.3, repeat_last_n=4) == "repeat_last_n"
    assert route.blames(frequency_penalty=1, repeat_last_n=0) == "repeat_last_n"
    for window in -1, 1024:
        assert route.texts(repeat_penalty=0.2, repeat_last_n=window) == route.texts(repetition_penalty=0.2)


def test_only_the_listed_samplers_run_and_only_in_their_usual_order(route):
    drawn = {"temperature": 1, "seed": 1}
    assert route.texts(**drawn, top_k=1, samplers=["top_p"]) == route.texts(**drawn) != route.texts(**drawn, top_k=1)
    assert route.texts(**drawn, top_k=1, top_p=1, samplers=["top_p", "top_k"]) == route.texts(**drawn, top_k=1)
    assert route.blames(top_k=5, top_p=0.5, samplers=["top_p", "top_k"]) == "samplers"
    assert route.blames(top_k=5, samplers="kp") == "samplers"


def test_a_field_of_another_route_is_refused(route):
    of_infill = {"input_prefix": "a", "input_suffix": "a", "input_extra": [{"text": "a"}], "n_indent": 4}
    of_infill |= {"t_max_predict_ms": 500, "response_fields": ["content"]}
    of_openai = {"suffix": "a", "echo": True, "logprobs": 2, "best_of": 2, "return_token_ids": True}
    of_openai |= {"return_tokens": True}
    foreign = {"infill": of_openai, "tabby": of_infill | of_openai | {"stream": True, "prompt": "a"}}
    for name, value in foreign.get(route.name, of_infill).items():
        assert route.blames(**{name: value}) == name


def test_the_fields_for_tokens_work(route):
    biased = {"logit_bias": {MARKER: 100}, "max_tokens": 2, "token_healing": False, "ignore_eos": True}
    assert route.texts(**biased) == [""]
    assert route.texts(**biased, skip_special_tokens=False) == ["<|fim_prefix|>" * 2]
    assert route.texts(**biased, skip_special_tokens=False, stop_token_ids=[MARKER]) == [""]
    assert route.texts(allowed_token_ids=[291], max_tokens=3) == ["inginging"]


def test_a_stream_places_special_tokens_in_its_text(server):
    request = {"prompt": "Hi", "max_tokens": 2, "temperature": 0, "logit_bias": {MARKER: 100}, "logprobs": 0}
    events = server.post("/v1/completions", request | {"skip_special_tokens": False, "stream": True}).events()
    choices = [event["choices"][0] for event in events]
    assert [(choice["text"], choice["logprobs"]["text_offset"]) for choice in choices] == [
        ("<|fim_prefix|>", [2]),
        ("<|fim_prefix|>", [16]),
    ]
    (stopped,) = server.post("/v1/completions", request | {"stop": "<|fim_prefix|>"}).json()["choices"]
    assert (stopped["text"], stopped["token_ids"], stopped["finish_reason"]) == ("", [MARKER], "stop")


def test_return_token_ids_gives_the_prompts_too(server, unspool_bin, model):
    (expected,) = generate(unspool_bin, model, {"prompt": PROMPT, "echo": True, "max_tokens": 0})
    reply = server.post("/v1/completions", {"prompt": PROMPT, "return_token_ids": True}).json()
    assert reply["choices"][0]["prompt_token_ids"] == expected["prompt_token_ids"]
