"""Train small SentencePiece models."""

import io
import tempfile
from collections.abc import Iterable
from contextlib import chdir

import sentencepiece

# A few rules of each shape that the published tables have. A whole table takes 230 kB.
RULES = {
    "\t": " ",
    "\n": " ",
    "\r": " ",
    "\u00a0": " ",
    "\u3000": " ",
    "\x7f": "",
    "\x1c": "",
    "\ufb01": "fi",
    "²": "2",
    "½": "1\u20442",
    "，": ",",
    "e\u0301": "é",
    "A\u030a": "Å",
    "\u212b": "Å",
    "q\u0307\u0323": "q\u0323\u0307",
    "\u1112\u1161\u11ab": "한",
}


def train_pieces(texts: Iterable[str], **settings: object) -> bytes:
    def codes(text: str) -> str:
        return " ".join(f"{ord(character):X}" for character in text)

    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        # The model records this path, so it must be the same on every run.
        with open("rules.tsv", "w") as rules:
            rules.writelines(f"{codes(old)}\t{codes(new)}\n" for old, new in RULES.items())
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            normalization_rule_tsv="rules.tsv",
            hard_vocab_limit=False,
            num_threads=1,
            minloglevel=2,
            **settings,
        )
    return model.getvalue()


def pieces_of(model: bytes) -> list[tuple[str, float]]:
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return [(processor.id_to_piece(index), processor.get_score(index)) for index in range(len(processor))]
