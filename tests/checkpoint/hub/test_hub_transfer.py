"""Broken connections, wrong answers, full disks, tokens, certificates and proxies."""

import shutil
import ssl
import subprocess

import pytest
from mock_hub import MODEL, REPO, WEIGHTS, Client, Hub, Reply, Server, contents


def ranges(server):
    return [call.headers.get("range") for call in server.downloads()]


def tokens(server):
    return {call.headers.get("authorization") for call in server.calls}


@pytest.mark.parametrize("stall", [False, True])
def test_a_broken_download_goes_on_where_it_stopped(hub, client, stall):
    hub.storage.change("GET", times=2, cut_at=1000, stall=stall)
    assert contents(client.resolve(HF_HUB_DOWNLOAD_TIMEOUT="1")) == MODEL
    assert ranges(hub.storage) == [None, "bytes=1000-", "bytes=2000-"]


def test_breaks_do_not_count_while_bytes_arrive(hub, client):
    hub.storage.change("GET", cut_at=len(WEIGHTS) // 7)
    assert contents(client.resolve()) == MODEL


@pytest.mark.parametrize("ignores_range", [False, True])
def test_a_cancelled_download_resumes_in_the_next_run(hub, client, ignores_range):
    hub.storage.change("GET", times=1, cut_at=100_000, stall=True)
    assert "cancelled" in client.error(1, REPO, "model", "100000")
    assert not list(client.repository.glob("snapshots/*/model.safetensors"))
    if ignores_range:
        hub.storage.change("GET", status=200, body=WEIGHTS)
    assert contents(client.resolve()) == MODEL
    assert ranges(hub.storage) == [None, "bytes=100000-"]
    assert not list(client.repository.glob("blobs/*.incomplete"))


@pytest.mark.parametrize(("left", "downloads"), [(b"junk", 2), (WEIGHTS + b"!", 1), (WEIGHTS, 0)], ids=range(3))
def test_whatever_an_earlier_run_left_is_checked(hub, client, left, downloads):
    blobs = client.repository / "blobs"
    blobs.mkdir(parents=True)
    (blobs / f"{hub.hash_of(hub.refs['main'], 'model.safetensors')}.incomplete").write_bytes(left)
    assert contents(client.resolve()) == MODEL
    assert len(hub.storage.calls) == downloads


@pytest.mark.parametrize(("method", "status"), [("HEAD", 429), ("GET", 503)])
def test_a_busy_hub_is_tried_again(hub, client, method, status):
    hub.change(method, times=2, status=status)
    assert contents(client.resolve()) == MODEL


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"body": WEIGHTS[::-1]}, "does not match its checksum"),
        ({"body": WEIGHTS + b"!"}, "more than the 300000 bytes"),
        ({"body": b""}, "only 0 of 300000 bytes; gave up after 5 tries"),
        ({"status": 206, "headers": {"Content-Range": "bytes 5-9/10"}}, "'bytes 5-9/10' when asked for bytes 0-"),
        ({"status": 403}, "status 403"),
        ({"status": 302, "headers": {"Location": "file:///nothing"}}, "not an HTTP URL"),
        ({"status": 302, "headers": {"Location": "model.safetensors"}}, "redirects more than 10 times"),
    ],
)
def test_bad_content_never_enters_the_cache(hub, client, fields, words):
    hub.storage.change("GET", **fields)
    message = client.error(1)
    assert message.startswith(f"cannot get model.safetensors of {REPO}: ") and words in message
    assert "HF_HUB_OFFLINE" in client.error(1, HF_HUB_OFFLINE="1")


def test_small_files_are_verified_too(hub, client):
    hub.change("GET", "generation_config.json", body=b"[]")
    assert "generation_config.json of owner/model: the download does not match" in client.error(1)


@pytest.mark.parametrize(
    ("file", "header", "value", "words"),
    [
        ("config.json", "X-Linked-Etag", '"../../../out"', "ETag '../../../out' is not a checksum"),
        ("config.json", "X-Repo-Commit", "../../../out", "'../../../out' is not a commit"),
        ("config.json", "X-Repo-Commit", "\x1b[2J", "'?[2J' is not a commit"),
        (".safetensors", "X-Repo-Commit", "f" * 40, "answered for commit " + "f" * 40),
        (".safetensors", "X-Linked-Size", "-1", "size '-1' is not a number"),
        (".safetensors", "X-Linked-Size", str(10**18), "free, and 1 EB are needed"),
    ],
)
def test_headers_are_not_trusted(hub, client, file, header, value, words):
    hub.change("HEAD", file, headers={header: value})
    assert words in client.error(1)
    assert not hub.storage.calls
    assert not [*client.home.rglob("out*"), *client.home.rglob("*.incomplete")]


def test_a_write_that_fails_gives_its_space_back(client):
    limited = (shutil.which("sh"), "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "sh")
    assert ".incomplete: File too large" in client.error(1, wrapper=limited)
    assert not list(client.repository.glob("blobs/*.incomplete"))
    assert contents(client.resolve()) == MODEL


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(401, {"X-Error-Code": "GatedRepo"}), "is gated: accept its terms"),
        (Reply(403, {"X-Error-Code": "GatedRepo"}), "is gated: accept its terms"),
        (Reply(401, {"X-Error-Message": "Invalid credentials in Authorization header"}), "does not accept the token"),
        (Reply(404, {"X-Error-Code": "RepoNotFound"}), "has no such model"),
        (Reply(404), "has no such model"),
    ],
)
def test_refusals(hub, client, reply, words):
    hub.tamper = lambda call, _: reply
    message = client.error(2, HF_TOKEN="hf_secret")
    assert words in message and "hf_secret" not in message
    assert len(hub.calls) == 1 + ("token" in words)


@pytest.mark.parametrize("reason", ["Token has expired", "Invalid username or password."])
@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_refused_token_does_not_keep_a_public_model_away(hub, client, reason, method):
    def refused(call):
        return call.method == method and "authorization" in call.headers

    hub.tamper = lambda call, _: Reply(401, {"X-Error-Message": reason}) if refused(call) else None
    assert contents(client.resolve(HF_TOKEN="hf_old")) == MODEL
    assert sum(map(refused, hub.calls)) == 1


def test_a_refused_token_and_an_absent_model_are_told_apart(hub, client):
    message = client.error(2, "owner/typo", HF_TOKEN="hf_good")
    assert "has no such model" in message and "does not accept" not in message
    expired = Reply(401, {"X-Error-Message": "Token has expired"})
    hub.tamper = lambda call, _: expired if "authorization" in call.headers else None
    message = client.error(2, "owner/typo", HF_TOKEN="hf_old")
    assert "has no such model" in message and "(Token has expired)" in message
    hub.tamper = lambda call, _: expired
    message = client.error(2, HF_TOKEN="hf_old")
    assert "no such model" not in message and "(Token has expired)" in message


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, "Bearer hf_file"),
        ({"HF_TOKEN": " hf_variable\r\n"}, "Bearer hf_variable"),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ],
)
def test_the_token_goes_to_the_hub_alone(hub, client, variables, sent):
    client.cache.mkdir(parents=True)
    (client.cache.parent / "token").write_text("hf_file\n")
    client.resolve(**variables)
    assert tokens(hub) == {sent}
    assert tokens(hub.storage) == {None}


def test_another_origin_cannot_steer_the_token_back_to_the_hub(hub, client):
    hub.storage.tamper = lambda call, _: Reply(302, {"Location": f"{hub.url}/api/resolve-cache{call.path}"})
    assert contents(client.resolve(HF_TOKEN="hf_secret")) == MODEL
    assert hub.calls[-1].path.startswith("/api/resolve-cache") and "authorization" not in hub.calls[-1].headers


def test_certificates(hub, unspool_bin, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Hub(tls) as secure:
        secure.publish(MODEL)
        client = Client(unspool_bin, tmp_path, secure)
        assert "names the certificates to trust" in client.error(1)
        for name in ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"]:
            assert contents(client.resolve(HF_HOME=str(tmp_path / name), **{name: certificate})) == MODEL
        secure.change("GET", headers={"Location": hub.url})
        assert "not encrypted" in client.error(1, SSL_CERT_FILE=certificate)
        assert not hub.calls


def test_proxies(hub, client):
    with Server(hub.resolve) as proxy:
        client.resolve(REPO, "tokenizer", http_proxy=proxy.url)
        assert proxy.calls and not hub.calls
        assert contents(client.resolve(http_proxy=proxy.url, NO_PROXY="127.0.0.1")) == MODEL


@pytest.mark.parametrize("name", ["HF_ENDPOINT", "HF_HUB_ETAG_TIMEOUT"])
def test_bad_settings_are_named(client, name):
    assert name in client.error(2, **{name: "not valid"})
