"""Write tests/data/completion: small tokenizers with the markers and pipelines of the code models, and the ids that
their prompts must have. The layouts are spelled out here, and `tokenizers` encodes the text between the markers.
"""

import copy
import json

from make_expected import FOLDER, Json, added, byte_level, byte_level_styles, metaspace, replace, sequence, template
from text_samples import CODE
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

OUTPUT = FOLDER.parent / "completion"
LESSONS = [
    "import os\nimport sys\nfrom os import path\n\n\ndef main():\n    print(path.join(os.getcwd(), 'important'))\n",
    "class Table:\n    def size(self):\n        if self.rows:\n            return len(self.rows)\n        return 0\n",
    "value = read()  # 世界 世间 世纪 café cafè\nif value:\n    print(value, 12)\n",
]
QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"]
STARCODER = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<fim_pad>"]
CODELLAMA = ["▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"]
DEEPSEEK = [f"<\uff5cfim▁{name}\uff5c>" for name in ("begin", "hole", "end")]
DEEPSEEK_ENDS = [f"<\uff5c{name}▁of▁sentence\uff5c>" for name in ("begin", "end")]
MARKERS = [*QWEN, *STARCODER, *CODELLAMA, *DEEPSEEK, "<|endoftext|>", "<file_sep>", "</s>"]
MARKER_TEXT = "; ".join(MARKERS).replace("▁<", " <") + ";"
CURSORS = [
    ("def size(self):\n        return ", "\n\nprint(value)\n"),
    ("", " = 1\n"),
    ("import os\n", ""),
    ("", ""),
    ("café = '世", "界'"),
    (f"a = '{MARKER_TEXT}", f"{MARKER_TEXT}'"),
]
FILES = [{"name": "old.py", "text": f"# {MARKER_TEXT}"}, {"name": "table.js", "text": "let size = 2;\n"}]


def numbered(file: Json) -> Json:
    """With the ids that `tokenizers` gives the added tokens."""
    result: Json = json.loads(Tokenizer.from_str(json.dumps(file)).to_str())
    return result


def trained(cutter: Json, **options: object) -> Json:
    blank = json.loads(Tokenizer(models.BPE()).to_str())
    tokenizer = Tokenizer.from_str(json.dumps(blank | {"pre_tokenizer": cutter}))
    tokenizer.train_from_iterator(CODE + 3 * LESSONS, trainers.BpeTrainer(show_progress=False, **options))
    result: Json = json.loads(tokenizer.to_str())
    return result


def byte_level_file(style: str, *tokens: Json) -> Json:
    stages = byte_level_styles()[style]
    file = trained(stages["pre_tokenizer"], vocab_size=400, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    return numbered(file | {"normalizer": stages.get("normalizer"), "decoder": byte_level(), "added_tokens": tokens})


def codellama_file() -> Json:
    """As in the real one, the markers are no added tokens, and merges lead to them."""
    controls = ["<unk>", "<s>", "</s>"]
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    letters = list("<>PRESUFMIDOT")
    file = trained(metaspace(), vocab_size=480, special_tokens=controls + bytes_, initial_alphabet=letters)
    model = file["model"] | {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    for marker in CODELLAMA:
        for size in range(2, len(marker) + 1):
            if marker[:size] not in model["vocab"]:
                model["vocab"][marker[:size]] = len(model["vocab"])
                model["merges"].append([marker[: size - 1], marker[size - 1]])
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    return numbered(
        file
        | {
            "model": model,
            "added_tokens": [added(control, "special") for control in controls],
            "normalizer": sequence("normalizers", {"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")),
            "pre_tokenizer": None,
            "post_processor": template("<s>", "A", ids={"<s>": 1}),
            "decoder": sequence("decoders", replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip),
        }
    )


def tokenizer_files() -> dict[str, Json]:
    def special(*names: str) -> list[Json]:
        return [added(name, "special") for name in names]

    end = "<|endoftext|>"
    deepseek = byte_level_file("deepseek_coder", *special(*DEEPSEEK_ENDS), *(added(m, "normalized") for m in DEEPSEEK))
    begin = DEEPSEEK_ENDS[0]
    deepseek["post_processor"] = template(begin, "A", ids={begin: deepseek["added_tokens"][0]["id"]})
    codellama = codellama_file()
    return {
        "qwen": byte_level_file("qwen2", *special(end, "<|im_end|>"), *map(added, QWEN)),
        "starcoder": byte_level_file("smollm2", *special(end, *STARCODER)),
        "starcoder2": byte_level_file("smollm2", *special(end, *STARCODER, "<repo_name>", "<file_sep>")),
        "codellama": codellama,
        "codellama_saved": numbered(
            codellama
            | {
                "added_tokens": codellama["added_tokens"] + special(*CODELLAMA),
                "normalizer": None,
                "pre_tokenizer": metaspace(prepend_scheme="first", split=False),
            }
        ),
        "deepseek": deepseek,
        "codegen": byte_level_file("gpt2", *special(end), *(added(" " * size, "normalized") for size in range(2, 13))),
    }


class Judge:
    def __init__(self, file: Json) -> None:
        self.whole = Tokenizer.from_str(json.dumps(file))
        plain = copy.deepcopy(file)
        plain["added_tokens"] = [
            token | {"special": True} if token["content"] in MARKERS else token for token in file["added_tokens"]
        ]
        plain["model"]["merges"] = [pair for pair in file["model"]["merges"] if "".join(pair) not in MARKERS]
        self.starting = Tokenizer.from_str(json.dumps(plain))
        if file["model"]["byte_fallback"]:
            plain |= {"normalizer": replace(" ", "▁"), "pre_tokenizer": None}
        self.continuing = Tokenizer.from_str(json.dumps(plain))
        self.starting.encode_special_tokens = self.continuing.encode_special_tokens = True

    def marker(self, name: str) -> list[int]:
        return [self.whole.token_to_id(name)]

    def text(self, text: str, *, continues: bool = False) -> list[int]:
        ids: list[int] = (self.continuing if continues else self.starting).encode(text, add_special_tokens=False).ids
        return ids

    def prompt(self, name: str, prefix: str, suffix: str, *, with_files: bool) -> list[int]:
        ids: list[int] = self.whole.encode("").ids
        old, table = f"old.py\n{FILES[0]['text']}\n", f"table.js\n{FILES[1]['text']}"
        if with_files and name == "qwen":
            ids += self.marker("<|repo_name|>") + self.text("project\n")
            for text in (old, table, "main.py\n"):
                ids += self.marker("<|file_sep|>") + self.text(text)
        elif with_files and name == "starcoder2":
            ids += self.marker("<repo_name>") + self.text("project")
            for text in (old, table, ""):
                ids += self.marker("<file_sep>") + self.text(text)
            prefix = f"main.py\n{prefix}"
        elif with_files:
            prefix = f"# {old}\n// {table}\n# main.py\n{prefix}"
        if name == "codegen":
            return self.text(prefix)
        families = (QWEN, STARCODER, CODELLAMA, DEEPSEEK)
        markers = next(family for family in families if self.whole.token_to_id(family[0]) is not None)
        before, between, after = map(self.marker, markers[:3])
        return ids + before + self.text(prefix) + between + self.text(suffix, continues=True) + after


def main() -> None:
    OUTPUT.mkdir(exist_ok=True)
    requests = [{"prompt": prefix, "suffix": suffix, "filename": "main.py"} for prefix, suffix in CURSORS]
    requests += [request | {"files": FILES} for request in requests[:2]]
    ids = {}
    for name, file in tokenizer_files().items():
        write(name, file)
        judge = Judge(file)
        ids[name] = [judge.prompt(name, r["prompt"], r["suffix"], with_files="files" in r) for r in requests]
    write("expected", {"requests": requests, "ids": ids})


def write(name: str, content: Json) -> None:
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    (OUTPUT / f"{name}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
