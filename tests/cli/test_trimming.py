"""What a budget keeps of the text around a cursor, and how still that holds while someone types."""

import os
import random
from itertools import pairwise

import pytest
from code_models import FAMILIES, CodeModel

PAGE_TOKENS = 16  # On a GPU. The prefix cache supplies whole pages.


def source(lines: int, seed: int = 0) -> str:
    generator = random.Random(seed)
    words = ["self", "value", "path", "size", "rows", "index", "read()", "12", "世界", "len(values)"]
    forms = ["", "    {} = {}", "        return {}.{}", "def {}({}):", "    if {}:", "        print({}, {})"]
    return "".join(generator.choice(forms).format(*generator.sample(words, 2)) + "\n" for _ in range(lines))


def trimmed(model, budget, *requests):
    return model.prompts([{"truncate": True, "max_prompt_tokens": budget} | request for request in requests])


def halves(model, ids):
    """The tokens of the prefix and of the suffix, in Qwen's layout."""
    start, cursor = (ids.index(model.ids[name]) for name in ("<|fim_prefix|>", "<|fim_suffix|>"))
    assert ids[-1] == model.ids["<|fim_middle|>"]
    return ids[start + 1 : cursor], ids[cursor + 1 : -1]


@pytest.fixture
def qwen(unspool):
    return CodeModel(unspool, "qwen")


def test_whole_lines_nearest_the_cursor_stay_about_three_to_one(qwen):
    pairs = [(source(300, seed) + "    val", "ue\n" + source(300, -seed)) for seed in range(20)]
    prompts = trimmed(qwen, 403, *({"prompt": prefix, "suffix": suffix} for prefix, suffix in pairs))
    for (prefix, suffix), ids in zip(pairs, prompts, strict=True):
        before, after = halves(qwen, ids)
        assert 180 <= len(before) <= 300
        assert 80 <= len(after) <= 100
        assert prefix.endswith("\n" + qwen.spell(before).decode())
        assert suffix.startswith(qwen.spell(after).decode())
        assert qwen.spell(after).endswith(b"\n")


def test_either_side_takes_what_the_other_does_not_need(qwen):
    long = source(300)
    first, second, plain = trimmed(
        qwen, 403, {"prompt": "a = ", "suffix": long}, {"prompt": long, "suffix": ""}, {"prompt": long}
    )
    assert qwen.spell(halves(qwen, first)[0]) == b"a = "
    assert len(halves(qwen, first)[1]) > 375
    assert min(len(halves(qwen, second)[0]), len(plain)) >= 245
    many = trimmed(qwen, 403, *({"prompt": source(300, seed), "suffix": ""} for seed in range(20)))
    assert max(map(len, many)) > 350


def test_max_suffix_tokens_holds_within_the_budget_too(qwen):
    requests = [{"prompt": "a = ", "suffix": source(lines), "max_suffix_tokens": 40} for lines in (1, 20, 300)]
    short, fitting, long = (halves(qwen, ids)[1] for ids in trimmed(qwen, 1000, *requests))
    assert qwen.spell(short).decode() == source(1)
    assert fitting == long
    assert 20 < len(long) <= 40


def test_files_are_limited_in_number_and_fill_their_budget(qwen):
    request = {"prompt": "a", "suffix": "", "files": [{"name": "", "text": ""}] * 1024}
    assert 190 < len(trimmed(qwen, 200, request)[0]) <= 200
    [refused] = qwen.results([request | {"files": request["files"] * 2}], status=2)
    assert refused["error"]["param"] == "files"


def test_the_least_important_files_go_first(qwen):
    files = [{"name": f"{number}.py", "text": source(8, number)} for number in range(4)]
    request = {"prompt": source(5), "suffix": source(5, 1), "filename": "main.py"}
    choices = qwen.prompts([request | {"files": files[dropped:]} for dropped in range(5)])
    for ids, smaller in pairwise(choices):
        assert trimmed(qwen, len(ids), request | {"files": files}) == [ids]
        assert trimmed(qwen, len(ids) - 1, request | {"files": files}) == [smaller]


@pytest.mark.parametrize("family", FAMILIES)
def test_any_text_fits_any_budget(unspool, family):
    model, generator = CodeModel(unspool, family), random.Random(family)
    texts = ["", "a", source(60), "世界é" * 300, "word " * 400, "\n" * 900, " " * 3000, source(9).replace("\n", "\r\n")]
    requests = [
        {
            "prompt": generator.choice(texts[1:]),
            "suffix": generator.choice([None, *texts]),
            "files": [{"name": "a.py", "text": text} for text in generator.sample(texts, generator.randrange(3))],
            "token_healing": generator.random() < 0.5,
            "max_prompt_tokens": generator.choice([4, 5, 9, generator.randrange(10, 500)]),
        }
        for _ in range(150)
    ]
    for request, ids in zip(requests, trimmed(model, 0, *requests), strict=True):
        assert len(ids) <= request["max_prompt_tokens"]
        assert "\ufffd" not in model.spell(ids).decode(errors="replace")


@pytest.mark.parametrize(("budget", "window"), [(256, None), (256, 50), (512, 80)])
@pytest.mark.sanitized_cases(1)
def test_typing_reuses_nine_tenths_of_the_prefix(qwen, budget, window):
    """The editor sends all lines above the cursor, or a window of them that slides."""
    text, suffix = source(130), source(20, 1)
    prefixes = [text[:cursor] for cursor in range(len(source(100)), len(text))]
    if window:
        prefixes = ["\n".join(prefix.split("\n")[-window:]) for prefix in prefixes]
    requests = [{"prompt": prefix, "suffix": suffix, "token_healing": True} for prefix in prefixes]
    kept = [halves(qwen, ids)[0] for ids in trimmed(qwen, budget, *requests)]
    shared = [1 + len(os.path.commonprefix(pair)) for pair in pairwise(kept)]
    assert sum(count - count % PAGE_TOKENS for count in shared) >= 0.9 * sum(map(len, kept[1:]))


def test_the_cut_does_not_depend_on_what_lies_far_away(qwen):
    near, far = source(200), source(40_000, 1)
    short, long = trimmed(qwen, 300, {"prompt": near, "suffix": near}, {"prompt": far + near, "suffix": near + far})
    assert short == long


def test_markers_that_a_client_wrote_itself_survive(qwen):
    prefix, suffix = source(200), source(200, 1)
    marked = f"<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>"
    written, laid_out = trimmed(qwen, 200, {"prompt": marked}, {"prompt": prefix, "suffix": suffix})
    assert written == laid_out


def test_the_context_is_a_budget_too_and_clamps_max_tokens(qwen):
    request = {"prompt": source(200), "suffix": source(200), "max_tokens": 4096, "ignore_eos": True}
    [whole] = qwen.prompts([request])
    refused, cut = qwen.results([request, request | {"truncate": True}], status=2)
    assert f"{len(whole)} tokens, but the context holds 256" in refused["error"]["message"]
    assert 100 < cut["prompt_tokens"] <= 192
    assert cut["prompt_tokens"] + len(cut["choices"][0]["token_ids"]) == 256
    assert cut["prompt_tokens"] + cut["truncated_tokens"] == pytest.approx(len(whole), rel=0.25)


def test_max_prompt_tokens_refuses_or_cuts_ids(qwen):
    request = {"prompt": list(range(30)), "max_prompt_tokens": 20, "max_tokens": 0, "echo": True}
    no_room = {"prompt": "a", "suffix": "b", "max_prompt_tokens": 2, "truncate": True}
    refused, cut, cramped = qwen.results([request, request | {"truncate": True}, no_room], status=2)
    assert "30 tokens, but max_prompt_tokens is 20" in refused["error"]["message"]
    assert (cut["prompt_token_ids"], cut["truncated_tokens"]) == (list(range(10, 30)), 10)
    assert "room for 2 tokens, but the prompt's markers take 3" in cramped["error"]["message"]
