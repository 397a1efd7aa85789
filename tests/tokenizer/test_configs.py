"""Folders with tokenizer.json give what make_classes.py stored from transformers' AutoTokenizer."""

import json
import subprocess

import pytest
from class_folders import STORED, TEXTS, cases, digest_of, run_probe, write_folder

EXPECTED = json.loads((STORED / "classes.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("group", EXPECTED)
def test_ids_and_text_are_those_of_transformers(unspool_bin, tmp_path, group):
    found = {}
    for case in cases():
        if f"{case[0]} {case[1]}" == group:
            folder = write_folder(tmp_path / "model", *case)
            found[f"{case[2]} {case[3]}"] = digest_of(*run_probe(unspool_bin, folder, TEXTS))
    assert found == EXPECTED[group]


def test_code_llamas_prefix_gets_its_space_even_before_an_indent(unspool_bin, tmp_path):
    folder = write_folder(tmp_path / "model", "llama2", "llama", "CodeLlamaTokenizer")

    def tokenize(*arguments):
        return subprocess.run([unspool_bin / "unspool", "tokenize", folder, *arguments], capture_output=True, text=True)

    assert json.loads(tokenize("  a\n", "--suffix", " b").stdout) == json.loads(tokenize("  a\n<FILL_ME> b").stdout)
    assert "<FILL_ME> only once" in tokenize("a<FILL_ME>b<FILL_ME>").stderr
