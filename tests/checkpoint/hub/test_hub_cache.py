"""Which files are fetched, where they go, and when the cache is enough."""

import fcntl
import hashlib
import os
import shutil
import socket

import pytest
from mock_hub import INDEX, MODEL, REPO, SHARDED, SMALL, WEIGHTS, Reply, contents, sharded

NEWER = {**MODEL, "tokenizer.json": b"[]", "model.safetensors": b"newer"}
BIN_INDEX = "pytorch_model.bin.index.json"
PICKLED = {**SMALL, "pytorch_model.bin": WEIGHTS}
PICKLED_SHARDS = {**SMALL, BIN_INDEX: sharded("a.bin", "b.bin")[INDEX], "a.bin": b"a", "b.bin": b"b"}
BARE = {"config.json": b"{}", "model.safetensors": b""}
OLDER_TOKENIZERS = {
    "marian": ["source.spm", "target.spm", "vocab.json", "target_vocab.json", "tokenizer_config.json"],
    "marian with tokenizer.json": ["source.spm", "target.spm", "vocab.json", "tokenizer.json"],
    "configs": ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"],
    "t5": ["spiece.model", "special_tokens_map.json"],
    "gpt2": ["vocab.json", "merges.txt", "added_tokens.json"],
}


@pytest.mark.parametrize("files", [MODEL, SHARDED, BARE, PICKLED, PICKLED_SHARDS])
def test_fetches_what_is_needed_and_no_more(hub, client, files):
    spare = {"tf_model.h5": b"x", BIN_INDEX: b"{}"}
    spare |= {} if BIN_INDEX in files else {"pytorch_model.bin": b"pickle"}
    spare |= {"vocab.json": b"{}", "spiece.model": b"x"} if "tokenizer.json" in files else {}
    commit = hub.publish(spare | files)
    folder = client.resolve()
    assert folder == client.repository / "snapshots" / commit
    assert contents(folder) == files
    assert os.readlink(folder / "config.json") == "../../blobs/" + hub.hash_of(commit, "config.json")
    assert (client.repository / "refs/main").read_text() == commit
    assert {(name, len(data), len(data)) for name, data in files.items()} <= set(client.progress)

    hub.calls.clear()
    assert client.resolve() == folder
    assert {(call.method, call.file) for call in hub.calls} == {("HEAD", "config.json")}


def test_tokenizer_only(client):
    assert sorted(contents(client.resolve(REPO, "tokenizer"))) == ["config.json", "tokenizer.json"]
    assert "HF_HUB_OFFLINE" in client.error(1, HF_HUB_OFFLINE="1")
    assert contents(client.resolve()) == MODEL


@pytest.mark.parametrize("kind", OLDER_TOKENIZERS)
@pytest.mark.parametrize("mirror", [False, True], ids=["hub", "mirror with bare 404s"])
def test_a_tokenizer_of_several_files(hub, client, kind, mirror):
    tokenizer = {"config.json": b"{}"} | {name: name.encode() for name in OLDER_TOKENIZERS[kind]}
    hub.publish(BARE | tokenizer)
    hub.tamper = lambda call, reply: Reply(404) if mirror and reply.status == 404 else None
    assert contents(client.resolve(REPO, "tokenizer")) == tokenizer
    assert contents(client.resolve(REPO, "tokenizer", HF_HUB_OFFLINE="1")) == tokenizer
    assert contents(client.resolve()) == BARE | tokenizer


def test_a_tokenizer_file_that_the_config_names(hub, client):
    config = b'{"fast_tokenizer_files": ["tokenizer.4.0.json", "../config.json", 7], "a": NaN}'
    files = MODEL | {"tokenizer_config.json": config, "tokenizer.4.0.json": b"{}"}
    hub.publish(files)
    assert contents(client.resolve()) == files


def test_a_repository_without_a_tokenizer(hub, client):
    hub.publish(BARE)
    assert "has no tokenizer.json, and none of source.spm" in client.error(2, REPO, "tokenizer")


def test_a_cache_without_the_older_tokenizer_files_runs_and_gains_them(hub, client):
    commit = hub.publish(BARE)
    client.resolve()
    for marker in (client.repository / ".no_exist" / commit).iterdir():
        if marker.is_file() and marker.name not in ("tokenizer.json", "generation_config.json"):
            marker.unlink()
    hub.commits[commit] = BARE | {"spiece.model": b"pieces"}
    assert contents(client.resolve(HF_HUB_OFFLINE="1")) == BARE
    hub.change("HEAD", "spiece.model", times=1, status=503)
    assert contents(client.resolve()) == BARE
    assert contents(client.resolve()) == hub.commits[commit]


def test_a_cached_bin_file_is_not_replaced_by_safetensors(hub, client):
    commit = hub.publish(PICKLED)
    client.resolve()
    shutil.rmtree(client.repository / ".no_exist")
    hub.commits[commit] = PICKLED | MODEL
    assert contents(client.resolve()) == PICKLED


def test_revisions_and_renamed_repositories(hub, client):
    commit = hub.publish(NEWER, "refs/pr/1")
    assert contents(client.resolve(REPO + "@refs/pr/1")) == NEWER
    assert contents(client.resolve("old-name")) == MODEL
    hub.calls.clear()
    assert contents(client.resolve(f"{REPO}@{commit}")) == NEWER
    assert contents(client.resolve(REPO + "@refs/pr/1", HF_HUB_OFFLINE="true")) == NEWER
    assert not hub.calls


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({"XDG_CACHE_HOME": "x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "h", "HF_HUB_CACHE": "c"}, "c"),
    ],
)
def test_cache_location(client, variables, cache):
    assert (client.home / client.resolve(**variables)).parents[2] == client.home / cache


def test_a_folder_beats_a_hub_name(hub, client):
    (client.home / REPO).mkdir(parents=True)
    assert str(client.resolve()) == REPO
    assert not hub.calls


def test_a_push_during_the_download_does_not_mix_commits(hub, client):
    def push(call, reply):
        hub.publish(NEWER)

    hub.tamper = push
    assert contents(client.resolve()) == MODEL
    assert contents(client.resolve()) == NEWER


def test_an_unfinished_update_keeps_the_old_model(hub, client):
    client.resolve()
    hub.publish(NEWER)
    assert contents(client.resolve(REPO, "tokenizer")) == {"config.json": SMALL["config.json"], "tokenizer.json": b"[]"}
    hub.storage.change("GET", body=b"wrong")
    assert "checksum" in client.error(1)
    assert contents(client.resolve(HF_HUB_OFFLINE="1")) == MODEL


@pytest.mark.parametrize("reply", [Reply(silent=True), Reply(503), Reply(401), Reply(200, body=b"Log in to the Wi-Fi")])
def test_a_cached_model_gives_a_failing_hub_one_short_try(hub, client, reply):
    folder = client.resolve()
    hub.calls.clear()
    hub.tamper = lambda call, _: reply
    assert client.resolve(HF_HUB_ETAG_TIMEOUT="100000") == folder
    assert len(hub.calls) == 1


def test_no_network(client):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        assert f"cannot get config.json of {REPO}: {endpoint}" in client.error(1, HF_ENDPOINT=endpoint)
        assert not client.cache.exists()
        assert client.resolve() == client.resolve(HF_ENDPOINT=endpoint)


def test_a_read_only_cache(hub, client):
    client.resolve()
    hub.publish(NEWER)
    hub.publish(NEWER, "next")
    for folder, _, _ in os.walk(client.cache):
        os.chmod(folder, 0o555)
    # Root ignores permissions while it holds this capability.
    wrapper = (shutil.which("setpriv"), "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    assert contents(client.resolve(wrapper=wrapper)) == MODEL
    assert "Permission denied" in client.error(1, REPO + "@next", wrapper=wrapper)


def test_a_deleted_blob_and_a_garbled_ref_are_mended(client):
    (client.resolve() / "model.safetensors").resolve().unlink()
    assert contents(client.resolve()) == MODEL
    (client.repository / "refs/main").write_text("../..")
    assert contents(client.resolve()) == MODEL
    client.assert_cache_is_sound()


def test_absence_is_kept_only_when_the_hub_vouches_for_it(hub, client):
    commit = hub.publish(SHARDED)
    marker = client.repository / ".no_exist" / commit / "model.safetensors"
    hub.tamper = lambda call, reply: Reply(404) if reply.status == 404 else None
    assert contents(client.resolve()) == SHARDED
    assert not marker.exists()
    shutil.rmtree(client.cache)
    hub.tamper = lambda call, reply: None
    client.resolve()
    assert marker.exists()


def test_processes_at_once_share_one_download(hub, client):
    lock = client.cache / ".locks/models--owner--model" / f"{hashlib.sha256(WEIGHTS).hexdigest()}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        processes = [client.start() for _ in range(3)]
        for process in processes:
            # Two reports come from looking the file up, so five show that it waits, and can be cancelled meanwhile.
            waiting = (line for line in process.stdout if line.startswith("model.safetensors"))
            assert [next(waiting) for _ in range(5)] == ["model.safetensors 0 0\n"] * 5
        assert not hub.storage.calls
    for process in processes:
        client.finish(process)
    assert len(hub.storage.calls) == 1
    assert contents(client.resolve(HF_HUB_OFFLINE="1")) == MODEL


@pytest.mark.parametrize("path", ["./gtp2", "../gpt2", "/no/such", "a/b/c", "gpt2/", "~/gpt2", "my model", "a--b", ""])
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, client, path):
    assert f"there is no folder '{path}'" in client.error(2, path)
    assert not hub.calls


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("owner/typo", "has no such model"),
        (REPO + "@typo", "no branch, tag or commit 'typo'"),
        (REPO + "@../x", "'../x' is not a branch"),
        (REPO + "@", "'' is not a branch"),
    ],
)
def test_unknown_models_leave_nothing_behind(client, model, words):
    message = client.error(2, model)
    assert message.startswith(model) and words in message
    assert not client.cache.exists()


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({**SMALL, BIN_INDEX: SHARDED[INDEX]}, "'a.safetensors', which is not a .bin file"),
        (SMALL, "neither model.safetensors nor"),
        ({"model.onnx": b"x"}, "has no config.json"),
        ({**SMALL, INDEX: b"[]"}, "weight_map must be an object"),
        ({**SMALL, INDEX: b"{"}, "not valid JSON"),
        (sharded("gone.safetensors"), "has no gone.safetensors"),
        (sharded(7), "holds a number"),
        (sharded("../up.safetensors"), "'../up.safetensors', which is not"),
        (sharded("/top.safetensors"), "'/top.safetensors', which is not"),
        (sharded("a\n\x1b.safetensors"), "'a??.safetensors', which is not"),
    ],
)
def test_unusable_repositories(hub, client, files, words):
    hub.publish(files)
    assert words in client.error(2)
    assert not (client.repository / "refs").exists()


def test_chat_templates_are_fetched_for_a_model_that_was_cached_without_them(hub, client):
    names = ["chat_template.jinja", "additional_chat_templates/tool_use.jinja", "chat_template.json"]
    hub.publish(MODEL | {name: name.encode() for name in names})
    for name in names:
        (client.resolve() / name).unlink()
        assert (client.resolve() / name).read_text() == name
