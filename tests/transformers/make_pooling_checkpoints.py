"""Write tests/data/pooling: tiny embedding models and rerankers, each with what sentence-transformers makes of it."""

import json
import shutil
import sys
from pathlib import Path

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

DATA = Path(__file__).resolve().parents[1] / "data/pooling"
QUERY = "Where does the river end?"
TEXTS = [
    "The river ends in a wide, slow delta.",
    "",
    "Crème brûlée at the CAFÉ, naïvely ordered",
    "河流在哪里结束? 🌊",
    "def add(a, b):\n\treturn a + b",
    "a <pad> in the middle, then [SEP] and </s>",
    "The boats wait for the tide, and the tide waits for the moon. " * 12,
]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def trained(tokenizer: Tokenizer, trainer: trainers.Trainer) -> Tokenizer:
    tokenizer.train_from_iterator([QUERY, "query: passage:", *TEXTS[:3], TEXTS[3][:3], *TEXTS[4:]], trainer)
    return tokenizer


def word_pieces(folder: Path, specials: list[str]) -> int:
    """Only vocab.txt, as the oldest checkpoints have."""
    tokenizer = Tokenizer(models.WordPiece())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    ids = trained(tokenizer, trainers.WordPieceTrainer(vocab_size=120, special_tokens=specials)).get_vocab()
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in sorted(ids, key=ids.get)))
    return len(ids)


def bert_pieces(folder: Path) -> int:
    return word_pieces(folder, ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])


def byte_pairs(folder: Path, specials: list[str], closing: str = "") -> int:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trained(tokenizer, trainers.BpeTrainer(vocab_size=300, special_tokens=specials, initial_alphabet=alphabet))
    if closing:
        tokenizer.post_processor = processors.TemplateProcessing(f"$A {closing}", special_tokens=[(closing, 0)])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return tokenizer.get_vocab_size()


def unigrams(folder: Path) -> int:
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trained(tokenizer, trainers.UnigramTrainer(vocab_size=100, special_tokens=SPECIALS, unk_token="<unk>"))
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return tokenizer.get_vocab_size()


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n")


def save_model(folder: Path, kind: str, **settings: object) -> None:
    """Weights are large enough that a wrong position, type or bias shows."""
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**SIZES | settings))
    for name, weight in model.named_parameters():
        is_gain = "norm.weight" in name.lower()
        weight.data.normal_(float(is_gain), 0.3 if weight.dim() == 2 else 0.1)
    model.save_pretrained(folder)


def list_modules(folder: Path, length: int, pooling: dict, *later: str) -> None:
    kinds = ["Transformer", "Pooling", *later]
    modules = [
        {"idx": i, "name": str(i), "path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": length, "do_lower_case": "Dense" in later})
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 16} | pooling)


def name_prompts(folder: Path, default: str | None) -> None:
    prompts = {"prompts": {"query": "query: ", "document": "passage: "}, "default_prompt_name": default}
    write_json(folder / "config_sentence_transformers.json", prompts)


def bert(folder: Path) -> None:
    save_model(folder, "BertModel", vocab_size=bert_pieces(folder), max_position_embeddings=96)
    list_modules(folder, 80, {"pooling_mode_mean_tokens": True}, "Normalize")
    name_prompts(folder, None)


def roberta(folder: Path) -> None:
    save_model(folder, "RobertaModel", vocab_size=byte_pairs(folder, SPECIALS), max_position_embeddings=50)
    flags = ["cls_token", "max_tokens", "mean_sqrt_len_tokens"]
    list_modules(folder, 48, {f"pooling_mode_{flag}": True for flag in flags}, "Dense")
    (folder / "2_Dense").mkdir()
    Dense(48, 10).save(str(folder / "2_Dense"))


def mpnet(folder: Path) -> None:
    count = word_pieces(folder, [*SPECIALS, "[UNK]"])
    save_model(folder, "MPNetModel", vocab_size=count, max_position_embeddings=162)
    list_modules(folder, 160, {"pooling_mode": ["weightedmean", "cls"], "include_prompt": False})
    name_prompts(folder, "document")


def qwen3(folder: Path) -> None:
    """Like Qwen3-Embedding: no output layer, and an end token after each text."""
    count = byte_pairs(folder, ["<|endoftext|>"], closing="<|endoftext|>")
    save_model(folder, "Qwen3Model", vocab_size=count, num_key_value_heads=1, head_dim=8, max_position_embeddings=128)
    list_modules(folder, 72, {"pooling_mode_lasttoken": True}, "Normalize")
    name_prompts(folder, None)


def bert_reranker(folder: Path) -> None:
    identity = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    sizes = {"vocab_size": bert_pieces(folder), "max_position_embeddings": 64}
    save_model(folder, "BertForSequenceClassification", num_labels=1, **sizes, **identity)


def xlm_roberta_reranker(folder: Path) -> None:
    sizes = {"vocab_size": unigrams(folder), "max_position_embeddings": 43, "type_vocab_size": 1}
    save_model(folder, "XLMRobertaForSequenceClassification", num_labels=1, **sizes)
    write_json(folder / "tokenizer_config.json", {"model_max_length": 41})


def results_of(folder: Path) -> dict:
    def rounded(rows) -> list:
        return [[float(f"{value:.7g}") for value in row] for row in rows.reshape(len(TEXTS), -1).tolist()]

    if folder.name.endswith("reranker"):
        scorer = CrossEncoder(str(folder), device="cpu")
        queries = [QUERY, TEXTS[-1]]
        cases = [
            {"query": query, "rows": rounded(scorer.predict([(query, text) for text in TEXTS]))} for query in queries
        ]
    else:
        model = SentenceTransformer(str(folder), device="cpu")
        cases = [{"rows": rounded(model.encode(TEXTS, batch_size=1))}]
        if model.prompts.get("query"):
            cases.append({"prompt_name": "query", "rows": rounded(model.encode(TEXTS, "query", batch_size=1))})
    return {"texts": TEXTS, "cases": cases}


def main() -> None:
    for recipe in (bert, roberta, mpnet, qwen3, bert_reranker, xlm_roberta_reranker):
        if sys.argv[1:] and recipe.__name__ not in sys.argv[1:]:
            continue
        folder = DATA / recipe.__name__
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        torch.manual_seed(0)
        recipe(folder)
        write_json(folder / "expected.json", results_of(folder))


if __name__ == "__main__":
    main()
