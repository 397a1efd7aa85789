"""A byte-level BPE tokenizer of any size, for timing a bare config file where the model's own cannot be fetched.

What a grammar costs depends on the vocabulary: on its size, and on its tokens of quotes, spaces and punctuation. So
up to two thirds are the commonest pieces of Python's own library, and the rest are random words in other scripts.
"""

import random
import re
import sysconfig
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

PIECE = re.compile(r" ?[^\W\d_]{1,14}| ?[^\s\w]{1,6}\n?|\s{1,16}")
SCRIPTS = (range(0x4E00, 0x5A00), range(0x430, 0x450), range(0x627, 0x64B))
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
# Such a vocabulary spells the other bytes with the characters from U+0100 on.
SPELLING = {byte: chr(byte) for byte in PRINTABLE} | {
    byte: chr(256 + rank) for rank, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}


def _pieces_of_code(wanted: int) -> list[str]:
    counts: Counter[str] = Counter()
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        if len(counts) < wanted:
            counts.update(PIECE.findall(path.read_text("utf-8", errors="replace")))
    return [piece for piece, _ in counts.most_common()]


def _random_words() -> Iterator[str]:
    generator = random.Random(0)
    while True:
        yield "".join(map(chr, generator.choices(generator.choice(SCRIPTS), k=generator.randint(1, 4))))


def made_up_tokenizer(size: int, words: Sequence[str], special: Sequence[str]) -> dict[str, Any]:
    """The content of a tokenizer.json, in which each of `words` is one token, and `special` are the last."""
    vocabulary = {SPELLING[byte]: byte for byte in range(256)}
    merges = []
    ordinary = size - len(special)
    for pieces, limit in ((words, ordinary), (_pieces_of_code(size), ordinary * 2 // 3), (_random_words(), ordinary)):
        for piece in pieces:
            if len(vocabulary) >= limit:
                break
            spelled = "".join(SPELLING[byte] for byte in piece.encode())
            for end in range(2, len(spelled) + 1):
                if spelled[:end] not in vocabulary and len(vocabulary) < limit:
                    vocabulary[spelled[:end]] = len(vocabulary)
                    merges.append([spelled[: end - 1], spelled[end - 1]])
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    return {
        "version": "1.0",
        "added_tokens": [flags | {"id": ordinary + i, "content": name} for i, name in enumerate(special)],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": True},
    }
