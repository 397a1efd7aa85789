"""`unspool embed` and `unspool rerank`: their inputs, their outputs, and resuming."""

import ast
import csv
import json
import math
import shutil
import struct
from array import array
from pathlib import Path

import pytest
from command_line import DEVICE, LLAMA, T5, TINY, json_lines

MODELS = TINY.parent / "pooling"
BERT, RERANKER = MODELS / "bert", MODELS / "bert_reranker"
TOLERANCE = 1e-5 if DEVICE == "cpu" else 2e-2
LINES = ["The river ends.", "Crème brûlée, “quoted”", "河流 🌊", "the tide waits"]
LONG = "the tide " * 60


def expected_of(model: Path) -> dict:
    return json.loads((model / "expected.json").read_text())


def lines_file(unspool, lines, name="texts.txt") -> Path:
    return unspool.file(name, "".join(f"{line}\n" for line in lines).encode())


def embed(unspool, *arguments, model=BERT, **options) -> list[dict]:
    return json_lines(unspool.run("embed", model, *arguments, **options)[0])


def vectors(results: list[dict]) -> list[list[float]]:
    return [array("f", result["embedding"]).tolist() for result in results]


def read_npy(path: Path) -> list[list[float]]:
    data = path.read_bytes()
    assert data[:8] == b"\x93NUMPY\x01\x00"
    start = 10 + struct.unpack("<H", data[8:10])[0]
    header = ast.literal_eval(data[10:start].decode())
    rows, width = header.pop("shape")
    assert header == {"descr": "<f4", "fortran_order": False} and len(data) == start + 4 * rows * width
    values = array("f", data[start:]).tolist()
    return [values[row * width :][:width] for row in range(rows)]


def changed_model(unspool, files: dict, model=BERT) -> Path:
    """A dict is merged into the file."""
    folder = shutil.copytree(model, unspool.folder / "model")
    for name, change in files.items():
        path = folder / name
        if change is None:
            path.unlink()
        else:
            old = json.loads(path.read_text()) if isinstance(change, dict) and path.exists() else None
            path.write_text(json.dumps(old | change if old else change))
    return folder


def test_the_vectors_are_those_of_sentence_transformers_and_a_cut_is_told(unspool):
    expected = expected_of(BERT)
    path = unspool.file("texts.json", json.dumps(expected["texts"]).encode())
    out, err = unspool.run("embed", BERT, "--input", path, "--truncate", "--prompt-name", "query")
    results = json_lines(out)
    assert [list(result) for result in results] == [["index", "embedding"]] * 6 + [
        ["index", "truncated_tokens", "embedding"]
    ]
    assert f"item 7: {results[6]['truncated_tokens']} tokens cut" in err
    for result, row in zip(results, expected["cases"][1]["rows"], strict=True):
        assert result["embedding"] == pytest.approx(row, abs=TOLERANCE)
    assert vectors(embed(unspool, expected["texts"][0], "--prompt-prefix", "query: ")) == vectors(results[:1])


def test_scores_come_in_the_order_of_the_input(unspool):
    expected = expected_of(RERANKER)
    case = expected["cases"][0]
    path = lines_file(
        unspool, [json.dumps({"id": f"d{i}", "text": text}) for i, text in enumerate(expected["texts"])], "a.jsonl"
    )
    results = json_lines(unspool.run("rerank", RERANKER, case["query"], "--input", path, "--truncate")[0])
    assert [(result["index"], result["id"]) for result in results] == [(i, f"d{i}") for i in range(7)]
    assert [result["score"] for result in results] == pytest.approx([row[0] for row in case["rows"]], abs=TOLERANCE)


def test_every_kind_of_input_gives_the_same_vectors(unspool):
    clean = vectors(embed(unspool, "--input", lines_file(unspool, LINES)))
    with (unspool.folder / "a.csv").open("w", newline="", encoding="utf-8-sig") as table:
        csv.writer(table, delimiter=";").writerows([("n", "body"), *enumerate(LINES)])
    inputs = [
        [unspool.file("windows.txt", "\r\n".join([*LINES, "", ""]).encode("utf-16"))],
        [lines_file(unspool, [json.dumps({"prompt": line, "title": "x"}) for line in LINES], "a.jsonl")],
        [lines_file(unspool, [json.dumps({"é": line, "text": "x"}) for line in LINES], "b.jsonl"), "--column", "é"],
        [unspool.file("a.json", json.dumps([LINES[0], {"input": LINES[1]}, *LINES[2:]]).encode())],
        ["a.csv", "--column", "body"],
    ]
    for arguments in inputs:
        assert vectors(embed(unspool, "--input", *arguments)) == clean, arguments
    assert vectors(embed(unspool, "--input", "-", feed="\n".join(LINES).encode())) == clean
    assert "--input-format" in unspool.error("embed", BERT, "--input", "-", feed=b'{"text": "a"}\n')


def test_a_bad_line_fails_alone_and_by_name(unspool):
    lines = [{"text": "a"}, {"text": LONG}, {"body": "a"}, {"text": [5, 9999]}, {"text": [5, 6]}]
    path = lines_file(unspool, [*map(json.dumps, lines), "{"], "a.jsonl")
    out, err = unspool.run("embed", BERT, "--input", path, status=2)
    messages = [result.get("error", {}).get("message") for result in json_lines(out)]
    assert [message and message.split(":")[0] for message in messages] == [
        None,
        "line 2",
        "line 3",
        "line 4",
        None,
        "line 6",
    ]
    assert "limit is 80" in messages[1] and "--column" in messages[2] and "9999" in messages[3]
    assert messages[1] in err
    assert "limit is 80" in unspool.error("embed", BERT, LONG)


def test_an_array_has_a_row_for_each_line(unspool):
    path = lines_file(unspool, [LINES[0], "", LONG, LINES[1], "", ""])
    unspool.run("embed", BERT, "--input", path, "--output", "a.NPY", status=2)
    first, blank, failed, last = read_npy(unspool.folder / "a.NPY")
    assert [first, blank, last] == [vectors(embed(unspool, text))[0] for text in (LINES[0], "", LINES[1])]
    assert all(map(math.isnan, failed))
    unspool.run("embed", BERT, LINES[0], "--output", "one.npy")
    assert read_npy(unspool.folder / "one.npy") == [first]
    unspool.run("embed", BERT, "--input", lines_file(unspool, []), "--output", "none.npy")
    assert read_npy(unspool.folder / "none.npy") == []


@pytest.mark.parametrize("rows", [["text", "a", "", "b", ""], ["id,text", "1,a", "2,", "3,b"]])
def test_an_empty_row_of_a_table_keeps_its_place_in_an_array(unspool, rows):
    path = lines_file(unspool, rows, "texts.csv")
    unspool.run("embed", BERT, "--input", path, "--column", "text", "--output", "a.npy")
    assert read_npy(unspool.folder / "a.npy") == [vectors(embed(unspool, text))[0] for text in ("a", "", "b")]


def test_dimensions_are_cut_before_normalising(unspool):
    (raw,) = vectors(embed(unspool, LINES[0], "--normalize", "off"))
    (short,) = vectors(embed(unspool, LINES[0], "--dimensions", 5))
    assert math.hypot(*raw) > 2
    assert short == pytest.approx([value / math.hypot(*raw[:5]) for value in raw[:5]], abs=1e-6)


@pytest.mark.parametrize("output", ["out.jsonl", "out.npy"])
def test_resuming_gives_the_file_of_an_unbroken_run(unspool, output):
    job = [
        "embed",
        BERT,
        "--input",
        lines_file(unspool, [f"the tide {'a ' * i}" for i in range(40)]),
        "--output",
        output,
    ]
    path = unspool.folder / output
    unspool.run(*job)
    whole = path.read_bytes()
    for size in (0, 20, len(whole) // 2 + 3, len(whole)):
        path.write_bytes(whole[:size])
        err = unspool.run(*job, "--resume")[1]
        assert path.read_bytes() == whole, size
    assert "40 earlier lines kept" in err

    half = whole[: len(whole) // 2]
    path.write_bytes(half)
    for other in (
        ["--prompt-name", "query"],
        ["--dimensions", 8],
        ["--input", lines_file(unspool, ["the tide "], "short.txt")],
    ):
        assert "cannot resume" in unspool.error(*job, "--resume", *other)
        assert path.read_bytes() == half


@pytest.mark.parametrize("output", ["out.jsonl", "out.npy"])
def test_resuming_fills_in_what_had_failed(unspool, output):
    job = ["embed", BERT, "--input", lines_file(unspool, [*LINES, LONG, *LINES]), "--output"]
    unspool.run(*job, output, status=2)
    unspool.run(*job, output, "--resume", "--truncate")
    unspool.run(*job, f"fresh-{output}", "--truncate")
    assert (unspool.folder / output).read_bytes() == (unspool.folder / f"fresh-{output}").read_bytes()


@pytest.mark.parametrize("output", ["out.jsonl", "out.npy"])
def test_a_run_without_a_result_leaves_the_output_alone(unspool, output):
    path = unspool.file(output, b"earlier work")
    unspool.run("embed", BERT, "--input", lines_file(unspool, [LONG]), "--output", output, status=2)
    unspool.error("embed", BERT, "--input", lines_file(unspool, LINES), "--output", output, "--dimensions", 17)
    assert path.read_bytes() == b"earlier work"


def test_a_pipe_gets_each_result_before_it_sends_the_next_line(unspool):
    with unspool.start("embed", BERT, "--input", "-") as process:
        for index, line in enumerate(LINES):
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["index"] == index
        process.stdin.close()


@pytest.mark.parametrize("command", ["embed", "rerank"])
def test_the_help_says_that_a_text_over_the_step_goes_whole(unspool, command):
    [line] = [line for line in unspool.run(command, "--help")[0].splitlines() if "--step-tokens" in line]
    assert "goes whole" in line and "chunks" not in line
    assert "chunks" in unspool.run("generate", "--help")[0]


def test_a_text_over_the_step_is_not_split(unspool):
    # An encoder's tokens all see each other, so chunks would change the vector.
    [whole], [in_small_steps] = (vectors(embed(unspool, LINES[0], *flags)) for flags in ([], ["--step-tokens", 2]))
    assert in_small_steps == pytest.approx(whole, abs=TOLERANCE)


def test_a_plain_decoder_embeds_and_says_how(unspool):
    out, err = unspool.run("embed", LLAMA, "a b")
    assert "no modules.json" in err and "last token" in err
    assert len(json_lines(out)[0]["embedding"]) == json.loads((LLAMA / "config.json").read_text())["hidden_size"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["generate", BERT, "a"], "`unspool embed`"),
        (["embed", RERANKER, "a"], "`unspool rerank`"),
        (["rerank", BERT, "a", "--input", "-"], "`unspool embed`"),
        (["rerank", LLAMA, "a", "--input", "-"], "`unspool generate`"),
        (["embed", T5, "a"], "encoder-decoder"),
        (["embed", BERT, "a", "--prompt-name", "other"], "document, query"),
        (["embed", BERT, "a", "--context", 97], "at most 96"),
        (["embed", BERT, "a", "--memory", "1KB"], "memory is limited"),
        (["embed", BERT, "a", "--truncate", "--max-prompt-tokens", 2], "no room"),
    ],
)
def test_a_wrong_use_is_refused_with_advice(unspool, arguments, advice):
    assert advice in unspool.error(*arguments)


def module(kind: str, path: str) -> dict:
    return {"path": path, "type": f"sentence_transformers.models.{kind}"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"config.json": {"position_embedding_type": "alibi"}}, "position_embedding_type"),
        ({"config.json": {"auto_map": {"AutoModel": "own.Model"}}}, "own code"),
        ({"1_Pooling/config.json": {"pooling_mode": "median"}}, "pooling_mode"),
        ({"1_Pooling/config.json": None}, "1_Pooling/config.json"),
        ({"modules.json": [module("Transformer", ""), module("LSTM", "1_Pooling")]}, "LSTM"),
        ({"modules.json": [module("Transformer", ""), module("Pooling", "../model/1_Pooling")]}, "directly inside"),
        ({"modules.json": [7]}, "modules.json"),
        ({"config_sentence_transformers.json": {"default_prompt_name": "other"}}, "default_prompt_name"),
        ({"sentence_bert_config.json": {"modality_config": {"message": {}}}}, "chat template"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(unspool, files, cause):
    assert cause in unspool.error("embed", changed_model(unspool, files), "a")


def test_a_classifier_with_several_labels_is_no_reranker(unspool):
    model = changed_model(unspool, {"config.json": {"id2label": {"0": "no", "1": "yes"}}}, RERANKER)
    assert "2 labels" in unspool.error("rerank", model, "a", "--input", "-")


def test_the_names_of_old_checkpoints_load(unspool):
    model = changed_model(unspool, {})
    data = (model / "model.safetensors").read_bytes()
    end = 8 + struct.unpack("<Q", data[:8])[0]
    header = data[8:end].replace(b"LayerNorm.weight", b"LayerNorm.gamma").replace(b"LayerNorm.bias", b"LayerNorm.beta")
    (model / "model.safetensors").write_bytes(data[:8] + header.ljust(end - 8) + data[end:])
    assert embed(unspool, LINES[0], model=model) == embed(unspool, LINES[0])


def test_a_download_brings_the_modules(unspool, run, hub):
    model = MODELS / "roberta"
    hub.publish({str(path.relative_to(model)): path.read_bytes() for path in model.rglob("*.*")})
    run("pull", "owner/model")
    assert json_lines(run("embed", "owner/model", LINES[0], HF_HUB_OFFLINE="1")) == embed(
        unspool, LINES[0], model=model
    )


def test_a_cached_copy_without_its_modules_is_no_reason_to_guess(unspool, run, hub):
    hub.publish({str(path.relative_to(BERT)): path.read_bytes() for path in BERT.rglob("*.*")})
    (Path(run("pull", "owner/model").strip()) / "modules.json").unlink()
    assert "lacks modules.json" in run("embed", "owner/model", "a", status=2, HF_HUB_OFFLINE="1")
    assert json_lines(run("embed", "owner/model", "a")) == embed(unspool, "a")


def test_a_model_that_has_no_modules_embeds_offline(unspool, run, hub):
    hub.publish({path.name: path.read_bytes() for path in LLAMA.iterdir()})
    assert run("embed", "owner/model", "a") == run("embed", "owner/model", "a", HF_HUB_OFFLINE="1")
