"""The commands with GGUF files, from a disk and from the hub."""

import json

import pytest
from command_line import json_lines
from gguf_models import byte_level, chat_model, gguf, hybrid, llama, llama_parts
from mock_hub import REPO

MODEL = chat_model()
OTHER = llama(byte_level(), "Q4_0", 2)
SHORT = ["--max-tokens", 8, "--ignore-eos"]
BENCH = ["--prompt-tokens", 4, "--max-tokens", 2, "--repeats", 1]
# Follows a file's tensors, and makes it longer than the head that is checked.
BULK = bytes(27 << 20)


def split(stem, keys, tensors, extension=".gguf"):
    common = {"split.count": 2, "split.tensors.count": len(tensors)}
    return {
        f"{stem}-00001-of-00002{extension}": gguf(keys | common | {"split.no": 0}),
        f"{stem}-00002-of-00002{extension}": gguf(common | {"split.no": 1}, tensors),
    }


@pytest.fixture
def published():
    return {"m-Q8_0.gguf": MODEL, "m-UD-Q4_0.gguf": OTHER, **split("big/m-Q5_0", *llama_parts(byte_level()))}


def listed(run):
    return {model["name"]: model["bytes"] for model in json_lines(run("list", "--json"))}


def test_every_way_to_name_a_file(unspool, run, tmp_path):
    text = run("generate", unspool.file("m.gguf", OTHER), "Hi", *SHORT)
    folder = tmp_path / "my models"
    folder.mkdir()
    for name in ("config.json", "mmproj-F16.gguf", "._m.gguf"):
        (folder / name).write_text("{}")
    (folder / "M.GGUF").symlink_to(unspool.file("sha256-blob", OTHER))
    parts = [unspool.file(*part) for part in split("S", *llama_parts(byte_level(), "Q4_0", 2), ".GGUF").items()]
    ids = run("tokenize", "m.gguf", "Hi")
    for name in ("sha256-blob", folder, folder / "M.GGUF", parts[0], REPO + ":Q4_0"):
        assert (run("generate", name, "Hi", *SHORT), run("tokenize", name, "Hi")) == (text, ids)

    (folder / "x-Q8_0.gguf").write_bytes(MODEL)
    for command in ("generate", "tokenize"):
        assert f"holds 2 GGUF models, so name one, such as {folder}/x-Q8_0.gguf" in unspool.error(command, folder, "Hi")
    assert "but not GGUF" in unspool.error("generate", unspool.file("notes.txt", b"GG"), "Hi")
    assert "a model, not an ELF file" in "".join(unspool.run("doctor", "m.gguf", status=2))


def test_chat_uses_the_files_template(unspool):
    model = unspool.file("m.gguf", MODEL)
    (line,) = json_lines(unspool.run("chat", model, "Hi", *SHORT, "--echo", "--json")[0])
    prompt = "<|im_start|>user\nHi<|im_end|><|im_start|>assistant"
    assert [line["prompt_token_ids"]] == json_lines(unspool.run("tokenize", model, prompt)[0])


def test_a_file_without_a_vocabulary_takes_ids(unspool):
    model = unspool.file("m.gguf", llama({"tokenizer.ggml.model": "no_vocab", "tokenizer.ggml.eos_token_id": 5}))
    choice = unspool.choice(model, prompt=[1, 2], max_tokens=3, logit_bias={5: 100})
    assert (choice["token_ids"], choice["finish_reason"]) == ([5], "stop")
    assert "must be token ids" in unspool.error("generate", model, "Hi")
    assert json.loads(unspool.run("bench", model, *BENCH, "--json")[0])["quantize"] == "Q8_0"


def test_the_formats_are_named_and_quantize_leaves_them(unspool):
    mixed = unspool.file("mixed.gguf", llama(byte_level(), "Q4_0", attn_v="Q8_0"))
    out, err = unspool.run("generate", mixed, "Hi", *SHORT, "--json", "--logprobs", 0, "--quantize", "int8")
    assert "quantised to Q4_0+Q8_0" in err and "int8" not in err and "stored format" not in err
    assert json.loads(out)["choices"] == [unspool.choice(mixed, *SHORT, prompt="Hi", logprobs=0)]
    assert "quantised to Q4_0+Q8_0)" in unspool.run("bench", mixed, *BENCH)[0]

    some = unspool.file("some.gguf", llama(byte_level(), ffn_down="F16"))
    assert json.loads(unspool.run("bench", some, *BENCH, "--json", "--quantize", "int4")[0])["quantize"] == "Q8_0+int4"


def test_a_delta_nets_inputs_keep_their_several_formats(unspool):
    def weight_bytes(**kinds):
        model = unspool.file("m.gguf", hybrid(**kinds))
        return json.loads(unspool.run("bench", model, *BENCH, "--json")[0])["weight_bytes"]

    # b and a are four rows each, which are padded.
    assert weight_bytes(ssm_beta="Q8_0", ssm_alpha="F16") < 1.2 * weight_bytes()


def test_quantize_is_advised_only_where_it_helps(unspool):
    def error_a_little_short(kind):
        model = unspool.file("m.gguf", llama(byte_level(), kind))
        need = json.loads(unspool.run("bench", model, *BENCH, "--json")[0])
        memory = need["weight_bytes"] + need["workspace_bytes"] - 50_000
        return unspool.error("bench", model, *BENCH, "--memory", f"{memory}B")

    assert "quantize int" in error_a_little_short("F16")
    message = error_a_little_short("Q8_0")
    assert "memory is limited" in message and "quantize" not in message


def test_one_line_says_what_widening_costs(unspool):
    def lines(**kinds):
        err = unspool.run("generate", unspool.file("m.gguf", llama(byte_level(), **kinds)), "Hi", *SHORT)[1]
        return [line for line in err.splitlines() if "stored format" in line]

    # 65,536 weights of 2.0625 bits, held in 4.5.
    (line,) = lines(ffn_down="IQ2_XXS")
    assert "take 36.9 kB in place of 16.9 kB, which is 20 kB more" in line
    assert not lines(ffn_gate="Q4_0")


def test_resume_notices_another_file(unspool):
    unspool.file("in.txt", b"one\ntwo\nthree\n")
    job = ["--input", "in.txt", "--output", "out.txt", *SHORT]
    unspool.run("generate", unspool.file("m.gguf", MODEL), *job)
    whole = (unspool.folder / "out.txt").read_bytes()
    output = unspool.file("out.txt", whole[: whole.index(b"\n") + 1])
    assert "another result" in unspool.error("generate", unspool.file("m.gguf", OTHER), *job, "--resume")
    unspool.run("generate", unspool.file("renamed.gguf", MODEL), *job, "--resume")
    assert output.read_bytes() == whole


def test_a_file_is_never_an_output(unspool):
    first, second = (unspool.file(*part) for part in split("s", *llama_parts(byte_level())).items())
    (unspool.folder / "link.txt").hardlink_to(second)
    blob = unspool.file("blob", MODEL)
    for model, output in [(first, "link.txt"), (first, unspool.file("M.GGUF", MODEL)), (blob, blob), (first, blob)]:
        before = (unspool.folder / output).read_bytes()
        assert "would replace a model's file" in unspool.error("generate", model, "Hi", "--output", output)
        assert (unspool.folder / output).read_bytes() == before


def test_files_are_pulled_listed_and_removed_one_by_one(run, client, published):
    assert run("pull", REPO).strip().endswith("/m-Q8_0.gguf")
    for tag in ("Q4_0", "Q5_0"):
        run("pull", f"{REPO}:{tag}")
    parts = sum(len(data) for name, data in published.items() if "Q5_0" in name)
    assert listed(run) == {f"{REPO}:Q5_0": parts, f"{REPO}:Q8_0": len(MODEL), f"{REPO}:UD-Q4_0": len(OTHER)}
    assert [line.split()[-1] for line in run("list").splitlines()] == ["main"] * 3

    for name in (":F16", ":Q8_0@typo"):
        assert "no such GGUF file" in run("remove", REPO + name, status=2)
    assert "fits several files" in run("remove", REPO + ":m", status=2)
    run("remove", REPO + ":q5_0")
    run("remove", REPO + ":UD-Q4_0@main")
    assert listed(run) == {f"{REPO}:Q8_0": len(MODEL)}
    assert len(list(client.repository.glob("blobs/*"))) == 1
    run("chat", REPO, "Hi", *SHORT, HF_HUB_OFFLINE="1")
    run("remove", REPO + ":Q8_0")
    assert not client.repository.exists()


def test_remove_spares_a_file_of_another_commit_that_the_tag_fits(run, client):
    run("pull", REPO + ":UD-Q4_0")
    older = client.repository / "snapshots" / ("a" * 40)
    older.mkdir()
    (older / "m-Q4_0.gguf").write_bytes(MODEL)
    run("remove", REPO + ":Q4_0")
    assert listed(run) == {f"{REPO}:UD-Q4_0": len(OTHER)}


@pytest.mark.parametrize(
    ("keys", "kind", "words"),
    [
        (byte_level(pre="unheard-of"), "Q8_0", "unheard-of"),
        (byte_level() | {"general.architecture": "mamba"}, "Q8_0", "mamba"),
        (byte_level(), "TQ2_0", "TQ2_0"),
    ],
    ids=["pre-tokenizer", "architecture", "type"],
)
def test_a_file_that_cannot_run_is_refused_by_its_head(run, hub, client, keys, kind, words):
    data = llama(keys, kind) + BULK
    hub.publish({"m-Q8_0.gguf": data})
    assert words in run("pull", REPO + ":Q8_0", status=2)
    (blob,) = client.repository.glob("blobs/*")
    assert blob.suffix == ".incomplete" and blob.stat().st_size < len(data)


def test_a_split_file_is_refused_by_its_first_part(run, hub):
    hub.publish(split("m-Q8_0", *llama_parts(byte_level(pre="unheard-of"))))
    assert "unheard-of" in run("generate", REPO, "Hi", status=2)
    assert len(hub.storage.downloads()) == 1


def test_tokenize_fetches_only_the_head(unspool, run, hub):
    hub.publish({"m-Q8_0.gguf": MODEL + BULK})
    assert run("tokenize", REPO, "Hi") == run("tokenize", unspool.file("m.gguf", MODEL), "Hi")
    assert listed(run)[REPO] < len(BULK)
    run("pull", REPO)
    assert "range" in hub.storage.downloads()[-1].headers
    assert listed(run) == {f"{REPO}:Q8_0": len(MODEL + BULK)}
