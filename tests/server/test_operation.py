"""Start-up, readiness, the log and the metrics."""

import fcntl
import re
import shutil
import socket
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest
from serving import LLAMA, TIMEOUT, Response
from transport import COMPLETIONS, SHORT, Wire, error_of, head, requests_total, text_of

SAMPLE = re.compile(r'(unspool_[a-z_]+)(\{[a-z]+="[^"\\]*"(,[a-z]+="[^"\\]*")*\})? [0-9.e+-]+')


def run_serve(unspool_bin, *words) -> subprocess.CompletedProcess:
    command = [unspool_bin / "unspool", "serve", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def test_a_port_in_use_fails_before_the_model_is_read(unspool_bin, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run_serve(unspool_bin, tmp_path, "--port", port)
    assert done.returncode == 1
    assert done.stderr.startswith(f"unspool: cannot listen on 127.0.0.1:{port}: the port is in use")


def test_a_bad_model_ends_it(unspool_bin, tmp_path):
    done = run_serve(unspool_bin, tmp_path, "--port", 0)
    assert done.returncode == 2
    assert "config.json" in done.stderr.splitlines()[-1]


def test_it_restarts_on_the_port_that_it_just_used(serve):
    first = serve(LLAMA)
    with Wire(first, head("GET /health HTTP/1.1")) as wire:
        assert wire.response().status == 200
        first.stop()
    assert serve(LLAMA, "--port", first.port).get("/health").status == 200


def test_while_the_model_loads_it_is_not_ready_and_can_be_stopped(serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        server = serve("some/model", ready=False, env=env | {"HF_HUB_OFFLINE": "0", "HF_TOKEN": "x", "no_proxy": "*"})
        health = server.get("/health")
        assert (health.status, health.json()["status"]) == (503, "loading")
        assert error_of(server.post(COMPLETIONS, SHORT)) == (503, "loading")
        assert server.metrics()["unspool_ready"] == 0
        assert server.get("/").status == 200
        server.process.terminate()
        assert server.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize(
    ("folder", "flags", "name"),
    [
        ("my-model", [], "my-model"),
        ("models--Qwen--Qwen2.5-Coder/snapshots/0a1b", [], "Qwen/Qwen2.5-Coder"),
        ("my-model", ["--model-name", "other"], "other"),
    ],
)
def test_the_served_name_shows_no_path(serve, tmp_path, folder, flags, name):
    server = serve(f"{shutil.copytree(LLAMA, tmp_path / folder)}/", *flags)
    assert server.get("/v1/models").json()["data"][0]["id"] == name


def test_the_health_check_names_the_quantisation(serve):
    assert serve(LLAMA, "--quantize", "int4").get("/health").json()["quantize"] == "int4"


def test_flags_reach_the_requests_and_the_engine(serve):
    cached = serve(LLAMA)
    server = serve(LLAMA, "--prefix-cache", "off", "--max-tokens", 3, "--ignore-eos", "--max-choices", 2)
    assert server.post(COMPLETIONS, {"prompt": "a"}).json()["usage"]["completion_tokens"] == 3
    assert server.post(COMPLETIONS, SHORT | {"n": 3}).status == 400
    request = SHORT | {"prompt": list(range(10, 60)) * 4}
    assert len({text_of(each.post(COMPLETIONS, request)) for each in (server, server, cached, cached)}) == 1
    assert server.metrics()["unspool_cached_tokens_total"] == 0 < cached.metrics()["unspool_cached_tokens_total"]


def test_the_log_has_a_line_for_each_request_and_nothing_that_a_client_wrote(serve):
    server = serve(LLAMA)
    usage = server.post(COMPLETIONS + "?SECRET", SHORT | {"prompt": "SECRET = 1"}).json()["usage"]
    server.post("/v1/engines/SECRET/completions", {"prompt": "a", "top_p": "SECRET"}, {"User-Agent": "SECRET"})
    server.request("SECRET", "/SECRET%0a")
    server.get("/health", {"Host": "SECRET"})
    with Wire(server, b"SECRET\x1b[2J\r\n\r\n") as wire:
        wire.response()
    server.wait_for_log("error=bad_http")

    assert "secret" not in server.log.lower()
    tokens = f"prompt={usage['prompt_tokens']} cached=0 generated=8"
    expected = [
        rf"POST /v1/completions 200 {tokens} first_token_ms=[\d.]+",
        r"POST /v1/engines/\{engine\}/completions 400 error=\w+",
        r"OTHER other 404 error=\w+",
        "GET /health 403 error=forbidden_host",
        "OTHER other 400 error=bad_http",
    ]
    for line, middle in zip(server.log.partition("\nready")[2].splitlines()[1:], expected, strict=True):
        assert re.fullmatch(rf"\d{{4}}-\d\d-\d\dT[\d:.]{{12}}Z 127\.0\.0\.1 {middle} total_ms=[\d.]+", line)


def test_a_log_that_nobody_reads_holds_up_no_request(unspool_bin):
    command = [unspool_bin / "unspool", "serve", LLAMA, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
            ready = next(line for line in process.stderr if line.startswith("ready"))
            port = int(re.search(r"127\.0\.0\.1:(\d+)", ready)[1])
            with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)) as connection:
                for _ in range(6000):
                    connection.request("GET", "/health")
                    assert Response.read(connection.getresponse()).status == 200
        finally:
            process.terminate()
        log = process.stderr.read()
    lost = sum(map(int, re.findall(r"lost (\d+) lines", log)))
    assert lost > 0
    assert lost + log.count("GET /health 200") + log.count("stopping") == 6001


def test_the_metrics_are_well_formed_and_count_what_happened(serve):
    server = serve(LLAMA)
    before = server.metrics()
    usages = [server.post(COMPLETIONS, SHORT | {"prompt": "a b " * 40}).json()["usage"] for _ in range(3)]
    for number in range(5):
        server.get(f"/unknown/{number}")
    server.post(COMPLETIONS, b"{")
    server.wait_for_log(" 400 ")

    response = server.get("/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert response.text.endswith("\n")
    for family in response.text.split("# HELP ")[1:]:
        help_line, type_line, *samples = family.splitlines()
        name = help_line.split()[0]
        kind = type_line.removeprefix(f"# TYPE {name} ")
        endings = {"counter": [""], "gauge": [""], "histogram": ["_bucket", "_sum", "_count"]}[kind]
        assert {SAMPLE.fullmatch(sample)[1] for sample in samples} == {name + ending for ending in endings}

    metrics = server.metrics()
    assert {name: value for name, value in metrics.items() if name.startswith("unspool_requests_total")} == {
        requests_total(200): 3,
        requests_total(400): 1,
        requests_total(404, "other"): 5,
        requests_total(200, "/metrics"): 2,
    }
    assert (before["unspool_ready"], before["unspool_generated_tokens_total"]) == (1, 0)
    assert metrics["unspool_generated_tokens_total"] == 24
    assert metrics["unspool_prompt_tokens_total"] == sum(usage["prompt_tokens"] for usage in usages)
    assert metrics["unspool_cached_tokens_total"] == sum(map(int, re.findall(r"cached=(\d+)", server.log))) > 0
    assert metrics['unspool_pages{state="cached"}'] > 0
    for name in ("unspool_first_token_seconds", "unspool_completion_seconds"):
        buckets = [value for sample, value in metrics.items() if sample.startswith(f"{name}_bucket")]
        assert buckets == sorted(buckets)
        assert metrics[f'{name}_bucket{{le="+Inf"}}'] == metrics[f"{name}_count"] == 3
    assert 0 < metrics["unspool_first_token_seconds_sum"] < metrics["unspool_completion_seconds_sum"]
