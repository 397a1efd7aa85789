"""Requests in the shape that each editor's plug-in gives them."""

import json
import shutil
import time

import pytest
from checkpoints import coder, generate, reciter
from serving import LLAMA

ABOVE = "import os\n\ndef work(path):\n"
LINE = "    return the Wor"
BELOW = "\n\nprint(work('.'))\n"
FILES = [{"name": "old.py", "text": "a = 1\n"}, {"name": "new.py", "text": "b = 2\n"}]
CHUNKS = [{"filename": file["name"], "text": file["text"], "time": [12, 34]} for file in FILES]
LONG = "".join(f"value_{i} = {i * i}\n" for i in range(1500))
TIMINGS = [f"{phase}_{what}" for phase in ("prompt", "predicted") for what in ("n", "ms", "per_token_ms", "per_second")]
COPILOT = "/v1/engines/copilot-codex/completions"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return coder(tmp_path_factory.mktemp("editors"))


@pytest.fixture(scope="module")
def server(serve, model):
    return serve(model, "--editor-context", 512)


@pytest.fixture
def truth(unspool_bin, model):
    """What `generate` makes of an editor's request."""

    def run(**fields) -> dict:
        editor = {"prompt": ABOVE + LINE, "suffix": BELOW, "token_healing": True}
        return generate(unspool_bin, model, editor | {"truncate": True, "max_prompt_tokens": 512} | fields)[0]

    return run


def texts(result: dict) -> list[str]:
    return [choice["text"] for choice in result["choices"]]


def answer(server, path, body):
    response = server.post(path, body)
    assert response.status == 200, response.text
    return response.json()


def infill(server, **fields):
    return answer(server, "/infill", {"input_prefix": ABOVE, "prompt": LINE, "input_suffix": BELOW} | fields)


def test_llama_vim(server, truth):
    request = {"input_prefix": ABOVE, "prompt": LINE, "input_suffix": BELOW, "input_extra": CHUNKS, "id_slot": 0}
    request |= {"n_predict": 20, "stop": [], "n_indent": 0, "top_k": 40, "top_p": 0.9, "seed": 1, "stream": False}
    request |= {"samplers": ["top_k", "top_p", "infill"], "cache_prompt": True, "t_max_prompt_ms": 500}
    request["response_fields"] = ["content", "truncated", "tokens_cached", *(f"timings/{name}" for name in TIMINGS)]
    response = server.post("/infill", request)
    reply = response.json()
    expected = truth(files=FILES, max_tokens=20, top_k=40, top_p=0.9, temperature=0.2, seed=1)
    assert b'"content":"' in response.body and b"\n" not in response.body
    assert sorted(reply) == sorted(request["response_fields"])
    assert ([reply["content"]], reply["truncated"]) == (texts(expected), False)
    assert reply["timings/prompt_n"] + reply["tokens_cached"] == expected["prompt_tokens"]
    assert reply["timings/predicted_n"] == len(expected["choices"][0]["token_ids"])
    assert reply["timings/prompt_per_second"] == pytest.approx(1000 / reply["timings/prompt_per_token_ms"])


def test_llama_vim_fills_the_cache_with_its_chunks(server):
    empty = {"input_prefix": "", "prompt": "", "input_suffix": "", "n_predict": 0, "temperature": 0.0, "samplers": []}
    empty |= {"t_max_predict_ms": 1, "response_fields": [""]}
    chunks = [{"filename": "ring.py", "text": "0123456789" * 10 + "\n"}]
    assert infill(server, **empty, input_extra=[]) == {}
    assert infill(server, **empty, input_extra=chunks) == {}
    assert infill(server, input_extra=chunks, n_predict=1)["tokens_cached"] >= 64


def test_llama_vscode(server, truth):
    assert server.get("/health").json()["status"] == "ok"
    request = {"n_predict": 12, "n_cmpl": 3, "top_k": 40, "top_p": 0.99, "samplers": ["top_k", "top_p", "infill"]}
    replies = infill(server, **request, input_extra=CHUNKS, seed=2)
    expected = truth(files=FILES, max_tokens=12, n=3, top_k=40, top_p=0.99, temperature=0.8, seed=2)
    assert [reply["content"] for reply in replies] == texts(expected)
    assert len(set(texts(expected))) == 3
    for reply in replies:
        assert reply["generation_settings"]["n_ctx"] == 1024
        assert all(reply["timings"][name] >= 0 for name in TIMINGS)


def test_infill_applies_only_the_samplers_that_are_listed(server, truth):
    reply = infill(server, n_predict=12, samplers=["top_p"], top_k=1, temperature=1, seed=3)
    assert [reply["content"]] == texts(truth(max_tokens=12, temperature=1, seed=3))


def test_infill_trims_a_long_file_and_reuses_it_while_someone_types(server, truth):
    context = {"input_prefix": LONG, "input_suffix": LONG, "n_predict": 4}
    first = infill(server, **context)
    assert [first["content"]] == texts(truth(prompt=LONG + LINE, suffix=LONG, max_tokens=4))
    assert first["truncated"] and 200 < first["tokens_evaluated"] <= 512
    assert infill(server, **context, prompt=LINE + "k")["tokens_cached"] > first["tokens_evaluated"] / 2


def test_a_window_that_slides_keeps_its_cache_within_the_budget(server, truth):
    lines = [f"{i * 7919 % 83}\n" for i in range(300)]
    lines = [line if i % 3 == 0 else "\n" for i, line in enumerate(lines)]
    windows = ["".join(lines[first : first + 256]) for first in range(21)]
    replies = [infill(server, input_prefix=window, n_predict=1, max_prompt_tokens=700) for window in windows]
    whole = [truth(prompt=window + LINE, max_tokens=1, max_prompt_tokens=700) for window in windows[:3]]
    assert not any(result.get("truncated_tokens") for result in whole)
    for reply, result in zip(replies, whole, strict=False):
        assert reply["truncated"] == (reply["tokens_evaluated"] < result["prompt_tokens"])
    assert sum(reply["tokens_cached"] > 0.8 * reply["tokens_evaluated"] for reply in replies[1:]) >= 17


def test_a_cache_fill_keeps_the_chunks_that_the_next_request_keeps(server):
    chunks = [{"filename": f"{i}.py", "text": f"{'the ' * 25}{i}\n"} for i in range(16)]
    fill = answer(server, "/infill", {"input_extra": chunks, "n_predict": 0})
    assert infill(server, input_extra=chunks, n_predict=1)["tokens_cached"] > 0.8 * fill["tokens_evaluated"] > 0


def test_beams_and_echo_leave_healing_off(server, truth):
    searched = infill(server, num_beams=2, n_predict=5)
    assert searched["content"] == texts(truth(num_beams=2, max_tokens=5, token_healing=False))[0]
    request = {"prompt": LONG[:400] + LINE, "max_prompt_tokens": 50, "max_tokens": 4, "temperature": 0}
    echoed, plain = (answer(server, COPILOT, request | more) for more in ({"echo": True}, {"token_healing": False}))
    assert texts(echoed)[0].endswith(LINE + texts(plain)[0])


def test_half_a_surrogate_pair_and_a_null_stop_are_tolerated(server):
    cut, mended = "\ude00 \U0001f600 \\ud83d \ud83d", "\ufffd \U0001f600 \\ud83d \ufffd"
    first, second = (infill(server, input_prefix=text, stop=[None], n_predict=4) for text in (cut, mended))
    assert (first["content"], first["tokens_evaluated"]) == (second["content"], second["tokens_evaluated"])


def test_the_editors_context_follows_the_flag_within_the_models(serve, server, model):
    assert server.get("/health").json()["editor_context"] == 512
    assert serve(model, "--editor-context", 5000).get("/health").json()["editor_context"] == 1024
    assert serve(model).get("/health").json()["editor_context"] == 1024


def test_the_editors_budgets_follow_the_models_size_and_no_timing(serve, tmp_path):
    """42.4 million weights at 120 GFLOP/s prefill 1,415 tokens a second, whatever this machine does."""
    config = {"model_type": "llama", "vocab_size": 301, "hidden_size": 1024, "intermediate_size": 3200}
    config |= {"num_hidden_layers": 3, "num_attention_heads": 16, "max_position_embeddings": 8192}
    (tmp_path / "config.json").write_text(json.dumps(config))
    health = serve(tmp_path / "config.json", "--random-weights", "--max-batch", 1).get("/health").json()
    assert health["editor_context"] == (2816 if health["device"] == "cpu" else 8192)


def test_truncated_is_true_exactly_when_a_chunk_was_left_out(server, truth):
    chunks = [{"filename": f"{i}.py", "text": "the Work\n" * 15} for i in range(4)]
    for count in 1, 2, 4:
        files = [{"name": chunk["filename"], "text": chunk["text"]} for chunk in chunks[:count]]
        whole = truth(prompt="a", suffix="", files=files, max_tokens=1, token_healing=False)["prompt_tokens"]
        for budget in 30, whole - 1, whole, 500:
            request = {"prompt": "a", "input_extra": chunks[:count], "n_predict": 1, "max_prompt_tokens": budget}
            reply = answer(server, "/infill", request | {"token_healing": False})
            assert reply["truncated"] == (reply["tokens_evaluated"] < whole) == (budget < whole)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 2},
        {"num_beams": 2, "do_sample": True},
        {"num_beams": 2, "num_return_sequences": 2, "token_healing": True},
    ],
    ids=str,
)
def test_a_routes_defaults_never_conflict_with_the_models(serve, server, model, tmp_path, settings):
    folder = shutil.copytree(model, tmp_path / "searching")
    defaults = json.loads((model / "generation_config.json").read_text())
    (folder / "generation_config.json").write_text(json.dumps(defaults | settings))
    searching = serve(folder, "--editor-context", 512)
    for more in {}, {"num_beams": 2}:
        request = {"input_prefix": "y = ma", "n_predict": 4} | more
        assert answer(searching, "/infill", request)["content"] == answer(server, "/infill", request)["content"]
        for path, body in [("/v1/completions", {"segments": {"prefix": "y = ma"}}), (COPILOT, {"prompt": "y = ma"})]:
            request = body | {"temperature": 0, "max_tokens": 4} | more
            assert texts(answer(searching, path, request))[0] == texts(answer(server, path, request))[0]
    assert texts(answer(searching, COPILOT, {"prompt": [5, 6], "temperature": 0}))


@pytest.mark.parametrize("samples", [False, True])
def test_a_routes_own_sampling_leaves_out_a_filter_that_is_not_implemented(serve, server, model, tmp_path, samples):
    folder = shutil.copytree(model, tmp_path / "typical")
    defaults = json.loads((model / "generation_config.json").read_text())
    (folder / "generation_config.json").write_text(json.dumps(defaults | {"typical_p": 0.5, "do_sample": samples}))
    typical = serve(folder, "--editor-context", 512)
    request = {"prompt": "y = ma", "max_tokens": 4, "seed": 1}
    for path in "/v1/completions", COPILOT:
        assert texts(answer(typical, path, request)) == texts(answer(server, path, request))
        for asking in {"temperature": 1}, {"top_p": 0.9}:
            assert typical.post(path, request | asking).json()["error"]["param"] == "typical_p"
    assert len(answer(typical, "/infill", request | {"n_cmpl": 2})) == 2


def test_truncated_tells_of_a_suffix_that_the_model_has_no_place_for(serve, server):
    plain = serve(LLAMA)
    assert [infill(plain, input_suffix=text, n_predict=1)["truncated"] for text in (BELOW, "\n")] == [True, False]
    assert not infill(server, n_predict=1)["truncated"]


def test_prompts_that_share_a_suffix_and_files_give_what_they_give_alone(server):
    prompts = [ABOVE, BELOW, LONG, ""]
    for budget in 60, 512:
        shared = {"suffix": BELOW * 9, "files": FILES, "temperature": 0, "max_tokens": 2, "max_prompt_tokens": budget}
        shared["return_token_ids"] = True
        alone = [answer(server, COPILOT, shared | {"prompt": prompt})["choices"][0] for prompt in prompts]
        together = answer(server, COPILOT, shared | {"prompt": prompts})["choices"]
        assert [choice | {"index": 0} for choice in together] == alone


def test_logprobs_false_asks_for_none(server):
    assert infill(server, n_predict=2, logprobs=False)["content"] == infill(server, n_predict=2)["content"]
    assert answer(server, COPILOT, {"prompt": "a", "logprobs": False})["choices"][0]["logprobs"] is None


def test_infill_cuts_a_line_that_is_indented_less(serve, tmp_path):
    scripted = serve(reciter(tmp_path, "one:\n", "\t ", "  two\n  ", " three\n", "four"))
    lines = ["one:\n", "\t   two\n", "   three\n", "four"]
    for indent, kept in (0, 4), (1, 3), (3, 3), (4, 2), (5, 1):
        request = {"prompt": "=", "n_indent": indent}
        assert answer(scripted, "/infill", request)["content"] == "".join(lines[:kept])
        events = list(scripted.stream("/infill", request | {"stream": True}))
        assert "".join(event["content"] for event in events) == "".join(lines[:kept])
        assert [event["stop"] for event in events] == [False] * (len(events) - 1) + [True]


def test_infills_time_limit_waits_for_a_newline(serve, tmp_path):
    scripted = serve(reciter(tmp_path, "ab", "cd", forever=True))
    reply = answer(scripted, "/infill", {"prompt": "=", "n_predict": 400, "t_max_predict_ms": 1e-9})
    assert reply["content"] == "abcd" * 200


def test_an_empty_file_gets_an_answer_from_a_model_without_markers(serve, tmp_path):
    scripted = serve(reciter(tmp_path, "one"))
    assert answer(scripted, "/infill", {"n_predict": 0})["content"] == ""
    assert answer(scripted, "/infill", {"input_suffix": "\n"})["content"] == "one"
    assert texts(answer(scripted, "/v1/completions", {"segments": {"prefix": ""}})) == ["one"]


def test_continue(server, unspool_bin, model):
    prompt = f"<|fim_prefix|>{ABOVE}<|fim_suffix|>{BELOW}<|fim_middle|>"
    stop = ["<|endoftext|>", "<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>", "<|repo_name|>"]
    stop += ["<|file_sep|>", "<|im_start|>", "<|im_end|>", "/src/", "#- coding: utf-8", "```"]
    request = {"prompt": prompt, "max_tokens": 4096, "temperature": 0.01, "stop": stop, "seed": 1}
    events = server.post("/v1/completions", request | {"model": "qwen2.5-coder", "stream": True}).events()
    filled = {"prompt": ABOVE, "suffix": BELOW, "max_tokens": 0}
    expected, with_markers = generate(unspool_bin, model, request, filled)
    assert ["".join(texts(event)[0] for event in events)] == texts(expected)
    assert events[-1]["choices"][0]["finish_reason"] == expected["choices"][0]["finish_reason"]
    assert expected["prompt_tokens"] == with_markers["prompt_tokens"]


def test_the_openai_route_fills_in_the_middle_but_neither_heals_nor_trims(server, truth):
    request = {"prompt": ABOVE + LINE, "suffix": BELOW, "temperature": 0, "max_tokens": 12}
    assert texts(answer(server, "/v1/completions", request)) == texts(truth(max_tokens=12, token_healing=False))
    assert server.post("/v1/completions", request | {"prompt": LONG}).status == 400


def test_copilot(server, truth):
    token = server.get("/copilot_internal/v2/token").json()
    assert token["token"] and token["expires_at"] > time.time() + 10**8 and token["refresh_in"] > 0
    shared = {"prompt": LONG + LINE, "suffix": BELOW, "max_tokens": 500, "temperature": 0.4, "top_p": 1, "n": 3}
    shared |= {"stop": ["\n\n\n", "e"], "logprobs": 2, "seed": 1}
    request = shared | {"stream": True, "nwo": "a/b", "extra": {"language": "python", "next_indent": 0}}
    found = [""] * 3
    for event in server.post(COPILOT, request).events():
        (choice,) = event["choices"]
        found[choice["index"]] += choice["text"]
        assert all(2 <= len(top) <= 3 for top in choice["logprobs"]["top_logprobs"])
    assert found == texts(truth(**shared))


@pytest.mark.parametrize("engine", ["codegen", "Qwen%2FQwen2.5-Coder", "Qwen/Qwen2.5-Coder"])
def test_fauxpilots_defaults(server, truth, engine):
    request = {"model": "fastertransformer", "prompt": ABOVE + LINE, "suffix": BELOW, "seed": 5}
    reply = answer(server, f"/v1/engines/{engine}/completions", request)
    assert texts(reply) == texts(truth(max_tokens=16, temperature=0.6, seed=5))


def test_tabby(server, truth):
    def snippets(*names):
        return [{"filepath": name, "body": f"{name} = 1\r\n", "score": 0.5} for name in names]

    segments = {"prefix": (ABOVE + LINE).replace("\n", "\r\n"), "suffix": BELOW.replace("\n", "\r\n")}
    segments |= {"filepath": "main.py", "git_url": None, "clipboard": "", "declarations": snippets("e", "d")}
    segments["relevant_snippets_from_changed_files"] = snippets("c", "b")
    segments["relevant_snippets_from_recently_opened_files"] = snippets("a")
    reply = answer(server, "/v1/completions", {"language": "python", "segments": segments, "temperature": None})
    files = [{"name": name, "text": f"{name} = 1\n"} for name in "abcde"]
    (text,) = texts(truth(files=files, filename="main.py", max_tokens=64))
    assert reply == {"id": reply["id"], "choices": [{"index": 0, "text": text.replace("\n", "\r\n")}]}
    assert server.post("/v1/events", {"type": "view", "completion_id": reply["id"], "choice_index": 0}).status == 200
    for health in server.get("/v1/health").json(), answer(server, "/v1/health", b""):
        assert health["model"].endswith("coder") and health["device"] in ("cpu", "cuda")
        assert health["version"]["git_describe"]


def test_tabby_gets_back_the_line_ends_that_it_sent(serve, tmp_path):
    scripted = serve(reciter(tmp_path, "one\n", "two\r\n"))
    for segments, text in [
        ({"prefix": "a\r\n="}, "one\r\ntwo\r\n"),
        ({"prefix": "=", "suffix": "\r\n"}, "one\r\ntwo\r\n"),
        ({"prefix": "a\n="}, "one\ntwo\r\n"),
    ]:
        assert texts(answer(scripted, "/v1/completions", {"segments": segments})) == [text]


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/infill", {"input_prefix": 1}, "input_prefix"),
        ("/infill", {"input_extra": {}}, "input_extra"),
        ("/infill", {"input_extra": [{}] * 1025}, "input_extra"),
        ("/infill", {"input_extra": [{"text": 1}]}, "input_extra.text"),
        ("/infill", {"n_predict": 1.5}, "n_predict"),
        ("/infill", {"n_cmpl": 17}, "n_cmpl"),
        ("/infill", {"response_fields": [1]}, "response_fields"),
        ("/v1/completions", {"segments": []}, "segments"),
        ("/v1/completions", {"segments": {}}, "segments.prefix"),
        ("/v1/completions", {"segments": {"prefix": "a", "declarations": [1]}}, "segments.declarations"),
        ("/v1/completions", {"segments": {"prefix": "a"}, "mode": "next_edit_suggestion"}, "mode"),
        (COPILOT, {"prompt": LONG, "truncate": False}, "prompt"),
        ("/infill", {"input_extra": [{"text": LONG}, {"text": "a"}], "truncate": False}, "prompt"),
        ("/v1/completions", {"segments": {"prefix": LONG}, "truncate": False}, "prompt"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_field_is_named(server, path, body, param):
    response = server.post(path, body)
    assert (response.status, response.json()["error"]["param"]) == (400, param)
