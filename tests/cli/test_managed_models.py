"""pull, list and remove, and what is refused before a download."""

import fcntl
import json
import os

import pytest
from command_line import LLAMA, json_lines
from mock_hub import REPO

MODEL = {path.name: path.read_bytes() for path in LLAMA.iterdir() if path.name != "expected.json"}
WEIGHTS = MODEL["model.safetensors"]


def with_config(**settings):
    return MODEL | {"config.json": json.dumps(json.loads(MODEL["config.json"]) | settings).encode()}


@pytest.fixture
def published():
    return MODEL


def listed(run):
    return {model["name"]: model["revisions"] for model in json_lines(run("list", "--json"))}


def test_a_pulled_model_runs_offline_is_listed_and_is_removed(unspool, run, client):
    assert run("list") == run("list", "--json") == ""
    folder = run("pull", REPO).strip()
    assert folder.startswith(str(client.repository))
    text = unspool.run("generate", LLAMA, "Hi", "--max-tokens", 4)[0]
    assert run("generate", REPO, "Hi", "--max-tokens", 4, HF_HUB_OFFLINE="1") == text

    run("pull", "old-name")
    size = sum(map(len, MODEL.values())) + 40  # With the ref.
    expected = {"name": REPO, "bytes": size, "revisions": ["main"], "path": str(client.repository)}
    assert json_lines(run("list", "--json"))[1] == expected
    assert [line.split()[::3] for line in run("list").splitlines()] == [["old-name", "main"], [REPO, "main"]]

    assert run("remove", REPO).startswith(f"removed {REPO}, which freed ")
    assert not list(client.cache.rglob("*owner*"))
    assert listed(run) == {"old-name": ["main"]}
    assert "has no such model" in run("remove", REPO, status=2)


def test_pull_gets_the_newest_commit_or_fails(run, hub):
    run("pull", REPO)
    commit = hub.publish(with_config(a=1))
    assert run("pull", REPO).strip().endswith(commit)
    assert len(hub.storage.downloads()) == 1
    hub.change("HEAD", status=403)
    assert "403" in run("pull", REPO, status=1)
    assert run("pull", REPO, HF_HUB_OFFLINE="1").strip().endswith(commit)


@pytest.mark.parametrize("command", [("pull", REPO), ("generate", REPO, "Hi"), ("serve", REPO, "--port", 0)])
@pytest.mark.parametrize(
    ("files", "words"),
    [
        (with_config(model_type="unheard_of"), "model_type"),
        (with_config(rope_parameters={"rope_type": "unheard_of"}), "rope_type"),
        (with_config(hidden_act="unheard_of"), "hidden_act"),
        (with_config(auto_map={"AutoModelForCausalLM": "own_model.OwnModel"}), "auto_map"),
        (MODEL | {"tokenizer.json": b'{"model": {"type": "WordLevel"}}'}, "WordLevel"),
        (MODEL | {"generation_config.json": b"{"}, "generation_config.json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_cannot_run_is_refused_before_its_weights_are_fetched(run, hub, command, files, words):
    hub.publish(files)
    assert words in run(*command, status=2)
    assert not hub.storage.calls
    assert listed(run) == {REPO: []}
    assert "(incomplete)" in run("list")


def test_a_context_that_is_too_long_is_refused_before_the_weights_too(run, hub):
    assert "context" in run("generate", REPO, "Hi", "--context", 100_000, status=2)
    assert not hub.storage.calls


def test_the_hub_gives_the_ids_of_the_folder(unspool, run, hub):
    config = {"tokenizer_config.json": b'{"split_special_tokens": true}'}
    text = json.loads(MODEL["tokenizer.json"])["added_tokens"][0]["content"]
    hub.publish(MODEL | config)
    folder = unspool.model_with()
    whole = run("tokenize", folder, text)
    (folder / "tokenizer_config.json").write_bytes(config["tokenizer_config.json"])
    assert run("tokenize", REPO, text) == run("tokenize", folder, text) != whole


def test_one_revision_is_removed_and_the_others_still_run(run, hub, client):
    first = hub.refs["main"]
    hub.refs["tag"] = first
    second = hub.publish(MODEL | {"generation_config.json": b'{"top_k": 3}'}, "next")
    for revision in ("main", "tag", second):
        run("pull", f"{REPO}@{revision}")
    assert listed(run) == {REPO: sorted([second, "main", "tag"])}
    assert "no such revision" in run("remove", f"{REPO}@typo", status=2)
    assert run("remove", f"{REPO}@{second}").endswith("freed 12 B\n")
    run("remove", f"{REPO}@tag")
    assert listed(run) == {REPO: ["main"]}
    run("generate", REPO, "Hi", "--max-tokens", 1, HF_HUB_OFFLINE="1")
    run("remove", f"{REPO}@{first}")
    assert not client.repository.exists()


def test_a_file_that_repositories_share_goes_with_the_last_of_them(run, client):
    shared = client.cache / "blobs/ab" / ("ab" * 32)
    shared.parent.mkdir(parents=True)
    shared.write_bytes(WEIGHTS)
    links = []
    for name in (REPO, "old-name"):
        blob = (client.home / run("pull", name).strip() / "model.safetensors").resolve()
        blob.unlink()
        blob.symlink_to(os.path.relpath(shared, blob.parent))
        links.append(f"{blob.relative_to(client.cache)}\n")
    shared.with_suffix(".refs").write_text("".join(links))
    run("remove", REPO)
    assert shared.read_bytes() == WEIGHTS
    run("remove", "old-name")
    assert not shared.exists()


def test_a_users_files_are_never_removed(unspool, run, client):
    folder = unspool.model_with()
    snapshot = client.home / run("pull", REPO).strip()
    for name in (folder, "model", ".", snapshot, client.cache):
        assert "is a path" in run("remove", name, status=2)
    for name in ("../x", "*", "", f"{REPO}@../.."):
        run("remove", name, status=2)
    assert "is a path" in run("pull", folder, status=2)
    (client.cache / "models--linked").symlink_to(folder)
    assert "is a link" in run("remove", "linked", status=2)

    (snapshot / "folder").symlink_to(folder)
    (snapshot / "file").symlink_to(folder / "model.safetensors")
    run("remove", REPO)
    assert (folder / "model.safetensors").read_bytes() == WEIGHTS


def test_a_model_is_not_removed_under_a_download(run, client):
    run("pull", REPO)
    with (client.cache / ".locks/models--owner--model/a.lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "downloading" in run("remove", REPO, status=1)
    assert listed(run) == {REPO: ["main"]}
