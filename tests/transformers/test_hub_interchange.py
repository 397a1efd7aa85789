"""The cache is shared both ways with huggingface_hub."""

import os
import subprocess

import pytest
from mock_hub import MODEL, REPO, SHARDED, Client, Hub, contents

huggingface_hub = pytest.importorskip("huggingface_hub", reason="needs the huggingface_hub package")


@pytest.fixture(params=[MODEL, SHARDED], ids=["single", "sharded"])
def scene(request, unspool_bin, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    with Hub() as hub:
        hub.publish(request.param)
        client = Client(unspool_bin, tmp_path, hub)

        def download(file, **options):
            options.update(cache_dir=client.cache, endpoint=hub.url, token=False)
            return huggingface_hub.hf_hub_download(REPO, file, **options)

        yield hub, client, download, request.param


def test_python_reads_what_unspool_fetched(scene):
    hub, client, download, files = scene
    folder = client.resolve()
    hub.calls.clear()
    for file in files:
        assert download(file) == download(file, local_files_only=True) == str(folder / file)
    assert not [call for call in hub.downloads() if call.file in files]
    report = huggingface_hub.scan_cache_dir(client.cache)
    assert not report.warnings
    (repository,) = report.repos
    assert (repository.repo_id, list(repository.refs)) == (REPO, ["main"])
    assert repository.size_on_disk == sum(map(len, files.values()))
    if files is SHARDED:
        absent = huggingface_hub.try_to_load_from_cache(REPO, "model.safetensors", cache_dir=client.cache)
        assert absent is huggingface_hub._CACHED_NO_EXIST


def test_unspool_reads_what_python_fetched(scene):
    hub, client, download, files = scene
    for file in files:
        download(file)
    hub.calls.clear()
    assert contents(client.resolve(HF_HUB_OFFLINE="1")) == contents(client.resolve()) == files
    assert not hub.downloads()


def test_both_list_and_share_gguf_files(scene):
    hub, client, download, _ = scene
    files = {"m-Q8_0.gguf": b"a", "sub/m-Q4_0.gguf": b"b"}
    commit = hub.publish(files)
    info = huggingface_hub.HfApi(hub.url, token=False).model_info(REPO, revision="main")
    assert (info.sha, [file.rfilename for file in info.siblings]) == (commit, list(files))
    theirs = download("sub/m-Q4_0.gguf")
    assert str(client.resolve(REPO + ":Q4_0", HF_HUB_OFFLINE="1")) == theirs
    assert str(client.resolve(REPO)) == download("m-Q8_0.gguf", local_files_only=True)


def test_a_real_download_equals_pythons(unspool_bin, tmp_path):
    name = "distilbert/distilgpt2"
    try:
        theirs = huggingface_hub.hf_hub_download(name, "tokenizer.json", cache_dir=tmp_path / "theirs")
    except OSError as error:
        pytest.skip(f"needs the hub: {error}")
    command = [unspool_bin / "hub_resolve", name, "tokenizer"]
    output = subprocess.check_output(command, env={**os.environ, "HF_HUB_CACHE": str(tmp_path / "ours")}, text=True)
    ours = os.path.join(output.splitlines()[-1], "tokenizer.json")
    assert os.path.relpath(ours, tmp_path / "ours") == os.path.relpath(theirs, tmp_path / "theirs")
    assert os.readlink(ours) == os.readlink(theirs)
    with open(ours, "rb") as our_file, open(theirs, "rb") as their_file:
        assert our_file.read() == their_file.read()
