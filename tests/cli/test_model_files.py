"""Configs as they are published, and the limits that a process may have."""

import json
import resource
import shutil
import subprocess

import pytest
from command_line import LLAMA, TINY

RUN = ("--prompt-ids", "1,2,3", "--max-tokens", 3, "--json")


def copy_with(unspool, model, **settings):
    folder = shutil.copytree(model, unspool.folder / "model")
    (folder / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_bytes()) | settings))
    return folder


def tokens(unspool, folder, *flags, **options):
    return json.loads(unspool.run("generate", folder, *RUN, *flags, **options)[0])["choices"][0]["token_ids"]


@pytest.mark.parametrize(
    ("family", "key", "reference"),
    [
        ("codegen", "AutoModelForCausalLM", "own_model.OwnModel"),
        ("codegen", "AutoModelForCausalLM", "modeling_codegen.CodeGenForCausalLM"),
        ("gpt2", "AutoModelForCausalLM", "modeling_gpt2_mq.GPT2LMHeadCustomModel"),
        ("t5", "AutoModelForSeq2SeqLM", "own_model.OwnModel"),
    ],
)
def test_own_code_that_may_compute_something_else_is_refused(unspool, family, key, reference):
    assert "auto_map" in unspool.error("generate", copy_with(unspool, TINY / family, auto_map={key: reference}), *RUN)


@pytest.mark.parametrize(
    ("family", "auto_map"),
    [
        ("llama", {"AutoConfig": "own.LlamaConfig", "AutoModelForCausalLM": "a/b.c--modeling_llama.LlamaForCausalLM"}),
        ("gpt_neox", {"AutoModelForCausalLM": "modeling_gpt_neox.GPTNeoXForCausalLM"}),
        ("t5", {"AutoModelForSeq2SeqLM": "modeling_t5.T5ForConditionalGeneration"}),
        ("codegen", {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Classifier"}),
    ],
)
def test_other_entries_of_auto_map_change_nothing(unspool, family, auto_map):
    assert tokens(unspool, copy_with(unspool, TINY / family, auto_map=auto_map)) == tokens(unspool, TINY / family)


def test_whatever_python_writes_is_read(unspool):
    odd = {"a": float("nan"), "b": [float("inf"), -float("inf"), -(10**400), 10**30], "c\udc00": '\\"NaN\ud83d'}
    folder = copy_with(unspool, LLAMA, **odd)
    for name in ("generation_config.json", "tokenizer_config.json", "special_tokens_map.json"):
        before = json.loads((folder / name).read_bytes()) if (folder / name).exists() else {}
        (folder / name).write_text(json.dumps(before | odd))
    assert tokens(unspool, folder) == tokens(unspool, LLAMA)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 10**400], ids=["nan", "inf", "huge"])
def test_such_a_number_is_refused_where_it_counts(unspool, value):
    assert "rms_norm_eps is" in unspool.error("generate", copy_with(unspool, LLAMA, rms_norm_eps=value), *RUN)


@pytest.mark.parametrize("limit", [resource.RLIMIT_AS, resource.RLIMIT_DATA], ids=["address space", "data"])
def test_the_cache_fits_within_a_limit_of_the_process(unspool, limit):
    if b"libasan" in subprocess.check_output(["ldd", unspool.program]):
        pytest.skip("optional: AddressSanitizer cannot start under such a limit")
    # A pipe's requests are not known beforehand, so the whole cache is wanted: many times the limit.
    folder = copy_with(unspool, LLAMA, max_position_embeddings=2**20)
    flags = ("--input", "-", "--max-tokens", 3, "--device", "cpu", "--threads", 2, "--max-batch", 64)
    feed = b"Hi\n" * 100
    expected = unspool.run("generate", LLAMA, *flags, feed=feed)[0]

    def restrict():
        resource.setrlimit(limit, (2**30, 2**30))

    assert unspool.run("generate", folder, *flags, feed=feed, preexec_fn=restrict)[0] == expected
