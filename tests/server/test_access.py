"""Who may use the server: keys, names and origins."""

import os
import re
import socket
import subprocess

import pytest
from serving import LLAMA, TIMEOUT
from transport import COMPLETIONS, SHORT, Wire, error_of, head, post_bytes

KEY = "s3cret-Key_1"
BEARER = {"Authorization": f"Bearer {KEY}"}
TOKEN_ROUTE = "/copilot_internal/v2/token"
IDE = "https://ide.example.com"
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}


@pytest.fixture(scope="module")
def plain(serve):
    return serve(LLAMA)


@pytest.fixture(scope="module")
def locked(serve):
    return serve(LLAMA, "--api-key", KEY, "--allow-host", "GPU.example.com", "--allow-origin", f"{IDE}:443/")


def test_by_default_it_listens_on_loopback_without_a_warning(plain):
    assert plain.host == "127.0.0.1"
    assert "warning" not in plain.log


OWN_NETWORK = ["unshare", "--map-root-user", "--net"]


@pytest.mark.skipif(
    subprocess.run([*OWN_NETWORK, "true"], capture_output=True).returncode != 0,
    reason="network namespaces are optional, and off here",
)
def test_beyond_loopback_it_needs_a_key_or_leave_to_do_without(serve, unspool_bin):
    for host in ("0.0.0.0", "::", "0"):
        command = [*OWN_NETWORK, unspool_bin / "unspool", "serve", LLAMA, "--host", host]
        done = subprocess.run(
            command, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert done.returncode == 2
        assert "--api-key-file" in done.stderr
        assert "--no-api-key" in done.stderr
        assert "listening" not in done.stderr
    for flags in (["--no-api-key"], ["--api-key", KEY]):
        assert serve(LLAMA, "--host", "0.0.0.0", *flags, under=OWN_NETWORK).host == "0.0.0.0"


def test_it_listens_on_every_address_of_a_name(serve):
    server = serve(LLAMA, "--host", "localhost")
    assert "warning" not in server.log
    for address in {entry[4][0] for entry in socket.getaddrinfo("localhost", None)}:
        if address == "127.0.0.1" or has_ipv6():
            server.host = address
            assert server.get("/health").status == 200


def has_ipv6() -> bool:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="IPv6 is optional, and off here")
def test_it_listens_on_ipv6(serve):
    server = serve(LLAMA, "--host", "::1")
    assert server.url.startswith("http://[::1]:")
    assert server.post(COMPLETIONS, SHORT).status == 200


@pytest.mark.parametrize(
    ("method", "path"),
    [
        *[("POST", path) for path in (COMPLETIONS, "/v1/engines/codegen/completions", "/infill", "/v1/events")],
        *[("GET", path) for path in ("/v1/models", "/v1/health", "/metrics", TOKEN_ROUTE, "/no", "/health/../metrics")],
        ("POST", "/health"),
        ("OPTIONS", COMPLETIONS),
    ],
)
def test_every_route_but_the_page_and_the_health_check_needs_the_key(locked, method, path):
    response = locked.request(method, path, SHORT if method == "POST" else None)
    assert error_of(response) == (401, "invalid_api_key")
    assert response.headers["WWW-Authenticate"] == "Bearer"
    assert locked.request(method, path, SHORT if method == "POST" else None, BEARER).status != 401


@pytest.mark.parametrize(
    ("value", "status"),
    [
        *[(f"{scheme} {KEY}", 200) for scheme in ("Bearer", "bearer ", "token")],
        *[(f"Bearer {key}", 401) for key in ("", KEY[:-1], KEY + "x", KEY.lower(), f"{KEY} x")],
        (KEY, 401),
        (f"Basic {KEY}", 401),
    ],
)
def test_only_the_whole_key_will_do(locked, value, status):
    assert locked.post(COMPLETIONS, SHORT, {"Authorization": value}).status == status


def test_copilot_trades_the_key_for_a_token_and_nothing_shows_the_key(locked, plain):
    token = locked.get(TOKEN_ROUTE, {"Authorization": f"token {KEY}"}).json()["token"]
    assert locked.post(COMPLETIONS, SHORT, {"Authorization": f"Bearer {token}"}).status == 200
    common_token = plain.get(TOKEN_ROUTE).json()["token"]
    assert locked.post(COMPLETIONS, SHORT, {"Authorization": f"Bearer {common_token}"}).status == 401

    responses = [locked.get(path) for path in ("/", "/page.js", "/health")] + [locked.get("/metrics", BEARER)]
    assert [response.status for response in responses] == [200] * 4
    shown = locked.log + "".join(response.text + str(response.headers) for response in responses)
    assert KEY not in shown + token
    assert token not in shown


def test_the_key_comes_from_a_file_before_the_environment(serve, tmp_path):
    (tmp_path / "key").write_text(f"{KEY}\r\n")
    other = {"Authorization": "Bearer other"}
    for flags, statuses in [([], [401, 200]), (["--api-key-file", tmp_path / "key"], [200, 401])]:
        server = serve(LLAMA, *flags, env={"UNSPOOL_API_KEY": "other"})
        assert [server.get("/v1/models", headers).status for headers in (BEARER, other)] == statuses


@pytest.mark.parametrize("text", ["first-key\nsecond-key", "\ufefffirst-key \r\n\r\n\tsecond-key\r\n\r\n"])
def test_a_file_holds_several_keys(serve, tmp_path, text):
    (tmp_path / "keys").write_bytes(text.encode())
    server = serve(LLAMA, "--api-key-file", tmp_path / "keys")
    statuses = [
        server.get("/v1/models", {"Authorization": f"Bearer {key}"}).status for key in ("first-key", "second-key", "")
    ]
    assert statuses == [200, 200, 401]


@pytest.mark.parametrize(("line", "message"), [("#old-key", "has no comments"), ("key of ada", "without spaces")])
def test_a_line_that_is_no_key_is_refused(unspool_bin, tmp_path, line, message):
    (tmp_path / "keys").write_text(f"first-key\n{line}\n")
    command = [unspool_bin / "unspool", "serve", LLAMA, "--port", "0", "--api-key-file", tmp_path / "keys"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        (["--api-key", ""], {}, "--api-key"),
        ([], {"UNSPOOL_API_KEY": " "}, "UNSPOOL_API_KEY gives an empty key"),
        (["--api-key-file", "/dev/null"], {}, "/dev/null gives an empty key"),
        (["--api-key-file", "/dev/zero"], {}, "too long"),
        (["--api-key-file", "missing"], {}, "cannot read the key in missing: No such file"),
        (["--api-key-file", "."], {}, "cannot read the key in .: Is a directory"),
        (["--api-key", "a", "--api-key-file", "b"], {}, "excludes"),
        (["--api-key", "two words"], {}, "without spaces"),
        (["--allow-origin", "ide.example.com"], {}, "--allow-origin must be"),
        (["--allow-origin", "null"], {}, "--allow-origin must be"),
        (["--allow-host", "http://gpu"], {}, "--allow-host must be"),
        (["--port", "65536"], {}, "--port"),
        (["--max-body", "much"], {}, "--max-body must be a size"),
        (["--client-timeout", "nan"], {}, "--client-timeout must be"),
        (["--prefix-cache", "maybe"], {}, "--prefix-cache"),
    ],
)
def test_a_bad_setting_is_refused_before_it_listens(unspool_bin, tmp_path, flags, env, message):
    command = [unspool_bin / "unspool", "serve", LLAMA, "--port", "0", *flags]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 2
    assert message in done.stderr
    assert "listening" not in done.stderr


@pytest.mark.parametrize(
    "host", ["localhost", "LocalHost.:5000", "a.localhost", "127.0.0.1:80", "192.0.2.7", "[::1]:5000", "[::1]"]
)
def test_addresses_and_local_names_are_ours(plain, host):
    assert plain.get("/health", {"Host": host}).status == 200


@pytest.mark.parametrize(
    "host",
    [
        "evil.example",
        "localhost.evil.example",
        "127.0.0.1.evil.example",
        "evillocalhost",
        "localhost:1@evil.example",
        "",
    ],
)
@pytest.mark.parametrize("path", ["/", "/health", "/metrics", "/v1/models"])
def test_a_page_whose_name_was_rebound_gets_nothing(plain, host, path):
    assert error_of(plain.get(path, {"Host": host, "Origin": f"http://{host}"})) == (403, "forbidden_host")


def test_the_host_of_a_full_target_counts(plain):
    with Wire(plain, head("GET http://evil.example/health HTTP/1.1")) as wire:
        assert error_of(wire.response()) == (403, "forbidden_host")


def test_a_name_may_be_allowed(plain, locked):
    behind_proxy = BEARER | {"Host": "gpu.example.com", "Origin": "https://gpu.example.com"}
    assert locked.post(COMPLETIONS, SHORT, behind_proxy).status == 200
    assert "--allow-host" in plain.post(COMPLETIONS, SHORT, behind_proxy).json()["error"]["message"]
    assert plain.get("/health", {"Host": socket.gethostname()}).status == 200


@pytest.mark.parametrize(
    "origin", ["https://evil.example", "null", "", "http://127.0.0.1:1", "http://vscode-file", IDE]
)
def test_another_origin_can_neither_ask_nor_post_a_simple_request(plain, origin):
    before = plain.metrics()["unspool_prompt_tokens_total"]
    for response in (
        plain.request("OPTIONS", COMPLETIONS, None, PREFLIGHT | {"Origin": origin}),
        plain.post(COMPLETIONS, SHORT, {"Origin": origin, "Content-Type": "text/plain"}),
        plain.get(TOKEN_ROUTE, {"Origin": origin}),
    ):
        assert error_of(response) == (403, "forbidden_origin")
        assert "Access-Control-Allow-Origin" not in response.headers
    assert plain.metrics()["unspool_prompt_tokens_total"] == before


def test_the_body_of_a_refused_request_is_not_taken_for_a_request(plain):
    inner = post_bytes(SHORT)
    outer = head(f"POST {COMPLETIONS} HTTP/1.1", "Origin: https://evil.example", f"Content-Length: {len(inner)}")
    with Wire(plain, outer + inner) as wire:
        assert wire.response().status == 403
        assert wire.is_closed()


@pytest.mark.parametrize(("kind", "status"), [("script", 403), ("image", 403), ("iframe", 403), ("document", 200)])
def test_another_site_may_link_to_it_but_not_embed_it(plain, kind, status):
    assert plain.get("/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": kind}).status == status


def test_its_own_page_may_post(plain):
    assert plain.post(COMPLETIONS, SHORT, {"Origin": plain.url, "Sec-Fetch-Site": "same-origin"}).status == 200


@pytest.mark.parametrize("origin", [IDE, "vscode-file://vscode-app", "vscode-webview://0a1b2c"])
def test_editors_and_allowed_origins_get_cors_but_still_need_the_key(locked, origin):
    source = {"Origin": origin, "Sec-Fetch-Site": "cross-site"}
    preflight = locked.request("OPTIONS", COMPLETIONS, None, source | PREFLIGHT)
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,content-type"
    stream = locked.post(COMPLETIONS, SHORT | {"stream": True}, source | BEARER)
    for response, status in [(preflight, 204), (stream, 200), (locked.post(COMPLETIONS, SHORT, source), 401)]:
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, origin)
    assert locked.post(COMPLETIONS, SHORT, BEARER | {"Origin": origin.replace("://", "s://")}).status == 403


def test_a_star_allows_any_name_and_origin(serve):
    server = serve(LLAMA, "--allow-host", "a.example,*", "--allow-origin", "*")
    assert server.post(COMPLETIONS, SHORT, {"Host": "b.example", "Origin": "https://c.example"}).status == 200


def test_the_page_comes_from_the_binary_under_a_strict_policy(plain):
    source = LLAMA.parents[3] / "src/server/page"
    page = plain.get("/")
    assert (page.body, page.headers.get_content_type()) == ((source / "index.html").read_bytes(), "text/html")
    policy = dict(rule.split(" ", 1) for rule in page.headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert policy["script-src"] == policy["connect-src"] == "'self'"
    names = re.findall(r'(?:src|href)="([\w.]+)"', page.text)
    assert "page.js" in names
    for name in names:
        file = plain.get(f"/{name}")
        assert (file.body, file.headers["X-Content-Type-Options"]) == ((source / name).read_bytes(), "nosniff")
    assert plain.post("/", {}).status == 405
