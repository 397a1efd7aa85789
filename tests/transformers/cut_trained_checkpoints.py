"""Cuts GPT-2 and SmolLM2 down in layers and vocabulary, to 36 MB together, for test_gpu_accuracy.py.

Usage: python tests/transformers/cut_trained_checkpoints.py FOLDER
"""

import argparse
import json
from pathlib import Path

import reference_models
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
TEXTS = ["LICENSE", "src/backend/step.h", "CMakeLists.txt", "tests/transformers/reference_models.py"]
CONTEXT = 512
PROMPT_TOKENS = 400

# Family: the model, the type to store, and how many layers and tokens to keep.
CUTS = {
    "gpt2": ("openai-community/gpt2", "f16", 1, 2047),
    "llama": ("HuggingFaceTB/SmolLM2-135M-Instruct", "bf16", 2, 3071),
}


def cut_tokenizer(name: str, size: int) -> Tokenizer:
    """Ids follow the order of the merges, so the first `size` of them are a tokenizer too."""
    content = json.loads(Path(hf_hub_download(name, "tokenizer.json")).read_text())
    bpe = content["model"]
    bpe["vocab"] = {token: index for token, index in bpe["vocab"].items() if index < size}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in bpe["merges"])
    bpe["merges"] = [pair for pair in pairs if all(token in bpe["vocab"] for token in (*pair, "".join(pair)))]
    content["added_tokens"] = []
    return Tokenizer.from_str(json.dumps(content))


def cut(family: str, folder: Path) -> None:
    name, dtype, layers, vocabulary = CUTS[family]
    whole = reference_models.load(name)
    sizes = {"vocab_size": vocabulary, "num_hidden_layers": layers, "max_position_embeddings": CONTEXT}
    whole.config.update(sizes | {"bos_token_id": 0, "eos_token_id": 0})
    model = reference_models.empty_model(whole.config.to_dict()).to(reference_models.DTYPES[dtype])
    trained = whole.state_dict()
    model.load_state_dict({key: trained[key][: len(tensor)] for key, tensor in model.state_dict().items()})
    model.save_pretrained(folder)

    tokenizer = cut_tokenizer(name, vocabulary)
    prompts = [tokenizer.encode((ROOT / text).read_text()).ids[:PROMPT_TOKENS] for text in TEXTS]
    (folder / "prompts.json").write_text(json.dumps(prompts))
    print(f"{folder}: {sum(file.stat().st_size for file in folder.iterdir()) / 1e6:.2f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for family in CUTS:
        cut(family, folder / family)


if __name__ == "__main__":
    main()
