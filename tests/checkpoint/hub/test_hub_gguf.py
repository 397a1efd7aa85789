"""Which GGUF file a name means, and when the cache is enough."""

import pytest
from mock_hub import MODEL, REPO, SMALL, Reply

SPLIT = [f"Q6_K/m-Q6_K-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
NAMES = [
    "README.md",
    "a-mmproj-F16.gguf",
    "imatrix-Q8_0.gguf",
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-Q2_K_L.gguf",
    "m-UD-Q4_K_M.gguf",
    "m-Q4_K_M.gguf",
    "m.Q2_K.gguf",
    "m-q8_0.GGUF",
    "mtp-Q5_K_M.gguf",
    "../up-Q3_K.gguf",
    *SPLIT,
]
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def files_named(*names, version=""):
    return {name: (name + version).encode() for name in names}


@pytest.fixture
def published():
    return files_named(*NAMES)


def fetched(hub):
    return [call.path.split("/", 2)[2] for call in hub.storage.downloads()]


@pytest.mark.parametrize(
    ("tag", "files"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":q4_k_m", ["m-Q4_K_M.gguf"]),
        (":UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        (":F16", ["m-F16.gguf"]),
        (":Q2_K", ["m.Q2_K.gguf"]),
        (":Q8_0@main", ["m-q8_0.GGUF"]),
        ("@main:Q8_0", ["m-q8_0.GGUF"]),
        (":m-BF16.gguf", ["m-BF16.gguf"]),
        (":Q6_K", SPLIT),
    ],
)
def test_a_tag_fetches_only_its_file(hub, client, tag, files):
    path = client.resolve(REPO + tag)
    assert path == client.repository / "snapshots" / hub.refs["main"] / files[0]
    assert path.read_text() == files[0]
    assert client.resolve(REPO + tag) == path
    hub.calls.clear()
    assert client.resolve(REPO + tag, **OFFLINE) == path
    assert (fetched(hub), hub.calls) == (files, [])


@pytest.mark.parametrize("beside", [{}, {"config.json": b"{}"}, SMALL])
def test_without_a_tag_the_usual_files_come_first(hub, client, beside):
    names = ["c-Q4_K_M.gguf", "b-Q8_0.gguf", "a-Q5_0.gguf"]
    for first, name in enumerate(names):
        hub.publish(beside | files_named(*names[first:]))
        assert client.resolve().name == client.resolve(**OFFLINE).name == name


def test_other_weights_come_before_gguf_files_and_stay_usable(hub, client):
    hub.publish(MODEL | files_named("m-Q8_0.gguf", "m-Q4_0.gguf"))
    client.resolve(REPO + ":Q4_0")
    folder = client.resolve()
    assert (folder / "model.safetensors").exists()
    hub.publish(MODEL | files_named("m-Q8_0.gguf"))
    file = client.resolve(REPO + ":Q8_0")
    assert (client.resolve(**OFFLINE), client.resolve(REPO + ":Q8_0", **OFFLINE)) == (folder, file)


def test_a_file_stays_usable_when_another_moves_the_branch_on(hub, client):
    old = client.resolve(REPO + ":F16")
    hub.publish(files_named("m-F16.gguf", "m-Q8_0.gguf", version="2"))
    client.resolve(REPO + ":Q8_0")
    assert client.resolve(REPO + ":F16", **OFFLINE) == old
    assert client.resolve(REPO + ":F16").read_text() == "m-F16.gguf2"
    assert client.resolve(REPO + ":F16", **OFFLINE).read_text() == "m-F16.gguf2"


def test_another_branch_or_commit_does_not_stand_in(hub, client):
    commit = hub.publish(files_named("m-F16.gguf", "m-Q5_0.gguf"), "next")
    client.resolve(REPO + ":F16@next")
    client.resolve(REPO + ":BF16")
    for name in (":F16", f":BF16@{commit}"):
        assert "HF_HUB_OFFLINE" in client.error(1, REPO + name, **OFFLINE)
    hub.calls.clear()
    assert client.resolve(f"{REPO}:F16@{commit}").parent.name == commit
    assert not hub.calls


@pytest.mark.parametrize("tag", ["", ":Q4_K_M"])
@pytest.mark.parametrize("reply", [Reply(503), Reply(401), Reply(404), Reply(200, body=b"Log in to the Wi-Fi")])
def test_a_cached_file_gives_a_failing_hub_one_try(hub, client, tag, reply):
    path = client.resolve(REPO + tag)
    hub.calls.clear()
    hub.tamper = lambda call, _: reply
    assert client.resolve(REPO + tag) == path
    assert len(hub.calls) == 1


def test_a_split_file_counts_only_when_it_is_whole(hub, client):
    hub.storage.change("GET", "00003-of-00003.gguf", status=403)
    assert f"cannot get {SPLIT[2]} of" in client.finish(client.start(REPO + ":Q6_K"), 1)[1]
    client.finish(client.start(REPO + ":Q6_K", **OFFLINE), 1)
    hub.storage.tamper = lambda call, reply: None
    client.resolve(REPO + ":Q6_K")
    assert fetched(hub) == [*SPLIT, SPLIT[2]]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (REPO + ":Q5_K_M", "for Q5_K_M; the repository has Q6_K, BF16, F16, Q2_K_L, Q4_K_M, UD-Q4_K_M, q8_0, Q2_K"),
        (REPO + ":Q4", "no GGUF file for Q4;"),
        (REPO + ":Q3_K", "no GGUF file for Q3_K;"),
        (REPO + ":", "'' is not a GGUF tag"),
        (REPO + ":../x", "'../x' is not a GGUF tag"),
        (REPO + ":F16@typo", "no branch, tag or commit 'typo'"),
        (REPO + ":F16@plain", "has no GGUF model, so leave out :F16"),
        (REPO + ":Q6_K@cut", f"but not {SPLIT[1]}"),
        ("owner/typo:F16", "has no such model"),
        ("typo.gguf", "there is no file 'typo.gguf'"),
        (REPO + "/m-F16.gguf", "named as in owner/repository:Q4_K_M"),
    ],
)
def test_a_wrong_name_fetches_nothing(hub, client, name, words):
    hub.publish(MODEL, "plain")
    hub.publish(files_named(*SPLIT[::2]), "cut")
    assert words in client.error(2, name)
    assert not client.cache.exists()


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"sha": "../x", "siblings": []}', b'{"sha": 1}'])
def test_a_broken_list_is_the_servers_fault(hub, client, body):
    hub.change("GET", body=body)
    assert "HF_ENDPOINT" in client.error(1, REPO + ":F16")
