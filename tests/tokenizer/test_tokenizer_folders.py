"""`unspool tokenize` on folders without tokenizer.json that are damaged, incomplete or saved another way."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest

STORED = Path(__file__).resolve().parents[1] / "data/tokenizers"
EXPECTED = json.loads((STORED / "folders.json").read_text(encoding="utf-8"))
TEXT = EXPECTED["texts"][0]


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


@pytest.fixture
def tokenize(unspool_bin):
    def run(folder, text=TEXT):
        command = [unspool_bin / "unspool", "tokenize", folder, text]
        return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")

    return run


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("marian", "source.spm", None, "source.spm"),
        ("marian", "target.spm", None, "target.spm"),
        ("marian", "vocab.json", None, "vocab.json"),
        ("marian_separate", "target_vocab.json", None, "target_vocab.json"),
        ("marian", "source.spm", b"", "source.spm: not a usable SentencePiece model: it ends before its settings"),
        ("marian", "target.spm", b"\x0a\x05ab", "target.spm: not a usable SentencePiece model: it ends inside a field"),
        ("marian", "target.spm", b"\x12\x00\x1a\x00", "target.spm: not a usable SentencePiece model: sentencepiece"),
        ("marian", "source.spm", b"\x12\x00\x1a\x03\x12\x01x", "precompiled_charsmap is damaged"),
        ("marian", "source.spm", b"\x12\x00\x1a\x00\x2a\x03\x12\x01x", "denormalizer_spec is not supported"),
        ("t5", "spiece.model", b"version https://git-lfs.github.com/spec/v1\n", "it is a Git LFS pointer"),
        ("t5", "spiece.model", (STORED / "marian_separate/target.spm").read_bytes(), "only a unigram model"),
        ("marian", "vocab.json", b'{"a": 0}', 'vocab.json: top level: the unknown token "<unk>" is missing'),
        ("marian", "vocab.json", b'{"a": 0', "vocab.json: not valid JSON"),
        ("marian", "tokenizer_config.json", b'{"sp_model_kwargs": {"alpha": 1}}', "sp_model_kwargs: is not supported"),
        ("bart", "tokenizer_config.json", b'{"add_prefix_space": NaN}', "add_prefix_space: must be true or false"),
        ("bart", "tokenizer_config.json", b'{"fast_tokenizer_files": ["../tokenizer.1.json"]}', "of the same folder"),
        ("marian", "tokenizer_config.json", b'{"added_tokens_decoder": {"x": {"content": "a"}}}', "must be a token id"),
        ("codegen", "added_tokens.json", b'{"<new>": 9000}', "added_tokens.json: <new>: has id 9000, but the next"),
        ("bart", "merges.txt", b"#version: 0.2\nabc\n", "merges.txt: line 2: must be two tokens and one space"),
        ("bart", "merges.txt", b"a \xff\n", "merges.txt: not valid UTF-8 at byte 2"),
        ("bart", "merges.txt", b"", "merges.txt: the file is empty"),
        ("bart", "config.json", b'{"model_type": "llama"}', "tokenizer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(copy_of, tokenize, name, file, content, message):
    folder = copy_of(name)
    (folder / file).unlink(missing_ok=True)
    if content is not None:
        (folder / file).write_bytes(content)
    result = tokenize(folder)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr.replace(str(folder), "")


def test_a_table_of_replacements_with_a_loop_is_refused(copy_of, tokenize):
    """The letter "a" leads from the root to a match and back, which would overrun the library's list of matches."""
    units = [1 << 31] * 256
    units[0] = 1 << 10
    units[1 ^ ord("a")] = ord("a") << 10 | 1 << 8 | ord("a")
    table = (1024).to_bytes(4, "little") + b"".join(unit.to_bytes(4, "little") for unit in units) + b"b\0"

    def field(tag, value):
        return bytes([tag, len(value) & 0x7F | 0x80, len(value) >> 7]) + value

    folder = copy_of("marian")
    (folder / "source.spm").write_bytes(b"\x12\x00" + field(0x1A, field(0x12, table)))
    assert "precompiled_charsmap has a rule of more than 32 bytes" in tokenize(folder, "a" * 100).stderr


def test_random_damage_to_a_model_is_refused_or_harmless(copy_of, tokenize):
    folder = copy_of("marian")
    model = (folder / "source.spm").read_bytes()
    generator = random.Random(1)
    statuses = set()
    for _ in range(40):
        damaged = bytearray(model)
        damaged[generator.randrange(len(model))] = generator.randrange(256)
        (folder / "source.spm").write_bytes(damaged)
        result = tokenize(folder)
        assert result.returncode == 0 or "source.spm: not a usable SentencePiece model" in result.stderr
        statuses.add(result.returncode)
    assert statuses == {0, 2}


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_merges_with_a_byte_order_mark_and_other_line_ends_give_the_same_ids(copy_of, tokenize, line_end):
    merges = copy_of("bart") / "merges.txt"
    merges.write_bytes(b"\xef\xbb\xbf" + merges.read_bytes().replace(b"\n", line_end) + line_end)
    assert json.loads(tokenize(merges.parent).stdout) == EXPECTED["folders"]["bart"]["ids"][0]


def test_tokenizer_json_comes_before_other_files(copy_of, tokenize):
    folder = copy_of("marian")
    (folder / "config.json").unlink()
    shutil.copyfile(STORED / "unigram.json", folder / "tokenizer.json")
    styles = json.loads((STORED / "styles.json").read_text(encoding="utf-8"))
    assert json.loads(tokenize(folder).stdout) == styles["t5"]["ids"][0]
