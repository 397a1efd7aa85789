"""Write tests/data/tokenizers/classes.json: digests of what AutoTokenizer gives for the folders of class_folders.py."""

import tempfile
from pathlib import Path

from class_folders import TEXTS, cases, digest_of, write_folder
from make_expected import write
from make_folders import decoded, load


def main() -> None:
    expected: dict[str, dict[str, str]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases():
            tokenizer = load(write_folder(Path(scratch) / "model", *case))
            ids = [tokenizer.encode(text) for text in TEXTS]
            digest = digest_of(ids, [decoded(tokenizer, sample) for sample in ids])
            expected.setdefault(f"{case[0]} {case[1]}", {})[f"{case[2]} {case[3]}"] = digest
    write("classes.json", expected)


if __name__ == "__main__":
    main()
