"""Text for training and testing tokenizers: fixed samples, and a seeded fuzzer."""

import random
from collections.abc import Sequence

CODE = [
    "def fibonacci(n):\n    if n < 2:\n        return n\n    return fibonacci(n - 1) + fibonacci(n - 2)\n",
    "for (int index = 0; index < 1024; ++index) {\r\n\ttotal += values[index] * 3.14159f;\r\n}\r\n",
    "const items = await fetch(`/api/${name}?page=12345`);  // it's \"there\", isn't it?\n\n\n",
    "class Reader:\n    def read(self, size=None):\n        return self.buffer[:size]   \n" + "#" + "=" * 70,
]
SCRIPTS = [
    "hi there, the value is in the table and the other values are there too",
    "Größe, déjà vu, naïve; привет, мир; καλημέρα κόσμε",
    "你好，世界。こんにちは世界 안녕하세요",
    "مرحبا بالعالم שלום עולם नमस्ते दुनिया สวัสดี",
]
# Training on these gives pieces that cut a longer run in several ways with one score.
RUNS = 3 * [unit * size for unit in "a=" for size in range(2, 9)]
EDGES = [
    "",
    " ",
    "  two leading, two trailing  ",
    "hi <s>there",
    "<s> hi</s></s>▁there",
    "hi<|end|> <|end|>\n<|en",
    "a  <left>  b  <right> \u00a0\n c <both> <right>\n\n<left>",
    "one word sword words word_ éword word\u0301 (word) word²",
    "caf\u00e9 cafe\u0301 hi there",
    "👩\u200d👩\u200d👧 👍🏽 🇳🇴 ❤\ufe0f \ufffd",
    "x \x85\x85y \u180e\u180ez \x1c\x1f! \x0b\x0c\u2028\u2029\u3000\ufeff\u200b \x00\x7f",
    "I'LL it'S it'ſt we'Re don't 'tis",
    "1234567 ٣٤٥ ²½Ⅷ a\U00011de0\U00011de1b",
    # Letters, digits and marks from Unicode 15, 16 and 17.
    "a\U00031350's a\u1c89's a\ua7ce's 1\U00010d40's",
    # Composition, reordering and Hangul, with a mark and a composite that the reference's normaliser predates.
    "A\u030a \u212b q\u0307\u0323 \u1112\u1161\u11ab \uac00\u11a7 a\u0345\u0898\u0301 \U00011935\U00011930 \ufb01",
    "--a-b--c---",
    "a" * 33 + " " * 65 + "the" * 20,
]
BLOCKS = [
    (0, 0x7F),
    (0x80, 0x24F),
    (0x300, 0x36F),
    (0x370, 0x1FFF),
    (0x1100, 0x11FF),
    (0x2000, 0x206F),
    (0x3000, 0xD7FF),
    (0xE000, 0x1FFFF),
    (0x1F300, 0x1FAFF),
    (0x20000, 0x10FFFF),
]
SAMPLES = CODE + SCRIPTS + EDGES
# Language codes, and the special tokens of the encoder-decoder families.
FOLDER_SAMPLES = [
    ">>fr<< hi there",
    ">>fr<<",
    ">>xx<<hi >>fr<<",
    " >>fr<< hi",
    ">>fr hi",
    "hi </s>>>fr<< there <pad><unk> a <mask> <extra_id_0>b <extra_id_3><|endoftext|>",
    "look ❤ ❤❤ \x1f there",
    " ".join("=" * size + " " + "a" * size for size in range(9, 24)),  # Cuts that tie.
]


def fuzz(generator: random.Random, tokens: Sequence[str] = ()) -> str:
    """A short text that mixes pieces of the samples, white space, characters of any block, and `tokens`."""
    pieces = []
    for _ in range(generator.randint(1, 10)):
        kind = generator.random()
        if kind < 0.5:
            sample = generator.choice(SAMPLES)
            begin = generator.randint(0, len(sample))
            pieces.append(sample[begin : begin + generator.randint(1, 24)])
        elif kind < 0.7:
            pieces.append(generator.choice("   \t\n\r\u00a0") * generator.choice([1, 1, 2, 3, 4, 40]))
        elif kind < 0.85 and tokens:
            pieces.append(generator.choice(tokens))
        else:
            block = generator.choice(BLOCKS)
            pieces.extend(chr(generator.randint(*block)) for _ in range(generator.randint(1, 4)))
    return "".join(pieces)
